"""What a user's encoder is given: the stored observations, back in the structure and the units of their space."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from gearstick.spaces.observations import LEADING_COLUMNS, ObservationLeaf, SequenceLeaf, TextLeaf
from gearstick.spaces.structure import categories, shape_of

_Parts = Iterator[tuple[ObservationLeaf, Tensor]]


def as_declared(space: spaces.Space, leaves: Sequence[ObservationLeaf], stored: Sequence[Tensor]) -> Any:
    """`stored` has (B, *leaf.spec.shape) for each of the space's `leaves`."""
    return _assemble(space, zip(leaves, stored, strict=True), stored[0].shape[:1])


def holds_floats(leaf: ObservationLeaf) -> bool:
    return isinstance(leaf.space, spaces.Box) and np.dtype(leaf.space.dtype).kind == "f"


def example_rows(leaf: ObservationLeaf, count: int, rng: np.random.Generator) -> np.ndarray:
    """Stored rows to try an encoder on. They stay near 0, since many spaces overstate their bounds."""
    shape = (count, *leaf.spec.shape)
    if isinstance(leaf, SequenceLeaf):
        rows = np.zeros(shape, np.float32)
        for row in rows:
            length = int(rng.integers(1, leaf.longest + 1))
            items = [_one_hot(item, example_rows(item, length, rng)) for item in leaf.items]
            row[:length] = np.column_stack([np.ones(length), np.arange(length), *items])
        return rows
    values = rng.random(shape) if holds_floats(leaf) else rng.integers(2, size=shape)
    if leaf.spec.categories:
        values = np.minimum(values, np.array(leaf.spec.categories) - 1)
    elif isinstance(leaf.space, spaces.Box):
        low, high = (x.transpose(leaf.axes).reshape(leaf.spec.shape) for x in (leaf.space.low, leaf.space.high))
        values = values.clip(low, high) * leaf.scale
    return values.astype(leaf.spec.dtype)


def _one_hot(leaf: ObservationLeaf, rows: np.ndarray) -> np.ndarray:
    sizes = leaf.spec.categories
    return np.hstack([rows[:, [i]] == np.arange(size) for i, size in enumerate(sizes)]) if sizes else rows


def _assemble(space: spaces.Space, parts: _Parts, batch: tuple[int, ...]) -> Any:
    """Takes the leaves of `space` from `parts`, in the codec's order."""
    if isinstance(space, spaces.Dict):
        return {key: _assemble(part, parts, batch) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_assemble(part, parts, batch) for part in space.spaces)
    if isinstance(space, spaces.OneOf):
        index = _numbers(*next(parts), batch)
        return index, tuple(_assemble(arm, parts, batch) for arm in space.spaces)
    if not all(shape_of(space)):  # It has no elements, so nothing is stored.
        return torch.zeros(*batch, *shape_of(space))
    leaf, values = next(parts)
    if isinstance(space, spaces.Sequence):
        return _assemble(space.feature_space, _items(leaf, values), values.shape[:2]), values[..., 0] > 0
    return values.clone() if isinstance(leaf, TextLeaf) else _numbers(leaf, values, batch)


def _items(sequence: ObservationLeaf, rows: Tensor) -> _Parts:
    """Each leaf of the items in `rows` (B, longest, width), where a discrete one is stored as one-hot."""
    first = LEADING_COLUMNS
    for item in sequence.items:
        columns = []
        for size in item.spec.categories or item.spec.shape:
            columns.append(rows[..., first : first + size])
            first += size
        yield item, torch.stack([x.argmax(-1) for x in columns], -1) if item.spec.categories else columns[0]


def _numbers(leaf: ObservationLeaf, values: Tensor, batch: tuple[int, ...]) -> Tensor:
    """A copy, which the encoder may change in place."""
    if leaf.start is not None:
        return (values.long() + values.new_tensor(leaf.start, dtype=torch.int64)).reshape(*batch, *leaf.shape)
    if leaf.axes is not None:
        values = values.reshape(*batch, *(leaf.shape[axis] for axis in leaf.axes))
        values = values.permute(0, *(np.argsort(leaf.axes) + 1).tolist())
    values = values.reshape(*batch, *leaf.shape).clone(memory_format=torch.contiguous_format)
    values = values if leaf.scale == 1 else values / leaf.scale
    dtype = np.dtype(leaf.space.dtype)
    if dtype.kind in "fb" or isinstance(leaf.space, spaces.MultiBinary):
        return values
    values = values if leaf.scale == 1 else values.round()
    # Batches are padded with zeros, which must not become an index outside the space.
    lowest = int(np.min(leaf.space.low if isinstance(leaf.space, spaces.Box) else categories(leaf.space)[1]))
    values = values.clamp(min=lowest) if lowest > 0 else values
    return values.to(torch.uint8 if dtype == np.uint8 else torch.int64)
