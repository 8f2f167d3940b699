"""What each tensor's memory holds during a trace, so that views and in-place operators agree with PyTorch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gearstick.compiler.values import (
    UntranslatableError,
    Value,
    concat,
    constant,
    expand,
    narrow,
    reshape,
    take,
    transpose,
)


class Piece(NamedTuple):
    """Elements `start` to `stop` of a storage are those of `value`, in order."""

    start: int
    stop: int
    value: Value

    def cut(self, start: int, stop: int) -> "Piece":
        if (start, stop) == (self.start, self.stop):
            return self
        flat = reshape(self.value, [self.value.size])
        return Piece(start, stop, narrow(flat, 0, start - self.start, stop - self.start))


class Storage:
    """One block of memory. `outside` gives the value of a part that the function has not written."""

    def __init__(self, tensor: Tensor, outside: Callable[[np.ndarray], Value] | None) -> None:
        # Holding the memory keeps its address from being used again.
        self.elements = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()).numpy()
        self.dtype, self.outside = tensor.dtype, outside
        self.pieces: list[Piece] = []
        self._views: dict[tuple, Value] = {}

    def remember(self, view: Tensor, value: Value) -> None:
        self._views[_geometry(view)] = value

    def read(self, view: Tensor) -> Value:
        if _geometry(view) not in self._views:
            self.remember(view, self._assemble(view))
        return self._views[_geometry(view)]

    def write(self, view: Tensor, value: Value) -> None:
        start, stop = _span(view)
        order = _memory_order(view)
        if view.permute(order).is_contiguous():
            stored = transpose(value, order)
        else:
            # The view has gaps, so each element of its span is picked from the old span or from `value`.
            sources = np.arange(stop - start)
            sources[_positions(view).ravel()] = np.arange(value.size) + len(sources)
            both = concat([self._elements(start, stop, [stop - start]), reshape(value, [value.size])])
            stored = take(both, 0, constant(sources))
        before = [piece.cut(piece.start, min(piece.stop, start)) for piece in self.pieces if piece.start < start]
        after = [piece.cut(max(piece.start, stop), piece.stop) for piece in self.pieces if piece.stop > stop]
        self.pieces = [*before, Piece(start, stop, stored), *after]
        self._views = {_geometry(view): value}

    def _assemble(self, view: Tensor) -> Value:
        start, stop = _span(view)
        distinct = view[tuple(slice(None if stride else 1) for stride in view.stride())]  # without broadcast axes
        order = _memory_order(distinct)
        if (dense := distinct.permute(order)).is_contiguous():
            value = transpose(self._elements(start, stop, list(dense.shape)), np.argsort(order).tolist())
        else:
            value = take(self._elements(start, stop, [stop - start]), 0, constant(_positions(distinct)))
        return expand(value, view.shape)

    def _elements(self, start: int, stop: int, shape: list[int]) -> Value:
        """Elements `start` to `stop`, as they are now."""
        parts, reached = [], start
        for piece in self.pieces:
            if piece.start < stop and piece.stop > start:
                if piece.start > reached:
                    parts.append(self._unwritten(reached, piece.start, [-1]))
                reached = min(piece.stop, stop)
                parts.append(piece.cut(max(piece.start, start), reached).value)
        if reached < stop:
            parts.append(self._unwritten(reached, stop, [-1] if parts else shape))
        return reshape(concat([reshape(part, [part.size]) for part in parts]), shape)

    def _unwritten(self, start: int, stop: int, shape: list[int]) -> Value:
        elements = self.elements[start:stop].reshape(shape)
        return self.outside(elements) if self.outside else constant(np.zeros_like(elements))


class Memory:
    """Every storage that a trace has touched. One that no traced operator made is the function's state."""

    def __init__(self, outside: Callable[[np.ndarray], Value]) -> None:
        self._outside = outside
        self._storages: dict[int, Storage] = {}
        self.state: list[Storage] = []

    def __contains__(self, tensor: Tensor) -> bool:
        return _address(tensor) in self._storages

    def create(self, tensor: Tensor, value: Value) -> None:
        storage = self._storages[_address(tensor)] = Storage(tensor, None)
        storage.write(tensor, value)

    def of(self, tensor: Tensor) -> Storage:
        if tensor not in self:
            storage = Storage(tensor, self._outside)
            if any(np.may_share_memory(storage.elements, other.elements) for other in self.state):
                raise UntranslatableError("two of its tensors overlap without being views of one")
            self._storages[_address(tensor)] = storage
            self.state.append(storage)
        storage = self._storages[_address(tensor)]
        if storage.dtype != tensor.dtype or _span(tensor)[1] > len(storage.elements):
            raise UntranslatableError("it reads the same memory as two types or sizes")
        return storage


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _geometry(view: Tensor) -> tuple:
    return view.storage_offset(), view.shape, view.stride()


def _span(view: Tensor) -> tuple[int, int]:
    start = int(view.storage_offset())
    return start, start + 1 + sum((n - 1) * stride for n, stride in zip(view.shape, view.stride(), strict=True))


def _memory_order(view: Tensor) -> list[int]:
    axes = range(view.dim())
    return list(axes) if view.is_contiguous() else sorted(axes, key=lambda axis: -view.stride()[axis])


def _positions(view: Tensor) -> np.ndarray:
    """Where each element lies, counted from the first."""
    start, stop = _span(view)
    return torch.arange(stop - start).as_strided(view.shape, view.stride()).numpy()
