"""The advice so far, and the gradient steps that learn from it."""

import numpy as np
import torch
from torch import Tensor

from gearstick.acting.states import States
from gearstick.algorithms import BaseAlgorithm, Context
from gearstick.algorithms.off_policy import TwinCritics
from gearstick.compiler.bursts import run_in_turn
from gearstick.compiler.context import Batch
from gearstick.core import Steps
from gearstick.experience import NO_ROW, Table
from gearstick.experience.rollout import gather_batches
from gearstick.imitation.cloning import cloning_loss
from gearstick.networks import Adam
from gearstick.networks.critics import taken
from gearstick.settings.advice import AdviceSettings

_BATCH_SIZE = 64


def advantage_loss(advised: Tensor, own: Tensor, margin: float) -> Tensor:
    """How far the value of the `advised` action falls short of that of the policy's `own`, plus a `margin`.

    Luo et al. (2024) maximise the difference itself, which has no bound.
    """
    return (margin + own - advised).clamp(min=0).mean()


class Lessons:
    """Has an optimiser of its own: on the policy for cloning, or on the critics for QDP-HRL."""

    def __init__(self, algorithm: BaseAlgorithm, settings: AdviceSettings, context: Context) -> None:
        self._algorithm, self._margin, self._rng = algorithm, settings.margin, context.rng
        self._table, self._states = Table(_BATCH_SIZE), States(algorithm.policy.spec)
        if settings.method == "qdp":
            assert isinstance(algorithm, TwinCritics)
            self.name, self._loss, self._optimiser = "advantage_loss", self._advantage, Adam([algorithm.critics])
        else:
            self.name, self._loss, self._optimiser = "cloning_loss", self._cloning, Adam([algorithm.policy])
        self._learn = context.step(self._gradient_step, "advice")

    def __len__(self) -> int:
        return self._table.end

    def add(self, states: Steps, discrete: np.ndarray, raw: np.ndarray) -> None:
        count = len(states)
        widest = {name: side.repeat(count, 0) for name, side in self._states.widest.items()}
        columns = widest | self._states.of(states, np.zeros((count, 0), np.float32))
        self._table.append(columns | {"discrete": discrete, "continuous": raw}, np.full(count, NO_ROW))

    def learn(self, count: int, learning_rate: float) -> float:
        """So many gradient steps. Returns the mean loss."""
        learning_rate *= min(len(self) / _BATCH_SIZE, 1)  # The first few answers should not undo a whole policy.
        rows = self._rng.integers(len(self), size=(count, _BATCH_SIZE))
        batches = gather_batches(self._table, self._table.columns.keys() - {"next"}, rows)
        inputs = dict(sorted(batches.items())) | {"learning_rate": np.array(learning_rate, np.float32)}
        return float(run_in_turn([self._learn] * count, inputs)["loss"].mean())

    def _gradient_step(self, batch: Batch) -> dict[str, Tensor]:
        loss = self._loss(batch)
        self._optimiser.minimise(loss, batch["learning_rate"])
        return {"loss": loss}

    def _cloning(self, batch: Batch) -> Tensor:
        distribution, _ = self._algorithm.policy(batch)
        learns_std = self._algorithm.settings.hyperparameters.learns_std
        return cloning_loss(distribution, taken(batch), fit_std=learns_std, robust=True).mean()

    def _advantage(self, batch: Batch) -> Tensor:
        algorithm = self._algorithm
        assert isinstance(algorithm, TwinCritics)
        with torch.no_grad():
            own = algorithm.policy(batch)[0].greedy()
        # As in the paper, only the first critic is taught.
        advised, _ = algorithm.twin_values(batch, taken(batch))
        return advantage_loss(advised, algorithm.twin_values(batch, own)[0], self._margin)
