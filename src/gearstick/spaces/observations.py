"""Observations of any space as one array per leaf."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, OneOf, Sequence, Space

from gearstick.core import ConfigError, ObservationSpec, SpaceError
from gearstick.spaces.batches import (
    RowError,
    all_true,
    check_finite,
    describe,
    is_rows,
    leaf_array,
    part_of,
    split_arms,
    take,
    to_float32,
    whole_values,
)
from gearstick.spaces.images import (
    IMAGE,
    VECTOR,
    brightness_scale,
    can_be_image,
    holds_pixels,
    image_axes,
    usual_reading,
)
from gearstick.spaces.structure import COMPOSITES, UniqueNames, categories, shape_of, subspaces
from gearstick.spaces.text import TEXT_FEATURES, is_text, text_features, text_length
from gearstick.spaces.warn_once import WarnOnce

# A discrete leaf with more values than this is read as numbers: one-hot, a rollout of it would fill the memory.
MAX_ONE_HOT = 20_000
_FAR_BEYOND = 10  # times a bound
# Every Sequence is padded to its greatest length, and the network pays for all of it.
USUAL_LENGTH, MAX_LENGTH = 32, 1024
MAX_SEQUENCE_VALUES = 1_000_000
LEADING_COLUMNS = 2  # of an item's row: whether it is real, and its position

# By an observation's name: "image" or "vector", or for a Sequence its greatest length.
Readings = Mapping[str, str | int]


@dataclass(eq=False, slots=True)
class ObservationLeaf:
    """How one leaf becomes the array that `spec` describes.

    In order: subtract `start` (flat; given where `spec.categories` is) and clamp into the categories; permute
    the leaf's own axes by `axes` (given for an image); reshape to `spec.shape`; cast to `spec.dtype`; multiply by
    `scale`. The result is zero unless, for each (name, arm) of `under`, the leaf of that name has that value.
    """

    name: str
    path: tuple[Any, ...]  # the keys from the root; the index of a OneOf ends in "index"
    space: Space
    spec: ObservationSpec
    start: np.ndarray | None = None
    axes: tuple[int, ...] | None = None
    under: tuple[tuple[str, int], ...] = ()
    scale: float = 1.0  # other than 1 only for a float32 image
    guessed: bool = False  # it is an image by our choice, not the user's
    shape: tuple[int, ...] = field(init=False)  # as the environment gives it
    _last_index: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.shape = shape_of(self.space)
        self._last_index = np.array(self.spec.categories, np.int64) - 1

    @property
    def reading(self) -> str | int:
        return VECTOR if self.axes is None else IMAGE

    @property
    def items(self) -> list["ObservationLeaf"]:
        """The leaves of one item, if it is a Sequence."""
        return []

    def reread(self, array: np.ndarray, old: "ObservationLeaf") -> np.ndarray:
        """What `old`, another reading of the same space, has encoded."""
        return self.encode(old.original(array), len(array), WarnOnce())[0]

    def original(self, array: np.ndarray) -> np.ndarray:
        """A batch of a Box as the environment gave it, from its encoded form."""
        axes = self.axes or tuple(range(len(self.shape)))
        permuted = array.reshape(len(array), *(self.shape[axis] for axis in axes))
        values = permuted.transpose(0, *(np.argsort(axes) + 1))
        return values if self.scale == 1 else values / np.float32(self.scale)

    def encode(self, batch: Any, count: int, warn: WarnOnce) -> tuple[np.ndarray]:
        array = leaf_array(batch, count, self.shape, self.name)
        if array.dtype.kind == "f":
            if array.itemsize != 4 and self.start is None:
                array = to_float32(array)
            check_finite(array, self.name)
        if self.start is not None:
            array = self._clamped(array.reshape(count, -1).astype(np.int64) - self.start, warn)
        elif self.axes is not None:
            array = self._channels_first(array, self.axes, warn)
        array = np.ascontiguousarray(array, self.spec.dtype)
        if self.shape != self.spec.shape:
            array = array.reshape(count, *self.spec.shape)
        return (array if self.scale == 1 else array * np.float32(self.scale),)

    def take(self, batch: Any, index: np.ndarray) -> Any:
        return take(batch, index)

    def _clamped(self, indices: np.ndarray, warn: WarnOnce) -> np.ndarray:
        inside = np.minimum(np.maximum(indices, 0), self._last_index)
        if self not in warn.keys and not all_true(inside == indices):
            warn(self, f"{self.name} has left its space, {self.space}. The nearest value is used.")
        return inside

    def _channels_first(self, array: np.ndarray, axes: tuple[int, ...], warn: WarnOnce) -> np.ndarray:
        if self.guessed:
            _check_first_image(self, array, warn)
        array = array.transpose(0, *(axis + 1 for axis in axes))
        if self.spec.dtype != "uint8" or array.dtype == np.uint8:
            return array
        if array.dtype.kind == "f" and 0 < array.max() <= 1:
            warn(self, f"{self.name} holds floats up to 1, which uint8 turns black. Declare it as Box(0.0, 1.0).")
        return array.clip(0, 255)


class TextLeaf(ObservationLeaf):
    """A string, of which the first `longest` characters become a vector."""

    def __init__(self, name: str, path: tuple, space: Space, under: tuple) -> None:
        super().__init__(name, path, space, ObservationSpec((TEXT_FEATURES,), name=name, text=True), under=under)
        self.longest = text_length(space)

    def encode(self, batch: Any, count: int, warn: WarnOnce) -> tuple[np.ndarray]:
        features = np.empty((count, TEXT_FEATURES), np.float32)
        for row, text in enumerate(whole_values(batch, count, self.name)):
            if not isinstance(text, str):
                raise RowError(f"{self.name} {describe(text)}, but should be a str.", row)
            if len(text) > self.longest:
                warn(self, f"{self.name} has {len(text):,} characters. Only the first {self.longest:,} are read.")
            features[row] = text_features(text[: self.longest])
        return (features,)

    def take(self, batch: Any, index: np.ndarray) -> Any:
        return take(list(batch), index)


class SequenceLeaf(ObservationLeaf):
    """Up to `longest` items, one to a row: 1, its position, then its leaves, with discrete ones as one-hot.

    The other rows are zero.
    """

    def __init__(self, name: str, path: tuple, space: Sequence, under: tuple, longest: Any, length_name: str) -> None:
        if not (isinstance(longest, numbers.Integral) and 1 <= int(longest) <= MAX_LENGTH):
            raise ConfigError(
                f"The greatest length of {name} is {longest!r:.60}. Give a whole number from 1 to {MAX_LENGTH:,}."
            )
        self.longest, self._stacked = int(longest), space.stack
        self.length_name = length_name  # of the input that tells an exported model how many items there are
        self._item = ObservationCodec(space.feature_space, None, name)
        width = LEADING_COLUMNS + sum(sum(leaf.spec.categories or leaf.spec.shape) for leaf in self.items)
        if self.longest * width > MAX_SEQUENCE_VALUES:
            raise SpaceError(
                f"{name} has up to {longest:,} items of {width:,} features, over the limit of "
                f"{MAX_SEQUENCE_VALUES:,} in all. Make the items smaller, or lower its length with `observations`."
            )
        spec = ObservationSpec((self.longest, width), name=name, flagged=True)
        super().__init__(name, path, space, spec, under=under)

    @property
    def reading(self) -> int:
        return self.longest

    @property
    def items(self) -> list[ObservationLeaf]:
        return self._item.leaves

    def encode(self, batch: Any, count: int, warn: WarnOnce) -> tuple[np.ndarray]:
        array = np.zeros((count, *self.spec.shape), np.float32)
        for row, value in enumerate(whole_values(batch, count, self.name)):
            items, length = self._split(value, row)
            self._check_length(length, row)
            try:
                self._fill(array[row, :length], items, warn)
            except RowError as error:
                raise RowError(f"In item {error.row} of {self.name}: {error}", row) from None
        return (array,)

    def take(self, batch: Any, index: np.ndarray) -> Any:
        return take(list(batch), index)

    def reread(self, array: np.ndarray, old: ObservationLeaf) -> np.ndarray:
        lengths = np.count_nonzero(array[..., 0], axis=1)
        self._check_length(int(lengths.max()), int(lengths.argmax()))
        kept = array[:, : self.longest]
        return np.pad(kept, ((0, 0), (0, self.longest - kept.shape[1]), (0, 0)))

    def _split(self, value: Any, row: int) -> tuple[Any, int]:
        """One agent's items as a batch, and their number. Stacked items are columns already."""
        try:
            if self._stacked and not is_rows(value):
                return value, len(reduce(getitem, self.items[0].path, value))
            if not isinstance(value, Mapping | str):
                return list(value), len(value)
        except (LookupError, TypeError):
            pass
        form = "its items stacked along a first axis" if self._stacked else "a tuple of items"
        raise RowError(f"{self.name} {describe(value)}, but should be {form}.", row)

    def _check_length(self, length: int, row: int) -> None:
        if length > self.longest:
            raise RowError(
                f"{self.name} has {length:,} items, but its greatest length is {self.longest:,}. Observe fewer, or "
                f"start a run that allows up to {MAX_LENGTH:,}: give the setting observations: {{{self.name}: N}}, "
                "or set `max_length = N` on the Sequence.",
                row,
            )

    def _fill(self, rows: np.ndarray, items: Any, warn: WarnOnce) -> None:
        if not len(rows):
            return
        positions, first = np.arange(len(rows)), LEADING_COLUMNS
        rows[:, 0], rows[:, 1] = 1, positions
        for leaf, values in zip(self.items, self._item.encode(items, len(rows), warn), strict=True):
            if leaf.spec.categories:
                for indices, size in zip(values.T.astype(np.int64), leaf.spec.categories, strict=True):
                    rows[positions, first + indices] = 1
                    first += size
            else:
                rows[:, first : first + values.shape[1]] = values
                first += values.shape[1]


@dataclass(frozen=True)
class _Parts:
    """A Dict or a Tuple. A leaf with no elements is one too, with no parts."""

    name: str
    parts: dict[Any, "_Node"]

    def encode(self, batch: Any, count: int, warn: WarnOnce) -> tuple[np.ndarray, ...]:
        arrays: list[np.ndarray] = []
        for key, part in self.parts.items():
            arrays += part.encode(part_of(batch, key, self.name), count, warn)
        return tuple(arrays)

    def take(self, batch: Any, index: np.ndarray) -> Any:
        if not (self.parts and (isinstance(batch, tuple) or hasattr(batch, "items"))):
            return take(batch, index)
        # `encode` reads the parts by key, and reports any that are missing.
        given = enumerate(batch) if isinstance(batch, tuple) else batch.items()
        return {key: self.parts[key].take(values, index) for key, values in given if key in self.parts}


@dataclass(frozen=True)
class _Arms:
    """A OneOf. Its first leaf is the index, and the leaves of the arms that were not chosen are zero."""

    name: str
    arms: dict[int, "_Node"]
    leaves: list[ObservationLeaf]
    first_leaf: dict[int, int]  # of each arm

    def encode(self, batch: Any, count: int, warn: WarnOnce) -> tuple[np.ndarray, ...]:
        arrays = tuple(np.zeros((count, *leaf.spec.shape), leaf.spec.dtype) for leaf in self.leaves)
        arrays[0][:, 0], chosen = split_arms(batch, count, len(self.arms), self.name)
        for arm, (rows, values) in chosen.items():
            try:
                encoded = self.arms[arm].encode(values, len(rows), warn)
            except RowError as error:
                raise error.at(rows[error.row]) from None
            for position, array in enumerate(encoded, self.first_leaf[arm]):
                arrays[position][rows] = array
        return arrays

    def take(self, batch: Any, index: np.ndarray) -> Any:
        return take(list(batch), index)


_Node = ObservationLeaf | _Parts | _Arms


class ObservationCodec:
    """An entry of `readings` that cannot be had is ignored. With None for them, no leaf is an image.

    `encode(batch, count, warn)` gives (count, *spec.shape) for each leaf. `take(batch, index)` gives the batch of the
    agents at `index`: only the space tells a Tuple's columns from a OneOf's rows.
    """

    def __init__(self, space: Space, readings: Readings | None, name: str = "obs") -> None:
        self._wanted = readings
        self.leaves: list[ObservationLeaf] = []
        self._names = UniqueNames()
        root = self._add(space, name, (), ())
        self.encode, self.take = root.encode, root.take
        if not self.leaves:
            raise SpaceError(f"{name} is {space}, which is empty. Give it a value, even a constant one.")

    def _add(self, space: Space, name: str, path: tuple, under: tuple) -> _Node:
        name, first = self._names.unique(name), len(self.leaves)
        if isinstance(space, OneOf):
            index, arms, first_leaf = self._add(Discrete(len(space)), f"{name}.index", (*path, "index"), under), {}, {}
            for arm, part in subspaces(space).items():
                first_leaf[arm] = len(self.leaves) - first
                arms[arm] = self._add(part, f"{name}.{arm}", (*path, arm), (*under, (index.name, arm)))
            return _Arms(name, arms, self.leaves[first:], first_leaf)
        if isinstance(space, COMPOSITES) or not all(shape_of(space)):
            parts = subspaces(space).items()
            return _Parts(name, {key: self._add(part, f"{name}.{key}", (*path, key), under) for key, part in parts})
        wanted = VECTOR if self._wanted is None else self._wanted.get(name)
        if isinstance(space, Sequence):
            longest = wanted if isinstance(wanted, int) else getattr(space, "max_length", USUAL_LENGTH)
            self.leaves.append(SequenceLeaf(name, path, space, under, longest, self._names.unique(f"{name}_length")))
        else:
            self.leaves.append(_leaf(space, name, path, under, wanted if isinstance(wanted, str) else None))
        return self.leaves[-1]


def _check_first_image(leaf: ObservationLeaf, array: np.ndarray, warn: WarnOnce) -> None:
    """We took the bounds as a sign of an image, which they are not if nobody keeps to them."""
    if (leaf, IMAGE) in warn.keys or not (isinstance(leaf.space, Box) and array.size):
        return
    warn.keys.add((leaf, IMAGE))  # Looking at every image would cost too much.
    largest, bound = np.abs(array.astype(float)).max(), float(np.abs(leaf.space.high).max())
    if largest > _FAR_BEYOND * max(bound, 1):
        warn(
            leaf,
            f"{leaf.name} is read as an image, but holds {largest:g}, far outside {leaf.space}. "
            f"If it is a table of numbers, give the setting observations: {{{leaf.name}: vector}}.",
        )


def _leaf(space: Space, name: str, path: tuple, under: tuple, wanted: str | None) -> ObservationLeaf:
    if is_text(space):
        return TextLeaf(name, path, space, under)
    shape = shape_of(space)
    if isinstance(space, Discrete | MultiDiscrete) and categories(space)[0].sum(dtype=float) <= MAX_ONE_HOT:
        sizes, start = categories(space)
        spec = ObservationSpec((len(sizes),), name=name, categories=tuple(sizes.tolist()))
        return ObservationLeaf(name, path, space, spec, start=start.astype(np.int64), under=under)
    if (wanted or usual_reading(space)) == IMAGE and can_be_image(space):
        axes = image_axes(shape)
        *channels, height, width = (shape[axis] for axis in axes)
        image_shape = (math.prod(channels), height, width)
        spec = ObservationSpec(image_shape, name=name, dtype="uint8" if holds_pixels(space) else "float32")
        scale = brightness_scale(space)
        return ObservationLeaf(name, path, space, spec, axes=axes, under=under, scale=scale, guessed=wanted is None)
    return ObservationLeaf(name, path, space, ObservationSpec((math.prod(shape),), name=name), under=under)
