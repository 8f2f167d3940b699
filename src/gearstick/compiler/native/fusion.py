"""Turns a lowered graph into loops.

Elementwise operators and views only build up a formula. It is stored when a reduction or a product needs it, or when
computing it again for each of its users would cost more.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from gearstick.compiler.native.arithmetic import DEAR, OPERATORS
from gearstick.compiler.native.layout import cheapest_axis, memory_order, product_axis
from gearstick.compiler.native.loops import (
    Buffer,
    Formula,
    Loop,
    Shape,
    Term,
    View,
    dense_strides,
    matching_axes,
    operators,
    view_of,
    views,
    with_views,
)
from gearstick.compiler.values import INT, UntranslatableError, Value, ordered

_LONGEST_FORMULA = 24  # operators
_REDUCTIONS = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMax": "Max", "ReduceMin": "Min"}
# Rows that start a multiple of this many bytes apart would compete for a few of the cache's sets.
_CROWDED, _CACHE_LINE = 512, 64


def fused(results: Sequence[Value], lanes: int) -> tuple[list[Loop], list[Buffer]]:
    """The loops, and the buffer that each result fills, in C order."""
    fusion, filled = _Fusion(lanes), {}
    values, wanted = ordered(results), set(results)
    users = Counter(x for value in values for x in set(value.inputs))
    for value in values:
        fusion.add(value)
        if value in wanted:
            filled[value] = fusion.whole(value)
        elif not _is_worth_inlining(fusion.formulas[value], value.shape, users[value]):
            fusion.stored(value)
    return fusion.loops, [filled[value] for value in results]


def _is_worth_inlining(formula: Formula, shape: Shape, users: int) -> bool:
    ops = operators(formula)
    if users == 1:
        return len(ops) <= _LONGEST_FORMULA
    large = {view for view in views(formula) if view.size(shape) == math.prod(shape)}
    return len(ops) <= 2 and len(large) <= 1 and DEAR.isdisjoint(ops)


class _Fusion:
    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self.formulas: dict[Value, Formula] = {}
        self.loops: list[Loop] = []
        self._copies: dict[tuple, View] = {}  # factors of products, transposed

    def add(self, value: Value) -> None:
        if any(not x.size for x in value.inputs):
            raise UntranslatableError("it computes with an empty tensor")
        if not value.inputs:
            formula: Formula = view_of(np.asarray(value.array, order="C"))
        elif value.op in OPERATORS:
            formula = Term(value.op, value.dtype, tuple(self._broadcast(x, value.shape) for x in value.inputs))
        elif value.op in _RULES:
            formula = _RULES[value.op](self, value, *value.inputs)
        else:
            raise UntranslatableError(f"{value.op} has no native form")
        self.formulas[value] = formula

    def stored(self, value: Value) -> View:
        formula = self.formulas[value]
        if isinstance(formula, Term):
            formula = self.formulas[value] = self._store(formula, value.shape, self._order(formula, value.shape))
        return formula

    def whole(self, value: Value) -> Buffer:
        """A buffer of ours that holds `value` in C order, and nothing else."""
        formula, strides = self.formulas[value], dense_strides(value.shape)
        match formula:
            case View(buffer) if buffer.array is None and buffer.size == value.size and formula.strides == strides:
                return buffer
        target = View(Buffer(value.dtype, value.size), 0, strides)
        self.loops.append(Loop(value.shape, target, formula))
        if isinstance(formula, Term):
            self.formulas[value] = target
        return target.buffer

    def _order(self, formula: Formula, shape: Shape) -> list[int]:
        read = list(dict.fromkeys(views(formula)))
        return memory_order(shape, read, cheapest_axis(shape, read, len(operators(formula)), self._lanes))

    def _store(self, formula: Formula, shape: Shape, order: Sequence[int], *, padded: bool = True) -> View:
        target = _new(formula.dtype, shape, order, padded=padded)
        self.loops.append(Loop(shape, target, formula))
        return target

    def _broadcast(self, x: Value, shape: Shape) -> Formula:
        formula = self.stored(x) if x.size < math.prod(shape) else self.formulas[x]
        if x.rank == len(shape):
            return formula
        axes = [None] * (len(shape) - x.rank) + [*range(x.rank)]
        return with_views(formula, lambda view: view.along(axes))

    def expand(self, value: Value, x: Value) -> Formula:
        return self._broadcast(x, value.shape)

    def transpose(self, value: Value, x: Value) -> Formula:
        return with_views(self.formulas[x], lambda view: view.along(value.attributes["perm"]))

    def slice(self, value: Value, x: Value) -> Formula:
        (axis,), (start,) = value.attributes["axes"], value.attributes["starts"]
        return with_views(self.formulas[x], lambda view: view.sliced(axis, start, value.shape[axis]))

    def reshape(self, value: Value, x: Value) -> Formula:
        formula, runs = self.formulas[x], matching_axes(x.shape, value.shape)
        merged = [pair for old, _ in runs for pair in pairwise(old)]
        if any(view.strides[a] != view.strides[b] * x.shape[b] for view in views(formula) for a, b in merged):
            # The axes that merge have to lie side by side. Otherwise the order stays as it is.
            order = self._order(formula, x.shape)
            order = [axis for old, _ in sorted(runs, key=lambda run: order.index(run[0][-1])) for axis in old]
            formula = self._store(formula, x.shape, order, padded=False)

        def reshaped(view: View) -> View:
            strides = [0] * value.rank
            for old, new in runs:
                stride = view.strides[old[-1]]
                for axis in reversed(new):
                    strides[axis], stride = stride, stride * value.shape[axis]
            return view._replace(strides=tuple(strides))

        return with_views(formula, reshaped)

    def windows(self, value: Value, x: Value) -> Formula:
        return _windows(self.stored(x), value.shape, **value.attributes)

    def concat(self, value: Value, *parts: Value) -> Formula:
        axis, largest = value.attributes["axis"], max(parts, key=lambda part: (not part.is_constant, part.size))
        target, start = _new(value.dtype, value.shape, self._order(self.formulas[largest], largest.shape)), 0
        for part in parts:
            self.loops.append(Loop(part.shape, target.sliced(axis, start, part.shape[axis]), self.formulas[part]))
            start += part.shape[axis]
        return target

    def reduce(self, value: Value, x: Value) -> Formula:
        formula, axes = self.formulas[x], value.attributes["axes"]
        target = _new(value.dtype, _without(x.shape, axes), self._order(formula, x.shape))
        self.loops.append(Loop(x.shape, target, formula, axes, _REDUCTIONS[value.op]))
        return target if value.rank == x.rank else target.along([axis for axis in range(x.rank) if axis not in axes])

    def product(self, value: Value, a: Value, b: Value) -> Formula:
        shape = np.broadcast_shapes(a.shape, b.shape)
        axes, innermost = value.attributes["axes"], value.attributes["innermost"]
        if innermost is not None and shape[innermost] == 1:
            innermost = None
        across, factors = self._factors(shape, axes, innermost, a, b)
        target = _new(value.dtype, value.shape, _last(range(value.rank), across if innermost is None else innermost))
        self.loops.append(Loop(shape, target, Term("Mul", value.dtype, factors), axes, product_axis=across))
        return target

    def spread(self, value: Value, a: Value, b: Value) -> Formula:
        shape = np.broadcast_shapes(a.shape, b.shape)
        zero = _number(0, value.dtype, value.rank)
        result = self._store(zero, value.shape, _last(range(value.rank), 1))
        target = _windows(result, shape[:-1], **value.attributes).along([*range(len(shape) - 1), None])
        # Windows overlap, so only the images and the channels are independent of each other.
        summed, overlapping = (len(shape) - 1,), tuple(range(2, len(shape) - 1))
        grad = self.stored(a)
        if grad.strides[-1] > 1:
            grad = self._transposed(grad, shape, range(len(shape)))
        factors = grad, self._transposed(self.stored(b), shape, _last([*overlapping, *summed, 0, 1], 1))
        product = Term("Mul", value.dtype, factors)
        self.loops.append(Loop(shape, target, product, summed, accumulate=True, serial=overlapping, product_axis=1))
        return result

    def _factors(self, shape: Shape, axes: Shape, innermost: int | None, *pair: Value) -> tuple[int, tuple[View, ...]]:
        """The axis for a product's vectors, and its factors, which are contiguous or constant along it."""
        factors = [self.stored(x) for x in pair]
        across = product_axis(shape, axes, factors, innermost, self._lanes)
        for i, other in enumerate(reversed(factors)):
            if factors[i].strides[across] > 1:
                factors[i] = self._transposed(factors[i], shape, memory_order(shape, [other], across))
        return across, tuple(factors)

    def _transposed(self, view: View, shape: Shape, order: Sequence[int]) -> View:
        shape = _without(shape, [axis for axis, stride in enumerate(view.strides) if not stride])
        key = (view, shape, *(axis for axis in order if shape[axis] > 1))
        if key not in self._copies:
            self._copies[key] = self._store(view, shape, order)
        return self._copies[key]

    def gather(self, value: Value, x: Value, index: Value) -> Formula:
        axis = value.attributes["axis"]
        before, after = [None] * axis, [None] * (x.rank - axis - 1)
        offsets = self._offsets(x, axis, self.stored(x), index)
        if index.size < value.size:
            offsets = self._store(offsets, index.shape, self._order(offsets, index.shape))
        offsets = with_views(offsets, lambda view: view.along([*before, *range(index.rank), *after]))
        source = self.stored(x).along([*range(axis), *[None] * index.rank, *range(axis + 1, x.rank)])
        return Term("At", value.dtype, (source, offsets))

    def gather_elements(self, value: Value, x: Value, index: Value) -> Formula:
        return self._indexed(x, value.attributes["axis"], self.stored(x), index)

    def scatter_elements(self, value: Value, x: Value, index: Value, updates: Value) -> Formula:
        axis, adds = value.attributes["axis"], value.attributes["reduction"] == "add"
        result = self._store(self.formulas[x], x.shape, self._order(self.formulas[updates], updates.shape))
        target = self._indexed(x, axis, result, index)
        self.loops.append(Loop(index.shape, target, self.formulas[updates], accumulate=adds, serial=(axis,)))
        return result

    def _indexed(self, x: Value, axis: int, view: View, index: Value) -> Term:
        source = view.along([None if i == axis or index.shape[i] == 1 else i for i in range(x.rank)])
        return Term("At", x.dtype, (source, self._offsets(x, axis, view, index)))

    def _offsets(self, x: Value, axis: int, view: View, index: Value) -> Formula:
        length, stride = (_number(n, INT, index.rank) for n in (x.shape[axis], view.strides[axis]))
        return Term("Offset", INT, (Term("Cast", INT, (self.formulas[index],)), length, stride))


_RULES: dict[str, Callable[..., Formula]] = {
    "Expand": _Fusion.expand,
    "Transpose": _Fusion.transpose,
    "Slice": _Fusion.slice,
    "Reshape": _Fusion.reshape,
    "Windows": _Fusion.windows,
    "Concat": _Fusion.concat,
    "Product": _Fusion.product,
    "Spread": _Fusion.spread,
    "Gather": _Fusion.gather,
    "GatherElements": _Fusion.gather_elements,
    "ScatterElements": _Fusion.scatter_elements,
    **dict.fromkeys(_REDUCTIONS, _Fusion.reduce),
}


def _new(dtype: np.dtype, shape: Shape, order: Sequence[int], *, padded: bool = True) -> View:
    lengths = [shape[axis] for axis in order if shape[axis] > 1]
    is_crowded = padded and len(lengths) > 1 and lengths[-1] * dtype.itemsize % _CROWDED == 0
    padding = _CACHE_LINE // dtype.itemsize if is_crowded else 0
    size = math.prod(lengths) + math.prod(lengths[:-1]) * padding
    return View(Buffer(dtype, size), 0, dense_strides(shape, order, padding))


def _number(number: float, dtype: np.dtype, rank: int) -> View:
    return view_of(np.full((1,) * rank, number, dtype))


def _without(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else length for axis, length in enumerate(shape))


def _last(axes: Sequence[int], innermost: int) -> list[int]:
    return sorted(axes, key=lambda axis: axis == innermost)


def _windows(view: View, shape: Shape, strides: Shape, dilations: Shape | None) -> View:
    spatial = view.strides[2:]
    between = [stride * step for stride, step in zip(spatial, strides, strict=True)]
    within = [stride * gap for stride, gap in zip(spatial, dilations or [1] * len(spatial), strict=True)]
    steps = zip((*view.strides[:2], *between, *within), shape, strict=True)
    return view._replace(strides=tuple(stride if length > 1 else 0 for stride, length in steps))
