"""The intrinsic curiosity module (Pathak et al. 2017): a bonus for transitions whose outcome was mispredicted.

Outcomes are compared in features from which the action can be told, so what the agent cannot affect counts little.
"""

import numpy as np
import torch
from torch import Tensor

from gearstick.compiler.context import Context
from gearstick.experience.table import ACTION
from gearstick.maths import ActionStructure, masked_mean
from gearstick.networks import Policy
from gearstick.networks.layers import dense, mlp
from gearstick.rewards.model import Novelty, RowPairs
from gearstick.settings import CuriositySettings

_WIDTH = 256
_FORWARD_WEIGHT, _INVERSE_WEIGHT = 2.0, 8.0


class Curiosity(Novelty):
    def __init__(self, policy: Policy, settings: CuriositySettings, context: Context) -> None:
        super().__init__(policy, settings, context)
        self.now, self.next = [*self.inputs.columns, *ACTION], self.inputs.columns
        self.structure = ActionStructure(policy.spec.layout)
        self.encoder = self.new_encoder()
        size = self.encoder.size
        self.forward_model = mlp([size + self.action_size, _WIDTH]).append(dense(_WIDTH, size))
        self.inverse_model = mlp([2 * size, _WIDTH]).append(dense(_WIDTH, self.action_size))
        self.optimise(self.encoder, self.forward_model, self.inverse_model)

    def score(self, batch: RowPairs) -> Tensor:
        return self._forward_error(*self._encode(batch), *self.action(batch.now))

    def rewards(self, scores: np.ndarray) -> np.ndarray:
        """Nothing before the first update. After it at most 1, unless the bonus is normalised."""
        if self.settings.normalize_bonus:
            return super().rewards(scores)
        return super().rewards(scores).clip(-1, 1) * bool(self.usual_error)

    def loss(self, batch: RowPairs, valid: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        (before, after), (chosen, values) = self._encode(batch), self.action(batch.now)
        forward = masked_mean(self._forward_error(before, after, chosen, values), valid)
        logits, guess = self.inverse_model(torch.cat([before, after], -1)).split([chosen.shape[1], values.shape[1]], -1)
        bounds = self.structure.bounds(batch.now.get("low"), batch.now.get("high"), batch.now["discrete"])
        in_force = self.structure.dimensions_in_force(chosen, bounds)
        error = ((guess - values).square() * in_force).sum(-1) - (chosen * self.structure.log_softmax(logits)).sum(-1)
        inverse = masked_mean(error, valid)
        metrics = {"curiosity_forward_loss": forward, "curiosity_inverse_loss": inverse}
        return _FORWARD_WEIGHT * forward + _INVERSE_WEIGHT * inverse, metrics

    def _encode(self, batch: RowPairs) -> tuple[Tensor, Tensor]:
        return self.encoder(self.inputs(batch.now)), self.encoder(self.inputs(batch.next))

    def _forward_error(self, before: Tensor, after: Tensor, chosen: Tensor, values: Tensor) -> Tensor:
        return 0.5 * (self.forward_model(torch.cat([before, chosen, values], -1)) - after).square().sum(-1)
