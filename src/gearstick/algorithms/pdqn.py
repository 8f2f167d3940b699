"""Parametrised deep Q-learning (Xiong et al. 2018), multi-pass by default (Bester et al. 2019).

An actor proposes the continuous values for every choice, and the choice is the one that a critic likes best.
The online networks pick the next action and a target network values it, so without values this is Double DQN.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any, ClassVar

import torch
from torch import Tensor

from gearstick.acting.actor import ExploringActor, Memory
from gearstick.algorithms import off_policy
from gearstick.algorithms.off_policy import ActionNoiseHyperparameters, TwinValues
from gearstick.compiler.context import Batch, Context, Metrics
from gearstick.core import BehaviorSpec, ConfigError
from gearstick.experience import Transitions, typed_step
from gearstick.maths import Action, HybridDistribution, masked_mean, scheduled
from gearstick.maths.distribution import MASKED_LOGIT
from gearstick.maths.noise import normal_like
from gearstick.networks import Adam, Policy
from gearstick.networks.critics import Future, QNetwork, StateEncoder, critic_inputs, taken
from gearstick.settings import BehaviorSettings
from gearstick.settings.fields import Idle, Real, setting

MOST_COMBINATIONS = 1024
# Logits are values times this, so that a sampled choice is all but greedy.
_SHARPNESS = 100.0


class PDQNHyperparameters(ActionNoiseHyperparameters):
    cannot_clone: ClassVar[str] = (
        "Cloning trains an actor's choices, but pdqn chooses by its critic. "
        "Use 'sac' or 'ppo', or learn from the demonstrations through the gail reward signal."
    )

    multi_pass: bool = setting(True, "Value each choice with only its own parameters; false shows the critic all.")
    initial_epsilon: Real = setting(1.0, "The chance of a random action at the start.", ge=0, le=1)
    final_epsilon: Real = setting(0.02, "That chance falls to this.", ge=0, le=1)
    exploration_fraction: Real = setting(0.3, "The share of max_steps over which it falls.", gt=0, le=1)


class DQNHyperparameters(PDQNHyperparameters):
    cannot_clone: ClassVar[str] = PDQNHyperparameters.cannot_clone.replace("pdqn", "dqn")

    def idle_keys(self, settings: BehaviorSettings) -> Idle:
        yield from super().idle_keys(settings)
        for key in ("exploration_noise", "multi_pass"):
            yield f"hyperparameters.{key}", "dqn has no continuous values"
        yield "network_settings.condition_on_choice", "dqn has no continuous values"


def tuned_defaults(spec: BehaviorSpec, steps: int) -> dict[str, Any]:
    defaults = off_policy.replay_defaults(spec, steps, exploration_noise=0.2)
    # The actor's early steps can shut off every ReLU for some states, whose values then never change again.
    defaults["network_settings"]["activation"] = "swish"
    return defaults


class GreedyPolicy(Policy):
    """A policy whose logits come from its own critic. K counts the combinations of choices."""

    combinations: Tensor
    members: Tensor

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings) -> None:
        h = settings.hyperparameters
        assert isinstance(h, PDQNHyperparameters)
        super().__init__(spec, off_policy.action_noise_network(settings))
        self.scorer = None  # The critic has its own.
        self.multi_pass, self.one_pass = h.multi_pass, off_policy.one_pass_serves(self, all_values=not h.multi_pass)
        self.encoder = StateEncoder(self)
        signals = len(settings.reward_signals.active())
        self.critic = QNetwork(
            self.encoder.size, self, signals, layer_norm=h.critic_layer_norm, categorical=h.has_atoms
        )
        self._sharpness = _SHARPNESS / self.critic.choice_unit
        self.memory_size = 2 * self.body.memory_size
        sizes = [1] if self.one_pass else spec.action_spec.discrete_branches
        combinations = torch.tensor(list(product(*map(range, sizes))))
        self.register_buffer("combinations", combinations[:, None], persistent=False)
        self.register_buffer("members", self.structure.one_hot(combinations), persistent=False)

    def encode(self, features: Sequence[Tensor], memory: Tensor) -> tuple[Tensor, Tensor]:
        """The actor's encoding and memory, each followed by the critic's."""
        actor_memory, critic_memory = self.split_memory(memory)
        hidden, actor_memory = self.body(features, actor_memory)
        state, critic_memory = self.encoder(features, critic_memory)
        return torch.cat([hidden, state], -1), torch.cat([actor_memory, critic_memory], -1)

    def split_memory(self, memory: Tensor) -> Sequence[Tensor]:
        return memory.split([self.body.memory_size] * 2, -1)

    def distribution(self, hidden: Tensor, batch: Batch) -> HybridDistribution:
        actor, state = self.parts(hidden, batch)
        q = self.q_values(state, batch, off_policy.within_bounds(actor, self.proposals(actor)))
        if self.one_pass:
            return replace(actor, logits=self._sharpness * q.T)
        # A choice is as good as the best legal combination that holds it.
        usable = (self.legal(batch)[..., None] * self.members[:, None]) > 0
        return replace(actor, logits=torch.where(usable, self._sharpness * q[..., None], MASKED_LOGIT).amax(0))

    def parts(self, hidden: Tensor, batch: Batch) -> tuple[HybridDistribution, Tensor]:
        """The actor's distribution, whose logits mean nothing, and the critic's state."""
        hidden, state = hidden.split([self.body.size, self.encoder.size], -1)
        return super().distribution(hidden, batch), state

    def proposals(self, actor: HybridDistribution) -> Tensor:
        """The actor's values (K, M, C)."""
        return actor.family.greedy(actor.parameters(self.combinations.expand(-1, len(actor.logits), -1)))

    def q_values(self, state: Tensor, batch: Batch, proposals: Tensor) -> Tensor:
        """(K, M), or with one pass (N, M), as a mean over signals."""
        chosen, values = self.critic_inputs(batch, Action(self.combinations.expand(-1, len(state), -1), proposals))
        each = self.critic.of_each_choice(state, values[0]) if self.one_pass else self.critic(state, chosen, values)
        return each.mean(-1)

    def legal(self, batch: Batch) -> Tensor:
        """1 or 0, shaped like `q_values`."""
        if "mask" not in batch:
            return self.members.new_ones(1, 1)
        mask = batch["mask"].float().T
        return mask if self.one_pass else (self.members @ (1 - mask) < 0.5).float()

    def critic_inputs(self, batch: Batch, action: Action) -> tuple[Tensor, Tensor]:
        return critic_inputs(self, batch, action, all_values=not self.multi_pass)


class EpsilonGreedyActor(ExploringActor):
    """Acts at random with the chance `epsilon`, and otherwise adds noise to the best choice's values."""

    def __init__(self, policy: Policy, h: PDQNHyperparameters, context: Context) -> None:
        super().__init__(policy, context)
        self.epsilon, self._std = torch.tensor(h.initial_epsilon, device=context.device), h.exploration_noise

    def explore(self, distribution: HybridDistribution, memory: Memory) -> Action:
        best = distribution.greedy()
        if self.generator is None:
            return best
        values = off_policy.within_bounds(distribution, best.continuous_action)
        values = values + self._std * normal_like(values, self.generator)
        random = off_policy.random_action(distribution, self.generator)
        explores = torch.rand((len(values), 1), generator=self.generator, device=values.device) < self.epsilon
        return Action(
            torch.where(explores, random.discrete_action, best.discrete_action),
            torch.where(explores, random.continuous_action, values),
        )

    def tensors(self) -> dict[str, Tensor]:
        return super().tensors() | {"epsilon": self.epsilon}


class PDQNEstimator(off_policy.ReplayEstimator):
    def q(self, policy: Policy, batch: Batch, action: Action) -> Tensor:
        assert isinstance(policy, GreedyPolicy)
        _, state = policy.parts(policy.encode(policy.inputs(batch), batch["memory"])[0], batch)
        return policy.critic(state, *policy.critic_inputs(batch, action))


class PDQN(TwinValues):
    Hyperparameters = PDQNHyperparameters
    estimator = PDQNEstimator
    tuned_defaults = staticmethod(tuned_defaults)
    hyperparameters: PDQNHyperparameters
    actor: EpsilonGreedyActor
    policy: GreedyPolicy

    @staticmethod
    def make_policy(spec: BehaviorSpec, settings: BehaviorSettings) -> GreedyPolicy:
        sizes = spec.action_spec.discrete_branches
        if not sizes:
            raise ConfigError("The action has no discrete part, but pdqn needs a choice to make. Use 'sac' or 'td3'.")
        if len(sizes) > 1 and (count := math.prod(sizes)) > MOST_COMBINATIONS:
            raise ConfigError(
                f"The action's {len(sizes)} discrete branches make {count:.3g} combinations, "
                f"but {settings.trainer_type} values every one at every step and takes at most {MOST_COMBINATIONS:,}. "
                "Use 'sac' or 'ppo'."
            )
        return GreedyPolicy(spec, settings)

    @classmethod
    def make_actor(cls, policy: Policy, h: PDQNHyperparameters, context: Context) -> EpsilonGreedyActor:
        return EpsilonGreedyActor(policy, h, context)

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__(spec, settings, context)
        self.to(context.device)
        self.register_buffer("epsilon", self.actor.epsilon)
        self.target_policy = self.add_target(self.policy)
        self.optimiser = Adam([self.policy], max_grad_norm=self.hyperparameters.max_grad_norm)
        self._cycle = [typed_step(context, self._gradient_step, "learn")]

    def is_idle(self, steps: int) -> bool:
        return False  # Epsilon falls with every step.

    def update(self, steps: int) -> Metrics | None:
        h = self.hyperparameters
        progress = steps / (h.exploration_fraction * self.settings.max_steps)
        epsilon = scheduled("linear", h.initial_epsilon, h.final_epsilon, progress)
        self.actor.epsilon.fill_(epsilon)
        metrics = super().update(steps)
        return None if metrics is None else metrics | {"epsilon": epsilon}

    def twin_values(self, batch: Batch, action: Action) -> tuple[Tensor, Tensor]:
        """Those of the critic and of its target."""
        policy = self.policy
        features, inputs = policy.inputs(batch), policy.critic_inputs(batch, action)
        twins = (policy, self.target_policy)
        first, second = (each.critic(each.encoder(features, batch["memory"])[0], *inputs) for each in twins)
        return first, second

    def _gradient_step(self, batch: Transitions, scalars: Batch) -> dict[str, Tensor]:
        policy, now = self.policy, batch.now
        actor, state = policy.parts(self._encode_now(policy.encode, now["memory"], batch), now)
        inputs = state, *policy.critic_inputs(now, taken(now))
        loss, metrics = off_policy.critic_loss([policy.critic], inputs, self._future(batch), batch)
        if policy.spec.action_spec.continuous_size:
            means = policy.proposals(actor)
            values = off_policy.within_bounds(actor, means)
            q = (policy.q_values(state.detach(), now, values) * policy.legal(now)).sum(0)
            # The gradient is a constant in the actor's loss, so that loss leaves the critic alone.
            (grad,) = torch.autograd.grad(q.sum(), values)
            loss = loss + off_policy.bounded_ascent_loss(actor, means, grad, batch.valid)
            metrics["policy_loss"] = -masked_mean(q, batch.valid)
        self.optimiser.minimise(loss, scalars["policy_learning_rate"])  # The critic is part of the policy.
        self._normalise_weights([policy.critic])
        self.move_targets(self.hyperparameters.tau)
        return metrics

    @torch.no_grad()
    def _future(self, batch: Transitions) -> Future:
        policy, memory = self.policy, batch.now["memory"]
        distribution = policy.distribution(self._encode_next(policy.encode, memory, batch), batch.next)
        best = distribution.greedy()
        action = Action(best.discrete_action, off_policy.within_bounds(distribution, best.continuous_action))
        _, critic_memory = policy.split_memory(memory)
        state = self._encode_next(self.target_policy.encoder, critic_memory, batch)
        critic, inputs = self.target_policy.critic, (state, *policy.critic_inputs(batch.next, action))
        return Future(critic(*inputs), critic.spread(*inputs))


class DQN(PDQN):
    """Double DQN (van Hasselt et al. 2016) with a dueling head: P-DQN for actions that are only choices."""

    Hyperparameters = DQNHyperparameters

    @staticmethod
    def make_policy(spec: BehaviorSpec, settings: BehaviorSettings) -> GreedyPolicy:
        if not spec.layout.branches:
            raise ConfigError(
                "The action is continuous, but dqn only makes choices, and pdqn learns values only beside a choice. "
                "Use 'sac' or 'td3'."
            )
        if spec.layout.dimensions:
            raise ConfigError(
                f"The action has continuous parts, such as {spec.layout.dimensions[0].name}, but dqn only makes "
                "choices. Use 'pdqn', which learns their values too."
            )
        return PDQN.make_policy(spec, settings)
