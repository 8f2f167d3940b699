"""Observations of any space as one array per leaf."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, OneOf, Space

from gearstick.core import ObservationSpec, SpaceError
from gearstick.spaces.batches import RowError, check_finite, leaf_array, part_of, split_arms, take, to_float32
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
from gearstick.spaces.warn_once import WarnOnce

# A discrete leaf with more values than this is read as numbers: one-hot, a rollout of it would fill the memory.
MAX_ONE_HOT = 20_000
_FAR_BEYOND = 10  # times a bound


@dataclass(frozen=True, eq=False)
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

    @property
    def reading(self) -> str:
        return VECTOR if self.axes is None else IMAGE

    def original(self, array: np.ndarray) -> np.ndarray:
        """A batch of a Box as the environment gave it, from its encoded form."""
        shape = shape_of(self.space)
        axes = self.axes or tuple(range(len(shape)))
        permuted = array.reshape(len(array), *(shape[axis] for axis in axes))
        values = permuted.transpose(0, *(np.argsort(axes) + 1))
        return values if self.scale == 1 else values / np.float32(self.scale)


@dataclass(frozen=True)
class _Node:
    name: str
    space: Space
    leaves: slice
    children: dict[Any, "_Node"]


class ObservationCodec:
    """`readings` asks for leaves, by name, as images or vectors. One that cannot be had is ignored."""

    def __init__(self, space: Space, readings: Mapping[str, str]) -> None:
        self._wanted = readings
        self.leaves: list[ObservationLeaf] = []
        self._names = UniqueNames()
        self._root = self._add(space, "obs", (), ())
        if not self.leaves:
            raise SpaceError(f"obs is {space}, which is empty. Give it a value, even a constant one.")

    def _add(self, space: Space, name: str, path: tuple, under: tuple) -> _Node:
        name, first, children = self._names.unique(name), len(self.leaves), {}
        if isinstance(space, OneOf):
            index = self._add(Discrete(len(space)), f"{name}.index", (*path, "index"), under)
        for key, part in subspaces(space).items():
            arms = (*under, (index.name, key)) if isinstance(space, OneOf) else under
            children[key] = self._add(part, f"{name}.{key}", (*path, key), arms)
        if not isinstance(space, COMPOSITES) and all(shape_of(space)):
            self.leaves.append(_leaf(space, name, path, under, self._wanted.get(name) or usual_reading(space)))
        return _Node(name, space, slice(first, len(self.leaves)), children)

    def encode(self, batch: Any, count: int, warn: WarnOnce) -> tuple[np.ndarray, ...]:
        """(count, *spec.shape) for each leaf."""
        return tuple(self._encode(self._root, batch, count, warn))

    def take(self, batch: Any, index: np.ndarray) -> Any:
        """The batch of the agents at `index`. Only the space tells a Tuple's columns from a OneOf's rows."""
        return self._take(self._root, batch, index)

    def _take(self, node: _Node, batch: Any, index: np.ndarray) -> Any:
        if isinstance(node.space, OneOf):
            return take(list(batch), index)
        if not (node.children and (isinstance(batch, tuple) or hasattr(batch, "items"))):
            return take(batch, index)
        # `encode` reads the parts by key, and reports any that are missing.
        given = enumerate(batch) if isinstance(batch, tuple) else batch.items()
        return {key: self._take(node.children[key], values, index) for key, values in given if key in node.children}

    def _encode(self, node: _Node, batch: Any, count: int, warn: WarnOnce) -> list[np.ndarray]:
        leaves = self.leaves[node.leaves]
        if not node.children:
            return [self.encode_leaf(leaves[0], batch, count, warn)] if leaves else []
        if not isinstance(node.space, OneOf):
            parts = ((child, part_of(batch, key, node.name)) for key, child in node.children.items())
            return [array for child, values in parts for array in self._encode(child, values, count, warn)]
        arrays = [np.zeros((count, *leaf.spec.shape), leaf.spec.dtype) for leaf in leaves]
        arrays[0][:, 0], arms = split_arms(batch, count, len(node.children), node.name)
        for arm, (rows, values) in arms.items():
            child = node.children[arm]
            try:
                encoded = self._encode(child, values, len(rows), warn)
            except RowError as error:
                raise error.at(rows[error.row]) from None
            for position, array in enumerate(encoded, child.leaves.start - node.leaves.start):
                arrays[position][rows] = array
        return arrays

    def encode_leaf(self, leaf: ObservationLeaf, batch: Any, count: int, warn: WarnOnce) -> np.ndarray:
        array = leaf_array(batch, count, shape_of(leaf.space), leaf.name)
        if array.dtype.kind == "f":
            if array.dtype != np.float32 and leaf.start is None:
                array = to_float32(array)
            check_finite(array, leaf.name)
        if leaf.start is not None:
            array = _clamped(leaf, array.reshape(count, -1).astype(np.int64) - leaf.start, warn)
        elif leaf.axes is not None:
            if leaf.name not in self._wanted:
                _check_first_image(leaf, array, warn)
            array = array.transpose(0, *(axis + 1 for axis in leaf.axes))
            if leaf.spec.dtype == "uint8" and array.dtype != np.uint8:
                if array.dtype.kind == "f" and 0 < array.max() <= 1:
                    fix = "Declare it as Box(0.0, 1.0)."
                    warn(leaf, f"{leaf.name} holds floats up to 1, which uint8 turns black. {fix}")
                array = array.clip(0, 255)
        array = np.ascontiguousarray(array, leaf.spec.dtype).reshape(count, *leaf.spec.shape)
        return array if leaf.scale == 1 else array * np.float32(leaf.scale)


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


def _clamped(leaf: ObservationLeaf, indices: np.ndarray, warn: WarnOnce) -> np.ndarray:
    inside = np.minimum(np.maximum(indices, 0), np.subtract(leaf.spec.categories, 1))
    if leaf not in warn.keys and (inside != indices).any():
        warn(leaf, f"{leaf.name} has left its space, {leaf.space}. The nearest value is used.")
    return inside


def _leaf(space: Space, name: str, path: tuple, under: tuple, reading: str) -> ObservationLeaf:
    shape = shape_of(space)
    if isinstance(space, Discrete | MultiDiscrete) and categories(space)[0].sum(dtype=float) <= MAX_ONE_HOT:
        sizes, start = categories(space)
        spec = ObservationSpec((len(sizes),), name=name, categories=tuple(sizes.tolist()))
        return ObservationLeaf(name, path, space, spec, start=start.astype(np.int64), under=under)
    if reading == IMAGE and can_be_image(space):
        axes = image_axes(shape)
        *channels, height, width = (shape[axis] for axis in axes)
        image_shape = (math.prod(channels), height, width)
        spec = ObservationSpec(image_shape, name=name, dtype="uint8" if holds_pixels(space) else "float32")
        return ObservationLeaf(name, path, space, spec, axes=axes, under=under, scale=brightness_scale(space))
    return ObservationLeaf(name, path, space, ObservationSpec((math.prod(shape),), name=name), under=under)
