"""The one kind of kernel: a nest of loops around a tile of vectors.

A matrix product is a sum of "Mul" with a large tile, and a transposition is a copy with a square one. Lengths,
addresses and strides are arguments, so the same few kernels serve networks and batches of any size.
"""

import itertools
from collections import defaultdict
from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from gearstick.compiler.native.arithmetic import OPERATORS, cast, highest, lowest
from gearstick.compiler.native.code import Code, Register, Vector
from gearstick.compiler.values import BOOL, INT

Position: TypeAlias = tuple[int, ...]  # within the tile, along each axis


class Operand(NamedTuple):
    """The first is the target."""

    number: int
    dtype: np.dtype
    strides: tuple[int | None, ...]  # 0, 1, or None for one that is an argument


class Operation(NamedTuple):
    op: str
    dtype: np.dtype
    inputs: tuple["Operation | Operand", ...]


class Kernel(NamedTuple):
    """Its arguments are each loop's count; each operand's address and its unknown strides, in bytes; and `overlap`."""

    target: Operation | Operand
    formula: Operation | Operand
    operands: tuple[Operand, ...]
    tile: tuple[int, ...]  # for each axis, outermost first. Along `across` it counts vectors.
    across: int
    lanes: int
    reduced: int  # how many of the axes, which are the last
    combine: str
    accumulate: bool
    # A reduced axis `across` ends with one more step, of which the first `overlap` elements have been seen already.
    ragged: bool

    def code(self) -> Code:
        return _Writer(self).code


class _Writer:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.code = kernel, Code()
        self._counts = [self.code.next_argument("i64") for _ in kernel.tile]
        pointers, self._strides = [], []
        for operand in kernel.operands:
            pointers.append(self.code.next_argument("ptr"))
            size = operand.dtype.itemsize
            self._strides.append([self.code.next_argument("i64") if n is None else n * size for n in operand.strides])
        self._overlap = self.code.next_argument("i64") if kernel.ragged else ""
        self._kept = len(kernel.tile) - kernel.reduced
        # A product's tile goes row by row, so that only one row's number is in a register at a time.
        summed = [axis for axis in range(self._kept, len(kernel.tile)) if axis != kernel.across]
        rows = [axis for axis in range(self._kept) if axis != kernel.across]
        everywhere = itertools.product(*map(range, kernel.tile))
        self._positions = sorted(everywhere, key=lambda at: [at[axis] for axis in (*summed, *rows, kernel.across)])
        # The position whose total each one adds to. Along a summed axis a tile is only an unrolled loop.
        self._total_of = {at: tuple(0 if i in summed else n for i, n in enumerate(at)) for at in self._positions}
        self._totals = list(dict.fromkeys(self._total_of.values()))
        self._nest(0, pointers, [])

    def _nest(self, axis: int, pointers: list[str], totals: list[Vector]) -> list[Vector]:
        """The loops from `axis` inwards. Those of reduced axes carry a total for each position."""
        kernel = self.kernel
        if axis == len(kernel.tile) and kernel.reduced:
            return self._added(totals, pointers)
        if axis == len(kernel.tile):
            self._store({at: self._value(kernel.formula, pointers, at) for at in self._positions}, pointers)
            return []
        if axis > self._kept:
            return self._loop(axis, pointers, totals)
        if axis < self._kept:
            return self._loop(axis, pointers, [])
        dtype = kernel.formula.dtype
        neutral = self.code.constant([_neutral(kernel.combine, dtype)] * kernel.lanes, dtype)
        self._store(self._finished(self._loop(axis, pointers, [neutral] * len(self._totals))), pointers)
        return []

    def _loop(self, axis: int, pointers: list[str], totals: list[Vector]) -> list[Vector]:
        code, kernel = self.code, self.kernel
        step = kernel.tile[axis] * (kernel.lanes if axis == kernel.across else 1)
        moves = {i: code.times(strides[axis], step) for i, strides in enumerate(self._strides) if strides[axis]}

        def unpacked(names: list[str]) -> tuple[list[str], list[Vector]]:
            moved = dict(zip(moves, names, strict=False))
            here = [moved.get(i, pointer) for i, pointer in enumerate(pointers)]
            return here, [total.named(name) for total, name in zip(totals, names[len(moves) :], strict=True)]

        def body(names: list[str]) -> list[str]:
            here, so_far = unpacked(names)
            so_far = self._nest(axis + 1, here, so_far)
            return [code.moved(here[i], distance) for i, distance in moves.items()] + [x.name for x in so_far]

        carried = [Register("ptr", pointers[i]) for i in moves] + [total.register for total in totals]
        ends, results = unpacked(code.repeat(self._counts[axis], carried, body))
        return self._with_last_step(results, ends) if kernel.ragged and axis == kernel.across else results

    def _with_last_step(self, totals: list[Vector], ends: list[str]) -> list[Vector]:
        code, across, lanes = self.code, self.kernel.across, self.kernel.lanes
        back = code.times(self._overlap, -1)
        pointers = [code.moved(end, code.times(s[across], back)) for end, s in zip(ends, self._strides, strict=True)]
        overlap = code.constant([0], INT).with_lane(0, Register("i64", self._overlap))
        overlap = cast(overlap, np.dtype(np.int32)).shuffled([0] * lanes)
        results = []
        for at, old, new in zip(self._totals, totals, self._added(totals, pointers), strict=True):
            index = code.constant(range(at[across] * lanes, (at[across] + 1) * lanes), overlap.dtype)
            results.append((index < overlap).where(old, new))
        return results

    def _added(self, totals: list[Vector], pointers: list[str]) -> list[Vector]:
        formula, combine = self.kernel.formula, self.kernel.combine
        results = dict(zip(self._totals, totals, strict=True))
        for at, place in self._total_of.items():
            if combine == "Add" and isinstance(formula, Operation) and formula.op == "Mul":
                a, b = (self._value(factor, pointers, at) for factor in formula.inputs)
                results[place] = a.times_plus(b, results[place])
            else:
                results[place] = OPERATORS[combine](results[place], self._value(formula, pointers, at))
        return list(results.values())

    def _finished(self, totals: list[Vector]) -> dict[Position, Vector]:
        """Combine the totals that belong to one element of the target."""
        combine, parts = OPERATORS[self.kernel.combine], defaultdict(list)
        for at, total in zip(self._totals, totals, strict=True):
            parts[at[: self._kept] + (0,) * self.kernel.reduced].append(total)
        results = {}
        for at, vectors in parts.items():
            total = reduce(combine, vectors)
            while self.kernel.across >= self._kept and (half := total.lanes // 2):
                total = combine(total.shuffled(range(half)), total.shuffled(range(half, 2 * half)))
            results[at] = total
        return results

    def _store(self, results: dict[Position, Vector], pointers: list[str]) -> None:
        kernel, code = self.kernel, self.code
        places = {at: self._places(kernel.target, pointers, at, x.lanes) for at, x in results.items()}
        if kernel.accumulate:
            combine = OPERATORS[kernel.combine]
            results = {at: combine(self._loaded(places[at], x.dtype, x.lanes), x) for at, x in results.items()}
        for at, vector in results.items():
            for i, place in enumerate(places[at]):
                code.store(place, vector if len(places[at]) == 1 else vector.shuffled([i]))

    def _value(self, formula: Operation | Operand, pointers: list[str], at: Position) -> Vector:
        kernel = self.kernel
        if isinstance(formula, Operation) and formula.op != "At":
            inputs = [self._value(part, pointers, at) for part in formula.inputs]
            return cast(inputs[0], formula.dtype) if formula.op == "Cast" else OPERATORS[formula.op](*inputs)
        if isinstance(formula, Operand) and (axis := self._square_axis(formula)) is not None:
            corner = self._address(formula, pointers, (*at[:axis], 0, *at[axis + 1 :]))
            rows = [self.code.load(place, formula.dtype, kernel.lanes) for place in self._apart(formula, corner)]
            return _transposed(rows)[at[axis]]
        if _is_uniform(formula, kernel.across):
            (place,) = self._places(formula, pointers, at, 1)
            return self.code.load(place, formula.dtype, 1).shuffled([0] * kernel.lanes)
        return self._loaded(self._places(formula, pointers, at, kernel.lanes), formula.dtype, kernel.lanes)

    def _square_axis(self, operand: Operand) -> int | None:
        """The axis along which it is contiguous, if it has to be transposed and the tile is a square."""
        kernel = self.kernel
        if operand.strides[kernel.across] is None and kernel.lanes > 1:
            for axis, stride in enumerate(operand.strides):
                if stride == 1 and kernel.tile[axis] == kernel.lanes:
                    return axis
        return None

    def _places(self, access: Operation | Operand, pointers: list[str], at: Position, lanes: int) -> list[str]:
        """Where a vector lies: one address if its lanes are side by side, and otherwise one for each."""
        code, across = self.code, self.kernel.across
        operand, *index = (access,) if isinstance(access, Operand) else access.inputs
        assert isinstance(operand, Operand)
        start = self._address(operand, pointers, at)
        is_whole = lanes == 1 or (operand.strides[across] == 1 and all(_is_uniform(x, across) for x in index))
        places = [start] if is_whole else self._apart(operand, start)
        if not index:
            return places
        offsets, size = self._value(index[0], pointers, at), operand.dtype.itemsize
        return [code.moved(place, code.times(offsets.lane(i).name, size)) for i, place in enumerate(places)]

    def _address(self, operand: Operand, pointers: list[str], at: Position) -> str:
        pointer = pointers[operand.number]
        for axis, (stride, steps) in enumerate(zip(self._strides[operand.number], at, strict=True)):
            elements = steps * self.kernel.lanes if axis == self.kernel.across else steps
            pointer = self.code.moved(pointer, self.code.times(stride, elements))
        return pointer

    def _apart(self, operand: Operand, start: str) -> list[str]:
        stride = self._strides[operand.number][self.kernel.across]
        return [self.code.moved(start, self.code.times(stride, i)) for i in range(self.kernel.lanes)]

    def _loaded(self, places: list[str], dtype: np.dtype, lanes: int) -> Vector:
        if len(places) == 1:
            return self.code.load(places[0], dtype, lanes)
        if dtype == BOOL:
            return cast(self._loaded(places, np.dtype(np.uint8), lanes), BOOL)
        vector = self.code.constant([0] * lanes, dtype)
        for i, place in enumerate(places):
            vector = vector.with_lane(i, self.code.load(place, dtype, 1).lane(0))
        return vector


def _is_uniform(formula: Operation | Operand, axis: int) -> bool:
    if isinstance(formula, Operand):
        return formula.strides[axis] == 0
    return all(_is_uniform(part, axis) for part in formula.inputs)


def _neutral(combine: str, dtype: np.dtype) -> float:
    if combine in ("Add", "Mul"):
        return int(combine == "Mul")
    return lowest(dtype) if combine == "Max" else highest(dtype)


def _transposed(rows: list[Vector]) -> list[Vector]:
    """A square of vectors. Each round swaps the off-diagonal blocks of squares twice as large as before."""
    size, block = len(rows), 1
    while block < size:
        upper = [size + i - block if i & block else i for i in range(size)]
        lower = [size + i if i & block else i + block for i in range(size)]
        rows = [
            rows[i - block].shuffled(lower, row) if i & block else row.shuffled(upper, rows[i + block])
            for i, row in enumerate(rows)
        ]
        block *= 2
    return rows
