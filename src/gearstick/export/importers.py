"""Restates a graph in opset 9, in forms that all of Unity's importers take: Barracuda, Sentis and Inference Engine."""

from collections.abc import Callable

import numpy as np

from gearstick.compiler.operators.reductions import scan
from gearstick.compiler.operators.structure import swap
from gearstick.compiler.values import (
    FLOAT,
    INT,
    UntranslatableError,
    Value,
    cast,
    compare,
    contents,
    expand,
    reshape,
    unary,
    zeros,
)

UNITY_OPSET = 9
# The operators that the tracer can produce, and that opset 9 and every importer have.
OPERATORS = {
    *("Abs", "Add", "Ceil", "Clip", "Div", "Exp", "Floor", "Log", "Max", "Min", "Mul", "Neg", "Pow", "Reciprocal"),
    *("Atanh", "Cos", "Elu", "LeakyRelu", "Relu", "Sigmoid", "Sign", "Sin", "Softplus", "Sqrt", "Sub", "Tanh"),
    *("And", "Cast", "Equal", "Greater", "Less", "Not", "Or", "Where", "Xor"),
    *("ArgMax", "ArgMin", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "Softmax"),
    *("Concat", "Expand", "Gather", "Identity", "Reshape", "Slice", "Tile", "Transpose"),
    *("Conv", "Gemm", "MatMul", "MaxPool", "Multinomial", "RandomNormalLike", "RandomUniformLike"),
}
_LARGEST = float(np.finfo(np.float32).max)
_GUMBEL = ("Log", "Neg", "Log", "Clip", "RandomUniform")  # minus Gumbel noise, from the outside in


def lower(value: Value) -> Value:
    return _RULES[value.op](value, *value.inputs) if value.op in _RULES else value


def _gemm(value: Value, a: Value, b: Value, bias: Value | None = None) -> Value:
    """Barracuda wants constant weights and a constant bias for each output."""
    if bias is not None and not (bias.is_constant and bias.rank < 2 and b.is_constant):
        return _gemm(value, a, b) + bias
    a = swap(a) if value.attributes["transA"] else a
    if not b.is_constant:
        return Value("MatMul", [a, swap(b) if value.attributes["transB"] else b], value.shape, FLOAT)
    bias = zeros(value.shape[1:], FLOAT) if bias is None else expand(bias, value.shape[1:])
    return Value("Gemm", [a, b, bias], value.shape, FLOAT, transB=value.attributes["transB"])


def _clipped(x: Value, low: float, high: float) -> Value:
    if x.op == "Clip":
        low, high = np.clip([x.attributes["min"], x.attributes["max"]], low, high).tolist()
        x = x.inputs[0]
    return unary("Clip", x, min=max(low, -_LARGEST), max=min(high, _LARGEST))


def _extreme(value: Value, x: Value, bound: Value) -> Value:
    if not (bound.is_constant and bound.size == 1 and x.shape == value.shape and x.dtype == FLOAT):
        return value
    limit = contents(bound).item()
    return _clipped(x, limit, _LARGEST) if value.op == "Max" else _clipped(x, -_LARGEST, limit)


def _where(value: Value, condition: Value, chosen: Value, otherwise: Value) -> Value:
    if value.dtype != FLOAT or any(x.is_constant and not np.isfinite(contents(x)).all() for x in (chosen, otherwise)):
        return value
    weight = cast(condition, FLOAT)
    return chosen * weight + otherwise * (1 - weight)


def _rows(value: Value, x: Value) -> Value:
    """`x` as a matrix whose rows lie along the axis that `value` works on."""
    if value.attributes["axis"] != x.rank - 1:
        raise UntranslatableError(f"Unity cannot import a {value.op} along an axis other than the last")
    return reshape(x, (x.size // x.shape[-1], x.shape[-1]))


def _softmax(value: Value, x: Value) -> Value:
    rows = _rows(value, x)
    if value.op == "Softmax" and x.rank == 4:  # attention
        return value
    probabilities = Value("Softmax", [rows], rows.shape, FLOAT, axis=1)
    return reshape(probabilities if value.op == "Softmax" else unary("Log", probabilities), x.shape)


def _argmax(value: Value, x: Value) -> Value:
    """The largest of some log-probabilities plus Gumbel noise is a sample from them, for which there is an operator."""
    rows = _rows(value, x)
    if logits := _without_gumbel_noise(rows):
        index = Value("Multinomial", [logits], (rows.shape[0], 1), INT, sample_size=1)
    else:
        index = Value("ArgMax", [rows], (rows.shape[0], 1), INT, axis=1, keepdims=1)
    return reshape(index, value.shape)


def _without_gumbel_noise(x: Value) -> Value | None:
    if x.op in ("Reshape", "Slice"):
        inner = _without_gumbel_noise(x.inputs[0])
        if inner and x.op == "Reshape":
            return reshape(inner, x.shape)
        return inner and Value(x.op, [inner], x.shape, x.dtype, **x.attributes)
    link = x
    for op in ("Sub", *_GUMBEL):
        if link.op != op:
            return None
        link = link.inputs[-1] if link.inputs else link
    return x.inputs[0] if x.inputs[0].shape == link.shape == x.shape else None


def _transpose(value: Value, x: Value) -> Value:
    """Barracuda takes this one order for a change of image layout, so it is made of two that cannot be merged."""
    if value.attributes["perm"] != (0, 2, 3, 1):
        return value
    batch, first, second, last = x.shape
    halfway = Value("Transpose", [x], (batch, second, first, last), x.dtype, perm=(0, 2, 1, 3))
    return Value("Transpose", [halfway - 1 + 1], value.shape, x.dtype, perm=(0, 1, 3, 2))


_RULES: dict[str, Callable[..., Value]] = {
    "Gemm": _gemm,
    "Clip": lambda value, x: _clipped(x, value.attributes["min"], value.attributes["max"]),
    "Max": _extreme,
    "Min": _extreme,
    "Where": _where,
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
    "ArgMax": _argmax,
    "Transpose": _transpose,
    "Reshape": lambda value, x: reshape(x, value.shape),
    "CumSum": lambda value, x, axis: scan("Add", 0, x, contents(axis).item()),
    "LessOrEqual": lambda value, a, b: ~compare("Greater", a, b),
    "GreaterOrEqual": lambda value, a, b: ~compare("Less", a, b),
}
