"""Actions at the environment's side: every action is continuous values plus discrete choices."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gearstick.core.errors import SpaceError
from gearstick.core.tuples import LikeNamedTuple

NO_OWNER = -1
# Bounds this far out mean "no limit": spread evenly over them, a policy could never find an ordinary value.
OPEN_BOUND = 1e8


class ActionTuple:
    """The actions of several agents: float32 (agents, C) and int32 (agents, D). Either may be zero wide."""

    __slots__ = ("_continuous", "_discrete")

    def __init__(self, continuous: ArrayLike | None = None, discrete: ArrayLike | None = None) -> None:
        # Shapes are checked where actions are sent, which can name the behaviour and the shape that it expects.
        self._continuous = None if continuous is None else np.asarray(continuous, np.float32)
        self._discrete = None if discrete is None else np.asarray(discrete, np.int32)

    @classmethod
    def create_continuous(cls, continuous: ArrayLike) -> Self:
        return cls(continuous=continuous)

    @classmethod
    def create_discrete(cls, discrete: ArrayLike) -> Self:
        return cls(discrete=discrete)

    @property
    def continuous(self) -> np.ndarray:
        return _zero_wide(self._discrete, np.float32) if self._continuous is None else self._continuous

    @property
    def discrete(self) -> np.ndarray:
        return _zero_wide(self._continuous, np.int32) if self._discrete is None else self._discrete

    @property
    def discrete_dtype(self) -> type[np.int32]:
        return np.int32

    def add_continuous(self, continuous: ArrayLike) -> None:
        """Set the continuous half."""
        self._continuous = np.asarray(continuous, np.float32)

    def add_discrete(self, discrete: ArrayLike) -> None:
        """Set the discrete half."""
        self._discrete = np.asarray(discrete, np.int32)

    def __repr__(self) -> str:
        return f"ActionTuple(continuous={self.continuous!r}, discrete={self.discrete!r})"


def _zero_wide(other_half: np.ndarray | None, dtype: DTypeLike) -> np.ndarray:
    return np.zeros((0 if other_half is None or not other_half.ndim else len(other_half), 0), dtype)


@dataclass(frozen=True)
class ActionSpec(LikeNamedTuple):
    """How many continuous values an action has, and how many choices each discrete branch offers."""

    continuous_size: int
    discrete_branches: tuple[int, ...]

    _fields = ("continuous_size", "discrete_branches")

    def __post_init__(self) -> None:
        object.__setattr__(self, "continuous_size", int(self.continuous_size))
        object.__setattr__(self, "discrete_branches", tuple(int(size) for size in self.discrete_branches))
        if self.continuous_size < 0 or any(size < 1 for size in self.discrete_branches):
            raise SpaceError(f"{self} needs a continuous size of 0 or more, and branches of 1 or more.")

    @classmethod
    def create_continuous(cls, continuous_size: int) -> Self:
        return cls(continuous_size, ())

    @classmethod
    def create_discrete(cls, discrete_branches: Iterable[int]) -> Self:
        return cls(0, tuple(discrete_branches))

    @classmethod
    def create_hybrid(cls, continuous_size: int, discrete_branches: Iterable[int]) -> Self:
        return cls(continuous_size, tuple(discrete_branches))

    @property
    def discrete_size(self) -> int:
        """The number of branches."""
        return len(self.discrete_branches)

    def is_continuous(self) -> bool:
        """Whether the action is continuous and nothing else."""
        return self.continuous_size > 0 and self.discrete_size == 0

    def is_discrete(self) -> bool:
        """Whether the action is discrete and nothing else."""
        return self.discrete_size > 0 and self.continuous_size == 0

    def empty_action(self, n_agents: int) -> ActionTuple:
        return ActionTuple(np.zeros((n_agents, self.continuous_size)), np.zeros((n_agents, self.discrete_size)))

    def random_action(self, n_agents: int) -> ActionTuple:
        """Uniform choices, and values uniform in [-1, 1]. `numpy.random.seed` makes them repeatable."""
        return ActionTuple(
            np.random.uniform(-1, 1, (n_agents, self.continuous_size)),
            np.random.random((n_agents, self.discrete_size)) * self.discrete_branches // 1,
        )


@dataclass(frozen=True)
class Branch:
    """One discrete choice among `size`. The environment calls the first one `start`."""

    name: str
    size: int
    owner: int = NO_OWNER
    start: int = 0


@dataclass(frozen=True)
class Dimension:
    """One continuous value. Its bounds may be infinite, and an `integer` one is rounded."""

    name: str
    low: float = -1.0
    high: float = 1.0
    integer: bool = False
    owner: int = NO_OWNER


@dataclass(frozen=True)
class Rule:
    """What is declared of one leaf of the action, which has so many `branches` or else so many `dimensions`."""

    name: str
    branches: int
    dimensions: int
    after: tuple[int, ...] = ()  # the branches that are its parents, in the order of its table's axes
    distinct: bool = False
    count: tuple[int, int] | None = None  # the least and the most
    sum: tuple[float, float] | None = None


@dataclass(frozen=True)
class ActionLayout:
    """What each column of an `ActionTuple` means.

    The choices of all branches are numbered in a row, as in a flat mask. A part's `owner` is the number of
    the choice under which it counts: its arm of the nearest `OneOf`. Owners come before the branches they own.
    Axes: D branches, C continuous dimensions. The arrays are shared, so they are read-only.

    If the environment declares any `rules`, there is one for every leaf, in the order of the columns.
    """

    branches: tuple[Branch, ...] = ()
    dimensions: tuple[Dimension, ...] = ()
    rules: tuple[Rule, ...] = field(default=(), repr=False)

    @classmethod
    def plain(cls, spec: ActionSpec) -> Self:
        """Independent parts with values in [-1, 1], as Unity has them."""
        return cls(
            tuple(Branch(f"discrete.{i}", size) for i, size in enumerate(spec.discrete_branches)),
            tuple(Dimension(f"continuous.{i}") for i in range(spec.continuous_size)),
        )

    @cached_property
    def spec(self) -> ActionSpec:
        return ActionSpec(len(self.dimensions), tuple(branch.size for branch in self.branches))

    @cached_property
    def choice_count(self) -> int:
        """The choices of all branches together."""
        return sum(branch.size for branch in self.branches)

    @cached_property
    def mask_size(self) -> int:
        """The width of a flat mask. A part that comes after others has a row for each combination of their choices."""
        return int(self.sizes @ self._rows[0])

    @cached_property
    def bounds_size(self) -> int:
        """Likewise for each side of the flat bounds."""
        return int(self._rows[1].sum())

    @cached_property
    def widest(self) -> tuple[np.ndarray, np.ndarray]:
        """(bounds_size,) float32 each: `low` and `high` as flat bounds."""
        if not self.rules:
            return self.low, self.high
        boxes = np.split(np.stack([self.low, self.high]), np.cumsum([rule.dimensions for rule in self.rules]), 1)
        low, high = np.hstack(
            [np.tile(box, self._row_count(rule)) for box, rule in zip(boxes, self.rules, strict=False)]
        )
        return _read_only(low, np.float32), _read_only(high, np.float32)

    @cached_property
    def _rows(self) -> tuple[np.ndarray, np.ndarray]:
        """How many rows each branch and each dimension has."""
        if not self.rules:
            return np.ones(len(self.branches), np.int64), np.ones(len(self.dimensions), np.int64)
        rows, branches, dimensions = np.array([(self._row_count(r), r.branches, r.dimensions) for r in self.rules]).T
        return rows.repeat(branches), rows.repeat(dimensions)

    def _row_count(self, rule: Rule) -> int:
        return math.prod(self.branches[parent].size for parent in rule.after)

    @cached_property
    def sizes(self) -> np.ndarray:
        """(D,) int64: how many choices each branch has."""
        return _read_only([branch.size for branch in self.branches], np.int64)

    @cached_property
    def starts(self) -> np.ndarray:
        """(D,) int64: where each branch begins in a flat mask."""
        return _read_only(self.sizes.cumsum() - self.sizes, np.int64)

    @cached_property
    def branch_of_choice(self) -> np.ndarray:
        """(choices,) int64: the branch that each column of a flat mask belongs to."""
        return _read_only(np.arange(len(self.branches)).repeat(self.sizes), np.int64)

    @cached_property
    def low(self) -> np.ndarray:
        """(C,) float32: with `high`, the widest bounds. An environment may report narrower ones."""
        return _read_only([dimension.low for dimension in self.dimensions], np.float32)

    @cached_property
    def high(self) -> np.ndarray:
        return _read_only([dimension.high for dimension in self.dimensions], np.float32)

    @cached_property
    def closed(self) -> bool:
        """Whether every dimension has both of its bounds."""
        return all(part.low > -OPEN_BOUND and part.high < OPEN_BOUND for part in self.dimensions)

    def in_force(self, discrete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(N, D) and (N, C) bool: the branches and the dimensions that count, given the choices (N, D)."""
        # Not through a one-hot mask, which could be far larger than `discrete`.
        chosen, parts = discrete + self.starts, self.branches + self.dimensions
        counts = np.ones((len(discrete), len(parts)), bool)
        for column, part in enumerate(parts):
            if part.owner != NO_OWNER:
                branch = self.branch_of_choice[part.owner]
                counts[:, column] = counts[:, branch] & (chosen[:, branch] == part.owner)
        return counts[:, : len(self.branches)], counts[:, len(self.branches) :]

    def can_count(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(N, D) and (N, C) bool: the branches and the dimensions whose every owner `mask` (N, choices) allows."""
        # One more column, always True, is the one that NO_OWNER indexes.
        allowed = np.concatenate([mask, np.ones((len(mask), 1), bool)], axis=1)
        for branch, start in zip(self.branches, self.starts, strict=True):
            if branch.owner != NO_OWNER:
                allowed[:, start : start + branch.size] &= allowed[:, [branch.owner]]
        branches = allowed[:, [branch.owner for branch in self.branches]]
        dimensions = allowed[:, [dimension.owner for dimension in self.dimensions]]
        return branches, dimensions

    def first_legal(self, mask: np.ndarray) -> np.ndarray:
        """(..., choices) to (..., D): the first legal choice of each branch, or its first if there is none."""
        return np.stack([legal.argmax(-1) for legal in np.split(mask, self.starts[1:], axis=-1)], -1)


def _read_only(values: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    array = np.array(values, dtype)
    array.flags.writeable = False
    return array
