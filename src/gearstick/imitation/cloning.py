"""Behavioural cloning: the policy learns to make the demonstrated actions likely."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.compiler.bursts import Rows, run_in_turn
from gearstick.compiler.context import Batch, Context
from gearstick.core import ConfigError
from gearstick.experience import NO_ROW, Table, rollout_minibatches
from gearstick.experience.rollout import gather_batch, gather_batches
from gearstick.experience.table import ACTION
from gearstick.maths import Action, Gaussian, HybridDistribution, masked_mean
from gearstick.networks import Adam, Policy
from gearstick.networks.critics import taken
from gearstick.settings import BehaviorSettings

# In raw units, where a Gaussian's standard deviation starts near 1.
LEAST_STD = 0.2


def cloning_loss(
    distribution: HybridDistribution, action: Action, *, fit_std: bool = True, robust: bool = False
) -> Tensor:
    """(...): the negative log-likelihood of the parts in force.

    A Gaussian is fitted to two points either side of each value. Its mean is the same, but a teacher that never
    varies cannot shrink it below `LEAST_STD`, which would swamp the choices' gradients and end all exploration.
    If `robust`, a far value pulls no harder than a near one, so the mean stays with most of them.
    """
    log_prob, _, in_force = distribution.score(action)
    if not isinstance(distribution.family, Gaussian):
        return -log_prob.total()
    mean, log_std = distribution.parameters(action.discrete_action).unbind(-2)
    log_std = log_std if fit_std else log_std.detach()
    squares = ((action.continuous_action - mean).square() + LEAST_STD**2) * (-2 * log_std).exp()
    values = ((1 + squares).sqrt() if robust else 0.5 * squares) + log_std
    return (values * in_force.continuous).sum(-1) - log_prob.discrete.sum(-1)


class Cloning(nn.Module):
    """Has an optimiser of its own on the policy's weights."""

    def __init__(
        self, policy: Policy, demonstrations: Table, batch_size: int, settings: BehaviorSettings, context: Context
    ) -> None:
        super().__init__()
        if reason := settings.hyperparameters.cannot_clone:
            raise ConfigError(reason)
        self.loss = partial(cloning_loss, fit_std=settings.hyperparameters.learns_std)
        self.demonstrations, self._rng = demonstrations, context.rng
        self.batch_size = min(batch_size, demonstrations.transitions)
        self.optimiser = Adam([policy.to(context.device)])
        self._length = policy.settings.memory.sequence_length if policy.settings.memory else None
        self._columns = [name for name in (*policy.columns, *ACTION) if name in demonstrations.columns]
        self._learn = context.step(partial(self._gradient_step, policy), "cloning")

    def one_pass(self, most_samples: int = 0) -> Iterator[np.ndarray]:
        """Shuffled minibatches. `most_samples` counts only if it fills at least one."""
        batches = rollout_minibatches(self.demonstrations, self.batch_size, self._length, 1, self._rng)
        return islice(batches, most_samples // self.batch_size or None)

    def one_round(self, epochs: int, most_samples: int, learning_rate: float) -> float:
        """So many passes. Returns the mean loss."""
        batches = [rows for _ in range(epochs) for rows in self.one_pass(most_samples)]
        if self._length:  # Each window hands its memory to the next.
            return float(np.mean([self.learn(rows, learning_rate) for rows in batches]))
        rows = np.stack(batches)
        inputs = gather_batches(self.demonstrations, self._columns, rows)
        inputs["valid"] = Rows.stacked((rows != NO_ROW).astype(np.float32))
        rate = {"learning_rate": np.array(learning_rate, np.float32)}
        return float(run_in_turn([self._learn] * len(rows), inputs | rate)["loss"].mean())

    def learn(self, rows: np.ndarray, learning_rate: float) -> float:
        """One gradient step on rows (B,) or windows (T, B). Returns the loss."""
        table, valid = self.demonstrations, rows != NO_ROW
        batch = gather_batch(table, self._columns, rows) | {"valid": valid.astype(np.float32)}
        outputs = self._learn(batch | {"learning_rate": np.array(learning_rate, np.float32)})
        if self._length:
            # The window that follows will start from this memory, so that the cue of a long episode is not lost.
            table.columns["memory"][table.get("next", rows[-1][valid[-1]])] = outputs["memory"][valid[-1]]
        return float(outputs["loss"])

    def _gradient_step(self, policy: Policy, batch: Batch) -> dict[str, Tensor]:
        distribution, memory = policy(batch)
        # Padding may hold a masked choice, whose loss is vast.
        loss = masked_mean(torch.where(batch["valid"] > 0, self.loss(distribution, taken(batch)), 0), batch["valid"])
        self.optimiser.minimise(loss, batch["learning_rate"])
        return {"loss": loss} | ({"memory": memory} if self._length else {})
