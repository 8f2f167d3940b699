"""Observations of any space as one array per leaf."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, OneOf, Space

from gearstick.core import ObservationSpec, SpaceError
from gearstick.spaces.batches import (
    RowError,
    all_true,
    check_finite,
    describe,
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
    def reading(self) -> str:
        return VECTOR if self.axes is None else IMAGE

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
        super().__init__(name, path, space, ObservationSpec((TEXT_FEATURES,), name=name), under=under)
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
    """`readings` asks for leaves, by name, as images or vectors. One that cannot be had is ignored.

    `encode(batch, count, warn)` gives (count, *spec.shape) for each leaf. `take(batch, index)` gives the batch of the
    agents at `index`: only the space tells a Tuple's columns from a OneOf's rows.
    """

    def __init__(self, space: Space, readings: Mapping[str, str]) -> None:
        self._wanted = readings
        self.leaves: list[ObservationLeaf] = []
        self._names = UniqueNames()
        root = self._add(space, "obs", (), ())
        self.encode, self.take = root.encode, root.take
        if not self.leaves:
            raise SpaceError(f"obs is {space}, which is empty. Give it a value, even a constant one.")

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
        self.leaves.append(_leaf(space, name, path, under, self._wanted.get(name)))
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
