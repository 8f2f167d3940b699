"""Ways to show one part of an action space in another form. The wrappers put them around an environment."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, OneOf, Space, Tuple

from gearstick.core import SpaceError
from gearstick.spaces.actions import MAX_CHOICES, ActionCodec, ActionPart
from gearstick.spaces.structure import categories, open_bounds, shape_of, subspaces

_NOT_IN_FORCE = -1


class Limits(NamedTuple):
    """What the environment allows now, flat. Both bounds are NaN where no value is legal."""

    mask: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def of(self, part: ActionPart) -> "Limits":
        return Limits(self.mask[part.choices], self.low[part.dimensions], self.high[part.dimensions])

    def clip(self, continuous: np.ndarray) -> np.ndarray:
        return np.fmin(np.fmax(continuous, self.low), self.high)


class Transform(ABC):
    """Shows `part` as `space`, which keeps the continuous `dimensions`. Columns count from the start of the part."""

    space: Space

    def __init__(self, part: ActionPart) -> None:
        self.part, self._codec = part, ActionCodec(part.space)
        self._layout = self._codec.layout
        self.dimensions = np.arange(len(self._layout.dimensions))

    @abstractmethod
    def mask(self, limits: Limits) -> np.ndarray:
        """The flat mask of `space`."""

    @abstractmethod
    def restore(self, value: Any, limits: Limits) -> Any:
        """A value of `space` as one of the part."""


class FewerChoices(Transform):
    """Takes choices from one branch of a discrete leaf, or arms from a OneOf."""

    def __init__(self, part: ActionPart, branch: int, removed: Iterable[int]) -> None:
        super().__init__(part)
        root, first = self._codec.root, self._layout.branches[branch].start
        self._branch, self.kept = branch, _kept(range(first, first + self._layout.sizes[branch]), removed, part.name)
        gone = np.setdiff1d(np.arange(self._layout.sizes[branch]), self.kept)
        self._choices = np.delete(np.arange(self._layout.choice_count), self._layout.starts[branch] + gone)
        if root.index:
            arms = [root.children[arm] for arm in self.kept]
            self.space = OneOf([arm.space for arm in arms])
            self._choices = np.r_[self.kept, *(arm.choices for arm in arms)].astype(np.int64)
            self.dimensions = np.r_[*(arm.dimensions for arm in arms)].astype(np.int64)
        else:
            sizes, starts = categories(part.space)
            sizes[branch] = len(self.kept)
            self.space = _discrete_space(sizes, starts, shape_of(part.space))

    def mask(self, limits: Limits) -> np.ndarray:
        return limits.mask[self._choices]

    def restore(self, value: Any, limits: Limits) -> Any:
        if self.part.index:
            return self.kept[value[0]], value[1]
        discrete = (np.ravel(value) - self.part.start).astype(np.int64)
        discrete[self._branch] = self.kept[discrete[self._branch]]
        return self._codec.value(discrete, np.empty(0))


class Bins(Transform):
    """Turns each element of a Box into a choice among evenly spaced values, ends included."""

    def __init__(self, part: ActionPart, bins: int) -> None:
        super().__init__(part)
        assert isinstance(part.space, Box)
        low, high = open_bounds(part.space)
        if not np.isfinite(high - low).all():
            raise SpaceError(f"{part.name} is {part.space}, which cannot be cut into bins. Give it finite bounds.")
        grid = np.linspace(low, high, bins, axis=1)
        # A narrow integer range, or one of no width, has fewer values than bins.
        rows = [np.unique(row) for row in (grid if np.dtype(part.space.dtype).kind == "f" else grid.round())]
        sizes = np.array([len(row) for row in rows])
        self._values, self._first = np.concatenate(rows), sizes.cumsum() - sizes
        self._element = np.repeat(np.arange(len(sizes)), sizes)
        self._rounding = 1e-4 * ((high - low) / bins)[self._element]
        self.space = _discrete_space(sizes, np.zeros_like(sizes), part.space.shape if len(sizes) > 1 else ())
        self.dimensions = self.dimensions[:0]

    def mask(self, limits: Limits) -> np.ndarray:
        """The bins within the bounds. If the bounds fall between two bins, the nearer one stands for them."""
        outside = np.maximum(limits.low[self._element] - self._values, self._values - limits.high[self._element])
        least = np.minimum.reduceat(outside, self._first).clip(min=0)
        return outside <= least[self._element] + self._rounding

    def restore(self, value: Any, limits: Limits) -> Any:
        return self._codec.value(np.empty(0, np.int64), limits.clip(self._values[self._first + np.ravel(value)]))


class Flat(Transform):
    """All choices as one Discrete of their combinations, and all values as one Box."""

    def __init__(self, part: ActionPart) -> None:
        super().__init__(part)
        self.combinations = _combinations(self._codec.root, part.name)
        self._choices = np.where(
            self.combinations == _NOT_IN_FORCE, _NOT_IN_FORCE, self.combinations + self._layout.starts
        )
        boxes = [leaf.space for leaf in part.leaves() if isinstance(leaf.space, Box)]
        halves: list[Space] = [Discrete(len(self.combinations))] if self._layout.branches else []
        halves += [_joined_box(boxes)] if len(self.dimensions) else []
        self.space = Tuple(halves) if len(halves) == 2 else halves[0]

    def mask(self, limits: Limits) -> np.ndarray:
        if not self._layout.branches:
            return limits.mask
        legal = np.append(limits.mask, True)[self._choices]  # _NOT_IN_FORCE reads the last entry.
        return np.logical_and.reduce(legal, axis=1)

    def restore(self, value: Any, limits: Limits) -> Any:
        if not isinstance(self.space, Tuple):
            value = (0, value) if isinstance(self.space, Box) else (value, ())
        return self._codec.value(self.combinations[value[0]], limits.clip(np.ravel(value[1])))


class Arms(Transform):
    """Reads a choice beside the parameters of every option as a OneOf. The columns stay as they are."""

    def __init__(self, part: ActionPart) -> None:
        super().__init__(part)
        choice, *arms = part.space.spaces if isinstance(part.space, Tuple) and part.children else (part.space,)
        options = int(choice.n) if isinstance(choice, Discrete) else 0
        self._nested = len(arms) == 1 and isinstance(arms[0], Tuple) and len(arms[0]) == options
        arms = list(subspaces(arms[0]).values()) if self._nested else arms
        if not options or len(arms) != options:
            raise SpaceError(
                f"{part.name} is {part.space}, which cannot be read as a OneOf. "
                "Name a part that is Tuple(Discrete(n), Tuple(n spaces)) or Tuple(Discrete(n), n spaces)."
            )
        self.space = OneOf(arms)

    def mask(self, limits: Limits) -> np.ndarray:
        return limits.mask

    def restore(self, value: Any, limits: Limits) -> Any:
        """The other options get the first legal choices, and the legal values nearest to zero."""
        arm, parameters = value
        discrete = self._layout.first_legal(limits.mask)
        discrete[0] = arm
        choice, *rest = self._codec.value(discrete, limits.clip(np.zeros(len(self.dimensions))))
        options = list(rest[0] if self._nested else rest)
        options[arm] = parameters
        return (choice, tuple(options)) if self._nested else (choice, *options)


def _kept(values: range, removed: Iterable[int], name: str) -> list[int]:
    """The positions in `values` of those that stay."""
    removed = set(removed)
    if unknown := [choice for choice in removed if choice not in values]:
        raise SpaceError(f"{name} has no choice {unknown[0]!r}. Remove some of {values[0]} to {values[-1]}.")
    if len(removed) == len(values):
        raise SpaceError(f"That removes every choice of {name}. Keep at least one.")
    return [position for position, choice in enumerate(values) if choice not in removed]


def _discrete_space(sizes: np.ndarray, starts: np.ndarray, shape: tuple[int, ...]) -> Space:
    if not shape:
        return Discrete(int(sizes[0]), start=int(starts[0]))
    return MultiDiscrete(sizes.reshape(shape), start=starts.reshape(shape))


def _joined_box(boxes: Sequence[Box]) -> Box:
    low, high, below, above = (
        np.concatenate([np.ravel(getattr(box, field)) for box in boxes])
        for field in ("low", "high", "bounded_below", "bounded_above")
    )
    joined = Box(low, high, dtype=low.dtype.type)
    joined.bounded_below, joined.bounded_above = below, above
    return joined


def _combinations(part: ActionPart, name: str) -> np.ndarray:
    """(combinations, branches of the part), with the last branch changing fastest."""
    if part.index:
        blocks = []
        for arm, child in part.children.items():
            inner, first = _combinations(child, name), child.branches.start - part.branches.start
            block = np.full((len(inner), part.branches.stop - part.branches.start), _NOT_IN_FORCE)
            block[:, 0], block[:, first : first + inner.shape[1]] = arm, inner
            blocks.append(block)
        return np.concatenate(blocks)
    factors = [_combinations(child, name) for child in part.children.values()]
    if part.start is not None:
        factors = [np.arange(size)[:, None] for size in categories(part.space)[0]]
    table = np.zeros((1, 0), np.int64)
    for factor in factors:
        if len(table) * len(factor) > MAX_CHOICES:
            raise SpaceError(f"{name} has more than {MAX_CHOICES:,} combinations of choices. Flatten a smaller part.")
        table = np.hstack([table.repeat(len(factor), axis=0), np.tile(factor, (len(table), 1))])
    return table
