"""When to learn from replay, and the batches to learn from.

A batch has M transitions: the policy's columns and the action, "valid" (M), the n-step "reward" and "discount"
(M, S), and as "next.<column>" the state to bootstrap from. With memory, the observations are instead windows
(T, B) that start from "memory", and "next.index" (M) says where in them each transition ends.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from gearstick.algorithms.reward_outliers import RewardOutliers
from gearstick.compiler import CompiledStep
from gearstick.compiler.context import Batch, Context, Metrics
from gearstick.core import ConfigError
from gearstick.experience import Table, with_prefix
from gearstick.experience.replay import look_ahead, n_step_sums, replay_table, sample_transitions
from gearstick.maths import scheduled
from gearstick.networks import Policy
from gearstick.rewards import Signals
from gearstick.settings import BehaviorSettings
from gearstick.settings.hyperparameters import OffPolicyHyperparameters

logger = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]
Encode = Callable[[Sequence[Tensor], Tensor], tuple[Tensor, Tensor]]

# Gradient steps come in short bursts, which share the cost of sampling and bookkeeping.
_STEPS_PER_BURST = 32
_BATCHES_PER_DRAW = 32
# A trained policy would collapse if it were fitted to a handful of fresh transitions.
_BATCHES_TO_REFILL = 10
# The shares of steps that may be overwritten before they are complete: without a warning, and at all.
_FEW_LOST, _MOST_LOST = 0.05, 0.5


class Draw(NamedTuple):
    """The rows (M) of one batch, those that they bootstrap from, and with memory the window (T, B) around them."""

    rows: np.ndarray
    ends: np.ndarray
    window: np.ndarray | None


class ReturnScale(nn.Module):
    """Critics learn (return - offset) / scale, which is the same problem whatever the rewards' units.

    The offset (S) is the best constant estimate of the return, and the scale is the size of that estimate's errors.
    All signals share it, so that they keep their relative strength.
    """

    moments: Tensor
    count: Tensor
    _SLOWEST_RATE = 0.005

    def __init__(self, signals: int) -> None:
        super().__init__()
        self.register_buffer("moments", torch.zeros(3, signals, dtype=torch.float64))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.offset, self.scale = np.zeros(signals), 1.0

    def standardise(self, reward: np.ndarray, discount: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """Take in `reward` and `discount` (..., S) where `valid`, and give the rewards whose returns are standard."""
        self.count += 1
        rate = max(1 / int(self.count), self._SLOWEST_RATE)
        mean_reward, mean_ending, square_error = moments = self.moments.cpu().numpy().copy()
        weights = valid.ravel() / max(valid.sum(), 1)
        mean_reward += rate * (weights @ reward.reshape(len(weights), -1) - mean_reward)
        mean_ending += rate * (weights @ (1 - discount).reshape(len(weights), -1) - mean_ending)
        self.offset = mean_reward / np.maximum(mean_ending, 1e-3)
        error = reward - self.offset * (1 - discount)
        square_error += rate * (weights @ (error * error).reshape(len(weights), -1) - square_error)
        self.moments.copy_(torch.from_numpy(moments))
        # The floor keeps the rounding of a constant reward from being magnified into a signal.
        self.scale = float(np.sqrt(np.mean(square_error + (1e-3 * mean_reward) ** 2))) or 1.0
        return (error / self.scale).astype(np.float32)


class Replay(nn.Module):
    """Owns the `table`, and keeps gradient steps in pace with agent steps."""

    gradient_steps: Tensor

    def __init__(
        self, policy: Policy, signals: Signals, memory_size: int, settings: BehaviorSettings, context: Context
    ) -> None:
        super().__init__()
        assert isinstance(settings.hyperparameters, OffPolicyHyperparameters)
        self._settings, self._hyperparameters, self._rng = settings, settings.hyperparameters, context.rng
        self.table = replay_table(policy.spec, self._hyperparameters.buffer_size, memory_size)
        self.returns = ReturnScale(len(signals.names))
        self.register_buffer("gradient_steps", torch.zeros((), dtype=torch.int64))
        # Only their methods: as modules, they would be saved a second time.
        self._observe, self._rewards, self._discounts = policy.inputs.observe, signals.rewards, signals.discounts
        self._skip_rows = signals.skip_rows
        self._signals, self._observations = signals.names, policy.inputs.columns
        self._paid_until: float | None = None  # in agent steps; a resumed run owes nothing for its past
        self._observed_rows = self._longest_episode = 0
        self._warned_of_losses = False
        self._reward_outliers = RewardOutliers()
        if context.learning and (warm_up := self._hyperparameters.buffer_init_steps) >= settings.max_steps:
            logger.warning(
                "hyperparameters.buffer_init_steps (%s) is not below the run's %s steps, so nothing will be learned. "
                "Lower it, or train for longer.",
                f"{warm_up:,}",
                f"{settings.max_steps:,}",
            )

    def learn(
        self,
        steps: int,
        cycle: Sequence[CompiledStep],
        scalars: Mapping[str, ArrayLike] | None = None,
        more: Callable[[Draw], Arrays] | None = None,
    ) -> Metrics | None:
        """Take the gradient steps that are due, calling those of `cycle` in turn. Returns their mean outputs.

        Each batch also gets "learning_rate", the `scalars`, and what `more` gives.
        The output "value" (S) is reported for each signal, in the rewards' units.
        """
        self._check_losses()
        if not (due := self._due(steps)):
            return None
        self._observe_new_rows()
        h = self._hyperparameters
        rate = scheduled(h.learning_rate_schedule, h.learning_rate, 1e-10, steps / self._settings.max_steps)
        constants = {name: np.array(x, np.float32) for name, x in {"learning_rate": rate, **(scalars or {})}.items()}
        outputs: dict[str, list[np.ndarray]] = {}
        taken = int(self.gradient_steps)
        for first in range(0, due, _BATCHES_PER_DRAW):
            for draw, targets in self._sample(min(due - first, _BATCHES_PER_DRAW)):
                batch = self._columns(draw) | targets | constants | (more(draw) if more else {})
                for name, output in cycle[taken % len(cycle)](batch).items():
                    outputs.setdefault(name, []).append(output)
                taken += 1
        self.gradient_steps.fill_(taken)
        means = {name: sum(values) / len(values) for name, values in outputs.items()}
        if "value" in means:
            values = self.returns.offset + self.returns.scale * means.pop("value")
            means |= {f"value/{name}": value for name, value in zip(self._signals, values, strict=True)}
        return {name: float(mean) for name, mean in means.items()} | {"learning_rate": rate} if means else None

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

    def _due(self, steps: int) -> int:
        h = self._hyperparameters
        if self._paid_until is None:
            needed = h.batch_size * (_BATCHES_TO_REFILL if self.gradient_steps else 1)
            if steps >= h.buffer_init_steps and self.table.transitions >= min(needed, h.buffer_size):
                self._paid_until = steps
            return 0
        owed = steps - self._paid_until
        if owed < _STEPS_PER_BURST and steps < self._settings.max_steps:
            return 0
        due = int(owed / h.steps_per_update)
        self._paid_until += due * h.steps_per_update
        return due

    def _observe_new_rows(self) -> None:
        table = self.table
        rows = np.arange(max(self._observed_rows, table.start), table.end)
        self._longest_episode = max(self._longest_episode, int(table.get("age", rows).max(initial=0)) + 1)
        self._clip_rewards(rows)
        if not self._observed_rows and self.gradient_steps:
            # The updates before a resume took the loaded rows into the statistics.
            rows = rows[rows >= table.loaded.stop]
            self._skip_rows(table.loaded.stop)
        self._observed_rows = table.end
        for chunk in np.array_split(rows, len(rows) // 1024 + 1):
            self._observe(table.gather(self._observations, chunk))

    def _clip_rewards(self, rows: np.ndarray) -> None:
        """New rows are judged as a rollout is, in a table of their own where a link reaches each of them."""
        if not len(rows):
            return
        rewards, new = self.table.columns["reward"], Table(len(rows))
        new.append({"reward": self.table.get("reward", rows)}, previous=np.arange(len(rows)))
        self._reward_outliers.clip(new)
        rewards[rows % self.table.capacity] = new["reward"]

    def _sample(self, count: int) -> list[tuple[Draw, Arrays]]:
        """`count` draws, each with its rewards and discounts."""
        table, h = self.table, self._hyperparameters
        length, burn_in = self._window_lengths()
        width = max(h.batch_size // length, 1)
        starts = sample_transitions(table, count * width, self._rng, stride=length)
        if not len(starts):
            raise ConfigError(self._too_small("all"))
        recurrent = self._settings.network_settings.memory is not None
        span = burn_in + length
        # (count, T, B). Past the end of its episode a window repeats the final row.
        windows = look_ahead(table, starts.reshape(count, width), span + h.n_step - 1)[0].swapaxes(0, 1)
        rows = windows[:, :span].reshape(count, -1)
        path, moved = look_ahead(table, rows, h.n_step)
        reward, discount = n_step_sums(self._rewards(table, path[:-1]), self._discounts(table, path[:-1]), moved)
        valid = moved[0]
        targets = {}
        if recurrent:
            # An episode's first window needs no burn-in, so every step is learned from in exactly one window.
            warm = (np.arange(span)[:, None] >= burn_in) | (table.get("age", windows[:, :1]) == 0)
            valid = valid & warm.reshape(count, -1)
            targets["next.index"] = np.arange(span * width) + width * moved.sum(0)
        if h.normalize_returns:
            reward = self.returns.standardise(reward, discount, valid)
        targets |= {"reward": reward, "discount": discount, "valid": valid.astype(np.float32)}
        return [
            (Draw(rows[i], path[-1, i], windows[i] if recurrent else None), {k: x[i] for k, x in targets.items()})
            for i in range(count)
        ]

    def _window_lengths(self) -> tuple[int, int]:
        """The steps of a window that are learned from, and those before them."""
        if (memory := self._settings.network_settings.memory) is None:
            return 1, 0
        if self._longest_episode > memory.sequence_length:
            return memory.sequence_length, self._hyperparameters.burn_in
        # Whole episodes fit, and anything longer would be padding. Powers of two keep recompiling rare.
        return min(1 << (self._longest_episode - 1).bit_length(), memory.sequence_length), 0

    def _columns(self, draw: Draw) -> Arrays:
        table = self.table
        limits = [*table.bounds, "mask"] if "mask" in table.columns else table.bounds
        if draw.window is None:
            states = list(dict.fromkeys([*self._observations, *limits]))
            batch = table.gather([*states, "memory", "discrete", "continuous"], draw.rows)
        else:
            states = limits
            batch = table.gather([*states, "discrete", "continuous"], draw.rows)
            batch |= {f"window.{name}": table.get(name, draw.window) for name in self._observations}
            batch["memory"] = table.get("memory", draw.window[0])
        return batch | {f"next.{name}": table.get(name, draw.ends) for name in states}


def following(batch: Batch) -> Batch:
    """The columns of the states that a batch bootstraps from."""
    return with_prefix(batch, "next.")


def encode_now(policy: Policy, encode: Encode, batch: Batch) -> Tensor:
    """What `encode` makes of the state (M, size) that each transition leaves."""
    if "next.index" not in batch:
        return encode(policy.inputs(batch), batch["memory"])[0]
    return _encode_window(policy, encode, batch)[: len(batch["valid"])]


@torch.no_grad()
def encode_next(policy: Policy, encode: Encode, batch: Batch) -> Tensor:
    """What `encode` makes of the state (M, size) that each transition bootstraps from."""
    if "next.index" not in batch:
        return encode(policy.inputs(following(batch)), batch["memory"])[0]
    return _encode_window(policy, encode, batch).index_select(0, batch["next.index"])


def _encode_window(policy: Policy, encode: Encode, batch: Batch) -> Tensor:
    # A compiled step works this out once, however often it is asked for.
    return encode(policy.inputs(with_prefix(batch, "window.")), batch["memory"])[0].flatten(0, 1)
