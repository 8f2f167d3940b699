"""A traced function as a model with constant weights that takes any number of rows."""

from collections.abc import Callable, Mapping

import numpy as np

from gearstick.compiler.model import BATCH, OPSET, build_model
from gearstick.compiler.onnx_format import proto
from gearstick.compiler.tracer import Function, trace
from gearstick.compiler.values import (
    BOOL,
    FLOAT,
    UntranslatableError,
    Value,
    concat,
    constant,
    expand,
    narrow,
    ordered,
    rewrite,
)

Values = dict[str, Value]
_RANDOM = {"uniform_": "RandomUniform", "normal_": "RandomNormal"}


def batched_model(
    function: Function,
    examples: Mapping[str, np.ndarray],
    opset: int = OPSET,
    lower: Callable[[Value], Value] = lambda value: value,
    operators: set[str] | None = None,
) -> bytes:
    """The function is traced on 2 rows and on 3: an axis that differs is the batch.

    `lower` may replace each value, and `operators` limits what the model may hold.
    """
    inputs, outputs = _traced(function, examples, 2, lower)
    _, others = _traced(function, examples, 3, lower)
    values, twins = ordered(outputs.values()), ordered(others.values())
    if [(x.op, x.attributes) for x in values] != [(x.op, x.attributes) for x in twins]:
        raise UntranslatableError("what it computes depends on the number of rows")
    if any(x.op == "Constant" and x.size != twin.size for x, twin in zip(values, twins, strict=True)):
        raise UntranslatableError("it has a constant that grows with the number of rows")

    declared = {name: Value("Input", (), (BATCH, *x.shape[1:]), x.dtype) for name, x in inputs.items()}
    new = {inputs[name]: value for name, value in declared.items()}
    batch = _Batch(next(value for value in declared.values() if value.size))
    for value, twin in zip(values, twins, strict=True):
        if value.op == "Constant":
            new[value] = value
        elif value not in new:
            shape = [size if size == other else BATCH for size, other in zip(value.shape, twin.shape, strict=True)]
            operands = [new[x] for x in value.inputs]
            new[value] = batch.fit(Value(value.op, operands, shape, value.dtype, **value.attributes))
    outputs = {name: new[value] for name, value in outputs.items()}
    if operators and (unknown := {x.op for x in ordered(outputs.values()) if x.inputs} - operators):
        raise UntranslatableError(f"not every importer has {' or '.join(sorted(unknown))}")
    return build_model(declared, outputs, opset)


def with_separate_outputs(model: bytes) -> bytes:
    """The same model, in which no node reads an output: such an output becomes an Identity of the value they share."""
    parsed = proto.Model.FromString(model)
    nodes = parsed.graph.node
    read = {name for node in nodes for name in node.input}
    inner = {output.name: f"{output.name}.value" for output in parsed.graph.output if output.name in read}
    for node in nodes:
        node.name = inner.get(node.name, node.name)
        for names in (node.input, node.output):
            names[:] = [inner.get(name, name) for name in names]
    for name, value in inner.items():
        nodes.add(op_type="Identity", input=[value], output=[name], name=name)
    return parsed.SerializeToString()


def _traced(
    function: Function, examples: Mapping[str, np.ndarray], rows: int, lower: Callable[[Value], Value]
) -> tuple[Values, Values]:
    record = trace(function, {name: array[:rows] for name, array in examples.items()}, frozen=True)
    if record.failure:
        raise UntranslatableError(record.failure)
    noise = {draw.value: _RANDOM[draw.method] for draw in record.draws}
    outputs = rewrite(record.outputs, lambda x: Value(noise[x], (), x.shape, x.dtype) if x in noise else lower(x))
    return record.inputs, outputs


class _Batch:
    """Restates the operators that have to be told the number of rows, so that they take it from a tensor."""

    def __init__(self, any_input: Value) -> None:
        # BATCH is -1, so dividing the size by it gives the size of a row. Zero times one column is a zero for each row.
        flat = any_input if any_input.rank == 2 else _reshaped(any_input, (BATCH, any_input.size // BATCH))
        self._zeros = Value("Mul", [_converted(narrow(flat, 1, 0, 1), FLOAT), constant(0, FLOAT)], (BATCH, 1), FLOAT)
        self._templates: dict[tuple[int, ...], Value] = {}

    def fit(self, value: Value) -> Value:
        if BATCH not in value.shape:
            return value
        if value.op in _RANDOM.values():
            like = self._templates.get(value.shape) or self._expanded(constant(0, FLOAT), value.shape)
            return Value(f"{value.op}Like", [like], value.shape, value.dtype)
        if value.op == "Expand":
            value = self._expanded(value.inputs[0], value.shape)
        if value.dtype == FLOAT:
            self._templates[value.shape] = value
        return value

    def _expanded(self, x: Value, shape: tuple[int, ...]) -> Value:
        if BATCH not in x.shape:
            zeros = _converted(_reshaped(self._zeros, [BATCH if size == BATCH else 1 for size in shape]), x.dtype)
            row = expand(x, [1 if size == BATCH else size for size in shape])
            return Value("Or" if x.dtype == BOOL else "Add", [zeros, row], shape, x.dtype)
        x = _reshaped(x, (1,) * (len(shape) - x.rank) + x.shape)
        for axis, size in enumerate(shape):
            if size != x.shape[axis]:
                x = concat([x] * size, axis)
        return x


def _reshaped(x: Value, shape: tuple[int, ...] | list[int]) -> Value:
    return x if x.shape == tuple(shape) else Value("Reshape", [x], shape, x.dtype)


def _converted(x: Value, dtype: np.dtype) -> Value:
    return x if x.dtype == dtype else Value("Cast", [x], x.shape, dtype)
