"""The reward signals of one behaviour, side by side, and cloning beside them. S counts the signals."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from torch import nn

from gearstick.compiler.context import Context, Metrics
from gearstick.experience import NO_ROW, Table, rollout_minibatches
from gearstick.experience.replay import sample_transitions
from gearstick.imitation.cloning import Cloning
from gearstick.imitation.demonstrations import read_demonstrations
from gearstick.networks import Policy
from gearstick.rewards.curiosity import Curiosity
from gearstick.rewards.gail import GAIL
from gearstick.rewards.model import RewardModel
from gearstick.rewards.rnd import RND
from gearstick.settings import BehaviorSettings, CuriositySettings, PPOHyperparameters
from gearstick.settings.hyperparameters import OffPolicyHyperparameters

# With replay, statistics are brought up to date after this many new rows.
_ROWS_TO_OBSERVE = 256
_SAMPLED_ROWS = 512
# With replay, cloning takes its turn after this many of the algorithm's gradient steps.
_GRADIENT_STEPS_PER_CLONING = 64
_CLONING_EPOCHS = 3


class Signals(nn.Module):
    """Rewards are worked out when an update needs them, so that a table never holds stale ones."""

    def __init__(self, policy: Policy, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        self._settings, self._rng = settings, context.rng
        signals = settings.reward_signals.active()
        self.names = list(signals)
        self._gamma = np.array([signal.gamma for signal in signals.values()], np.float32)
        # If an ending cut off the bonuses to come, a curious agent would shy from the goal as much as from death.
        self._outlives_endings = np.array([isinstance(signal, CuriositySettings) for signal in signals.values()])
        self._models: dict[str, RewardModel] = {}
        self.cloning: Cloning | None = None
        if context.learning:
            self._build(policy, context)
        self._observed_rows = 0
        self._paid_until: dict[str, float] = {}  # in agent steps; a resumed run owes nothing for its past

    def _build(self, policy: Policy, context: Context) -> None:
        settings, signals = self._settings, self._settings.reward_signals
        demonstrations = cache(lambda path: read_demonstrations(path, policy))
        if signals.curiosity:
            self._models["curiosity"] = Curiosity(policy, signals.curiosity, context)
        if signals.rnd:
            self._models["rnd"] = RND(policy, signals.rnd, context)
        if signals.gail:
            self._models["gail"] = GAIL(policy, signals.gail, context, demonstrations(signals.gail.demo_path))
        for name, model in self._models.items():
            self.add_module(name, model)
        if cloning := settings.behavioral_cloning:
            batch_size = cloning.batch_size or settings.hyperparameters.batch_size
            self.cloning = Cloning(policy, demonstrations(cloning.demo_path), batch_size, settings, context)

    def rewards(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """(..., S), for the steps that leave `rows`."""
        columns = [model.rewards(model.scores(table, rows)) for model in self._models.values()]
        if extrinsic := self._settings.reward_signals.extrinsic:
            columns.insert(0, table.get("reward", table.get("next", rows)) * extrinsic.strength)
        return np.stack(columns, -1, dtype=np.float32)

    def discounts(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """(..., S), for the steps that leave `rows`: gamma, or 0 where the signal ends with the episode."""
        return (~table.get("terminated", table.get("next", rows))[..., None] | self._outlives_endings) * self._gamma

    def learn(self, table: Table, steps: int) -> Metrics:
        """Called after each of the algorithm's updates, while the table still holds what it used."""
        return (self._train_models(table, steps) if self._models else {}) | self._clone(steps)

    def skip_rows(self, end: int) -> None:
        """The models have already observed the rows before `end`."""
        self._observed_rows = end

    def _train_models(self, table: Table, steps: int) -> Metrics:
        metrics, outputs = self._observe(table), []
        for rows in self._minibatches(table, steps):
            outputs.append({name: x for model in self._models.values() for name, x in model.learn(table, rows).items()})
        names = outputs[0] if outputs else ()
        return metrics | {name: float(np.mean([output[name] for output in outputs])) for name in names}

    def _observe(self, table: Table) -> Metrics:
        """Show the models the rows that are new. Returns the mean reward that each gives for a step among them."""
        first = max(self._observed_rows, table.start) if table.ring else 0
        if first and table.end - first < min(_ROWS_TO_OBSERVE, table.capacity):
            return {}
        rows, self._observed_rows = np.arange(first, table.end), table.end
        if not len(closed := rows[table.get("next", rows) != NO_ROW]):
            return {}
        sample, metrics = self._rng.choice(closed, _SAMPLED_ROWS), {}
        for name, model in self._models.items():
            scores = model.scores(table, sample)
            metrics[f"reward/{name}"] = float(model.rewards(scores).mean())
            model.observe_scores(scores)
            model.observe(table, rows)
        return metrics

    def _minibatches(self, table: Table, steps: int) -> Iterator[np.ndarray]:
        """As many as the policy has just learned from or, with replay, as are due."""
        h = self._settings.hyperparameters
        if isinstance(h, OffPolicyHyperparameters):
            due = self._due("models", steps, h.reward_signal_steps_per_update)
            return (sample_transitions(table, h.batch_size, self._rng) for _ in range(due))
        assert isinstance(h, PPOHyperparameters)
        return rollout_minibatches(table, h.batch_size, None, h.num_epoch, self._rng)

    def _clone(self, steps: int) -> Metrics:
        settings, h = self._settings.behavioral_cloning, self._settings.hyperparameters
        if settings is None or self.cloning is None:
            return {}
        rate = settings.strength * h.learning_rate * (1 - steps / settings.steps if settings.steps else 1)
        period = _GRADIENT_STEPS_PER_CLONING * h.steps_per_update if isinstance(h, OffPolicyHyperparameters) else None
        if rate <= 0 or (period and not self._due("cloning", steps, period)):
            return {}
        losses = [
            self.cloning.learn(rows, rate)
            for _ in range(settings.num_epoch or _CLONING_EPOCHS)
            for rows in self.cloning.one_pass(settings.samples_per_update)
        ]
        return {"cloning_loss": float(np.mean(losses))}

    def _due(self, work: str, steps: int, period: float) -> int:
        """How many turns `work` has earned since it was last asked, at one for each `period` agent steps."""
        due = int((steps - self._paid_until.setdefault(work, steps - period)) / period + 1e-6)
        self._paid_until[work] += due * period
        return due
