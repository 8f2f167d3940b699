"""One recording as columns, and the checks that it must pass before anything learns from it."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gearstick.core import ActionLayout, ActionSpec, BehaviorSpec, ObservationSpec, StorageError
from gearstick.core.rules import Rules
from gearstick.envs import Codec
from gearstick.spaces.batches import RowError
from gearstick.spaces.obeying import check_obeyed
from gearstick.spaces.rules import declaration

logger = logging.getLogger(__name__)

_BOUNDS_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Recording:
    """N records in time order. Each holds the reward that led to it, and the action that was chosen in it."""

    source: str
    behavior: str
    spec: BehaviorSpec
    obs: tuple[np.ndarray, ...]  # (N, *shape) for each ObservationSpec
    reward: np.ndarray  # (N,)
    ended: np.ndarray  # (N,) bool
    terminated: np.ndarray  # (N,) bool
    discrete: np.ndarray  # (N, D) int64, and zero where nothing was chosen
    continuous: np.ndarray  # (N, C) float32, in the environment's units
    mask: np.ndarray | None = None  # (N, mask_size) bool, True = legal
    low: np.ndarray | None = None  # (N, bounds_size)
    high: np.ndarray | None = None
    codec: Codec | None = None  # of a Gymnasium environment
    env: str | None = None  # the name by which it can be made again
    branches_guessed: bool = False  # the file gives the choices made, but not how many were on offer
    action_lag: int = 0  # how many records after its observation the file holds an action

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def decided(self) -> np.ndarray:
        """(N,) bool: the records whose action is known, and leads to the next record."""
        return ~self.ended & (np.arange(len(self)) < len(self) - 1)

    def fitted_to(self, spec: BehaviorSpec, owner: str) -> "Recording":
        """This recording in the columns of `spec`, which belongs to `owner`."""
        if self.codec is None:
            return self._reordered(spec, owner)
        # One of the two may read as an image what the other reads as a vector, or allow longer sequences.
        try:
            codec, obs = self.codec.reread(self.obs, spec)
        except RowError as error:
            raise StorageError(f"{self.source}, record {error.row}: {error}") from None
        reread = replace(self.spec, observation_specs=codec.spec.observation_specs)
        return replace(self, codec=codec, spec=reread, obs=obs)._reordered(spec, owner)

    def _reordered(self, spec: BehaviorSpec, owner: str) -> "Recording":
        ours, theirs = self.spec.layout, spec.layout
        # A sensor with no values need not be on both sides.
        seen = [i for i, each in enumerate(self.spec.observation_specs) if all(each.shape)]
        wanted = [each for each in spec.observation_specs if all(each.shape)]
        seen = [seen[i] for i in _matching_order([self.spec.observation_specs[i] for i in seen], wanted)]
        recorded = [self.spec.observation_specs[i] for i in seen]
        if _describe_observations(recorded) != _describe_observations(wanted):
            raise self._mismatch("observes", _describe_observations(recorded), owner, _describe_observations(wanted))

        branches = _matching_order(ours.branches, theirs.branches)
        dimensions = _matching_order(ours.dimensions, theirs.dimensions)
        actions = ActionSpec(len(dimensions), tuple(ours.branches[i].size for i in branches))
        if self.branches_guessed and len(branches) == len(theirs.branches):
            actions = ActionSpec(len(dimensions), theirs.spec.discrete_branches)
        if actions != theirs.spec:
            raise self._mismatch("has", _describe_actions(actions), owner, _describe_actions(theirs.spec))

        columns = iter(seen)
        choices = [ours.starts[i] + choice for i in branches for choice in range(ours.branches[i].size)]
        in_mask, in_bounds = self._columns_of_tables(theirs, owner, choices, dimensions)
        return replace(
            self,
            spec=spec,
            obs=tuple(
                self.obs[next(columns)] if all(each.shape) else np.zeros((len(self), *each.shape), each.dtype)
                for each in spec.observation_specs
            ),
            discrete=self.discrete[:, branches],
            continuous=self.continuous[:, dimensions],
            mask=None if self.mask is None else self.mask[:, in_mask],
            low=None if self.low is None else self.low[:, in_bounds],
            high=None if self.high is None else self.high[:, in_bounds],
        )

    def _columns_of_tables(
        self, theirs: ActionLayout, owner: str, choices: list[int], dimensions: list[int]
    ) -> tuple[list[int], list[int]]:
        """Where each column of their flat mask and bounds is in ours, given where their choices and dimensions are."""
        ours = self.spec.layout
        recorded = {part.rule.name: part for part in Rules(ours).parts}
        if not any(part.rows for part in recorded.values()):  # One row holds whatever the parents chose.
            recorded = {}
        elif _parents(ours) != _parents(theirs) or recorded.keys() != {rule.name for rule in theirs.rules}:
            raise self._mismatch("chooses", _parents(ours), owner, _parents(theirs))
        if not theirs.rules:
            return choices, dimensions
        in_mask: list[int] = []
        in_bounds: list[int] = []
        for part in Rules(theirs).in_space_order:
            if own := recorded.get(part.rule.name):
                columns = list(range(own.table.start, own.table.stop))
            else:
                columns = (choices[part.choices] + dimensions[part.dimensions]) * math.prod(part.rows)
            (in_mask if part.sizes else in_bounds).extend(columns)
        return in_mask, in_bounds

    def checked(self) -> "Recording":
        """Refuse actions that do not exist. Unity lets a person ignore masks and bounds, so that is a warning."""
        layout = self.spec.layout
        outside = (self.discrete < 0) | (self.discrete >= layout.sizes)
        if outside.any():
            row, column = np.argwhere(outside)[0]
            branch = layout.branches[column]
            raise StorageError(
                f"{self._place(row)}: {branch.name} is {self.discrete[row, column] + branch.start}, but its choices "
                f"run from {branch.start} to {branch.start + branch.size - 1}. Correct the player and record again."
            )
        if not np.isfinite(self.continuous).all():
            row, column = np.argwhere(~np.isfinite(self.continuous))[0]
            raise StorageError(
                f"{self._place(row)}: {layout.dimensions[column].name} is {self.continuous[row, column]}. "
                "Correct the player and record again."
            )
        decided, (low, high) = self.decided[:, None], self.bounds_in_force()
        excess = np.maximum(low - self.continuous, self.continuous - high)
        beyond = (excess > _BOUNDS_TOLERANCE * (1 + np.abs(self.continuous))) & layout.in_force(self.discrete)[1]
        self._warn(beyond & decided, layout.dimensions, "beyond its bounds", "clipped")
        if layout.rules:
            self._check_rules(np.clip(self.continuous, low, high))
        if self.mask is None or layout.rules:
            return self
        forbidden = forbidden_choices(layout, self.discrete, self.mask) & decided
        self._warn(forbidden, layout.branches, "masked", "taken to be legal")
        mask = self.mask.copy()
        mask[np.arange(len(self))[:, None], self.discrete + layout.starts] |= forbidden
        return replace(self, mask=mask)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """(N, bounds_size) each: the recorded bounds, or else the widest."""
        if self.low is not None and self.high is not None:
            return self.low, self.high
        low, high = (np.broadcast_to(side, (len(self), len(side))) for side in self.spec.layout.widest)
        return low, high

    def bounds_in_force(self) -> list[np.ndarray]:
        """(N, C) each: those that hold after the recorded choices."""
        return Rules(self.spec.layout).bounds_after(self.discrete, *self.bounds())

    def _check_rules(self, continuous: np.ndarray) -> None:
        """The policy cannot take an action that breaks one, so it could not learn from it."""
        (rows,) = self.decided.nonzero()
        mask = None if self.mask is None else self.mask[rows]
        try:
            check_obeyed(Rules(self.spec.layout), self.discrete[rows], continuous[rows], mask)
        except RowError as error:
            raise StorageError(
                f"{self._place(rows[error.row])}: {error} Correct the player and record again."
            ) from None

    def _warn(self, wrong: np.ndarray, parts: Sequence, fault: str, remedy: str) -> None:
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            count = np.count_nonzero(wrong.any(1))
            logger.warning(
                "%s: the action's %s is %s. Actions like it (%s in all) are %s.",
                *(self._place(row), parts[column].name, fault, f"{count:,}", remedy),
            )

    def _place(self, row: int) -> str:
        return f"{self.source}, record {row + self.action_lag}"

    def _mismatch(self, verb: str, recorded: str, owner: str, wanted: str) -> StorageError:
        return StorageError(
            f"{self.source}, record 0: the recorded agent {verb} {recorded}, but {owner} {verb} {wanted}. "
            "Record again with the same sensors and actions."
        )


def forbidden_choices(layout: ActionLayout, discrete: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """(N, D) bool: the choices that count and that `mask` rules out."""
    return ~np.take_along_axis(mask, discrete + layout.starts, 1) & layout.in_force(discrete)[0]


def _matching_order(ours: Sequence, theirs: Sequence) -> list[int]:
    """Where each of `theirs` is among `ours`: by name if both have the same ones, since Minari sorts keys."""
    position = {part.name: i for i, part in enumerate(ours)}
    if len(position) == len(ours) and sorted(position) == sorted(part.name for part in theirs):
        return [position[part.name] for part in theirs]
    return list(range(len(ours)))


def _parents(layout: ActionLayout) -> str:
    after = {name: kinds["after"] for name, kinds in declaration(layout).items() if "after" in kinds}
    return ", ".join(f"{name} after {after[name]}" for name in sorted(after)) or "every part at once"


def _describe_observations(specs: Sequence[ObservationSpec]) -> str:
    words = (f"choices among {list(each.categories)}" if each.categories else str(list(each.shape)) for each in specs)
    return " and ".join(words) or "nothing"


def _describe_actions(spec: ActionSpec) -> str:
    return f"{spec.continuous_size} continuous actions and the branches {list(spec.discrete_branches)}"
