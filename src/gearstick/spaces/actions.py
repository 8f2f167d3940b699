"""Actions of any space as the columns of an `ActionTuple`, and back."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, OneOf, Space

from gearstick.core import NO_OWNER, ActionLayout, ActionTuple, Branch, Dimension, SpaceError
from gearstick.spaces.batches import RowError, check_finite, leaf_array, part_of, split_arms
from gearstick.spaces.structure import COMPOSITES, UniqueNames, categories, open_bounds, shape_of, subspaces

# Each choice is an output of the network and a column of every stored mask.
MAX_CHOICES = 100_000


class Bounds(NamedTuple):
    """The legal range of each continuous column, (N, C) each."""

    low: np.ndarray
    high: np.ndarray

    def spread(self, rows: np.ndarray, count: int) -> "Bounds":
        """These bounds at `rows` of a batch of `count`, which is otherwise unbounded."""
        shape = (count, self.low.shape[1])
        wider = Bounds(np.full(shape, -np.inf), np.full(shape, np.inf))
        wider.low[rows], wider.high[rows] = self
        return wider


@dataclass(frozen=True, eq=False)
class ActionPart:
    """One node of an action space, with the columns of everything in it.

    A discrete leaf's value is `discrete[:, branches] + start` and a Box's is `continuous[:, dimensions]`, each
    reshaped to `space.shape` and cast to `space.dtype`. A OneOf has its choice of arm as the leaf `index`.
    """

    name: str
    path: tuple[Any, ...]  # the keys from the root; the index of a OneOf ends in "index"
    space: Space
    branches: slice  # of ActionTuple.discrete
    choices: slice  # of a flat mask
    dimensions: slice  # of ActionTuple.continuous
    children: dict[Any, "ActionPart"]
    index: "ActionPart | None" = None
    start: np.ndarray | None = None

    def walk(self) -> Iterator["ActionPart"]:
        """This part and everything in it, in the order of the columns."""
        yield self
        if self.index:
            yield self.index
        for child in self.children.values():
            yield from child.walk()

    def leaves(self) -> Iterator["ActionPart"]:
        return (part for part in self.walk() if not isinstance(part.space, COMPOSITES))

    def assemble(self, values: Iterable[Any]) -> Any:
        """One value for each child, as a dict for a Dict and otherwise a tuple."""
        return dict(zip(self.children, values, strict=True)) if isinstance(self.space, Dict) else tuple(values)


class ActionCodec:
    """`root` is the space as a tree of parts, and `layout` the columns that its `leaves` fill."""

    def __init__(self, space: Space) -> None:
        self._names = UniqueNames()
        self._branches: list[Branch] = []
        self._dimensions: list[Dimension] = []
        self._choices = 0
        self.root = self._add(space, "action", (), NO_OWNER)
        self.leaves = list(self.root.leaves())
        self.layout = ActionLayout(tuple(self._branches), tuple(self._dimensions))
        if self.layout == ActionLayout():
            raise SpaceError(f"action is {space}, which is empty. Give the agent something to choose.")

    def _add(self, space: Space, name: str, path: tuple, owner: int) -> ActionPart:
        name, index, start, children = self._names.unique(name), None, None, {}
        first_branch, first_choice, first_dimension = len(self._branches), self._choices, len(self._dimensions)
        if isinstance(space, OneOf):
            index = self._add(Discrete(len(space)), f"{name}.index", (*path, "index"), owner)
        for key, child in subspaces(space).items():
            arm = index.choices.start + key if index else owner
            children[key] = self._add(child, f"{name}.{key}", (*path, key), arm)
        if isinstance(space, Box):
            self._add_dimensions(space, name, owner)
        elif not isinstance(space, COMPOSITES):
            sizes, start = categories(space)
            if self._choices + sizes.sum(dtype=float) > MAX_CHOICES:
                raise SpaceError(
                    f"{name} is {space}, which makes more than {MAX_CHOICES:,} choices in all. "
                    "Use an integer Box for an amount, or a MultiDiscrete for a combination."
                )
            names = self._names.elements(name, shape_of(space))
            for label, size, first in zip(names, sizes.tolist(), start.tolist(), strict=True):
                self._branches.append(Branch(label, size, owner, first))
                self._choices += size
        branches, choices = slice(first_branch, len(self._branches)), slice(first_choice, self._choices)
        dimensions = slice(first_dimension, len(self._dimensions))
        return ActionPart(name, path, space, branches, choices, dimensions, children, index, start)

    def _add_dimensions(self, box: Box, name: str, owner: int) -> None:
        low, high = round_inward(Bounds(*open_bounds(box)), np.dtype(np.float32))
        # The largest float is a common way to write "no bound".
        largest = np.finfo(np.float32).max
        low, high = np.where(low <= -largest, -np.inf, low), np.where(high >= largest, np.inf, high)
        integer = np.dtype(box.dtype).kind != "f"
        for label, *bounds in zip(self._names.elements(name, box.shape), low, high, strict=True):
            self._dimensions.append(Dimension(label, float(bounds[0]), float(bounds[1]), integer, owner))

    def decode(self, actions: ActionTuple, bounds: Bounds | None = None, *, batched: bool = False) -> Any:
        """A list of values in the space, or if `batched` what a vector environment's `step` takes."""
        continuous = actions.continuous
        if bounds is not None:
            continuous = np.minimum(np.maximum(continuous, bounds.low), bounds.high)
        return self._decode(self.root, actions.discrete, continuous, batched)

    def value(self, discrete: np.ndarray, continuous: np.ndarray) -> Any:
        """One row of columns as a value in the space, with no detour through float32."""
        return self._decode(self.root, discrete[None], continuous[None], False)[0]

    def _decode(self, part: ActionPart, discrete: np.ndarray, continuous: np.ndarray, batched: bool) -> Any:
        space, count = part.space, len(discrete)
        if part.start is not None:
            array = (discrete[:, part.branches].astype(space.dtype) + part.start).reshape(count, *shape_of(space))
            return array if batched else list(array)
        if isinstance(space, Box):
            array = _box_values(space, continuous[:, part.dimensions].reshape(count, *space.shape))
            # A Box of shape () holds arrays, where iterating would give scalars.
            return array if batched else [array[i, ...] for i in range(count)]
        if part.index:
            arms = discrete[:, part.branches.start].astype(np.int64)
            chosen: list[Any] = [None] * count
            for arm in np.unique(arms):
                rows = np.flatnonzero(arms == arm)
                values = self._decode(part.children[arm], discrete[rows], continuous[rows], False)
                for row, value in zip(rows.tolist(), values, strict=True):
                    chosen[row] = (arm, value)
            return tuple(chosen) if batched else chosen
        columns = [self._decode(child, discrete, continuous, batched) for child in part.children.values()]
        if batched:
            return part.assemble(columns)
        return [part.assemble(row) for row in (zip(*columns, strict=True) if columns else [()] * count)]

    def encode(self, values: list[Any]) -> ActionTuple:
        """The inverse of `decode`. Arms that were not chosen get zeros."""
        actions = self.layout.spec.empty_action(len(values))
        if values:
            self._encode(self.root, values, np.arange(len(values)), actions)
        return actions

    def _encode(self, part: ActionPart, values: Any, rows: np.ndarray, out: ActionTuple) -> None:
        if part.index:
            index, arms = split_arms(values, len(rows), len(part.children), part.name)
            out.discrete[rows, part.branches.start] = index
            for arm, (positions, chosen) in arms.items():
                try:
                    self._encode(part.children[arm], chosen, rows[positions], out)
                except RowError as error:
                    raise error.at(positions[error.row]) from None
        elif isinstance(part.space, COMPOSITES):
            for key, child in part.children.items():
                self._encode(child, part_of(values, key, part.name), rows, out)
        else:
            array = leaf_array(values, len(rows), shape_of(part.space), part.name)
            check_finite(array, part.name)
            flat = array.reshape(len(rows), array[0].size)
            if part.start is None:
                out.continuous[rows, part.dimensions] = flat
                return
            choices = flat.astype(np.int64) - part.start.astype(np.int64)
            wrong = ((choices < 0) | (choices >= categories(part.space)[0]) | (flat % 1 != 0)).any(1)
            if wrong.any():
                raise RowError(f"{part.name} is {array[wrong][0]}, outside {part.space}.", wrong.argmax())
            out.discrete[rows, part.branches] = choices


def _box_values(box: Box, values: np.ndarray) -> np.ndarray:
    """The nearest values in `box`, in its dtype."""
    if values.dtype != box.dtype:
        values = values.astype(np.float64).clip(*_castable_range(box.dtype))
        values = (values if np.dtype(box.dtype).kind == "f" else values.round()).astype(box.dtype)
    return np.minimum(np.maximum(values, box.low), box.high)


@cache
def _castable_range(dtype: np.dtype) -> tuple[float, float]:
    """The float64 values that survive a cast to `dtype`."""
    if dtype.kind == "b":
        return 0.0, 1.0
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    limits = np.iinfo(dtype)
    return float(limits.min), min(float(limits.max), np.nextafter(float(limits.max + 1), 0))


def round_inward(bounds: Bounds, dtype: np.dtype) -> Bounds:
    """The widest range of the float type `dtype` inside `bounds`, or the nearest value where none fits."""
    with np.errstate(over="ignore"):
        nearest_low, nearest_high = bounds.low.astype(dtype), bounds.high.astype(dtype)
        low = np.where(nearest_low < bounds.low, np.nextafter(nearest_low, np.inf), nearest_low)
        high = np.where(nearest_high > bounds.high, np.nextafter(nearest_high, -np.inf), nearest_high)
    crossed = low > high
    return Bounds(np.where(crossed, nearest_low, low), np.where(crossed, nearest_low, high))
