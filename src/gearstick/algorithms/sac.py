"""Soft actor-critic (Haarnoja et al. 2018), for any action space.

The value of a state sums over choices and samples continuous values by reparameterisation (Delalleau et al. 2019).
Several branches are summed over one at a time, each with the others sampled, so their product is never enumerated.
"""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.acting.actor import Memory
from gearstick.algorithms import off_policy
from gearstick.algorithms.off_policy import ABOUT_CORRELATION, ABOUT_DELAY, ReplayActor, TwinCritics
from gearstick.compiler.context import Batch, Context
from gearstick.core import BehaviorSpec
from gearstick.experience import Transitions
from gearstick.maths import Action, HybridDistribution, TanhGaussian, masked_mean
from gearstick.maths.expectations import expectation_over_choices
from gearstick.networks import Adam, Policy
from gearstick.networks.critics import Critics, Future, critic_inputs, taken
from gearstick.settings import BehaviorSettings
from gearstick.settings.fields import Integer, Real, setting
from gearstick.settings.hyperparameters import OffPolicyHyperparameters, Schedule
from gearstick.settings.networks import ContinuousHead

# Where a linear schedule starts the entropy targets: a share of ln(legal choices), and nats for each dimension.
_FIRST_TARGETS = (0.9, 0.0)
# The weight, over all choices together, with which values are improved whether or not their choice is likely.
_REHEARSAL = 0.5
# Times the policy's first spread, so that values near their bounds are tried often.
_WARM_UP_WIDTH = 2.0
_LOG_TEMPERATURE_RANGE = (-16.0, 12.0)


class SACHyperparameters(OffPolicyHyperparameters):
    default_head: ClassVar[ContinuousHead] = "tanh_gaussian"

    init_entcoef: Real = setting(1.0, "Entropy coefficient at the start.", gt=0)
    discrete_entropy_target: Real = setting(0.2, "As a share of ln(legal choices), for each branch.", ge=0, lt=1)
    continuous_entropy_target: Real = setting(-1.0, "In nats for each dimension; uniform has 0.69.", lt=0.69)
    entropy_target_schedule: Schedule = setting("constant", "linear starts the targets high and ends at their values.")
    policy_delay: Integer = setting(1, ABOUT_DELAY, ge=1)
    noise_correlation: Real = setting(0.0, ABOUT_CORRELATION, ge=0, lt=1)
    pink_warmup: bool = setting(False, off_policy.ABOUT_PINK)
    pessimism: Real = setting(1.0, off_policy.ABOUT_PESSIMISM, ge=0, le=1)


def tuned_defaults(spec: BehaviorSpec, steps: int) -> dict[str, Any]:
    return off_policy.replay_defaults(
        spec,
        steps,
        # Only entropy holds back a value with no bound. One that ran away early would set the scale of returns.
        init_entcoef=0.01 if spec.layout.closed else 0.1,
        discrete_entropy_target=0.05,
        continuous_entropy_target=-2.0,
        entropy_target_schedule="linear",
        policy_delay=2,
        pink_warmup=True,
        pessimism=0.5,
    )


class SACActor(ReplayActor):
    def explore(self, distribution: HybridDistribution, memory: Memory) -> Action:
        if self.generator is None:
            return distribution.greedy()
        discrete = distribution.sample_choices(self.generator)
        mean, log_std = distribution.parameters(discrete).unbind(-2)
        return Action(discrete, mean + log_std.exp() * self.noise(mean, memory, self.colour))

    def warm_up(self, distribution: HybridDistribution, memory: Memory) -> Action:
        if self.generator is None:
            return distribution.greedy()
        discrete = distribution.sample_choices(self.generator)
        mean, log_std = distribution.parameters(discrete).unbind(-2)
        noise = log_std.exp() * self.noise(mean, memory, self.first_colour)
        open_ended = distribution.bounds_given(discrete).open_ended
        wide = _WARM_UP_WIDTH * noise
        return Action(discrete, mean + (wide if open_ended is None else torch.where(open_ended, noise, wide)))


class SoftValue(NamedTuple):
    value: Tensor  # (M, S)
    entropy: Tensor  # (M, 2): discrete, continuous
    surplus: Tensor  # (M, 2): how far that lies above its target
    spread: Tensor | None  # (M, S, ATOMS), from the target critics if they are categorical


class Temperatures(nn.Module):
    """The price of a nat of discrete and of continuous entropy."""

    def __init__(self, initial: float) -> None:
        super().__init__()
        self.logarithms = nn.Parameter(torch.full((2,), math.log(initial)))

    def forward(self) -> Tensor:
        return self.logarithms.detach().exp()


class SAC(TwinCritics):
    Hyperparameters = SACHyperparameters
    estimator = off_policy.FirstCritic
    takes_rules = True
    tuned_defaults = staticmethod(tuned_defaults)
    hyperparameters: SACHyperparameters
    actor: SACActor

    @staticmethod
    def make_policy(spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
        off_policy.check_head(settings)
        return Policy(spec, settings.network_settings, state_dependent_std=True)

    @classmethod
    def make_actor(cls, policy: Policy, h: SACHyperparameters, context: Context) -> SACActor:
        return SACActor(policy, context, h.noise_correlation, warms_up=h.pink_warmup, pink=h.pink_warmup)

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__(spec, settings, context)
        h, policy = self.hyperparameters, self.policy
        self.encoder = self.actor.encoder
        self.critics = off_policy.make_critics(2, self.encoder.size, policy, settings)
        self.temperatures = Temperatures(h.init_entcoef)
        self.to(context.device)
        self.target_critics = self.add_target(self.critics)
        self.actor_optimiser = Adam([policy, self.temperatures], max_grad_norm=h.max_grad_norm)
        self.critic_optimiser = Adam([self.encoder, self.critics], max_grad_norm=h.max_grad_norm)

        self.actor.gradient_steps = self.replay.gradient_steps
        self._one_pass = off_policy.one_pass_serves(policy) and not spec.layout.rules
        own_values = policy.continuous.sees_choices or not policy.structure.has_shared_values
        self._each_choice_has_values = own_values and all((spec.layout.branches, spec.layout.dimensions))
        self._noise = context.generator()
        self._cycle = off_policy.delayed_cycle(self._gradient_step, h.policy_delay, context)

    def _schedules(self, progress: float) -> dict[str, Any]:
        h = self.hyperparameters
        last = np.array([h.discrete_entropy_target, h.continuous_entropy_target])
        to_go = max(1 - progress, 0) if h.entropy_target_schedule == "linear" else 0
        targets = last + to_go * (np.maximum(_FIRST_TARGETS, last) - last)
        return super()._schedules(progress) | {"entropy_targets": targets.astype(np.float32)}

    def _gradient_step(self, batch: Transitions, scalars: Batch, *, with_actor: bool) -> dict[str, Tensor]:
        policy, memory = self.policy, self.actor.memory(batch.now)
        with torch.no_grad():
            state = self._encode_next(self.encoder, memory.critic, batch)
            hidden = self._encode_next(policy.encode, memory.policy, batch)
            soft = self._soft_value(self.target_critics, state, hidden, batch.next, scalars["entropy_targets"])
        state = self._encode_now(self.encoder, memory.critic, batch)
        inputs = state, *critic_inputs(policy, batch.now, taken(batch.now))
        loss, metrics = off_policy.critic_loss(self.critics, inputs, Future(soft.value, soft.spread), batch)
        if with_actor:
            hidden = self._encode_now(policy.encode, memory.policy, batch)
            value = self._soft_value(self.critics, state.detach(), hidden, batch.now, scalars["entropy_targets"])
            metrics |= self._improve_actor(value, batch.valid, scalars["policy_learning_rate"])
        self.critic_optimiser.minimise(loss, scalars["learning_rate"])
        self._normalise_weights(self.critics)
        self.move_targets(self.hyperparameters.tau)
        return metrics

    def _improve_actor(self, now: SoftValue, valid: Tensor, learning_rate: Tensor) -> dict[str, Tensor]:
        temperatures = self.temperatures
        policy_loss = -masked_mean(now.value.mean(-1), valid)
        temperature_loss = masked_mean((temperatures.logarithms * now.surplus).sum(-1), valid)
        self.actor_optimiser.minimise(policy_loss + temperature_loss, learning_rate)
        temperatures.logarithms.detach().clamp_(*_LOG_TEMPERATURE_RANGE)
        metrics = {"policy_loss": policy_loss, "entropy": masked_mean(now.entropy.sum(-1), valid)}
        spec = self.policy.spec.action_spec
        kinds = zip(("discrete", "continuous"), (spec.discrete_size, spec.continuous_size), temperatures(), strict=True)
        return metrics | {f"{kind}_entropy_coefficient": temperature for kind, parts, temperature in kinds if parts}

    def _soft_value(self, critics: Critics, state: Tensor, hidden: Tensor, batch: Batch, targets: Tensor) -> SoftValue:
        """The lower critic's mean Q under the policy, plus the entropy bonus."""
        distribution = self.policy.distribution(hidden, batch)
        discrete, weights = self._candidates(distribution)
        mean, log_std = distribution.parameters(discrete).unbind(-2)
        # One draw for all candidates, so that they differ by their Q and not by their luck.
        noise = torch.randn(mean.shape[1:], generator=self._noise, device=mean.device)
        action = Action(discrete, mean + log_std.exp() * noise)
        chosen, values = critic_inputs(self.policy, batch, action)
        entropy, unit = entropy_and_unit(distribution, action)
        # Only entropy beyond the target is rewarded. Otherwise the bonus would favour long or short
        # episodes, and arms with many or few parameters.
        surplus = entropy - targets * unit
        for_choices, for_values = (self.temperatures() * surplus).split(1, -1)
        pessimism = self.hyperparameters.pessimism
        if self._one_pass:
            each = off_policy.lowest(critics.of_each_choice(state, values), pessimism)[:, 0]
            q = _weighted(distribution.choice_log_probs.exp().T, each) + for_values
        else:
            q = off_policy.lowest(critics(state, chosen, values), pessimism) + for_values
        value = _weighted(weights, q + for_choices)
        if self._each_choice_has_values and torch.is_grad_enabled():
            # Rehearsal: a choice that is out of favour must still improve its values, or it could never come back.
            # The term is zero, so it adds only a gradient.
            legal = distribution.allows(discrete)
            value = value + _weighted(legal.float() * (_REHEARSAL / len(legal)), q - q.detach())
        spread = critics.spread(state, chosen, values) if critics is self.target_critics else None
        if spread is not None:
            spread = _weighted(weights[..., None], spread)
        surplus = surplus + _squeezed_out(distribution, action)
        return SoftValue(value, _weighted(weights, entropy).detach(), _weighted(weights, surplus).detach(), spread)

    def _candidates(self, distribution: HybridDistribution) -> tuple[Tensor, Tensor]:
        """The choices (K, M, D) with which the critics are tried, and their weights (K, M)."""
        # In one pass, a single candidate's values stand for all. And where other branches are sampled anyway,
        # a target gains little from summing over one; it is the actor's gradient that needs the sums.
        if self._one_pass or (self.critics.reads_choices and not torch.is_grad_enabled()):
            return distribution.sample_choices(self._noise, 1), distribution.logits.new_ones(1, 1)
        return expectation_over_choices(distribution, self._noise)


def entropy_and_unit(distribution: HybridDistribution, action: Action) -> tuple[Tensor, Tensor]:
    """(..., 2) each, for the discrete and the continuous parts that `action` brings into force.

    The unit is what a target is measured by: ln(legal choices) for a branch, and 1 for a dimension.
    """
    score = distribution.score(action)
    branches = score.in_force.discrete * distribution.most_entropy(action.discrete_action)
    entropy = torch.stack([score.entropy.discrete.sum(-1), -score.log_prob.continuous.sum(-1)], -1)
    return entropy, torch.stack([branches.sum(-1), score.in_force.continuous.sum(-1)], -1)


def _squeezed_out(distribution: HybridDistribution, action: Action) -> Tensor | float:
    """(..., 2): the entropy that tanh takes from values with no bounds, which should not count against the target.

    The actor's loss keeps that term, which holds such values back from running away. But to make up for it with
    noise would leave a value far from 0 with no precision.
    """
    if (open_ended := distribution.bounds_given(action.discrete_action).open_ended) is None:
        return 0.0
    counts = distribution.score(action).in_force.continuous * open_ended
    lost = -(TanhGaussian.log_jacobian(action.continuous_action) * counts).sum(-1)
    return torch.stack([torch.zeros_like(lost), lost], -1)


def _weighted(weights: Tensor, terms: Tensor) -> Tensor:
    return (weights[..., None] * terms).sum(0)
