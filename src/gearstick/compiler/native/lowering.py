"""Restates a graph in the few operators that loops are made from, with each computation once.

Beside ONNX's elementwise operators, views, reductions, Concat and the indexing operators, there are:

    Product(a, b)    the sum of a · b over `axes`, best stored with the axis `innermost` last
    Windows(x)       a view (N, C, *positions, *kernel) of what a convolution sees
    Spread(a, b)     a Product that is added into the windows of its result, which is a transposed convolution
    AtLeast, AtMost  a Max or a Min whose second input is never NaN
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gearstick.compiler.native.arithmetic import lowest
from gearstick.compiler.operators.pointwise import equal, exp, log
from gearstick.compiler.operators.reductions import scan
from gearstick.compiler.operators.structure import pad_axis, swap
from gearstick.compiler.values import (
    BOOL,
    INT,
    Value,
    binary,
    cast,
    constant,
    elementwise,
    expand,
    narrow,
    ordered,
    reduce,
    reshape,
    resized,
    transpose,
    where,
)

# With fewer rows than this, a layer's output is stored row by row. With more, the rows lie side by side: vectors then
# run along the batch, however few the features, and weights are read in the order in which they are stored.
_FEWEST_ROWS_ACROSS = 8


def lowered(results: Sequence[Value]) -> list[Value]:
    """New values for `results`, whose serials keep the order in which PyTorch computed them."""
    known: dict[tuple, Value] = {}
    new: dict[Value, Value] = {}

    def lower(value: Value) -> Value:
        if value in new:
            return new[value]
        inputs = [lower(x) for x in value.inputs]
        key: tuple = (value.op, value.shape, value.dtype, *inputs, *value.attributes.items())
        if not inputs:
            key += (value.array.ctypes.data if value.op == "Input" else value.array.tobytes(),)
        if key not in known:
            fresh = Value(value.op, inputs, value.shape, value.dtype, **value.attributes) if inputs else value
            known[key] = lower(_RULES[value.op](fresh, *inputs)) if value.op in _RULES else fresh
        new[value] = new[known[key]] = known[key]
        return new[value]

    for value in ordered(results):
        lower(value)
    return [new[value] for value in results]


def faults(results: Sequence[Value]) -> list[Value]:
    """Truths that PyTorch would raise an error for: an index out of range, or a whole number divided by 0."""
    found = []
    for value in ordered(results):
        if value.op in ("Gather", "GatherElements", "ScatterElements") and not value.inputs[1].is_constant:
            index, length = value.inputs[1].compact, value.inputs[0].shape[value.attributes["axis"]]
            first = 0 if value.op == "GatherElements" else -length  # `x[i]` counts from the end, and `gather` does not
            found.append((index < first) + (index > length - 1))
        elif value.op in ("Div", "Mod") and value.dtype.kind != "f" and not value.inputs[1].is_constant:
            found.append(equal(value.inputs[1], 0))
    return [reduce("ReduceMax", cast(wrong, np.int32), None, keep=False) for wrong in found]


def _product(a: Value, b: Value, axes: Sequence[int], innermost: int | None) -> Value:
    shape = [1 if axis in axes else length for axis, length in enumerate(np.broadcast_shapes(a.shape, b.shape))]
    return Value("Product", [a, b], shape, a.dtype, axes=tuple(axes), innermost=innermost)


def _matrix_product(value: Value, a: Value, b: Value, innermost: int | None = None) -> Value:
    a, b = reshape(a, (*a.shape, 1)), reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    return reshape(_product(a, b, [value.rank - 1], innermost), value.shape)


def _gemm(value: Value, a: Value, b: Value, *bias: Value) -> Value:
    flip_a, flip_b = value.attributes["transA"], value.attributes["transB"]
    is_layer = not flip_a and value.shape[0] >= _FEWEST_ROWS_ACROSS  # A weight's gradient lies as the weight does.
    product = _matrix_product(value, swap(a) if flip_a else a, swap(b) if flip_b else b, 0 if is_layer else 2)
    return product + bias[0] if bias else product


def _windows(value: Value, x: Value, fill: float) -> Value:
    """For the Conv or MaxPool `value`."""
    form = value.attributes
    for axis, width in enumerate(form["pads"][: x.rank - 2], start=2):
        x = pad_axis(x, axis, width, width, fill)
    shape = (*x.shape[:2], *value.shape[2:], *form["kernel_shape"])
    return Value("Windows", [x], shape, x.dtype, strides=form["strides"], dilations=form.get("dilations"))


def _convolution(value: Value, x: Value, weight: Value, *bias: Value) -> Value:
    """The product's axes are (image, group, filter, channel, *positions, *kernel)."""
    groups, ones = value.attributes.get("group", 1), (1,) * (x.rank - 2)
    windows = _windows(value, x, 0)
    windows = reshape(windows, (x.shape[0], groups, 1, weight.shape[1], *windows.shape[2:]))
    filters = reshape(weight, (1, groups, weight.shape[0] // groups, weight.shape[1], *ones, *weight.shape[2:]))
    summed = [3, *range(4 + len(ones), windows.rank)]
    result = reshape(_product(windows, filters, summed, innermost=2), value.shape)
    return result + reshape(bias[0], (bias[0].size, *ones)) if bias else result


def _transposed_convolution(value: Value, grad: Value, weight: Value) -> Value:
    """The product's axes are (image, channel, *positions, *kernel, filter)."""
    form, ones = value.attributes, (1,) * (grad.rank - 2)
    spatial = range(2, grad.rank)
    grad = reshape(transpose(grad, [0, *spatial, 1]), (grad.shape[0], 1, *grad.shape[2:], *ones, grad.shape[1]))
    filters = transpose(weight, [1, *spatial, 0])
    filters = reshape(filters, (1, weight.shape[1], *ones, *filters.shape[1:]))
    padded = [*value.shape[:2], *(value.shape[axis] + 2 * form["pads"][axis - 2] for axis in spatial)]
    x = Value("Spread", [grad, filters], padded, value.dtype, strides=form["strides"], dilations=form.get("dilations"))
    for axis in spatial:
        x = narrow(x, axis, form["pads"][axis - 2], form["pads"][axis - 2] + value.shape[axis])
    return x


def _max_pool(value: Value, x: Value) -> Value:
    return reduce("ReduceMax", _windows(value, x, lowest(x.dtype)), (4, 5), keep=False)


def _max_pool_positions(value: Value, x: Value) -> Value:
    count = math.prod(x.shape[2:])
    positions = constant(np.arange(count, dtype=np.int32).reshape(1, 1, *x.shape[2:]))
    first = _first_extreme("ReduceMax", _windows(value, x, lowest(x.dtype)), (4, 5), _windows(value, positions, count))
    return reshape(first, value.shape)


def _position(op: str, value: Value, x: Value) -> Value:
    axis = value.attributes["axis"]
    positions = constant(np.arange(x.shape[axis], dtype=np.int32).reshape(resized([1] * x.rank, axis, -1)))
    return reshape(_first_extreme(op, x, (axis,), positions), value.shape)


def _first_extreme(op: str, x: Value, axes: Sequence[int], positions: Value) -> Value:
    """The lowest of the `positions` at which `x` is extreme. As in PyTorch, NaN is."""
    is_extreme = equal(x, reduce(op, x, axes)) + elementwise("IsNaN", [x], BOOL)
    return cast(reduce("ReduceMin", where(is_extreme, positions, 2**31 - 1), axes), INT)


def _softmax(value: Value, x: Value) -> Value:
    axis = value.attributes["axis"]
    shifted = x - reduce("ReduceMax", x, axis)
    total = reduce("ReduceSum", exp(shifted), axis)
    return exp(shifted) / total if value.op == "Softmax" else shifted - log(total)


def _mean(value: Value, x: Value) -> Value:
    return Value("ReduceSum", [x], value.shape, value.dtype, **value.attributes) / (x.size // value.size)


def _tile(value: Value, x: Value, repeats: Value) -> Value:
    pairs = [(whole // length, length) for whole, length in zip(value.shape, x.shape, strict=True)]
    spaced = reshape(x, [size for length in x.shape for size in (1, length)])
    return reshape(expand(spaced, [size for pair in pairs for size in pair]), value.shape)


def _clip(value: Value, x: Value) -> Value:
    for op, bound, unbounded in (("AtLeast", "min", -math.inf), ("AtMost", "max", math.inf)):
        if value.attributes[bound] != unbounded:
            x = binary(op, x, value.attributes[bound])
    return x


_RULES: dict[str, Callable[..., Value]] = {
    "Gemm": _gemm,
    "MatMul": _matrix_product,
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "MaxPool": _max_pool,
    "MaxPoolPositions": _max_pool_positions,
    "ArgMax": partial(_position, "ReduceMax"),
    "ArgMin": partial(_position, "ReduceMin"),
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
    "ReduceMean": _mean,
    "CumSum": lambda value, x, axis: scan("Add", 0, x, int(axis.array)),
    "Tile": _tile,
    "Clip": _clip,
    "LeakyRelu": lambda value, x: binary("Leak", x, value.attributes["alpha"]),
    "Elu": lambda value, x: where(x > 0, x, elementwise("Expm1", [x], x.dtype) * value.attributes["alpha"]),
}
