"""Parametrised deep Q-learning (Xiong et al. 2018), multi-pass by default (Bester et al. 2019).

An actor proposes the continuous values for every choice, and the choice is the one that a critic likes best.
The online networks pick the next action and a target network values it, so without values this is Double DQN.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.algorithms import off_policy
from gearstick.algorithms.replaying import Replay, encode_next, encode_now, following
from gearstick.compiler.context import Batch, Context, Metrics
from gearstick.core import BehaviorSpec, ConfigError
from gearstick.maths import Action, HybridDistribution, masked_mean, scheduled
from gearstick.maths.distribution import MASKED_LOGIT
from gearstick.networks import Adam, Policy, decision
from gearstick.networks.critics import QNetwork, StateEncoder, critic_inputs, taken
from gearstick.rewards import Signals
from gearstick.settings import BehaviorSettings
from gearstick.settings.hyperparameters import PDQNHyperparameters

MOST_COMBINATIONS = 1024
# Logits are values times this, so that a sampled choice is all but greedy.
_SHARPNESS = 100.0


class GreedyPolicy(Policy):
    """A policy whose logits come from its own critic. K counts the combinations of choices."""

    combinations: Tensor
    members: Tensor

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings) -> None:
        h = settings.hyperparameters
        assert isinstance(h, PDQNHyperparameters)
        super().__init__(spec, off_policy.deterministic_actor(settings, h.exploration_noise))
        self.multi_pass, self.one_pass = h.multi_pass, off_policy.one_pass_serves(self, all_values=not h.multi_pass)
        self.encoder = StateEncoder(self)
        signals = len(settings.reward_signals.active())
        self.critic = QNetwork(self.encoder.size, self, signals, layer_norm=h.critic_layer_norm)
        self.memory_size = 2 * self.body.memory_size
        sizes = [1] if self.one_pass else spec.action_spec.discrete_branches
        combinations = torch.tensor(list(product(*map(range, sizes))))
        self.register_buffer("combinations", combinations[:, None], persistent=False)
        self.register_buffer("members", self.structure.one_hot(combinations), persistent=False)

    def encode(self, features: Sequence[Tensor], memory: Tensor) -> tuple[Tensor, Tensor]:
        """The actor's encoding and memory, each followed by the critic's."""
        hidden, actor_memory = self.body(features, memory[..., : self.body.memory_size])
        state, critic_memory = self.encoder(features, memory)
        return torch.cat([hidden, state], -1), torch.cat([actor_memory, critic_memory], -1)

    def distribution(self, hidden: Tensor, batch: Batch) -> HybridDistribution:
        actor, state = self.parts(hidden, batch)
        worth = self.worth(state, batch, off_policy.within_bounds(actor, self.proposals(actor)))
        if self.one_pass:
            return replace(actor, logits=_SHARPNESS * worth.T)
        # A choice is as good as the best legal combination that holds it.
        usable = (self.legal(batch)[..., None] * self.members[:, None]) > 0
        return replace(actor, logits=torch.where(usable, _SHARPNESS * worth[..., None], MASKED_LOGIT).amax(0))

    def parts(self, hidden: Tensor, batch: Batch) -> tuple[HybridDistribution, Tensor]:
        """The actor's distribution, whose logits mean nothing, and the critic's state."""
        hidden, state = hidden.split([self.body.size, self.encoder.size], -1)
        return super().distribution(hidden, batch), state

    def proposals(self, actor: HybridDistribution) -> Tensor:
        """The actor's values (K, M, C)."""
        return actor.family.greedy(actor.parameters(self.combinations.expand(-1, len(actor.logits), -1)))

    def worth(self, state: Tensor, batch: Batch, proposals: Tensor) -> Tensor:
        """(K, M), or with one pass (N, M), as a mean over signals."""
        chosen, values = self.critic_inputs(batch, Action(self.combinations.expand(-1, len(state), -1), proposals))
        each = self.critic.of_each_choice(state, values[0]) if self.one_pass else self.critic(state, chosen, values)
        return each.mean(-1)

    def legal(self, batch: Batch) -> Tensor:
        """1 or 0, shaped like `worth`."""
        if "mask" not in batch:
            return self.members.new_ones(1, 1)
        mask = batch["mask"].float().T
        return mask if self.one_pass else (self.members @ (1 - mask) < 0.5).float()

    def critic_inputs(self, batch: Batch, action: Action) -> tuple[Tensor, Tensor]:
        return critic_inputs(self, batch, action, all_values=not self.multi_pass)


class PDQN(nn.Module):
    epsilon: Tensor
    default_copies = staticmethod(off_policy.default_copies)

    @staticmethod
    def tuned_defaults(spec: BehaviorSpec, steps: int) -> dict[str, Any]:
        defaults = off_policy.replay_defaults(spec, steps, exploration_noise=0.2)
        # The actor's early steps can shut off every ReLU for some states, whose values then never change again.
        defaults["network_settings"]["activation"] = "swish"
        return defaults

    @staticmethod
    def make_policy(spec: BehaviorSpec, settings: BehaviorSettings) -> GreedyPolicy:
        sizes = spec.action_spec.discrete_branches
        if not sizes:
            raise ConfigError("The action has no discrete part, but pdqn needs a choice to make. Use 'sac' or 'td3'.")
        if len(sizes) > 1 and (count := math.prod(sizes)) > MOST_COMBINATIONS:
            raise ConfigError(
                f"The action's {len(sizes)} discrete branches make {count:.3g} combinations, but pdqn values every "
                f"one at every step and takes at most {MOST_COMBINATIONS:,}. Use 'sac' or 'ppo'."
            )
        return GreedyPolicy(spec, settings)

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        assert isinstance(settings.hyperparameters, PDQNHyperparameters)
        self.settings, self.hyperparameters = settings, settings.hyperparameters
        self.policy = self.make_policy(spec, settings)
        self.signals = Signals(self.policy, settings, context)
        self.target_policy = off_policy.target_copy(self.policy)
        self.memory_size = self.policy.memory_size
        self.replay = Replay(self.policy, self.signals, self.memory_size, settings, context)
        self.table = self.replay.table
        self.register_buffer("epsilon", torch.ones(()))
        self.to(context.device)
        self.optimiser = Adam([self.policy], max_grad_norm=self.hyperparameters.max_grad_norm)
        off_policy.move_towards(self.target_policy, self.policy, 1.0)

        self._noise = None if settings.network_settings.deterministic else context.generator()
        self._act = context.step(self._decide, "act", batched=True)
        self._learn = context.step(self._gradient_step, "learn")

    def act(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self._act(batch)

    def update(self, steps: int) -> Metrics | None:
        h = self.hyperparameters
        epsilon = scheduled("linear", 1.0, h.final_epsilon, steps / (h.exploration_fraction * self.settings.max_steps))
        self.epsilon.fill_(epsilon)
        metrics = self.replay.learn(steps, [self._learn])
        return metrics and metrics | {"epsilon": epsilon}

    @torch.no_grad()
    def _decide(self, batch: Batch) -> dict[str, Tensor]:
        distribution, memory = self.policy(batch)
        action = distribution.greedy()
        if self._noise is not None:
            value = off_policy.within_bounds(distribution, action.continuous_action)
            noise = torch.randn(value.shape, generator=self._noise, device=value.device)
            random = off_policy.random_action(distribution, self._noise)
            explores = torch.rand((len(value), 1), generator=self._noise, device=value.device) < self.epsilon
            action = Action(
                torch.where(explores, random.discrete_action, action.discrete_action),
                torch.where(explores, random.continuous_action, value + self.hyperparameters.exploration_noise * noise),
            )
        return decision(distribution, action, memory)

    @torch.enable_grad()
    def _gradient_step(self, batch: Batch) -> dict[str, Tensor]:
        policy = self.policy
        actor, state = policy.parts(encode_now(policy, policy.encode, batch), batch)
        estimate = policy.critic(state, *policy.critic_inputs(batch, taken(batch)))
        loss, metrics = off_policy.critic_loss([estimate], self._next_value(batch), batch)
        if policy.spec.action_spec.continuous_size:
            means = policy.proposals(actor)
            values = off_policy.within_bounds(actor, means)
            worth = (policy.worth(state.detach(), batch, values) * policy.legal(batch)).sum(0)
            # The slope is a constant in the actor's loss, so that loss leaves the critic alone.
            (slope,) = torch.autograd.grad(worth.sum(), values)
            loss = loss + off_policy.bounded_ascent_loss(actor, means, slope, batch["valid"])
            metrics["policy_loss"] = -masked_mean(worth, batch["valid"])
        self.optimiser.minimise(loss, batch["learning_rate"])
        off_policy.move_towards(self.target_policy, policy, self.hyperparameters.tau)
        return metrics

    @torch.no_grad()
    def _next_value(self, batch: Batch) -> Tensor:
        policy, later = self.policy, following(batch)
        distribution = policy.distribution(encode_next(policy, policy.encode, batch), later)
        best = distribution.greedy()
        action = Action(best.discrete_action, off_policy.within_bounds(distribution, best.continuous_action))
        state = encode_next(policy, self.target_policy.encoder, batch)
        return self.target_policy.critic(state, *policy.critic_inputs(later, action))
