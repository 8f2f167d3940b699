"""Writes expressions as an ONNX model: only what the outputs need, and each computation once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, helper, numpy_helper

from gearstick.runtime.values import INT, UntranslatableError, Value, contents, ordered

OPSET = 17
BATCH = -1  # in a shape: the symbolic axis

# The attributes of opset 9 that are inputs in OPSET.
_BECAME_INPUTS = {"Clip": ("min", "max"), "Slice": ("starts", "ends", "axes"), "ReduceSum": ("axes",)}
_COMMUTATIVE = {"Add", "Mul", "And", "Or", "Equal"}
_RANDOM = {"Multinomial", "RandomNormalLike", "RandomUniformLike"}


def build_model(inputs: Mapping[str, Value], outputs: Mapping[str, Value], opset: int = OPSET) -> ModelProto:
    """`opset` is `OPSET` or 9. A constant output is written as an initializer followed by Identity."""
    model = ModelProto(ir_version=8 if opset == OPSET else 4, producer_name="gearstick")
    model.opset_import.add(domain="", version=opset)
    model.graph.name = "gearstick"
    writer = _Writer(model.graph, opset, {value: name for name, value in inputs.items()})
    for name, value in outputs.items():
        writer.wanted_names.setdefault(value, name)
    for value in ordered(outputs.values()):
        writer.add(value)
    for name, value in outputs.items():
        source = writer.constant(contents(value), f"{name}.value") if value.is_constant else writer.name_of(value)
        if source != name:
            model.graph.node.add(op_type="Identity", name=name, input=[source], output=[name])
    for declared, values in ((model.graph.input, inputs), (model.graph.output, outputs)):
        for name, value in values.items():
            shape = ["batch" if size == BATCH else size for size in value.shape]
            declared.append(helper.make_tensor_value_info(name, _element_type(value.dtype), shape))
    return model


class _Writer:
    def __init__(self, graph: GraphProto, opset: int, names: dict[Value, str]) -> None:
        self._graph, self._opset, self._names = graph, opset, names
        self._written: dict[tuple, str] = {}
        self.wanted_names: dict[Value, str] = {}

    def name_of(self, value: Value) -> str:
        if value not in self._names:
            if not value.is_constant or not value.size:
                raise UntranslatableError("it computes with an empty tensor or an undeclared input")
            self._names[value] = self._initializer(contents(value))
        return self._names[value]

    def add(self, value: Value) -> None:
        if not value.inputs or (value.is_constant and BATCH not in value.shape):
            return
        inputs, attributes = self._arguments(value)
        key = (value.op, *(sorted(inputs) if value.op in _COMMUTATIVE else inputs), *attributes.items())
        if value.op in _RANDOM:
            key = (value,)
        if key not in self._written:
            name = self._written[key] = self.wanted_names.get(value, f"{value.op}_{len(self._written)}")
            node = self._graph.node.add(op_type=value.op, name=name, input=inputs, output=[name])
            node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        self._names[value] = self._written[key]

    def _arguments(self, value: Value) -> tuple[list[str], dict[str, Any]]:
        inputs, attributes = [self.name_of(x) for x in value.inputs], dict(value.attributes)
        if value.op in ("Reshape", "Expand"):
            inputs.append(self._initializer(np.array(value.shape, INT)))
        elif value.op in ("Cast", "Multinomial"):
            attributes["to" if value.op == "Cast" else "dtype"] = _element_type(value.dtype)
        elif self._opset == OPSET:
            for key in _BECAME_INPUTS.get(value.op, ()):
                inputs.append(
                    self._initializer(np.array(attributes.pop(key), value.dtype if value.op == "Clip" else INT))
                )
        return inputs, attributes

    def _initializer(self, array: np.ndarray) -> str:
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._written:
            self._written[key] = self.constant(array, f"constant_{len(self._written)}")
        return self._written[key]

    def constant(self, array: np.ndarray, name: str) -> str:
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def _element_type(dtype: np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)
