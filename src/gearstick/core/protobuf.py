"""Protobuf classes built from a table, so that no generated code ties us to one protobuf release."""

from collections.abc import Mapping
from types import SimpleNamespace

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def build_messages(schema: Mapping[str, str], syntax: str = "proto3") -> SimpleNamespace:
    """A class for each row of `schema`, in a pool of their own so that they clash with nobody's.

    A row lists its fields with commas between them. A field is "number name type", with [] for repeated.
    """
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="schema.proto", syntax=syntax)
    for message_name, fields in schema.items():
        message = file.message_type.add(name=message_name)
        for number, name, kind in map(str.split, fields.split(",")):
            label = kinds.LABEL_REPEATED if kind.endswith("[]") else kinds.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(number), label=label)
            kind = kind.removesuffix("[]")
            if kind in schema:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    classes = {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in schema}
    return SimpleNamespace(**classes)
