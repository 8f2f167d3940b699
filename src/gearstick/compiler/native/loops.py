"""What a step is made of once it is fused: loops that compute a formula over strided views of buffers."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

Shape: TypeAlias = tuple[int, ...]


class Buffer:
    """A block of `size` elements. One that holds an intermediate value has no `array` until it is placed."""

    __slots__ = ("array", "dtype", "size")

    def __init__(self, dtype: np.dtype, size: int, array: np.ndarray | None = None) -> None:
        self.dtype, self.size, self.array = dtype, size, array


class View(NamedTuple):
    """At index i it holds `buffer[offset + i · strides]`. An axis of length 1 has the stride 0."""

    buffer: Buffer
    offset: int
    strides: Shape

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    def along(self, axes: Sequence[int | None]) -> "View":
        """With these axes, in this order. It repeats along one that is None."""
        return self._replace(strides=tuple(0 if axis is None else self.strides[axis] for axis in axes))

    def sliced(self, axis: int, start: int, length: int) -> "View":
        strides = tuple(0 if i == axis and length == 1 else stride for i, stride in enumerate(self.strides))
        return View(self.buffer, self.offset + start * self.strides[axis], strides)

    def size(self, shape: Shape) -> int:
        """How many elements it shows, repeats aside."""
        return math.prod(length for length, stride in zip(shape, self.strides, strict=True) if stride)


class Term(NamedTuple):
    """An elementwise operator. "At" reads its first input, a view, further on by its second."""

    op: str
    dtype: np.dtype
    inputs: tuple["Formula", ...]


Formula: TypeAlias = View | Term


class Loop(NamedTuple):
    """For every index in `shape`, the `target` becomes the `formula`, combined over the `reduced` axes."""

    shape: Shape
    target: Formula  # a view, or "At" one
    formula: Formula
    reduced: Shape = ()
    combine: str = "Add"
    accumulate: bool = False  # combine with what the target holds, too
    serial: Shape = ()  # axes along which the target may meet itself, so that they go one index at a time
    product_axis: int | None = None  # if it is a matrix product: the axis that vectors lie along


def views(formula: Formula) -> Iterator[View]:
    if isinstance(formula, View):
        yield formula
    else:
        for part in formula.inputs:
            yield from views(part)


def operators(formula: Formula) -> list[str]:
    if isinstance(formula, View):
        return []
    return [formula.op, *(op for part in formula.inputs for op in operators(part))]


def with_views(formula: Formula, change: Callable[[View], View]) -> Formula:
    if isinstance(formula, View):
        return change(formula)
    return Term(formula.op, formula.dtype, tuple(with_views(part, change) for part in formula.inputs))


def dense_strides(shape: Shape, order: Sequence[int] | None = None, padding: int = 0) -> Shape:
    """For axes that lie in memory in `order`, outermost first, with `padding` after each innermost row."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        if shape[axis] > 1:
            strides[axis], stride = stride, stride * shape[axis] + (padding if stride == 1 else 0)
    return tuple(strides)


def view_of(array: np.ndarray) -> View:
    """Of a contiguous array."""
    return View(Buffer(array.dtype, array.size, array), 0, dense_strides(array.shape))


def matching_axes(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements before and after a reshape, without those of length 1."""
    before, after = ([axis for axis, length in enumerate(shape) if length > 1] for shape in (old, new))
    runs = []
    while before:
        ours, theirs = [before.pop(0)], [after.pop(0)]
        while gap := math.prod(old[axis] for axis in ours) - math.prod(new[axis] for axis in theirs):
            if gap < 0:
                ours.append(before.pop(0))
            else:
                theirs.append(after.pop(0))
        runs.append((ours, theirs))
    return runs
