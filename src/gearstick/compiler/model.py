"""Writes expressions as an ONNX model: only what the outputs need, and each computation once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gearstick.compiler import encoding
from gearstick.compiler.values import INT, UntranslatableError, Value, contents, ordered

OPSET = 17
BATCH = -1  # in a shape: the symbolic axis

# The attributes of opset 9 that are inputs in OPSET.
_BECAME_INPUTS = {"Clip": ("min", "max"), "Slice": ("starts", "ends", "axes"), "ReduceSum": ("axes",)}
_TYPE_ATTRIBUTES = {"Cast": "to", "Multinomial": "dtype"}
_COMMUTATIVE = {"Add", "Mul", "And", "Or", "Equal"}
_RANDOM = {"Multinomial", "RandomNormalLike", "RandomUniformLike"}


def build_model(inputs: Mapping[str, Value], outputs: Mapping[str, Value], opset: int = OPSET) -> bytes:
    """`opset` is `OPSET` or 9. A constant output is written as an initializer followed by Identity."""
    if unknown := {x.dtype for x in (*inputs.values(), *outputs.values())} - encoding.ELEMENT_TYPES.keys():
        raise UntranslatableError(f"ONNX has no {unknown.pop()}")
    writer = _Writer(opset, {value: name for name, value in inputs.items()})
    wanted = {value: name for name, value in outputs.items()}
    for value in ordered(outputs.values()):
        writer.add(value, wanted.get(value))
    for name, value in outputs.items():
        source = writer.constant(contents(value), f"{name}.value") if value.is_constant else writer.name_of(value)
        if source != name:
            writer.nodes.append(encoding.node("Identity", [source], [name], {}))
    return encoding.model(opset, writer.nodes, writer.constants, _declarations(inputs), _declarations(outputs))


def _declarations(values: Mapping[str, Value]) -> list[bytes]:
    return [
        encoding.declaration(name, value.dtype, ["batch" if size == BATCH else size for size in value.shape])
        for name, value in values.items()
    ]


class _Writer:
    def __init__(self, opset: int, names: dict[Value, str]) -> None:
        self._opset, self._names = opset, names
        self._written: dict[tuple, str] = {}
        self.nodes: list[bytes] = []
        self.constants: list[bytes] = []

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
            self.nodes.append(encoding.node(value.op, inputs, [self._written[key]], attributes))
        self._names[value] = self._written[key]

    def constant(self, array: np.ndarray, name: str) -> str:
        self.constants.append(encoding.tensor(name, array))
        return name

    def _arguments(self, value: Value) -> tuple[list[str], dict[str, Any]]:
        inputs, attributes = [self.name_of(x) for x in value.inputs], dict(value.attributes)
        if value.op in ("Reshape", "Expand"):
            inputs.append(self._shared_constant(np.array(value.shape, INT)))
        elif value.op in _TYPE_ATTRIBUTES:
            attributes[_TYPE_ATTRIBUTES[value.op]] = encoding.ELEMENT_TYPES[value.dtype]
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
