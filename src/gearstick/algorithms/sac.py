"""Soft actor-critic (Haarnoja et al. 2018), for any action space.

The value of a state sums over choices and samples continuous values by reparameterisation (Delalleau et al. 2019).
Several branches are summed over one at a time, each with the others sampled, so their product is never enumerated.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.algorithms import off_policy
from gearstick.algorithms.replaying import Replay, encode_next, encode_now, following
from gearstick.compiler.context import Batch, Context, Metrics
from gearstick.core import BehaviorSpec
from gearstick.maths import Action, HybridDistribution, masked_mean
from gearstick.maths.expectations import expectation_over_choices, sample_choices
from gearstick.networks import Adam, Policy, decision
from gearstick.networks.critics import Critics, StateEncoder, critic_inputs, taken
from gearstick.rewards import Signals
from gearstick.settings import BehaviorSettings, SACHyperparameters

# Where a linear schedule starts the entropy targets: a share of ln(legal choices), and nats for each dimension.
_FIRST_TARGETS = (0.9, 0.0)
# The weight, over all choices together, with which values are improved whether or not their choice is likely.
_REHEARSAL = 0.5
_LOG_TEMPERATURE_RANGE = (-16.0, 12.0)


class SoftValue(NamedTuple):
    value: Tensor  # (M, S)
    entropy: Tensor  # (M, 2): discrete, continuous
    surplus: Tensor  # (M, 2): how far that lies above its target


class Temperatures(nn.Module):
    """The price of a nat of discrete and of continuous entropy."""

    def __init__(self, initial: float) -> None:
        super().__init__()
        self.logarithms = nn.Parameter(torch.full((2,), math.log(initial)))

    def forward(self) -> Tensor:
        return self.logarithms.detach().exp()


class SAC(nn.Module):
    default_copies = staticmethod(off_policy.default_copies)

    @staticmethod
    def tuned_defaults(spec: BehaviorSpec, steps: int) -> dict[str, Any]:
        return off_policy.replay_defaults(
            spec,
            steps,
            init_entcoef=0.2,
            discrete_entropy_target=0.05,
            continuous_entropy_target=-2.0,
            entropy_target_schedule="linear",
            policy_delay=2,
        )

    @staticmethod
    def make_policy(spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
        off_policy.check_head(settings)
        return Policy(spec, settings.network_settings, state_dependent_std=True)

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        assert isinstance(settings.hyperparameters, SACHyperparameters)
        self.hyperparameters = h = settings.hyperparameters
        self.policy = self.make_policy(spec, settings)
        self.signals = Signals(self.policy, settings, context)
        self.encoder = StateEncoder(self.policy)
        self.critics = Critics(
            2, self.encoder.size, self.policy, len(self.signals.names), layer_norm=h.critic_layer_norm
        )
        self.target_critics = off_policy.target_copy(self.critics)
        self.temperatures = Temperatures(h.init_entcoef)
        self.memory_size = 2 * self.policy.memory_size + spec.action_spec.continuous_size * bool(h.noise_correlation)
        self.replay = Replay(self.policy, self.signals, self.memory_size, settings, context)
        self.table = self.replay.table
        self.to(context.device)
        self.actor_optimiser = Adam([self.policy, self.temperatures], max_grad_norm=h.max_grad_norm)
        critic = off_policy.with_parameters(self.encoder, self.critics)
        self.critic_optimiser = Adam(critic, max_grad_norm=h.max_grad_norm)
        off_policy.move_towards(self.target_critics, self.critics, 1.0)

        self._max_steps = settings.max_steps
        self._one_pass = off_policy.one_pass_serves(self.policy)
        own_values = self.policy.continuous.output_by_choice is not None or not self.policy.structure.has_shared_values
        self._each_choice_has_values = own_values and all((spec.layout.branches, spec.layout.dimensions))
        self._acting_noise = None if settings.network_settings.deterministic else context.generator()
        self._noise = context.generator()
        self._act = context.step(self._decide, "act", batched=True)
        self._cycle = off_policy.delayed_cycle(self._gradient_step, h.policy_delay, context)

    def act(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self._act(batch)

    def update(self, steps: int) -> Metrics | None:
        h = self.hyperparameters
        last = np.array([h.discrete_entropy_target, h.continuous_entropy_target])
        to_go = max(1 - steps / self._max_steps, 0) if h.entropy_target_schedule == "linear" else 0
        targets = last + to_go * (np.maximum(_FIRST_TARGETS, last) - last)
        return self.replay.learn(steps, self._cycle, {"entropy_targets": targets})

    @torch.no_grad()
    def _decide(self, batch: Batch) -> dict[str, Tensor]:
        features, generator = self.policy.inputs(batch), self._acting_noise
        hidden, policy_memory = self.policy.encode(features, batch["memory"])
        distribution = self.policy.distribution(hidden, batch)
        discrete = (
            distribution.greedy().discrete_action if generator is None else sample_choices(distribution, generator)
        )
        mean, log_std = distribution.parameters(discrete).unbind(-2)
        correlation = self.hyperparameters.noise_correlation
        noise, kept = off_policy.exploration_noise(batch["memory"], mean.shape[-1], correlation, generator)
        memory = torch.cat([policy_memory, self.encoder.remember(features, batch["memory"]), kept], -1)
        return decision(distribution, Action(discrete, mean + log_std.exp() * noise), memory)

    @torch.enable_grad()
    def _gradient_step(self, batch: Batch, *, with_actor: bool) -> dict[str, Tensor]:
        policy = self.policy
        with torch.no_grad():
            state, hidden = (encode_next(policy, encode, batch) for encode in (self.encoder, policy.encode))
            later = self._soft_value(self.target_critics, state, hidden, following(batch), batch["entropy_targets"])
        state = encode_now(policy, self.encoder, batch)
        estimates = self.critics(state, *critic_inputs(policy, batch, taken(batch)))
        loss, metrics = off_policy.critic_loss(estimates, later.value, batch)
        if with_actor:
            metrics |= self._improve_actor(state.detach(), batch)
        self.critic_optimiser.minimise(loss, batch["learning_rate"])
        off_policy.move_towards(self.target_critics, self.critics, self.hyperparameters.tau)
        return metrics

    def _improve_actor(self, state: Tensor, batch: Batch) -> dict[str, Tensor]:
        policy, valid, temperatures = self.policy, batch["valid"], self.temperatures
        hidden = encode_now(policy, policy.encode, batch)
        now = self._soft_value(self.critics, state, hidden, batch, batch["entropy_targets"])
        policy_loss = -masked_mean(now.value.mean(-1), valid)
        temperature_loss = masked_mean((temperatures.logarithms * now.surplus).sum(-1), valid)
        self.actor_optimiser.minimise(policy_loss + temperature_loss, batch["learning_rate"])
        temperatures.logarithms.detach().clamp_(*_LOG_TEMPERATURE_RANGE)
        metrics = {"policy_loss": policy_loss, "entropy": masked_mean(now.entropy.sum(-1), valid)}
        spec = policy.spec.action_spec
        kinds = zip(("discrete", "continuous"), (spec.discrete_size, spec.continuous_size), temperatures(), strict=True)
        return metrics | {f"{kind}_entropy_coefficient": temperature for kind, parts, temperature in kinds if parts}

    def _soft_value(self, critics: Critics, state: Tensor, hidden: Tensor, batch: Batch, targets: Tensor) -> SoftValue:
        """The policy's worth to the lower critic, plus that of its entropy."""
        distribution = self.policy.distribution(hidden, batch)
        discrete, weights = self._candidates(distribution)
        mean, log_std = distribution.parameters(discrete).unbind(-2)
        # One draw for all candidates, so that they differ by their worth and not by their luck.
        noise = torch.randn(mean.shape[1:], generator=self._noise, device=mean.device)
        action = Action(discrete, mean + log_std.exp() * noise)
        chosen, values = critic_inputs(self.policy, batch, action)
        entropy, room = entropy_and_room(distribution, action)
        # Only entropy beyond the target is paid for. Otherwise the bonus would favour long or short
        # episodes, and arms with many or few parameters.
        surplus = entropy - targets * room
        for_choices, for_values = (self.temperatures() * surplus).split(1, -1)
        if self._one_pass:
            each = off_policy.lowest(critics.of_each_choice(state, values[0]))
            worth = _weighted(distribution.choice_log_probs.exp().T, each) + for_values
        else:
            worth = off_policy.lowest(critics(state, chosen, values)) + for_values
        value = _weighted(weights, worth + for_choices)
        if self._each_choice_has_values and torch.is_grad_enabled():
            # A choice that is out of favour must still improve its values, or it could never come back.
            legal = (chosen * (1 - batch["mask"].float())).sum(-1) == 0
            value = value + _weighted(legal.float() * (_REHEARSAL / len(legal)), worth - worth.detach())
        return SoftValue(value, _weighted(weights, entropy).detach(), _weighted(weights, surplus).detach())

    def _candidates(self, distribution: HybridDistribution) -> tuple[Tensor, Tensor]:
        """The choices (K, M, D) with which the critics are tried, and their weights (K, M)."""
        # In one pass, a single candidate's values stand for all. And where other branches are sampled anyway,
        # a target gains little from summing over one; it is the actor's gradient that needs the sums.
        if self._one_pass or (self.critics.reads_choices and not torch.is_grad_enabled()):
            return sample_choices(distribution, self._noise, 1), distribution.logits.new_ones(1, 1)
        return expectation_over_choices(distribution, self._noise)


def entropy_and_room(distribution: HybridDistribution, action: Action) -> tuple[Tensor, Tensor]:
    """(..., 2) each, for the discrete and the continuous parts that `action` brings into force.

    The room is what a target is measured by: ln(legal choices) for a branch, and 1 for a dimension.
    """
    score, structure = distribution.score(action), distribution.structure
    legal = torch.ones_like(distribution.logits) if distribution.mask is None else distribution.mask.float()
    branches = score.in_force.discrete * structure.sum(legal).clamp(min=1).log()
    entropy = torch.stack([score.entropy.discrete.sum(-1), -score.log_prob.continuous.sum(-1)], -1)
    return entropy, torch.stack([branches.sum(-1), score.in_force.continuous.sum(-1)], -1)


def _weighted(weights: Tensor, terms: Tensor) -> Tensor:
    return (weights[..., None] * terms).sum(0)
