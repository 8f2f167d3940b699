"""Operators that move, pick and place elements."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gearstick.compiler.values import (
    BOOL,
    INT,
    Operand,
    UntranslatableError,
    Value,
    cast,
    concat,
    constant,
    expand,
    fit,
    narrow,
    reshape,
    resized,
    take,
    transpose,
    where,
    zeros,
)


def swap(x: Value, first: int = 0, second: int = -1) -> Value:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return transpose(x, order)


def _slice(x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Value:
    chosen = range(x.shape[dim])[start:end:step]
    return narrow(x, dim, chosen.start, chosen.stop) if step == 1 else take(x, dim, constant(chosen))


def _select(x: Value, dim: int, index: int) -> Value:
    return _slice(x, dim, index, index + 1 or None)


def _split(x: Value, sizes: int | Sequence[int], dim: int = 0) -> list[Value]:
    length = x.shape[dim]
    edges = [*range(0, length, sizes), length] if isinstance(sizes, int) else [0, *itertools.accumulate(sizes)]
    return [narrow(x, dim, start, stop) for start, stop in itertools.pairwise(edges)]


def _stack(parts: Sequence[Value], dim: int = 0) -> Value:
    axis, shape = dim % (parts[0].rank + 1), parts[0].shape
    if axis == len(shape):
        parts = [reshape(part, (*shape, 1)) for part in parts]
    return concat(parts, axis)


def pad_axis(x: Value, axis: int, before: int, after: int, fill: float = 0) -> Value:
    left, right = (expand(constant(fill, x.dtype), resized(x.shape, axis, max(n, 0))) for n in (before, after))
    return concat([left, narrow(x, axis, max(-before, 0), x.shape[axis] + min(after, 0)), right], axis)


def _pad(x: Value, widths: Sequence[int], fill: float = 0) -> Value:
    for i in range(len(widths) // 2):
        x = pad_axis(x, -1 - i, widths[2 * i], widths[2 * i + 1], fill)
    return x


def _slice_backward(grad: Value, shape: Sequence[int], dim: int, start: int, end: int, step: int) -> Value:
    chosen = range(shape[dim])[start:end:step]
    if step == 1:
        return pad_axis(grad, dim, chosen.start, shape[dim] - chosen.stop)
    return index_add(zeros(shape, grad.dtype), dim, constant(chosen), grad)


def _select_backward(grad: Value, shape: Sequence[int], dim: int, index: int) -> Value:
    index %= shape[dim]
    return pad_axis(reshape(grad, resized(shape, dim, 1)), dim, index, shape[dim] - index - 1)


def _flip(x: Value, dims: Sequence[int]) -> Value:
    for dim in dims:
        x = take(x, dim, constant(range(x.shape[dim])[::-1]))
    return x


def _repeat(x: Value, repeats: Sequence[int]) -> Value:
    shape = (1,) * (len(repeats) - x.rank) + x.shape
    tiled = [size * count for size, count in zip(shape, repeats, strict=True)]
    if all(1 in pair for pair in zip(shape, repeats, strict=True)):
        return expand(x, tiled)
    return Value("Tile", [reshape(x, shape), constant(repeats, INT)], tiled, x.dtype)


def _gather(x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    return Value("GatherElements", [x, index], index.shape, x.dtype, axis=dim % x.rank)


def scatter(x: Value, dim: int, index: Value, source: Operand, reduction: str = "none") -> Value:
    if not index.size:
        return x
    updates = source if isinstance(source, Value) else expand(constant(source, x.dtype), index.shape)
    for axis, length in enumerate(index.shape):
        updates = narrow(updates, axis, 0, length)
    inputs = [x, cast(index, INT), updates]
    return Value("ScatterElements", inputs, x.shape, x.dtype, axis=dim % x.rank, reduction=reduction)


def index_add(x: Value, dim: int, index: Value, source: Value, alpha: float = 1, how: str = "add") -> Value:
    along = reshape(index, resized([1] * x.rank, dim, index.size))
    return scatter(x, dim, expand(along, source.shape), source * alpha, how)


def _merge_indexed(x: Value, indices: Sequence[Value | None]) -> tuple[Value, int, Value]:
    """Advanced indexing of neighbouring axes, as one index into one merged axis."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    first, last = min(given), max(given)
    if len(given) != last - first + 1 or any(index.dtype.itemsize == 1 for index in given.values()):
        raise UntranslatableError("it indexes with a mask, or on axes that are not neighbours")
    merged = given.pop(first)
    for axis, index in given.items():
        merged = merged * x.shape[axis] + where(index < 0, index + x.shape[axis], index)
    shape = (*x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :])
    return reshape(x, shape), first, merged


def _index_put(
    x: Value, indices: Sequence[Value | None], source: Value, accumulate: bool = False, unsafe: bool = False
) -> Value:
    x, axis, index = _merge_indexed(x, indices)
    if not index.size:
        return x
    source = fit(source, (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]), x.dtype)
    source = reshape(source, resized(x.shape, axis, index.size))
    return index_add(x, axis, index, source, how="add" if accumulate else "none")


def _triangle(keep: Callable[..., np.ndarray], x: Value, diagonal: int) -> Value:
    return where(constant(keep(np.ones(x.shape[-2:], BOOL), diagonal)), x, False)


_SAME_ELEMENTS = ("alias", "clone", "detach", "expand", "squeeze", "unsqueeze", "view", "_to_copy", "_unsafe_view")

RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_SAME_ELEMENTS, lambda x, *args, **options: x),
    "copy": lambda x, source, non_blocking=False: source,
    "fill": lambda x, value: value if isinstance(value, Value) else constant(value, x.dtype),
    "t": swap,
    "transpose": swap,
    "permute": transpose,
    "slice": _slice,
    "slice_backward": _slice_backward,
    "select": _select,
    "select_backward": _select_backward,
    "split": _split,
    "unsafe_split": _split,
    "split_with_sizes": _split,
    "unbind": lambda x, dim=0: _split(x, 1, dim),
    "cat": concat,
    "stack": _stack,
    "constant_pad_nd": _pad,
    "flip": _flip,
    "repeat": _repeat,
    "tril": lambda x, diagonal=0: _triangle(np.tril, x, diagonal),
    "triu": lambda x, diagonal=0: _triangle(np.triu, x, diagonal),
    "index_select": take,
    "index_add": lambda x, dim, index, source, alpha=1: index_add(x, dim, index, source, alpha),
    "index": lambda x, indices: take(*_merge_indexed(x, indices)),
    "index_put": _index_put,
    "_index_put_impl": _index_put,
    "gather": _gather,
    "scatter": scatter,
    "scatter_add": lambda x, dim, index, source: scatter(x, dim, index, source, "add"),
}
