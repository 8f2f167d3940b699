"""Gives every buffer its memory. State is updated in place where that is safe, and the rest is reused."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from gearstick.compiler.native.loops import Buffer, Formula, Loop, View, view_of, views

_ALIGNMENT = 64  # bytes: a cache line, and the widest vector


def placed(loops: Sequence[Loop], results: Sequence[tuple[np.ndarray, Buffer]]) -> list[Loop]:
    """The loops, and after them copies for the `results` that cannot be computed straight into their arrays."""
    first, last = _lifetimes(loops)
    outside = [buffer for buffer in last if buffer.array is not None]
    copies = []
    for array, buffer in results:
        old = [other for other in outside if np.may_share_memory(other.array, array)]
        written, last_read = first[buffer], max((last[other] for other in old), default=-1)
        is_safe = last_read < written or (last_read == written and _may_overwrite(loops[written], old, array))
        if is_safe and buffer.array is None:
            buffer.array = array
        else:
            copies.append(Loop((array.size,), view_of(array.reshape(-1)), View(buffer, 0, (int(array.size > 1),))))
    loops = [*loops, *copies]
    _allocate(loops)
    return loops


def address(view: View) -> int:
    assert view.buffer.array is not None
    return view.buffer.array.ctypes.data + view.offset * view.dtype.itemsize


def _lifetimes(loops: Sequence[Loop]) -> tuple[dict[Buffer, int], dict[Buffer, int]]:
    """The first and the last loop that uses each buffer."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for number, loop in enumerate(loops):
        for view in (*views(loop.formula), *views(loop.target)):
            first.setdefault(view.buffer, number)
            last[view.buffer] = number
    return first, last


def _may_overwrite(loop: Loop, old: Collection[Buffer], block: np.ndarray) -> bool:
    """Whether the target may lie in `block`: each element of the `old` buffers is read only for that same element."""
    if loop.reduced or not isinstance(target := loop.target, View):
        return False
    place = (block.ctypes.data + target.offset * target.dtype.itemsize, target.strides, target.dtype.itemsize)

    def is_safe(formula: Formula) -> bool:
        if isinstance(formula, View):
            return formula.buffer not in old or (address(formula), formula.strides, formula.dtype.itemsize) == place
        is_indexed = formula.op == "At" and next(views(formula)).buffer in old
        return not is_indexed and all(map(is_safe, formula.inputs))

    return is_safe(loop.formula)


def _allocate(loops: Sequence[Loop]) -> None:
    """A buffer takes the block of its size that was freed last, which is the likeliest to be in the cache."""
    first, last = _lifetimes(loops)
    unplaced = [buffer for buffer in first if buffer.array is None]
    events = [(first[x], False, x) for x in unplaced] + [(last[x], True, x) for x in unplaced]
    free: dict[int, list] = defaultdict(list)
    for _, is_over, buffer in sorted(events, key=lambda event: event[:2]):
        size = buffer.size * buffer.dtype.itemsize
        if is_over:
            free[size].append(buffer.array)
        else:
            buffer.array = free[size].pop() if free[size] else _aligned(size)


def _aligned(size: int) -> np.ndarray:
    block = np.zeros(size + _ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % _ALIGNMENT :][:size]
