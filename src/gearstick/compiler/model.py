"""Writes expressions as an ONNX model: only what the outputs need, and each computation once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gearstick.compiler.onnx_format import ELEMENT_TYPES, attribute, proto
from gearstick.compiler.values import INT, UntranslatableError, Value, contents, ordered

OPSET = 17
_IR_VERSIONS = {9: 4, OPSET: 8}
BATCH = -1  # in a shape: the symbolic axis

# The attributes of opset 9 that are inputs in OPSET.
_BECAME_INPUTS = {"Clip": ("min", "max"), "Slice": ("starts", "ends", "axes"), "ReduceSum": ("axes",)}
_TYPE_ATTRIBUTES = {"Cast": "to", "Multinomial": "dtype"}
_COMMUTATIVE = {"Add", "Mul", "And", "Or", "Equal"}
_RANDOM = {"Multinomial", "RandomNormalLike", "RandomUniformLike"}


def build_model(inputs: Mapping[str, Value], outputs: Mapping[str, Value], opset: int = OPSET) -> bytes:
    """`opset` is `OPSET` or 9. A constant output is written as an initializer followed by Identity."""
    if unknown := {x.dtype for x in (*inputs.values(), *outputs.values())} - ELEMENT_TYPES.keys():
        raise UntranslatableError(f"ONNX has no {unknown.pop()}")
    # The producer's name is how core/signatures.py knows our files.
    model = proto.Model(ir_version=_IR_VERSIONS[opset], producer_name="gearstick", graph={"name": "gearstick"})
    model.opset_import.add(domain="", version=opset)
    model.graph.input.extend(_declaration(name, value) for name, value in inputs.items())
    model.graph.output.extend(_declaration(name, value) for name, value in outputs.items())
    writer = _Writer(model.graph, opset, {value: name for name, value in inputs.items()})
    wanted = {value: name for name, value in outputs.items()}
    for value in ordered(outputs.values()):
        writer.add(value, wanted.get(value))
    for name, value in outputs.items():
        source = writer.constant(contents(value), f"{name}.value") if value.is_constant else writer.name_of(value)
        if source != name:
            writer.node("Identity", [source], name, {})
    return model.SerializeToString()


def _declaration(name: str, value: Value) -> Any:
    axes = [{"dim_param": "batch"} if size == BATCH else {"dim_value": size} for size in value.shape]
    tensor_type = proto.TensorType(elem_type=ELEMENT_TYPES[value.dtype], shape=proto.Shape(dim=axes))
    return proto.ValueInfo(name=name, type=proto.Type(tensor_type=tensor_type))


class _Writer:
    def __init__(self, graph: Any, opset: int, names: dict[Value, str]) -> None:
        self._graph, self._opset, self._names = graph, opset, names
        self._written: dict[tuple, str] = {}  # the name of each computation and constant so far

    def name_of(self, value: Value) -> str:
        if value not in self._names:
            if not value.is_constant or not value.size:
                raise UntranslatableError("it computes with an empty tensor or an undeclared input")
            self._names[value] = self._shared_constant(contents(value))
        return self._names[value]

    def add(self, value: Value, name: str | None) -> None:
        if not value.inputs or value.is_constant:
            return
        inputs, attributes = self._arguments(value)
        key: tuple = (value.op, *(sorted(inputs) if value.op in _COMMUTATIVE else inputs), *attributes.items())
        if value.op in _RANDOM:
            key = (value,)
        if key not in self._written:
            self._written[key] = name or f"{value.op}_{len(self._written)}"
            self.node(value.op, inputs, self._written[key], attributes)
        self._names[value] = self._written[key]

    def node(self, op: str, inputs: list[str], name: str, attributes: Mapping[str, Any]) -> None:
        encoded = [attribute(key, value) for key, value in attributes.items()]
        self._graph.node.add(op_type=op, input=inputs, output=[name], name=name, attribute=encoded)

    def constant(self, array: np.ndarray, name: str) -> str:
        data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        self._graph.initializer.add(name=name, dims=array.shape, data_type=ELEMENT_TYPES[array.dtype], raw_data=data)
        return name

    def _arguments(self, value: Value) -> tuple[list[str], dict[str, Any]]:
        inputs, attributes = [self.name_of(x) for x in value.inputs], dict(value.attributes)
        if value.op in ("Reshape", "Expand"):
            inputs.append(self._shared_constant(np.array(value.shape, INT)))
        elif value.op in _TYPE_ATTRIBUTES:
            attributes[_TYPE_ATTRIBUTES[value.op]] = ELEMENT_TYPES[value.dtype]
        elif self._opset == OPSET:
            dtype = value.dtype if value.op == "Clip" else INT
            moved = _BECAME_INPUTS.get(value.op, ())
            inputs += [self._shared_constant(np.array(attributes.pop(key), dtype)) for key in moved]
        return inputs, attributes

    def _shared_constant(self, array: np.ndarray) -> str:
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._written:
            self._written[key] = self.constant(array, f"constant_{len(self._written)}")
        return self._written[key]
