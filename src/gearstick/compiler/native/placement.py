"""Gives every buffer its memory. State is updated in place where that is safe, and the rest is reused."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gearstick.compiler.native.loops import Buffer, Loop, View, view_of, views

_ALIGNMENT = 64  # bytes: a cache line, and the widest vector


def placed(loops: Sequence[Loop], results: Sequence[tuple[np.ndarray, Buffer]]) -> list[Loop]:
    """The loops, and after them copies for the `results` that cannot be computed straight into their arrays."""
    written, last_use = _lifetimes(loops)
    outside = [buffer for buffer in last_use if buffer.array is not None]
    copies = []
    for array, buffer in results:
        old = [other for other in outside if np.may_share_memory(other.array, array)]
        first = written[buffer]
        last_read = max((last_use[other] for other in old), default=-1)
        is_safe = last_read < first or (last_read == first and _reads_only_what_it_writes(loops[first], old, array))
        if is_safe and buffer.array is None:
            buffer.array = array
        else:
            copies.append(Loop((array.size,), view_of(array.reshape(-1)), View(buffer, 0, (int(array.size > 1),))))
    loops = [*loops, *copies]
    _allocate(*_lifetimes(loops))
    return loops


def _lifetimes(loops: Sequence[Loop]) -> tuple[dict[Buffer, int], dict[Buffer, int]]:
    """The first and the last loop that uses each buffer."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for number, loop in enumerate(loops):
        for view in (*views(loop.formula), *views(loop.target)):
            first.setdefault(view.buffer, number)
            last[view.buffer] = number
    return first, last


def _reads_only_what_it_writes(loop: Loop, old: Sequence[Buffer], array: np.ndarray) -> bool:
    """Whether each element of `array` is read only in order to compute that same element."""
    if loop.reduced or not isinstance(target := loop.target, View):
        return False
    place = (array.ctypes.data + target.offset * array.itemsize, target.strides)
    return not _is_indexed(loop, old) and all(
        (address(view), view.strides) == place for view in views(loop.formula) if view.buffer in old
    )


def _is_indexed(loop: Loop, buffers: Sequence[Buffer]) -> bool:
    parts = [loop.formula]
    for part in parts:
        if not isinstance(part, View):
            if part.op == "At" and next(views(part)).buffer in buffers:
                return True
            parts += part.inputs
    return False


def _allocate(first: dict[Buffer, int], last: dict[Buffer, int]) -> None:
    """A buffer takes the block of its size that was freed last, which is the likeliest to be in the cache."""
    unplaced = [buffer for buffer in first if buffer.array is None]
    events = [(first[buffer], False, buffer) for buffer in unplaced] + [(last[x], True, x) for x in unplaced]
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


def address(view: View) -> int:
    assert view.buffer.array is not None
    return view.buffer.array.ctypes.data + view.offset * view.dtype.itemsize
