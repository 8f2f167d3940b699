"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018), for continuous actions.

DDPG (Lillicrap et al. 2016) is the same with one critic, no delay and no noise on the target's action.
"""

from typing import Any

import torch
from torch import Tensor

from gearstick.acting.actor import Memory
from gearstick.algorithms import off_policy
from gearstick.algorithms.off_policy import ABOUT_CORRELATION, ABOUT_DELAY, ActionNoiseHyperparameters, TwinCritics
from gearstick.compiler.context import Batch, Context
from gearstick.core import BehaviorSpec, ConfigError
from gearstick.experience import Transitions
from gearstick.maths import Action, HybridDistribution, masked_mean
from gearstick.maths.noise import Colour, normal_like
from gearstick.networks import Adam, Policy
from gearstick.networks.critics import Future, critic_inputs, taken
from gearstick.settings import BehaviorSettings
from gearstick.settings.fields import Idle, Integer, Real, setting


class TD3Hyperparameters(ActionNoiseHyperparameters):
    critics: Integer = setting(2, "Critics, of whose estimates a target takes the lowest.", ge=1)
    policy_delay: Integer = setting(2, ABOUT_DELAY, ge=1)
    noise_correlation: Real = setting(0.0, ABOUT_CORRELATION, ge=0, lt=1)
    pink_warmup: bool = setting(False, off_policy.ABOUT_PINK)
    pessimism: Real = setting(1.0, off_policy.ABOUT_PESSIMISM, ge=0, le=1)
    target_noise: Real = setting(0.2, "Standard deviation of the noise on a target's action.", ge=0)
    target_noise_clip: Real = setting(0.5, "That noise is clipped to ± this.", ge=0)

    @property
    def critic_count(self) -> int:
        return self.critics

    def idle_keys(self, settings: BehaviorSettings) -> Idle:
        yield from super().idle_keys(settings)
        yield "network_settings.condition_on_choice", f"{settings.trainer_type} makes no discrete choices"
        if self.critics == 1:
            yield "hyperparameters.pessimism", "there is one critic"
        if not self.target_noise:
            yield "hyperparameters.target_noise_clip", "target_noise is 0"


class DDPGHyperparameters(TD3Hyperparameters):
    critics: Integer = setting(1, "Critics, of whose estimates a target takes the lowest.", ge=1)
    policy_delay: Integer = setting(1, ABOUT_DELAY, ge=1)
    target_noise: Real = setting(0.0, "Standard deviation of the noise on a target's action.", ge=0)


def tuned_defaults(spec: BehaviorSpec, steps: int) -> dict[str, Any]:
    return off_policy.replay_defaults(spec, steps, exploration_noise=0.2, pink_warmup=True)


class TD3Actor(off_policy.ReplayActor):
    def __init__(self, policy: Policy, h: TD3Hyperparameters, context: Context) -> None:
        super().__init__(policy, context, h.noise_correlation, pink=h.pink_warmup)
        self._std = h.exploration_noise

    def explore(self, distribution: HybridDistribution, memory: Memory) -> Action:
        return self._with_noise(distribution, memory, self._std, self.colour)

    def warm_up(self, distribution: HybridDistribution, memory: Memory) -> Action:
        return self._with_noise(distribution, memory, 1.0, self.first_colour)

    def _with_noise(self, distribution: HybridDistribution, memory: Memory, std: float, colour: Colour) -> Action:
        mean = off_policy.within_bounds(distribution, distribution.greedy().continuous_action)
        return Action(None, mean + std * self.noise(mean, memory, colour))


class TD3(TwinCritics):
    Hyperparameters = TD3Hyperparameters
    estimator = off_policy.FirstCritic
    takes_rules = True  # With no choices, the only rule is a sum.
    tuned_defaults = staticmethod(tuned_defaults)
    hyperparameters: TD3Hyperparameters
    actor: TD3Actor

    @staticmethod
    def make_policy(spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
        if choices := [branch.name for branch in spec.layout.branches]:
            raise ConfigError(
                f"The action has discrete parts ({', '.join(choices[:4])}{', ...' * (len(choices) > 4)}), but "
                f"{settings.trainer_type} learns only continuous actions. Use 'sac' or 'ppo'."
            )
        return Policy(spec, off_policy.action_noise_network(settings))

    @classmethod
    def make_actor(cls, policy: Policy, h: TD3Hyperparameters, context: Context) -> TD3Actor:
        return TD3Actor(policy, h, context)

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__(spec, settings, context)
        h = self.hyperparameters
        self.encoder = self.actor.encoder
        self.critics = off_policy.make_critics(h.critics, self.encoder.size, self.policy, settings)
        self.to(context.device)
        self.target_policy = self.add_target(self.policy)
        self.target_critics = self.add_target(self.critics)
        self.actor_optimiser = Adam([self.policy], max_grad_norm=h.max_grad_norm)
        self.critic_optimiser = Adam([self.encoder, self.critics], max_grad_norm=h.max_grad_norm)
        self.actor.gradient_steps = self.replay.gradient_steps
        self._noise = context.generator()
        self._cycle = off_policy.delayed_cycle(self._gradient_step, h.policy_delay, context)

    def _gradient_step(self, batch: Transitions, scalars: Batch, *, with_actor: bool) -> dict[str, Tensor]:
        policy, memory = self.policy, self.actor.memory(batch.now)
        state = self._encode_now(self.encoder, memory.critic, batch)
        inputs = state, *critic_inputs(policy, batch.now, taken(batch.now))
        loss, metrics = off_policy.critic_loss(self.critics, inputs, self._future(batch), batch)
        if with_actor:
            distribution = policy.distribution(self._encode_now(policy.encode, memory.policy, batch), batch.now)
            mean = distribution.greedy().continuous_action
            action = Action(None, off_policy.within_bounds(distribution, mean))
            q = self.critics.networks[0](state.detach(), *critic_inputs(policy, batch.now, action)).mean(-1)
            (grad,) = torch.autograd.grad(q.sum(), action.continuous_action)
            actor_loss = off_policy.bounded_ascent_loss(distribution, mean, grad, batch.valid)
            self.actor_optimiser.minimise(actor_loss, scalars["policy_learning_rate"])
            metrics["policy_loss"] = -masked_mean(q, batch.valid)
        self.critic_optimiser.minimise(loss, scalars["learning_rate"])
        self._normalise_weights(self.critics)
        if with_actor:
            self.move_targets(self.hyperparameters.tau)
        return metrics

    @torch.no_grad()
    def _future(self, batch: Transitions) -> Future:
        h, target, memory = self.hyperparameters, self.target_policy, self.actor.memory(batch.now)
        distribution = target.distribution(self._encode_next(target.encode, memory.policy, batch), batch.next)
        action = off_policy.within_bounds(distribution, distribution.greedy().continuous_action)
        if h.target_noise:
            noise = h.target_noise * normal_like(action, self._noise)
            action = action + noise.clamp(-h.target_noise_clip, h.target_noise_clip)
        state = self._encode_next(self.encoder, memory.critic, batch)
        inputs = state, *critic_inputs(self.policy, batch.next, Action(None, action))
        return Future(off_policy.lowest(self.target_critics(*inputs), h.pessimism), self.target_critics.spread(*inputs))


class DDPG(TD3):
    Hyperparameters = DDPGHyperparameters
