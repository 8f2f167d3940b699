"""The reward signals of one behaviour, side by side, and cloning beside them. S counts the signals."""

from collections.abc import Iterable
from functools import cache

import numpy as np
from torch import nn

from gearstick.compiler.context import Context, Metrics
from gearstick.experience import NO_ROW, Experience, Table
from gearstick.experience.batches import mean_outputs
from gearstick.imitation.cloning import Cloning
from gearstick.imitation.demonstrations import read_demonstrations
from gearstick.networks import Policy
from gearstick.rewards.curiosity import Curiosity
from gearstick.rewards.gail import GAIL
from gearstick.rewards.model import RewardModel
from gearstick.rewards.rnd import RND
from gearstick.settings import BehaviorSettings, CuriositySettings, GAILSettings, RNDSettings

_SAMPLED_ROWS = 512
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
        demonstrations = cache(lambda path: read_demonstrations(path, policy))
        for name, signal in signals.items():
            if isinstance(signal, GAILSettings):
                self._models[name] = GAIL(policy, signal, context, demonstrations(signal.demo_path))
            elif isinstance(signal, RNDSettings):
                self._models[name] = RND(policy, signal, context)
            elif isinstance(signal, CuriositySettings):
                self._models[name] = Curiosity(policy, signal, context)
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

    def by_name(self, prefix: str, figures: Iterable[float]) -> Metrics:
        """One figure for each signal, as the metrics "<prefix>/<signal>"."""
        return {f"{prefix}/{name}": float(figure) for name, figure in zip(self.names, figures, strict=True)}

    def learn(self, experience: Experience, steps: int) -> Metrics:
        """Called after each of the algorithm's updates, while the table still holds what it used."""
        return (self._train_models(experience, steps) if self._models else {}) | self._clone(experience, steps)

    def _train_models(self, experience: Experience, steps: int) -> Metrics:
        metrics = self._observe(experience.table, experience.rows_for_models())
        batches = experience.batches_for_models(steps)
        return metrics | mean_outputs(
            model.learn(experience, rows) for rows in batches for model in self._models.values()
        )

    def _observe(self, table: Table, rows: np.ndarray) -> Metrics:
        """Show the models the `rows` that are new. Returns the mean reward that each gives for a step among them."""
        if not len(complete := rows[table.get("next", rows) != NO_ROW]):
            return {}
        sample, metrics = self._rng.choice(complete, _SAMPLED_ROWS), {}
        for name, model in self._models.items():
            scores = model.scores(table, sample)
            metrics[f"reward/{name}"] = float(model.rewards(scores).mean())
            model.observe_scores(scores)
            model.observe(table, rows)
        return metrics

    def _clone(self, experience: Experience, steps: int) -> Metrics:
        settings, h = self._settings.behavioral_cloning, self._settings.hyperparameters
        if settings is None or self.cloning is None:
            return {}
        rate = settings.strength * h.learning_rate * (1 - steps / settings.steps if settings.steps else 1)
        if rate <= 0 or not (rounds := experience.cloning_due(steps)):
            return {}
        epochs = settings.num_epoch or _CLONING_EPOCHS
        losses = [self.cloning.one_round(epochs, settings.samples_per_update, rate) for _ in range(rounds)]
        return {"cloning_loss": float(np.mean(losses))}
