"""Turns a loop into calls of kernels: it orders the axes, chooses a tile, and cuts off what does not fill one.

Threads only ever share out whole elements of the target, so their number cannot change a result.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gearstick.compiler.native.arithmetic import DEAR
from gearstick.compiler.native.kernels import Kernel, Operand, Operation
from gearstick.compiler.native.layout import element_cost, lanes_for
from gearstick.compiler.native.loops import Formula, Loop, Term, View, operators, views
from gearstick.compiler.native.machine import Machine
from gearstick.compiler.native.placement import address

# A longer product is summed in parts, so that the piece of a factor that tiles share stays in the cache.
_LONGEST_SUM = 512
_LARGEST_BLOCK = 65_536  # elements of the other factor
_CYCLES_PER_THREAD = 12_000  # in one loop; with less, handing it over takes longer than doing it
_LONGEST_UNROLLED = 10  # steps of an inner sum
_TALLEST_TILE = 6  # each row takes a register for its address


class Call(NamedTuple):
    kernel: Kernel
    arguments: list[int]


class Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # of each view, the target's first
    reduced: bool
    serial: bool
    across: bool  # vectors lie along it
    tile: int = 1
    lanes: int = 1
    start: int = 0

    @property
    def step(self) -> int:
        return self.tile * self.lanes


def cycles(loop: Loop, machine: Machine) -> float:
    """Roughly."""
    ops = operators(loop.formula)
    each = 0.5 if loop.product_axis is not None else 2 + sum(6 if op in DEAR else 0.5 for op in ops)
    return each * math.prod(loop.shape) / machine.lanes


def tasks(loop: Loop, machine: Machine, threads: int) -> list[list[Call]]:
    """Up to one list of calls for each thread."""
    target, *indices = views(loop.target)
    operands = [target, *dict.fromkeys([*views(loop.formula), *indices])]
    axes = _axes(loop, operands)
    axes = _plain_tile(axes, loop, machine) if loop.product_axis is None else _product_tile(axes, machine)
    shares = _shares(axes, min(threads, int(cycles(loop, machine) // _CYCLES_PER_THREAD)))
    return [list(_calls(loop, operands, share)) for share in shares]


def _calls(loop: Loop, operands: list[View], axes: list[Axis]) -> Iterator[Call]:
    addresses = [address(view) for view in operands]
    is_product = loop.product_axis is not None
    sums = _partial_sums(axes) if is_product else [axes]
    reads_target = loop.accumulate or len(sums) > 1 or addresses[0] in addresses[1:]
    for number, part in enumerate(sums):
        for block in _blocks(part) if is_product else [part]:
            for piece in itertools.product(*(_pieces(axis, may_repeat=not reads_target) for axis in block)):
                yield _call(loop, operands, addresses, piece, accumulate=loop.accumulate or number > 0)


def _axes(loop: Loop, operands: Sequence[View]) -> list[Axis]:
    """Kept before reduced, each as they lie in memory, and merged wherever every view allows."""
    axes = [
        Axis(length, tuple(x.strides[i] for x in operands), i in loop.reduced, i in loop.serial, i == loop.product_axis)
        for i, length in enumerate(loop.shape)
        if length > 1
    ]
    axes.sort(key=lambda axis: (axis.reduced, -axis.strides[0], -max(axis.strides)))
    merged: list[Axis] = []
    for axis in axes:
        outer = merged[-1] if merged else None
        if outer and (outer.reduced, outer.serial, outer.across) == (axis.reduced, axis.serial, False):
            follows = outer.strides == tuple(stride * axis.length for stride in axis.strides)
            if follows:
                axis = axis._replace(length=merged.pop().length * axis.length)
        merged.append(axis)
    if not any(axis.across for axis in merged):  # one to fall back on, for when no other takes vectors
        merged.insert(0, Axis(1, (0,) * len(operands), False, False, True))
    return merged


def _plain_tile(axes: list[Axis], loop: Loop, machine: Machine) -> list[Axis]:
    ops = operators(loop.formula)
    is_short = len(ops) <= 3 and DEAR.isdisjoint(ops)  # so that repeating it in a tile compiles quickly
    is_plain = isinstance(loop.target, View)
    if is_short and is_plain and not loop.reduced and (square := _square_tile(axes, machine)):
        return square
    free = [axis for axis in reversed(axes) if not axis.serial and (is_plain or axis.length == 1)]
    chosen = min(free, key=lambda axis: element_cost(axis.length, axis.strides, len(ops), machine.lanes))
    across = chosen._replace(across=True, lanes=lanes_for(chosen.length, machine.lanes))
    if is_short and any(axis.reduced for axis in axes):
        # One total would wait for each addition in turn.
        across = across._replace(tile=4 if chosen.length >= (8 if chosen.reduced else 4) * across.lanes else 1)
    others = [axis for axis in axes if axis is not chosen and axis.length > 1]
    return sorted([*others, across], key=lambda axis: axis.reduced)


def _square_tile(axes: list[Axis], machine: Machine) -> list[Axis] | None:
    """If the target's rows are the columns of something that it reads."""
    *others, row = [axis for axis in axes if axis.length > 1] or axes
    for column in others:
        crosses = any(ours > 1 and theirs == 1 for ours, theirs in zip(row.strides, column.strides, strict=True))
        if crosses and row.strides[0] == 1 and (side := lanes_for(min(row.length, column.length), machine.lanes)) >= 4:
            outside = [axis for axis in others if axis is not column]
            return [*outside, column._replace(tile=side), row._replace(across=True, lanes=side)]
    return None


def _product_tile(axes: list[Axis], machine: Machine) -> list[Axis]:
    """As many totals as there are registers for, so that each number that is loaded serves several."""
    (across,) = (axis._replace(lanes=lanes_for(axis.length, machine.lanes)) for axis in axes if axis.across)
    kept = [axis for axis in axes if not axis.reduced and not axis.across]
    summed = [axis for axis in axes if axis.reduced and not axis.across]

    def longest_without(factor: int) -> list[Axis]:
        """Take from `kept` an axis along which this factor stays the same, if there is one."""
        shared = [axis for axis in kept if not axis.serial and not axis.strides[factor]]
        return [kept.pop(kept.index(max(shared, key=lambda axis: axis.length)))] if shared else []

    if across.reduced:
        pair = sorted(longest_without(1) + longest_without(-1), key=lambda axis: axis.length)
        tiles = (3, 4) if len(pair) == 2 else (8,)
        tiled = [axis._replace(tile=min(axis.length, tile)) for axis, tile in zip(pair, tiles, strict=False)]
        return [*kept, *tiled, *summed, across]

    if len(summed) > 1 and summed[-1].length <= _LONGEST_UNROLLED:  # a convolution's, whose loop would end too often
        summed[-1] = summed[-1]._replace(tile=summed[-1].length)
    factor = 1 if across.strides[1] else -1  # the one that is loaded as vectors
    rows = [axis._replace(tile=min(axis.length, _TALLEST_TILE)) for axis in longest_without(factor)]
    height = rows[0].tile if rows else 1
    vectors = min((machine.registers - 1) // (height + 1), across.length // across.lanes, 4)
    across = across._replace(tile=lanes_for(vectors, 4))
    if across.tile == 1 and rows:
        rows = [rows[0]._replace(tile=min(rows[0].length, 8))]
    # The axes that move that factor go outside, so that the piece of it that a tile reads is used again at once.
    outside = [axis for axis in kept if axis.strides[factor]]
    inside = [axis for axis in kept if not axis.strides[factor]]
    return [*outside, across, *sorted(inside + rows, key=lambda axis: -axis.strides[0]), *summed]


def _shares(axes: list[Axis], threads: int) -> list[list[Axis]]:
    """By preference along the vectors, which is the batch in most loops, so a thread keeps its rows in its cache."""

    def tiles(axis: Axis) -> int:
        return 0 if axis.reduced or axis.serial else axis.length // axis.step

    def merit(i: int) -> tuple[bool, int]:
        # Threads that write short pieces of one row would take the cache's lines from each other.
        return axes[i].across and axes[i].length >= 64 * threads and tiles(axes[i]) > 0, tiles(axes[i])

    i = max(range(len(axes)), key=merit)
    if (count := min(threads, tiles(axes[i]))) < 2:
        return [axes]
    return _cut(axes, i, [tiles(axes[i]) * share // count * axes[i].step for share in range(count)])


def _partial_sums(axes: list[Axis]) -> list[list[Axis]]:
    summed = [i for i, axis in enumerate(axes) if axis.reduced]
    total = math.prod(axes[i].length for i in summed)
    if total <= _LONGEST_SUM or axes[summed[0]].across:
        return [axes]
    length = axes[summed[0]].length
    return _cut(axes, summed[0], range(0, length, math.ceil(length / math.ceil(total / _LONGEST_SUM))))


def _blocks(axes: list[Axis]) -> list[list[Axis]]:
    """A few rows at a time, so that they stay in the cache while the vectors pass by."""
    across = next(i for i, axis in enumerate(axes) if axis.across)
    rows = [i for i, axis in enumerate(axes) if i > across and not axis.reduced and not axis.serial]
    if not rows or axes[across].length <= axes[across].step:
        return [axes]
    tile, length = axes[rows[0]].tile, axes[rows[0]].length
    elements = math.prod(axis.length for axis in axes[across + 1 :])
    count = math.ceil(elements / _LARGEST_BLOCK)
    return _cut(axes, rows[0], range(0, length, math.ceil(length / count / tile) * tile))


def _cut(axes: list[Axis], i: int, starts: Sequence[int]) -> list[list[Axis]]:
    edges = itertools.pairwise([*starts, axes[i].length])
    return [[*axes[:i], _part(axes[i], start, stop - start), *axes[i + 1 :]] for start, stop in edges]


def _part(axis: Axis, start: int, length: int, **changes: int) -> Axis:
    return axis._replace(start=axis.start + start, length=length, **changes)  # type: ignore[arg-type]


def _pieces(axis: Axis, *, may_repeat: bool) -> Iterator[Axis]:
    """Whole tiles, and then smaller ones for the rest. If it `may_repeat`, a last vector overlaps the one before."""
    rest = 0 if axis.reduced else axis.length % axis.step
    if rest < axis.length:
        yield _part(axis, 0, axis.length - rest)
    if vectors := rest // axis.lanes:
        yield _part(axis, axis.length - rest, vectors * axis.lanes, tile=vectors)
    if (rest := rest % axis.lanes) and may_repeat:
        yield _part(axis, axis.length - axis.lanes, axis.lanes, tile=1)
    elif rest:
        lanes = rest & -rest  # the widest that divides it
        yield _part(axis, axis.length - rest, rest, tile=1, lanes=lanes)


def _call(loop: Loop, read: list[View], addresses: list[int], axes: Sequence[Axis], *, accumulate: bool) -> Call:
    # A loop that runs once is still written, as that makes fewer distinct kernels.
    arguments = [axis.length // axis.step for axis in axes]
    assert all(arguments), "A kernel runs each of its loops at least once."
    operands = []
    for i, (view, start) in enumerate(zip(read, addresses, strict=True)):
        size, strides = view.dtype.itemsize, [axis.strides[i] for axis in axes]
        arguments.append(start + size * sum(axis.start * axis.strides[i] for axis in axes))
        arguments += [size * stride for stride in strides if stride > 1]
        operands.append(Operand(i, view.dtype, tuple(None if stride > 1 else stride for stride in strides)))
    (across,) = (i for i, axis in enumerate(axes) if axis.across)
    if overlap := -axes[across].length % axes[across].step:
        arguments.append(overlap)
    named = dict(zip(read, operands, strict=True))

    def translated(formula: Formula) -> Operation | Operand:
        if isinstance(formula, Term):
            return Operation(formula.op, formula.dtype, tuple(map(translated, formula.inputs)))
        return named[formula]

    kernel = Kernel(
        target=translated(loop.target),
        formula=translated(loop.formula),
        operands=tuple(operands),
        tile=tuple(axis.tile for axis in axes),
        across=across,
        lanes=axes[across].lanes,
        reduced=sum(axis.reduced for axis in axes),
        combine=loop.combine,
        accumulate=accumulate,
        ragged=bool(overlap),
    )
    return Call(kernel, arguments)
