"""Generative adversarial imitation (Ho and Ermon 2016): a bonus for steps that pass for demonstrated ones."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gearstick.compiler.context import Context
from gearstick.core import ObservationSpec
from gearstick.experience import Experience, Table
from gearstick.experience.table import ACTION
from gearstick.maths import masked_mean
from gearstick.networks import Policy
from gearstick.networks.layers import dense
from gearstick.rewards.model import RewardModel, RowPairs
from gearstick.settings import GAILSettings

_HIGHEST_SCORE = 16.0  # about -ln(1e-7)
_LONGEST_ABSORPTION = 1000


class Bottleneck(nn.Module):
    """VAIL (Peng et al. 2019): noise in the last layer, and a price `beta` on the information that gets through."""

    WIDTH = 128
    _ALLOWANCE, _BETA_RATE = 0.5, 0.0005
    beta: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.mean = dense(inputs, self.WIDTH, gain=0.1)
        self.std = nn.Parameter(torch.ones(self.WIDTH))
        self.register_buffer("beta", torch.zeros(()))

    def loss(self, expert_mean: Tensor, policy_mean: Tensor, valid: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Also moves `beta`, up while the divergence is over its allowance."""
        variance = self.std.square() + 1e-7
        divergence = 0.5 * (expert_mean.square() + policy_mean.square()) + variance - variance.log() - 1
        kl = masked_mean(divergence.sum(-1), valid)
        beta = (self.beta + self._BETA_RATE * (kl.detach() - self._ALLOWANCE)).clamp(min=0)
        self.beta.copy_(beta)
        return beta * (kl - self._ALLOWANCE), {"gail_beta": beta, "gail_kl_loss": kl}


class GAIL(RewardModel):
    settings: GAILSettings

    def __init__(self, policy: Policy, settings: GAILSettings, context: Context, demonstrations: Table) -> None:
        super().__init__(policy, settings, context)
        self._demonstrations, self._expert_rows = demonstrations, np.flatnonzero(demonstrations.complete)
        self._rng, self._noise = context.rng, context.generator()
        self.now = [*self.inputs.columns, *(ACTION if settings.use_actions else ())]
        self.next = ["terminated"] if settings.use_actions or settings.absorb_endings else []
        extra = self.action_size * settings.use_actions + len(self.next)
        self.encoder = self.new_encoder(ObservationSpec((extra,))) if extra else self.new_encoder()
        self.bottleneck = Bottleneck(self.encoder.size) if settings.use_vail else None
        self.output = dense(Bottleneck.WIDTH if self.bottleneck else self.encoder.size, 1, gain=0.2)
        self.optimise(self.encoder, self.output, *([self.bottleneck] if self.bottleneck else []))

    def score(self, batch: RowPairs) -> Tensor:
        """-ln(1 - D), where D is the chance that the step was demonstrated."""
        score = F.softplus(self._discriminate(self._features(batch), noisy=False)[0]).clamp(max=_HIGHEST_SCORE)
        if not self.settings.absorb_endings:
            return score
        # Rewards are positive, so an ending that paid only once would be worth putting off (Kostrikov et al. 2019).
        for_ever = 1 / max(1 - self.settings.gamma, 1 / _LONGEST_ABSORPTION)
        return torch.where(batch.next["terminated"], for_ever * score, score)

    def loss(self, batch: tuple[RowPairs, RowPairs], valid: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        expert, policy = map(self._features, batch)
        (expert_logit, expert_mean), (policy_logit, policy_mean) = map(self._discriminate, (expert, policy))
        loss = masked_mean(F.softplus(-expert_logit) + F.softplus(policy_logit), valid)
        metrics = {
            "gail_loss": loss,
            "gail_expert_estimate": masked_mean(expert_logit.sigmoid(), valid),
            "gail_policy_estimate": masked_mean(policy_logit.sigmoid(), valid),
        }
        if self.bottleneck:
            price, more = self.bottleneck.loss(expert_mean, policy_mean, valid)
            loss, metrics = loss + price, metrics | more
        if self.settings.gradient_penalty:
            penalty = self.settings.gradient_penalty * masked_mean(self._gradient_error(expert, policy), valid)
            loss, metrics = loss + penalty, metrics | {"gail_gradient_loss": penalty}
        return loss, metrics

    def observe(self, table: Table, rows: np.ndarray) -> None:
        super().observe(table, rows)
        super().observe(self._demonstrations, self._rng.choice(self._expert_rows, len(rows)))

    def training_batch(self, experience: Experience, rows: np.ndarray) -> tuple[RowPairs, RowPairs]:
        """The expert's steps, and the policy's."""
        expert = self.batch(self._demonstrations, self._rng.choice(self._expert_rows, len(rows)))
        return expert, self.batch(experience.table, rows)

    def _features(self, batch: RowPairs) -> list[Tensor]:
        extra = [*self.action(batch.now)] if self.settings.use_actions else []
        extra += [batch.next["terminated"].float()[:, None]] if self.next else []
        return self.inputs(batch.now) + ([torch.cat(extra, -1)] if extra else [])

    def _discriminate(self, features: list[Tensor], *, noisy: bool = True) -> tuple[Tensor, Tensor]:
        """The logit of D (B,), and the last hidden layer before any noise."""
        hidden = mean = self.encoder(features)
        if self.bottleneck:
            hidden = mean = self.bottleneck.mean(hidden)
            if noisy:
                hidden = mean + self.bottleneck.std * torch.randn(mean.shape, generator=self._noise, device=mean.device)
        return self.output(hidden)[:, 0], mean

    def _gradient_error(self, expert: list[Tensor], policy: list[Tensor]) -> Tensor:
        """(|∇D| - 1)² at random points between the two (Gulrajani et al. 2017), over all that D is shown."""
        mixes = []
        for ours, theirs in zip(policy, expert, strict=True):
            share = torch.rand(ours.shape, generator=self._noise, device=ours.device)
            mixes.append((ours + share * (theirs - ours)).detach().requires_grad_())
        grads = torch.autograd.grad(self._discriminate(mixes)[0].sigmoid().sum(), mixes, create_graph=True)
        square = torch.cat([grad.flatten(1) for grad in grads], -1).square().sum(-1)
        return ((square + 1e-7).sqrt() - 1).square()
