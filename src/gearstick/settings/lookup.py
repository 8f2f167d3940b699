"""What the settings model expects at a path of keys."""

from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from gearstick.settings.document import KeyPath
from gearstick.settings.fields import Block
from gearstick.settings.hyperparameters import TRAINERS, Hyperparameters


def fields_of(kind: type[Block]) -> dict[str, FieldInfo]:
    """The keys of a block. Those of `hyperparameters` are those of every algorithm."""
    kinds = TRAINERS.values() if kind is Hyperparameters else [kind]
    return {key: field for each in kinds for key, field in each.model_fields.items()}


def types_at(root: type[Block], path: KeyPath) -> list[Any]:
    """The types that the value at `path` may have; none if there is no such key."""
    types: list[Any] = [root]
    for key in path:
        kind = types[0]
        if get_origin(kind) in (dict, list):
            types = _alternatives(get_args(kind)[-1])
        elif is_block(kind) and (field := fields_of(kind).get(str(key))):
            types = _alternatives(field.annotation)
        else:
            return []
    return types


def is_block(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Block)


def _alternatives(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for each in get_args(annotation) for kind in _alternatives(each)]
    return [annotation]
