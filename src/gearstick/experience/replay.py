"""Replay: the experience table as a ring, from which gradient steps draw at a set pace."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.compiler.bursts import Rows
from gearstick.core import BehaviorSpec, ConfigError
from gearstick.experience.batches import Transitions, Window, at_step
from gearstick.experience.hindsight import Hindsight
from gearstick.experience.limits import check_fits
from gearstick.experience.return_scale import ReturnScale
from gearstick.experience.reward_outliers import RewardOutliers
from gearstick.experience.rollout import CHUNK, Rollout
from gearstick.experience.table import ACTION, NO_ROW, Table, follow
from gearstick.settings import BehaviorSettings
from gearstick.settings.hyperparameters import OffPolicyHyperparameters

logger = logging.getLogger(__name__)

# Gradient steps come in short bursts, which share the cost of sampling and bookkeeping.
_STEPS_PER_BURST = 32
_BATCHES_PER_DRAW = 32
# A trained policy would collapse if it were fitted to a handful of fresh transitions.
_BATCHES_TO_REFILL = 10
# The shares of steps that may be overwritten before they are complete: without a warning, and at all.
_FEW_LOST, _MOST_LOST = 0.05, 0.5
# The reward models' statistics are brought up to date after this many new rows.
_ROWS_FOR_MODELS = 256
# `Persistence` follows this many paths, of up to this many steps, once in this many gradient steps.
_PATHS, _PATH_LENGTH, _STEPS_BETWEEN_PATHS = 32, 256, 256
# A favoured row gets at most this many more draws for each of an ordinary one, or a few would be learned by heart.
_MOST_FAVOUR = 10


class Rewards(Protocol):
    """Each gives (..., S), for the steps that leave `rows`."""

    def rewards(self, table: Table, rows: np.ndarray) -> np.ndarray: ...

    def discounts(self, table: Table, rows: np.ndarray) -> np.ndarray: ...


class Replay(nn.Module):
    keeps_rows = True
    first_update_settings = "buffer_init_steps or batch_size"
    gradient_steps: Tensor

    def __init__(self, table: Table, settings: BehaviorSettings, rng: np.random.Generator) -> None:
        super().__init__()
        # An algorithm whose hyperparameters lack those of replay gets their defaults.
        self._hyperparameters = OffPolicyHyperparameters.model_construct(**dict(settings.hyperparameters))
        self.table, self._settings, self._rng = table, settings, rng
        self.saved = self._hyperparameters.save_replay_buffer
        self.returns = ReturnScale(len(settings.reward_signals.active()), for_atoms=self._hyperparameters.has_atoms)
        self.hindsight: Hindsight | None = None  # The run sets it, as it needs the environment.
        self.favoured = np.empty(0, np.int64)  # rows that are drawn more often
        self.favoured_share = 0.0  # the most of a batch that is kept for them
        self.register_buffer("gradient_steps", torch.zeros((), dtype=torch.int64))
        self._outliers, self._longest_episode, self._warned_of_losses = RewardOutliers(), 0, False
        # The agent step that each kind of work has caught up with. A resumed run does not make up for its past.
        self._caught_up: dict[str, float] = {}
        # The first row that each of these has not yet seen.
        self._next_to_check = self._next_for_policy = self._next_for_models = 0

    def due(self, steps: int) -> int:
        """How many gradient steps to take now, to keep pace with the agent's `steps`."""
        h = self._hyperparameters
        self._check_losses()
        if "learning" not in self._caught_up:
            needed = h.batch_size * (_BATCHES_TO_REFILL if self.gradient_steps else 1)
            if steps >= h.buffer_init_steps and self.table.transitions >= min(needed, h.buffer_size):
                self._caught_up["learning"] = steps
            return 0
        return 0 if self.is_between_bursts(steps) else self._turns("learning", steps, h.steps_per_update)

    @property
    def n_step(self) -> int:
        return self._hyperparameters.n_step or self.returns.persistence.n_step

    def is_between_bursts(self, steps: int) -> bool:
        last = self._caught_up.get("learning")
        return last is not None and steps - last < _STEPS_PER_BURST and steps < self._settings.max_steps

    def bursts(self, count: int, signals: Rewards, observations: Sequence[str]) -> Iterator[tuple[range, Transitions]]:
        """`count` batches with the columns `observations`, several at a time, as `Rows` for `in_turn`.

        They count as gradient steps, whose numbers come with them.
        """
        self._check_new_rows()
        numbers = range(done := int(self.gradient_steps), done + count)
        self.gradient_steps.add_(count)
        if numbers.stop // _STEPS_BETWEEN_PATHS > done // _STEPS_BETWEEN_PATHS:
            self._follow_paths(signals)
        for first in range(0, count, _BATCHES_PER_DRAW):
            burst = numbers[first : first + _BATCHES_PER_DRAW]
            yield burst, self._draw(len(burst), signals, observations)

    def batches(self, count: int, signals: Rewards, observations: Sequence[str]) -> Iterator[Transitions]:
        """The same, one at a time and as arrays."""
        for numbers, burst in self.bursts(count, signals, observations):
            yield from (at_step(burst, i) for i in range(len(numbers)))

    def rows_for_policy(self) -> np.ndarray:
        """The rows that the policy's normaliser has not seen. Ask before drawing batches."""
        if not self._next_for_policy and self.gradient_steps:
            # The updates before a resume took the loaded rows into the statistics.
            self._next_for_policy = self._next_for_models = self.table.loaded.stop
        rows, self._next_for_policy = self.table.rows_from(self._next_for_policy), self.table.end
        return rows

    def states_for_policy(self, observations: Sequence[str]) -> Iterator[dict[str, np.ndarray]]:
        """The columns `observations` of `rows_for_policy`, a few rows at a time, with the goals that batches have."""
        new_rows = self.rows_for_policy()
        for rows in np.array_split(new_rows, len(new_rows) // CHUNK + 1):
            states = self.table.gather(observations, rows)
            if self.hindsight:
                self.hindsight.mix_goals(states)
            yield states

    def rows_for_models(self) -> np.ndarray:
        """The rows that the reward models have not seen, once there are enough."""
        rows = self.table.rows_from(self._next_for_models)
        if len(rows) < min(_ROWS_FOR_MODELS, self.table.capacity, self.table.end):
            return rows[:0]
        self._next_for_models = self.table.end
        return rows

    def batches_for_models(self, steps: int) -> Iterator[np.ndarray]:
        h = self._hyperparameters
        for _ in range(self._turns("models", steps, h.reward_signal_steps_per_update)):
            yield sample_transitions(self.table, h.batch_size, self._rng)

    def cloning_due(self, steps: int) -> int:
        """How many rounds. A burst has many gradient steps, and cloning must keep up with all of them."""
        cloning = self._settings.behavioral_cloning
        interval = (cloning and cloning.interval) or 1
        return self._turns("cloning", steps, interval * self._hyperparameters.steps_per_update)

    def _turns(self, work: str, steps: int, period: float) -> int:
        """How many turns `work` has earned since it was last asked, at one for each `period` agent steps."""
        behind = steps - self._caught_up.setdefault(work, steps - period)
        turns = int(behind / period + 1e-6)
        self._caught_up[work] += turns * period
        return turns

    def _check_losses(self) -> None:
        """A step is lost if other agents' reports overwrite its first row before its second has come."""
        lost, kept = self.table.lost_transitions, self.table.transitions
        if lost <= _FEW_LOST * (lost + kept):
            return
        if lost > _MOST_LOST * (lost + kept):
            raise ConfigError(self._too_small("most"))
        if not self._warned_of_losses:
            self._warned_of_losses = True
            logger.warning(self._too_small("some"))

    def _too_small(self, share: str) -> str:
        return (
            f"hyperparameters.buffer_size ({self.table.capacity:,}) is too small for this many agents: {share} steps "
            "are overwritten before they can be learned from. Raise it to hundreds of steps for each agent, "
            "or run fewer agents or copies."
        )

    def _check_new_rows(self) -> None:
        """Note how long episodes are, and clip outlying rewards."""
        table = self.table
        rows, self._next_to_check = table.rows_from(self._next_to_check), table.end
        if len(rows):
            self._longest_episode = max(self._longest_episode, int(table.get("age", rows).max()) + 1)
            rewards = table.get("reward", rows)
            self._outliers.clip([rewards], slice(None))
            table.columns["reward"][rows % table.capacity] = rewards

    def _draw(self, count: int, signals: Rewards, observations: Sequence[str]) -> Transitions:
        """The rows and rewards of `count` batches are worked out together, which is much quicker."""
        table, h = self.table, self._hyperparameters
        recurrent = self._settings.network_settings.memory is not None
        length, burn_in = self._window_lengths()
        n_step = self.n_step
        span, width = burn_in + length, max(h.batch_size // length, 1)
        starts = sample_transitions(table, count * width, self._rng, stride=length)
        if not len(starts):
            raise ConfigError(self._too_small("all"))
        if len(self.favoured):
            starts = self._with_favoured(starts)
        # (count, T, B). Past the end of its episode a window repeats the final row.
        windows = starts.reshape(count, 1, width)
        if recurrent:
            windows = look_ahead(table, windows[:, 0], span + n_step - 1)[0].swapaxes(0, 1)
        rows = windows[:, :span].reshape(count, -1)
        path, moved = look_ahead(table, rows, n_step)
        rewards, discounts = signals.rewards(table, path[:-1]), signals.discounts(table, path[:-1])
        goal_now, goal_next = self.hindsight.relabel(path, moved, rewards, discounts) if self.hindsight else ({}, {})
        reward, discount = n_step_sums(rewards, discounts, moved)
        valid = moved[0]
        if recurrent:
            # An episode's first window needs no burn-in, so every step is learned from in exactly one window.
            warm = (np.arange(span)[:, None] >= burn_in) | (table.get("age", windows[:, :1]) == 0)
            valid = valid & warm.reshape(count, -1)
        if h.normalize_returns:
            reward = self.returns.standardise(reward, discount, valid)

        states = [*table.bounds, "mask"] if "mask" in table.columns else table.bounds
        states += [] if recurrent else observations
        now = ring_rows(table, [*states, *ACTION], rows) | ring_rows(table, ["memory"], windows[:, 0])
        next_rows, window = path[-1], None
        if recurrent:
            next_index = np.arange(span * width) + width * moved.sum(0)
            window = Window(ring_rows(table, observations, windows), Rows.stacked(next_index))
        return Transitions(
            rows=Rows.stacked(rows),
            next_rows=Rows.stacked(next_rows),
            now=now | goal_now,
            next=ring_rows(table, states, next_rows) | goal_next,
            reward=Rows.stacked(reward),
            discount=Rows.stacked(discount),
            valid=Rows.stacked(valid.astype(np.float32)),
            window=window,
        )

    def _with_favoured(self, starts: np.ndarray) -> np.ndarray:
        table = self.table
        self.favoured = self.favoured[self.favoured >= table.start]
        if len(complete := _complete(table, self.favoured, 1)):
            share = min(self.favoured_share, _MOST_FAVOUR * len(complete) / (table.end - table.start))
            swapped = self._rng.random(len(starts)) < share
            starts[swapped] = self._rng.choice(complete, np.count_nonzero(swapped))
        return starts

    def _follow_paths(self, signals: Rewards) -> None:
        h, table = self._hyperparameters, self.table
        # What really happened says nothing of the returns that hindsight makes up.
        if (h.has_atoms or h.n_step is None) and not self.hindsight:
            starts = sample_transitions(table, _PATHS, self._rng)
            path, moved = look_ahead(table, starts, min(self._longest_episode, _PATH_LENGTH))
            reward, discount = signals.rewards(table, path[:-1]), signals.discounts(table, path[:-1])
            self.returns.persistence.follow(reward - self.returns.offset * (1 - discount), discount, moved)

    def _window_lengths(self) -> tuple[int, int]:
        """The steps of a window that are learned from, and those before them."""
        if (memory := self._settings.network_settings.memory) is None:
            return 1, 0
        if self._longest_episode > memory.sequence_length:
            return memory.sequence_length, self._hyperparameters.burn_in
        # Whole episodes fit, and anything longer would be padding. Powers of two keep recompiling rare.
        return min(1 << (self._longest_episode - 1).bit_length(), memory.sequence_length), 0


def ring_rows(table: Table, names: Iterable[str], rows: np.ndarray) -> dict[str, Rows]:
    """Like `table.gather`, for many batches along the first axis of `rows`. Each step will gather its own."""
    return {name: Rows(table.columns[name], rows) for name in names}


def row_bytes(spec: BehaviorSpec, memory_size: int = 0) -> int:
    """The size of one row of the table."""
    observations = sum(math.prod(obs.shape) * np.dtype(obs.dtype).itemsize for obs in spec.observation_specs)
    values = spec.action_spec.continuous_size + (2 * spec.layout.bounds_size if spec.bounded else 0)
    choices = 8 * spec.action_spec.discrete_size + spec.layout.mask_size
    links_and_outcome = 8 + 8 + 4 + 1  # next, age, reward, terminated
    return observations + 4 * (values + memory_size) + choices + links_and_outcome


def replay_table(spec: BehaviorSpec, capacity: int, memory_size: int) -> Table:
    check_fits("A replay buffer", capacity, row_bytes(spec, memory_size), "hyperparameters.buffer_size")
    return Table(capacity, ring=True)


def experience_around(
    table: Table, settings: BehaviorSettings, rng: np.random.Generator, epochs: int
) -> Rollout | Replay:
    """The kind that suits `table`."""
    return Replay(table, settings, rng) if table.ring else Rollout(table, settings, rng, epochs=epochs)


def sample_transitions(table: Table, count: int, rng: np.random.Generator, *, stride: int = 1) -> np.ndarray:
    """Rows whose step is complete, uniformly and with replacement; empty if there are none.

    With a `stride`, only steps 0, stride, 2 stride... of an episode are drawn, unless the table holds none.
    """
    # Up to half of the rows are final ones, which lead nowhere.
    rows = _complete(table, rng.integers(table.start, table.end, (2 * count + count // 4 + 32) * stride), stride)
    if len(rows) >= count:
        return rows[:count]
    everything = np.arange(table.start, table.end)
    if not len(rows := _complete(table, everything, stride)):
        rows = _complete(table, everything, 1)
    return rng.choice(rows, count) if len(rows) else rows


def look_ahead(table: Table, rows: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The path (steps + 1, ...) from each row, which stays put where its chain ends, and whether each step moved."""
    path = follow(table, rows, steps + 1)
    moved = path[1:] != NO_ROW
    # Row numbers rise along a chain, so the running maximum repeats the last one.
    return np.maximum.accumulate(path), moved


def n_step_sums(rewards: np.ndarray, discounts: np.ndarray, moved: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The discounted reward along a path, and the discount of the value at its end.

    rewards, discounts: (steps, ..., S). moved: (steps, ...), False where a step does not exist.
    """
    total, discount = np.zeros_like(rewards[0]), np.ones_like(discounts[0])
    for reward, decay, real in zip(rewards, discounts, moved[..., None], strict=True):
        total += np.where(real, discount * reward, 0)
        discount = np.where(real, discount * decay, discount)
    return total, discount


def _complete(table: Table, rows: np.ndarray, stride: int) -> np.ndarray:
    if stride > 1:
        rows = rows[table.get("age", rows) % stride == 0]
    return rows[table.get("next", rows) != NO_ROW]
