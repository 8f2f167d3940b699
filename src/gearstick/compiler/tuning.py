"""Restates a graph in the forms that ONNX Runtime computes fastest. The results differ only by rounding."""

import math
from collections.abc import Mapping

import numpy as np

from gearstick.compiler.values import FLOAT, Key, Value, concat, leaf, reshape, rewrite, transpose

_ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Min", "Max", "Pow", "Neg", "Abs", "Sign", "Clip", "Reciprocal", "Sqrt", "Exp"),
    *("Log", "Tanh", "Sigmoid", "Relu", "LeakyRelu", "Softplus", "Where", "Cast", "And", "Or", "Not", "Equal", "Less"),
    *("Greater", "LessOrEqual", "GreaterOrEqual"),
}
_NARROW = 8  # columns; a product with no more than these leaves most of a vector register idle
_FEW_ROWS = 128  # up to which joining the factors costs less than adding the products
_LARGE = 2048  # elements; below this an operator costs little more than its call


def tuned(results: Mapping[Key, Value]) -> dict[Key, Value]:
    return rewrite(rewrite(results, _merged_products), _faster)


def _faster(value: Value) -> Value:
    if value.op == "Reshape":
        return reshape(value.inputs[0], value.shape)
    if value.op in _ELEMENTWISE:
        return _elementwise(value)
    if value.op == "Gemm":
        return _product(value)
    if value.op == "ReduceSum" and (faster := _large_sum(value)):
        return faster
    if value.op.startswith("Reduce") or value.op in ("Softmax", "LogSoftmax", "ArgMax"):
        return _along_axes(value)
    return value


def _unreshaped(x: Value) -> Value:
    return x.inputs[0] if x.op == "Reshape" else x


def _elementwise(value: Value) -> Value:
    """Without axes of length 1: they cost a Reshape each, and one at the end makes broadcasting slow."""
    kept = [axis - value.rank for axis, size in enumerate(value.shape) if size != 1]
    shape = tuple(value.shape[axis] for axis in kept)
    if all(x.size in (1, value.size) for x in value.inputs):
        stored = [_unreshaped(x).shape for x in value.inputs if x.size > 1]
        shape = next((candidate for candidate in stored if candidate[-1] != 1), shape)
    operands = []
    for x in value.inputs:
        broadcast = [x.shape[axis] for axis in kept if -axis <= x.rank]
        operands.append(reshape(x, () if x.size == 1 else shape if x.size == value.size else broadcast))
    return reshape(Value(value.op, operands, shape, value.dtype, **value.attributes), value.shape)


def _along_axes(value: Value) -> Value:
    """Without axes of length 1, likewise."""
    (x,), attributes = value.inputs, dict(value.attributes)
    kept = [axis for axis, size in enumerate(x.shape) if size != 1]
    axes = [kept.index(axis) for axis in attributes.get("axes", [attributes.get("axis")]) if axis in kept]
    if len(kept) == x.rank or not axes:
        return value
    x = reshape(x, [x.shape[axis] for axis in kept])
    attributes |= {"axes": tuple(axes)} if "axes" in attributes else {"axis": axes[0]}
    shape = list(x.shape)
    if "keepdims" in attributes:
        shape = [1 if i in axes else size for i, size in enumerate(shape) if attributes["keepdims"] or i not in axes]
    return reshape(Value(value.op, [x], shape, value.dtype, **attributes), value.shape)


def _large_sum(value: Value) -> Value | None:
    """A sum of squares is one operator, and a sum over rows is a product with a row of ones."""
    (x,), axes = value.inputs, value.attributes["axes"]
    if x.size < _LARGE or x.dtype != FLOAT:
        return None
    if value.size == 1 and (square := _unreshaped(x)).op == "Mul" and square.inputs[0] is square.inputs[1]:
        return reshape(Value("ReduceSumSquare", square.inputs[:1], (), FLOAT, keepdims=0), value.shape)
    if value.size > _NARROW and math.prod(x.shape[: axes[-1] + 1]) * value.size == x.size:  # as a bias's gradient is
        rows = reshape(x, (x.size // value.size, value.size))
        ones = leaf("Constant", np.ones((1, rows.shape[0]), FLOAT))
        return reshape(Value("Gemm", [ones, rows], (1, value.size), FLOAT), value.shape)
    return None


def _product(value: Value) -> Value:
    """A tall, narrow product A B is computed as the transpose of Bᵀ Aᵀ."""
    (rows, columns), (a, b, *bias) = value.shape, value.inputs
    flip_a, flip_b = value.attributes["transA"], value.attributes["transB"]
    if columns > (_NARROW if flip_a else 1) or rows <= columns or a.size < _LARGE or any(x.size > 1 for x in bias):
        return value
    if columns == 1:
        b, flip_b = reshape(b, (1, b.size)), 1
    wide = Value("Gemm", [b, a, *bias], (columns, rows), value.dtype, transA=1 - flip_b, transB=1 - flip_a)
    return transpose(wide, (1, 0))


def _merged_products(value: Value) -> Value:
    """A weight used at every step of a window has a gradient that sums many small products. A single one is faster."""
    if value.op != "Add" or not all(_is_weight_gradient(x, value.shape) for x in value.inputs):
        return value
    first, second = value.inputs
    if second.inputs[0].shape[0] > _FEW_ROWS:
        return value
    factors = [concat([*_rows(a), *_rows(b)]) for a, b in zip(first.inputs, second.inputs, strict=True)]
    return Value("Gemm", factors, value.shape, value.dtype, **first.attributes)


def _is_weight_gradient(x: Value, shape: tuple[int, ...]) -> bool:
    return x.op == "Gemm" and x.shape == shape and len(x.inputs) == 2 and x.attributes == {"transA": 1, "transB": 0}


def _rows(x: Value) -> tuple[Value, ...]:
    return x.inputs if x.op == "Concat" and x.attributes["axis"] == 0 else (x,)
