"""Which axis vectors run along, and so how values lie in memory. The costs are rough counts of cycles."""

import math
from collections.abc import Iterable, Sequence

from gearstick.compiler.native.loops import Shape, View

_STARTING_A_ROW = 3.0
_CACHED = 65_536  # elements
_SUMMING_A_VECTOR = 4.0
_TRANSPOSING_AN_ELEMENT = 0.4


def lanes_for(length: int, lanes: int) -> int:
    """The widest vector, of at most `lanes`, that fits into an axis."""
    return min(1 << (length.bit_length() - 1), lanes)


def element_cost(length: int, strides: Iterable[int], operators: int, lanes: int) -> float:
    """Of a formula, with vectors along an axis on which its views have these `strides`."""
    width = lanes_for(length, lanes)
    vector = operators / 2 + sum(0.5 if stride in (0, 1) else width for stride in strides)
    return (math.ceil(length / width) * vector + _STARTING_A_ROW) / length


def memory_order(shape: Shape, read: Sequence[View], innermost: int | None) -> list[int]:
    """The axes from outermost to `innermost`, the others as they lie in the largest of the views that are `read`."""
    strides = max(read, key=lambda view: view.size(shape)).strides
    return sorted(range(len(shape)), key=lambda axis: (axis == innermost, -(strides[axis] or math.inf)))


def cheapest_axis(shape: Shape, read: Sequence[View], operators: int, lanes: int) -> int | None:
    """For a formula whose result may lie as it likes. None if there is only one element."""

    def cost(axis: int) -> float:
        return element_cost(shape[axis], [1, *(view.strides[axis] for view in read)], operators, lanes)

    return min((axis for axis in reversed(range(len(shape))) if shape[axis] > 1), key=cost, default=None)


def product_axis(shape: Shape, reduced: Shape, factors: Sequence[View], innermost: int | None, lanes: int) -> int:
    """For a product that is to be stored with `innermost` last. A factor may have to be transposed to suit."""
    total = math.prod(shape)
    results = total // math.prod(shape[axis] for axis in reduced)

    def cost(axis: int) -> float:
        length = shape[axis]
        cycles = total / length * math.ceil(length / lanes_for(length, lanes)) / 2
        cycles += sum(_TRANSPOSING_AN_ELEMENT * x.size(shape) for x in factors if x.strides[axis] > 1)
        if axis in reduced:
            # Such a tile loads more for each multiplication, which tells once neither factor fits the cache.
            slowing = 1.15 if min(x.size(shape) for x in factors) < _CACHED else 2
            return slowing * cycles + _SUMMING_A_VECTOR * results
        return cycles if innermost in (None, axis) else cycles + results

    return min(reversed(range(len(shape))), key=cost)
