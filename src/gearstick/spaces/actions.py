"""Actions of any space as the columns of an `ActionTuple`, and back."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, OneOf, Space

from gearstick.core import NO_OWNER, ActionLayout, ActionTuple, Branch, Dimension, SpaceError
from gearstick.core.rules import Rules
from gearstick.spaces.batches import RowError, all_true, check_finite, leaf_array, part_of, split_arms, to_float32
from gearstick.spaces.rules import read_rules
from gearstick.spaces.structure import COMPOSITES, UniqueNames, categories, open_bounds, shape_of, subspaces

# Each choice is an output of the network and a column of every stored mask.
MAX_CHOICES = 100_000


class Bounds(NamedTuple):
    """The legal range of each continuous column, (N, C) each. As reported, they may have tables and be wider."""

    low: np.ndarray
    high: np.ndarray

    def spread(self, rows: np.ndarray, count: int) -> "Bounds":
        """These bounds at `rows` of a batch of `count`, which is otherwise unbounded."""
        shape = (count, self.low.shape[1])
        wider = Bounds(np.full(shape, -np.inf), np.full(shape, np.inf))
        wider.low[rows], wider.high[rows] = self
        return wider

    def clip(self, values: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(values, self.low), self.high)


class RepeatedBounds:
    """One range for each column, as `Bounds` of any number of rows. Broadcasting would double the time of each use."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        self._one = self._latest = Bounds(low[None], high[None])

    def rows(self, count: int) -> Bounds:
        bounds = self._latest
        if len(bounds.low) != count:
            bounds = self._latest = Bounds(self._one.low.repeat(count, 0), self._one.high.repeat(count, 0))
        return bounds


@dataclass(eq=False, slots=True)
class ActionPart:
    """One node of an action space, with the columns of everything in it.

    A discrete leaf's value is `discrete[:, branches] + start` and a Box's is `continuous[:, dimensions]`, each
    reshaped to `space.shape` and cast to `space.dtype`. A OneOf has its choice of arm as the leaf `index`.
    """

    name: str
    path: tuple[Any, ...]  # the keys from the root; the index of a OneOf ends in "index"
    space: Space
    branches: slice  # of ActionTuple.discrete
    choices: slice  # of the choices of all branches in a row
    dimensions: slice  # of ActionTuple.continuous
    children: dict[Any, "ActionPart"]
    index: "ActionPart | None" = None
    start: np.ndarray | None = None
    shape: tuple[int, ...] = field(init=False)
    columns: tuple[slice, slice | int] = field(init=False)  # as an index, which gives a leaf of shape () no axis
    is_shifted: bool = field(init=False)  # some choice does not count from 0
    # A leaf that comes after others has a row of mask or bounds for each combination of their choices.
    rows: tuple[int, ...] = field(init=False, default=())
    mask: slice = field(init=False)  # of a flat mask: `choices`, unless some leaf has rows
    bounds: slice = field(init=False)  # of flat bounds: likewise `dimensions`

    def __post_init__(self) -> None:
        self.mask, self.bounds = self.choices, self.dimensions
        self.shape = shape_of(self.space)
        own = self.dimensions if self.start is None else self.branches
        self.columns = slice(None), own if self.shape else own.start
        self.is_shifted = self.start is not None and bool(self.start.any())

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

    def __init__(self, space: Space, rules: Any = None) -> None:
        """`rules` are as an environment declares them."""
        self._names = UniqueNames()
        self._branches: list[Branch] = []
        self._dimensions: list[Dimension] = []
        self._choices = 0
        self._ranges: list[tuple[float, float]] = []  # of the values that each dimension's Box can hold
        self.root = self._add(space, "action", (), NO_OWNER)
        self.leaves = list(self.root.leaves())
        self.layout = ActionLayout(tuple(self._branches), tuple(self._dimensions))
        ranges = np.reshape(self._ranges, (-1, 2)).T
        if np.array_equal(to_float32(ranges), ranges):  # Clipping is quickest in the actions' own dtype.
            ranges = to_float32(ranges)
        self._widest = RepeatedBounds(*ranges)
        if self.layout == ActionLayout():
            raise SpaceError(f"action is {space}, which is empty. Give the agent something to choose.")
        self.layout = replace(self.layout, rules=read_rules(rules, self.root, self.layout))
        self.rules = Rules(self.layout) if self.layout.rules else None
        if self.rules:
            self._make_room(self.root, {part.rule.name: part.rows for part in self.rules.parts}, 0, 0)

    def _make_room(self, part: ActionPart, rows: dict[str, tuple[int, ...]], mask: int, bounds: int) -> None:
        """Lay out the part's tables from these columns of the flat mask and the flat bounds."""
        part.rows, part.mask, part.bounds = rows.get(part.name, ()), slice(mask, mask), slice(bounds, bounds)
        if part.name in rows:
            part.mask = slice(mask, mask + math.prod(part.rows) * (part.choices.stop - part.choices.start))
            part.bounds = slice(bounds, bounds + math.prod(part.rows) * (part.dimensions.stop - part.dimensions.start))
        for inner in filter(None, (part.index, *part.children.values())):
            self._make_room(inner, rows, part.mask.stop, part.bounds.stop)
            part.mask, part.bounds = slice(mask, inner.mask.stop), slice(bounds, inner.bounds.stop)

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
        exact = np.array(open_bounds(box))
        self._ranges += exact.T.clip(*_castable_range(np.dtype(box.dtype))).tolist()
        low, high = round_inward(Bounds(*exact), np.dtype(np.float32))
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
            bounds = Bounds(*self.rules.bounds_after(actions.discrete, *bounds)) if self.rules else bounds
            continuous = bounds.clip(continuous)
        if self._ranges:
            continuous = self._widest.rows(len(continuous)).clip(continuous)
        return self._decode(self.root, actions.discrete, continuous, batched)

    def value(self, discrete: np.ndarray, continuous: np.ndarray) -> Any:
        """One row of columns as a value in the space, with no detour through float32."""
        return self._decode(self.root, discrete[None], self._widest.rows(1).clip(continuous), False)[0]

    def _decode(self, part: ActionPart, discrete: np.ndarray, continuous: np.ndarray, batched: bool) -> Any:
        """`continuous` lies inside the Boxes."""
        space, count = part.space, len(discrete)
        if part.start is not None:
            array = discrete[part.columns].astype(space.dtype)
            if part.is_shifted:
                array += part.start
        elif not isinstance(space, Box):
            return self._decode_parts(part, discrete, continuous, batched)
        elif space.low.dtype.kind == "f":
            array = np.ascontiguousarray(continuous[part.columns], space.dtype)
        else:  # Clipped again, since float64 cannot express every bound of an int64.
            array = continuous[part.columns].round().astype(space.dtype).clip(space.low.ravel(), space.high.ravel())
        if len(part.shape) > 1:
            array = array.reshape(count, *part.shape)
        if batched:
            return array
        # Iterating gives scalars, but a Box of shape () holds arrays.
        return list(array) if part.start is not None else [array[i, ...] for i in range(count)]

    def _decode_parts(self, part: ActionPart, discrete: np.ndarray, continuous: np.ndarray, batched: bool) -> Any:
        if part.index:
            chosen = self._decode_arms(part, discrete, continuous)
            return tuple(chosen) if batched else chosen
        columns = [self._decode(child, discrete, continuous, batched) for child in part.children.values()]
        if batched:
            return part.assemble(columns)
        if not isinstance(part.space, Dict):
            return list(zip(*columns, strict=True)) if columns else [()] * len(discrete)
        rows: list[dict] = [{} for _ in range(len(discrete))]
        for key, values in zip(part.children, columns, strict=True):
            for i, value in enumerate(values):
                rows[i][key] = value
        return rows

    def _decode_arms(self, part: ActionPart, discrete: np.ndarray, continuous: np.ndarray) -> list[Any]:
        rows_of_arm = defaultdict(list)
        for row, arm in enumerate(discrete[:, part.branches.start].astype(np.int64)):
            rows_of_arm[arm].append(row)
        chosen: list[Any] = [None] * len(discrete)
        for arm, rows in rows_of_arm.items():
            at = np.array(rows)
            values = self._decode(part.children[arm], discrete.take(at, 0), continuous.take(at, 0), False)
            for i, row in enumerate(rows):
                chosen[row] = (arm, values[i])
        return chosen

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
            array = leaf_array(values, len(rows), part.shape, part.name)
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


def _castable_range(dtype: np.dtype) -> tuple[float, float]:
    """The float64 values that survive a cast to `dtype`."""
    if dtype.kind == "b":
        return 0.0, 1.0
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    limits = np.iinfo(dtype)
    return float(limits.min), min(float(limits.max), np.nextafter(float(limits.max + 1), 0))


@np.errstate(over="ignore")
def round_inward(bounds: Bounds, dtype: np.dtype) -> Bounds:
    """The widest range of the float type `dtype` inside `bounds`, or the nearest value where none fits."""
    low, high = bounds.low.astype(dtype), bounds.high.astype(dtype)
    if not all_true(fits := low >= bounds.low):
        low = np.where(fits, low, np.nextafter(low, np.inf))
    if not all_true(fits := high <= bounds.high):
        high = np.where(fits, high, np.nextafter(high, -np.inf))
    if all_true(low <= high):
        return Bounds(low, high)
    crossed, nearest = low > high, bounds.low.astype(dtype)
    return Bounds(np.where(crossed, nearest, low), np.where(crossed, nearest, high))
