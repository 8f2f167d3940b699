"""Multi-agent DDPG (Lowe et al. 2017): each agent acts alone, and its critic sees what its whole group sees and does.

Continuous values climb the critic's gradient as in DDPG, and choices climb it through the Gumbel-softmax.
"""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.algorithms import off_policy
from gearstick.algorithms.base import BaseAlgorithm, Target
from gearstick.algorithms.off_policy import ActionNoiseHyperparameters, OffPolicy, ReplayActor
from gearstick.compiler.bursts import Rows
from gearstick.compiler.context import Batch, Context
from gearstick.core import BehaviorSpec
from gearstick.experience import Table, Transitions, typed_step
from gearstick.experience.batches import Array, Columns, Outputs
from gearstick.experience.replay import ring_rows
from gearstick.experience.table import ACTION
from gearstick.maths import Action, HybridDistribution, masked_mean, scheduled
from gearstick.networks import Adam, Policy
from gearstick.networks.critics import Future, critic_inputs, taken
from gearstick.networks.groups import MatesView
from gearstick.settings import BehaviorSettings
from gearstick.settings.fields import Real, setting

# For each watched behaviour that has mates so far, by its index: the columns (M × G, ...) of each agent's G mates,
# and which of those are real (M, G).
Mates = dict[int, tuple[Columns, Array]]


class MADDPGHyperparameters(ActionNoiseHyperparameters):
    has_groups: ClassVar[bool] = True

    gumbel_temperature: Real = setting(1.0, "Temperature of the relaxed choices that carry the gradient.", gt=0)
    beta: Real = setting(0.1, "Weight of the entropy bonus on choices; it falls to a tenth at max_steps.", ge=0)


def tuned_defaults(spec: BehaviorSpec, steps: int) -> dict[str, Any]:
    """Each gradient step also runs the mates' networks, so there are fewer of them, on small and plain critics."""
    defaults = off_policy.replay_defaults(
        spec,
        steps,
        buffer_init_steps=min(steps // 20, 2000),
        steps_per_update=min(max(round(steps**0.5 / 50), 1), 8),
        learning_rate=3e-3,
        tau=0.02,
        n_step=1,  # A longer return would hold the mates' outdated play.
        critic_weight_norm=False,
        categorical_critic=False,
        exploration_noise=0.2,
    )
    del defaults["reward_signals"]
    defaults["network_settings"] |= {"hidden_units": 64, "condition_on_choice": False}
    return defaults


class Watcher(nn.Module):
    """The part of a critic that reads one behaviour. It has its own optimiser, as behaviours can turn up late."""

    def __init__(self, view: MatesView, max_grad_norm: float | None) -> None:
        super().__init__()
        self.view, self.target = view, Target(view)
        self.target_view = self.target.copy
        self.optimiser = Adam([view], max_grad_norm=max_grad_norm)


class Watched(NamedTuple):
    """A behaviour whose agents the critic sees. The `column` of our table points at their rows in theirs."""

    column: str
    table: Table
    policy: Policy
    target_policy: Policy
    watcher: Watcher


class MADDPGEstimator(off_policy.FirstCritic):
    """Where there are no mates, the critic sees zeros in their place."""

    sees_group = True

    def __init__(self, policy: Policy, settings: BehaviorSettings) -> None:
        width = settings.network_settings.widths[0]
        super().__init__(policy, settings, further_inputs=width)
        self._nobody = torch.zeros(1, width)

    def q(self, policy: Policy, batch: Batch, action: Action) -> Tensor:
        state = self.state(policy, batch)
        situation = torch.cat([state, self._nobody.expand(len(state), -1)], -1)
        return self.critics(situation, *critic_inputs(policy, batch, action, all_values=True))[0]


class MADDPG(OffPolicy):
    Hyperparameters = MADDPGHyperparameters
    estimator = MADDPGEstimator
    tuned_defaults = staticmethod(tuned_defaults)
    hyperparameters: MADDPGHyperparameters
    actor: ReplayActor

    @staticmethod
    def make_policy(spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
        return Policy(spec, off_policy.action_noise_network(settings))

    @classmethod
    def make_actor(cls, policy: Policy, h: MADDPGHyperparameters, context: Context) -> ReplayActor:
        return ReplayActor(policy, context)

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__(spec, settings, context)
        h, self._device = self.hyperparameters, context.device
        self.table.mates = True
        self.encoder = self.actor.encoder
        size = self.encoder.size + settings.network_settings.widths[0]
        self.critics = off_policy.make_critics(1, size, self.policy, settings)
        # At the scale that they would have alone, or the mates' many inputs would leave the agent's own too faint.
        weights = self.critics.get_parameter("networks.0.from_state.weight").detach()
        weights[:, : self.encoder.size] *= (size / self.encoder.size) ** 0.5
        self.to(context.device)
        self.target_policy = self.add_target(self.policy)
        self.target_critics = self.add_target(self.critics)
        self._watched: list[Watched] = []
        self.watcher = self._watch(self, "mates")
        self.peers = nn.ModuleDict()
        self.actor_optimiser = Adam([self.policy], max_grad_norm=h.max_grad_norm)
        self.critic_optimiser = Adam([self.encoder, self.critics], max_grad_norm=h.max_grad_norm)
        self.actor.gradient_steps = self.replay.gradient_steps
        self._noise = context.generator()
        self._step = typed_step(context, self._gradient_step, "learn")

    def sees(self, other: BaseAlgorithm) -> bool:
        return type(other) is type(self)

    def meet(self, behavior: str, other: BaseAlgorithm) -> None:
        assert isinstance(other, MADDPG)
        self.peers[behavior.encode().hex()] = self._watch(other, f"mates.{behavior}")  # A key may not hold a dot.

    def all_targets(self) -> list[Target]:
        return super().all_targets() + [watched.watcher.target for watched in self._watched]

    def _watch(self, other: "MADDPG", column: str) -> Watcher:
        spec = other.policy.spec
        action_size = spec.layout.choice_count + spec.action_spec.continuous_size
        view = MatesView(other.policy.inputs.specs, action_size, self.encoder.size, self.settings.network_settings)
        watcher = Watcher(view.to(self._device), self.hyperparameters.max_grad_norm)
        self._watched.append(Watched(column, other.table, other.policy, other.target_policy, watcher))
        return watcher

    def _schedules(self, progress: float) -> dict[str, Any]:
        beta = self.hyperparameters.beta
        return super()._schedules(progress) | {"beta": scheduled("linear", beta, beta / 10, progress)}

    def _learn(self, numbers: range, batches: Transitions, scalars: dict[str, Any]) -> Outputs:
        mates, next_mates = self._mates_at(batches.rows.source), self._mates_at(batches.next_rows.source)
        return self._step.repeat(len(numbers), batches, mates, next_mates, scalars)

    def _mates_at(self, rows: np.ndarray) -> Mates:
        """rows: (batches, M)."""
        own, mates = self.table, {}
        for index, (column, table, policy, _, _) in enumerate(self._watched):
            if not (table.end and column in own.columns and own.columns[column].shape[1]):
                continue
            links = own.get(column, rows)
            real = (links >= table.start) & (links < table.end)  # Replay may have overwritten the oldest.
            # If the mates' replay was not loaded with ours, new rows have taken the numbers of theirs.
            real &= (rows[..., None] >= own.loaded.stop) | (links < table.loaded.stop)
            links = np.where(real, links, table.start).reshape(len(rows), -1)
            columns = ring_rows(table, [*policy.columns, *table.bounds, *ACTION], links)
            mates[index] = columns, Rows.stacked(real.astype(np.float32))
        return mates

    def _gradient_step(self, batch: Transitions, mates: Mates, next_mates: Mates, scalars: Batch) -> dict[str, Tensor]:
        rate, tau = scalars["learning_rate"], self.hyperparameters.tau
        state = self._encode_now(self.encoder, self.actor.memory(batch.now).critic, batch)
        views = {}
        for index, (columns, real) in mates.items():
            other = self._watched[index]
            actions = torch.cat(critic_inputs(other.policy, columns, taken(columns)), -1)
            views[other.watcher] = other.watcher.view(state.detach(), other.policy.inputs(columns), actions, real)
        # A leaf, so that the critic's gradient can be handed on to each watcher's optimiser.
        nobody = state.new_zeros((len(state), self.settings.network_settings.widths[0]))
        seen = sum(views.values(), nobody).detach().requires_grad_()
        situation = torch.cat([state, seen], -1)

        actor_loss, metrics = self._actor_loss(batch, situation.detach(), scalars["beta"])
        inputs = situation, *critic_inputs(self.policy, batch.now, taken(batch.now), all_values=True)
        loss, critic_metrics = off_policy.critic_loss(self.critics, inputs, self._future(batch, next_mates), batch)
        (grad,) = torch.autograd.grad(loss, seen, retain_graph=True)
        self.actor_optimiser.minimise(actor_loss, scalars["policy_learning_rate"])
        self.critic_optimiser.minimise(loss, rate)
        self._normalise_weights(self.critics)
        for watcher, view in views.items():
            watcher.optimiser.minimise((view * grad).sum(), rate)
            watcher.target.move(tau)
        self.move_targets(tau)
        return metrics | critic_metrics

    @torch.no_grad()
    def _future(self, batch: Transitions, mates: Mates) -> Future:
        """With every member acting by its behaviour's target policy."""
        memory = self.actor.memory(batch.now)
        state = self._encode_next(self.encoder, memory.critic, batch)
        seen = state.new_zeros((len(state), self.settings.network_settings.widths[0]))
        for index, (columns, real) in mates.items():
            other = self._watched[index]
            features = other.policy.inputs(columns)
            hidden, _ = other.target_policy.encode(features, columns["memory"])
            action = self._target_action(other.target_policy.distribution(hidden, columns))
            actions = torch.cat(critic_inputs(other.policy, columns, action), -1)
            seen = seen + other.watcher.target_view(state, features, actions, real)
        hidden = self._encode_next(self.target_policy.encode, memory.policy, batch)
        action = self._target_action(self.target_policy.distribution(hidden, batch.next))
        inputs = torch.cat([state, seen], -1), *critic_inputs(self.policy, batch.next, action, all_values=True)
        return Future(off_policy.lowest(self.target_critics(*inputs)), self.target_critics.spread(*inputs))

    def _target_action(self, distribution: HybridDistribution) -> Action:
        discrete = distribution.sample_choices(self._noise)
        mean = distribution.family.greedy(distribution.parameters(discrete))
        return Action(discrete, off_policy.within_bounds(distribution, mean))

    def _actor_loss(self, batch: Transitions, situation: Tensor, beta: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The agent's own action is chosen afresh. Its mates' stay as they were, within `situation`."""
        policy, structure, h, valid = self.policy, self.policy.structure, self.hyperparameters, batch.valid
        hidden = self._encode_now(policy.encode, self.actor.memory(batch.now).policy, batch)
        distribution = policy.distribution(hidden, batch.now)
        noisy = distribution.noisy_log_probs(self._noise)
        discrete = distribution.choose(noisy)
        mean = distribution.family.greedy(distribution.parameters(discrete))
        action = Action(discrete, off_policy.within_bounds(distribution, mean))
        # The critic sees the values of every arm, so that it can tell what another choice would have been worth.
        chosen, values = critic_inputs(policy, batch.now, action, all_values=True)
        chosen = chosen.detach().requires_grad_()
        q = self.critics.networks[0](situation, chosen, values).mean(-1)
        choice_grad, value_grad = torch.autograd.grad(
            q.sum(), [chosen, action.continuous_action], materialize_grads=True
        )
        score = distribution.score(Action(discrete, mean.detach()))
        relaxed = structure.log_softmax(noisy / h.gumbel_temperature).exp()
        gain = (structure.sum(relaxed * choice_grad) * score.in_force.discrete).sum(-1)
        entropy = masked_mean(score.entropy.discrete.sum(-1), valid)
        loss = off_policy.bounded_ascent_loss(distribution, mean, value_grad * score.in_force.continuous, valid)
        loss = loss - masked_mean(gain, valid) - beta * entropy
        return loss, {"policy_loss": -masked_mean(q, valid), "entropy": entropy}
