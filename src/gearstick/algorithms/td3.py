"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018), for continuous actions.

DDPG (Lillicrap et al. 2016) is the same with one critic, no delay and no noise on the target's action.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.algorithms import off_policy
from gearstick.algorithms.replaying import Replay, encode_next, encode_now, following
from gearstick.compiler.context import Batch, Context, Metrics
from gearstick.core import BehaviorSpec, ConfigError
from gearstick.maths import Action, masked_mean
from gearstick.networks import Adam, Policy, decision
from gearstick.networks.critics import Critics, StateEncoder, critic_inputs, taken
from gearstick.rewards import Signals
from gearstick.settings import BehaviorSettings
from gearstick.settings.hyperparameters import TD3Hyperparameters


class TD3(nn.Module):
    default_copies = staticmethod(off_policy.default_copies)

    @staticmethod
    def tuned_defaults(spec: BehaviorSpec, steps: int) -> dict[str, Any]:
        return off_policy.replay_defaults(spec, steps, exploration_noise=0.2)

    @staticmethod
    def make_policy(spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
        assert isinstance(settings.hyperparameters, TD3Hyperparameters)
        if choices := [branch.name for branch in spec.layout.branches]:
            raise ConfigError(
                f"The action has discrete parts ({', '.join(choices[:4])}{', ...' * (len(choices) > 4)}), but "
                f"{settings.trainer_type} learns only continuous actions. Use 'sac' or 'ppo'."
            )
        return Policy(spec, off_policy.deterministic_actor(settings, settings.hyperparameters.exploration_noise))

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        assert isinstance(settings.hyperparameters, TD3Hyperparameters)
        self.hyperparameters = h = settings.hyperparameters
        self.policy = self.make_policy(spec, settings)
        self.signals = Signals(self.policy, settings, context)
        self.encoder = StateEncoder(self.policy)
        signals = len(self.signals.names)
        self.critics = Critics(h.critics, self.encoder.size, self.policy, signals, layer_norm=h.critic_layer_norm)
        self.target_policy = off_policy.target_copy(self.policy)
        self.target_critics = off_policy.target_copy(self.critics)
        self.memory_size = 2 * self.policy.memory_size + spec.action_spec.continuous_size * bool(h.noise_correlation)
        self.replay = Replay(self.policy, self.signals, self.memory_size, settings, context)
        self.table = self.replay.table
        self.to(context.device)
        self.actor_optimiser = Adam([self.policy], max_grad_norm=h.max_grad_norm)
        critic = off_policy.with_parameters(self.encoder, self.critics)
        self.critic_optimiser = Adam(critic, max_grad_norm=h.max_grad_norm)
        self._move_targets(1.0)

        self._noise = None if settings.network_settings.deterministic else context.generator()
        self._target_noise = context.generator()
        self._act = context.step(partial(self._decide, warming_up=False), "act", batched=True)
        self._warm_up = context.step(partial(self._decide, warming_up=True), "warm-up", batched=True)
        self._cycle = off_policy.delayed_cycle(self._gradient_step, h.policy_delay, context)

    def act(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self._act(batch) if self.replay.gradient_steps else self._warm_up(batch)

    def update(self, steps: int) -> Metrics | None:
        return self.replay.learn(steps, self._cycle)

    @torch.no_grad()
    def _decide(self, batch: Batch, *, warming_up: bool) -> dict[str, Tensor]:
        h, features = self.hyperparameters, self.policy.inputs(batch)
        hidden, policy_memory = self.policy.encode(features, batch["memory"])
        distribution = self.policy.distribution(hidden, batch)
        value = distribution.greedy().continuous_action
        noise, kept = off_policy.exploration_noise(batch["memory"], value.shape[-1], h.noise_correlation, self._noise)
        value = off_policy.within_bounds(distribution, value) + (1.0 if warming_up else h.exploration_noise) * noise
        memory = torch.cat([policy_memory, self.encoder.remember(features, batch["memory"]), kept], -1)
        return decision(distribution, Action(None, value), memory)

    @torch.enable_grad()
    def _gradient_step(self, batch: Batch, *, with_actor: bool) -> dict[str, Tensor]:
        state = encode_now(self.policy, self.encoder, batch)
        estimates = self.critics(state, *critic_inputs(self.policy, batch, taken(batch)))
        loss, metrics = off_policy.critic_loss(estimates, self._next_value(batch), batch)
        if with_actor:
            metrics |= self._improve_actor(state.detach(), batch)
        self.critic_optimiser.minimise(loss, batch["learning_rate"])
        if with_actor:
            self._move_targets(self.hyperparameters.tau)
        return metrics

    @torch.no_grad()
    def _next_value(self, batch: Batch) -> Tensor:
        h, policy, later = self.hyperparameters, self.policy, following(batch)
        distribution = self.target_policy.distribution(encode_next(policy, self.target_policy.encode, batch), later)
        value = off_policy.within_bounds(distribution, distribution.greedy().continuous_action)
        if h.target_noise:
            noise = torch.randn(value.shape, generator=self._target_noise, device=value.device)
            value = value + (h.target_noise * noise).clamp(-h.target_noise_clip, h.target_noise_clip)
        action = critic_inputs(policy, later, Action(None, value))
        return off_policy.lowest(self.target_critics(encode_next(policy, self.encoder, batch), *action))

    def _improve_actor(self, state: Tensor, batch: Batch) -> dict[str, Tensor]:
        policy = self.policy
        distribution = policy.distribution(encode_now(policy, policy.encode, batch), batch)
        mean = distribution.greedy().continuous_action
        value = off_policy.within_bounds(distribution, mean)
        worth = self.critics.networks[0](state, *critic_inputs(policy, batch, Action(None, value))).mean(-1)
        (slope,) = torch.autograd.grad(worth.sum(), value)
        loss = off_policy.bounded_ascent_loss(distribution, mean, slope, batch["valid"])
        self.actor_optimiser.minimise(loss, batch["learning_rate"])
        return {"policy_loss": -masked_mean(worth, batch["valid"])}

    def _move_targets(self, tau: float) -> None:
        off_policy.move_towards(self.target_policy, self.policy, tau)
        off_policy.move_towards(self.target_critics, self.critics, tau)
