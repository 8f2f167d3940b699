"""Multi-agent DDPG (Lowe et al. 2017): each agent acts alone, and its critic sees what its whole group sees and does.

Continuous values climb the critic's slope as in DDPG, and choices climb it through the Gumbel-softmax.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.algorithms import off_policy
from gearstick.algorithms.replaying import Arrays, Draw, Replay, encode_next, encode_now, following
from gearstick.compiler.context import Batch, Context, Metrics
from gearstick.core import BehaviorSpec
from gearstick.experience import Table, with_prefix
from gearstick.maths import Action, HybridDistribution, masked_mean, scheduled
from gearstick.maths.families import gumbel_noise
from gearstick.networks import Adam, Policy, decision
from gearstick.networks.critics import Critics, StateEncoder, critic_inputs, taken
from gearstick.networks.groups import MatesView
from gearstick.rewards import Signals
from gearstick.settings import BehaviorSettings
from gearstick.settings.hyperparameters import MADDPGHyperparameters


class Watcher(nn.Module):
    """The part of a critic that reads one behaviour. It has its own optimiser, as behaviours can turn up late."""

    def __init__(self, watched: Policy, state_size: int, settings: BehaviorSettings, device: torch.device) -> None:
        super().__init__()
        assert isinstance(settings.hyperparameters, MADDPGHyperparameters)
        action_size = watched.spec.layout.choice_count + watched.spec.action_spec.continuous_size
        self.view = MatesView(watched.inputs.specs, action_size, state_size, settings.network_settings).to(device)
        self.target_view = off_policy.target_copy(self.view)
        self.optimiser = Adam([self.view], max_grad_norm=settings.hyperparameters.max_grad_norm)
        off_policy.move_towards(self.target_view, self.view, 1.0)


class Mates(NamedTuple):
    """The groupmates of one behaviour: the table's `column` that points at them, and that behaviour's parts."""

    column: str
    table: Table
    policy: Policy
    target_policy: Policy
    watcher: Watcher


class MADDPG(nn.Module):
    default_copies = staticmethod(off_policy.default_copies)

    @staticmethod
    def tuned_defaults(spec: BehaviorSpec, steps: int) -> dict[str, Any]:
        # A longer return would hold the mates' outdated play.
        defaults = off_policy.replay_defaults(spec, steps, exploration_noise=0.2, n_step=1)
        defaults["network_settings"]["condition_on_choice"] = False
        return defaults

    @staticmethod
    def make_policy(spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
        assert isinstance(settings.hyperparameters, MADDPGHyperparameters)
        return Policy(spec, off_policy.deterministic_actor(settings, settings.hyperparameters.exploration_noise))

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        assert isinstance(settings.hyperparameters, MADDPGHyperparameters)
        self.settings, self._device = settings, context.device
        self.hyperparameters = h = settings.hyperparameters
        self.policy = self.make_policy(spec, settings)
        self.signals = Signals(self.policy, settings, context)
        self.encoder = StateEncoder(self.policy)
        size = self.encoder.size + settings.network_settings.hidden_units
        self.critics = Critics(1, size, self.policy, len(self.signals.names), layer_norm=h.critic_layer_norm)
        # At the scale that they would have alone, or the mates' many inputs would leave the agent's own too faint.
        weights = self.critics.get_parameter("networks.0.from_state.weight").detach()
        weights[:, : self.encoder.size] *= (size / self.encoder.size) ** 0.5
        self.target_policy = off_policy.target_copy(self.policy)
        self.target_critics = off_policy.target_copy(self.critics)
        self.memory_size = 2 * self.policy.memory_size
        self.replay = Replay(self.policy, self.signals, self.memory_size, settings, context)
        self.table = self.replay.table
        self.table.mates = True
        self.to(context.device)
        self.watcher = Watcher(self.policy, self.encoder.size, settings, context.device)
        self.peers = nn.ModuleDict()
        self._mates = [Mates("mates", self.table, self.policy, self.target_policy, self.watcher)]
        self.actor_optimiser = Adam([self.policy], max_grad_norm=h.max_grad_norm)
        critic = off_policy.with_parameters(self.encoder, self.critics)
        self.critic_optimiser = Adam(critic, max_grad_norm=h.max_grad_norm)
        self._move_targets(1.0)

        self._noise = None if settings.network_settings.deterministic else context.generator()
        self._learning_noise = context.generator()
        self._act = context.step(partial(self._decide, warming_up=False), "act", batched=True)
        self._warm_up = context.step(partial(self._decide, warming_up=True), "warm-up", batched=True)
        self._learn = context.step(self._gradient_step, "learn")

    def meet(self, behavior: str, other: "MADDPG") -> None:
        """From now on the critic also sees the groupmates of that `behavior`."""
        watcher = Watcher(other.policy, self.encoder.size, self.settings, self._device)
        self.peers[behavior.encode().hex()] = watcher  # A module's name may not hold a dot.
        self._mates.append(Mates(f"mates.{behavior}", other.table, other.policy, other.target_policy, watcher))

    def act(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self._act(batch) if self.replay.gradient_steps else self._warm_up(batch)

    def update(self, steps: int) -> Metrics | None:
        beta = self.hyperparameters.beta
        scalars = {"beta": scheduled("linear", beta, beta / 10, steps / self.settings.max_steps)}
        return self.replay.learn(steps, [self._learn], scalars, self._gather_mates)

    def _gather_mates(self, draw: Draw) -> Arrays:
        """Columns (M × G, ...) named "<now or next><index>/<column>", with "real" (M, G)."""
        batch: Arrays = {}
        for index, (column, table, policy, _, _) in enumerate(self._mates):
            if not (table.end and column in self.table.columns and self.table.columns[column].shape[1]):
                continue
            now, later = [*policy.inputs.columns, "discrete", "continuous"], policy.columns
            for moment, rows, names in (("now", draw.rows, now), ("next", draw.ends, later)):
                links = self.table.get(column, rows)
                real = (links >= table.start) & (links < table.end)  # A ring may have overwritten the oldest.
                # If the mates' replay was not loaded with ours, new rows have taken the numbers of theirs.
                real &= (rows[:, None] >= self.table.loaded.stop) | (links < table.loaded.stop)
                columns = table.gather([*names, *table.bounds], np.where(real, links, table.start).ravel())
                batch |= {f"{moment}{index}/{name}": x for name, x in columns.items()}
                batch[f"{moment}{index}/real"] = real.astype(np.float32)
        return batch

    @torch.no_grad()
    def _decide(self, batch: Batch, *, warming_up: bool) -> dict[str, Tensor]:
        features = self.policy.inputs(batch)
        hidden, memory = self.policy.encode(features, batch["memory"])
        distribution = self.policy.distribution(hidden, batch)
        if self._noise is None:
            action = distribution.greedy()
        else:
            action = (off_policy.random_action if warming_up else HybridDistribution.sample)(distribution, self._noise)
        return decision(distribution, action, torch.cat([memory, self.encoder.remember(features, batch["memory"])], -1))

    def _present(self, batch: Batch, moment: str) -> list[tuple[Mates, Batch]]:
        """The behaviours that have mates in `batch`, with their columns."""
        parts = [with_prefix(batch, f"{moment}{index}/") for index in range(len(self._mates))]
        return [(mates, part) for mates, part in zip(self._mates, parts, strict=True) if part]

    def _target_action(self, distribution: HybridDistribution) -> Action:
        noise = gumbel_noise(distribution.logits.shape, self._learning_noise)
        discrete = distribution.structure.argmax(distribution.choice_log_probs + noise)
        mean = distribution.family.greedy(distribution.parameters(discrete))
        return Action(discrete, off_policy.within_bounds(distribution, mean))

    @torch.no_grad()
    def _next_value(self, batch: Batch) -> Tensor:
        """(M, S), with every member acting by its behaviour's target policy."""
        policy, later = self.policy, following(batch)
        state = encode_next(policy, self.encoder, batch)
        seen = state.new_zeros((len(state), self.settings.network_settings.hidden_units))
        for other, mates in self._present(batch, "next"):
            features = other.policy.inputs(mates)
            hidden, _ = other.target_policy.encode(features, mates["memory"])
            action = self._target_action(other.target_policy.distribution(hidden, mates))
            actions = torch.cat(critic_inputs(other.policy, mates, action), -1)
            seen = seen + other.watcher.target_view(state, features, actions, mates["real"])
        hidden = encode_next(policy, self.target_policy.encode, batch)
        action = self._target_action(self.target_policy.distribution(hidden, later))
        inputs = critic_inputs(policy, later, action, all_values=True)
        return off_policy.lowest(self.target_critics(torch.cat([state, seen], -1), *inputs))

    def _actor_loss(self, batch: Batch, situation: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The agent's own action is chosen afresh. Its mates' stay as they were, within `situation`."""
        policy, structure, h, valid = self.policy, self.policy.structure, self.hyperparameters, batch["valid"]
        distribution = policy.distribution(encode_now(policy, policy.encode, batch), batch)
        noisy = distribution.choice_log_probs + gumbel_noise(distribution.logits.shape, self._learning_noise)
        discrete = structure.argmax(noisy)
        mean = distribution.family.greedy(distribution.parameters(discrete))
        action = Action(discrete, off_policy.within_bounds(distribution, mean))
        # The critic sees the values of every arm, so that it can tell what another choice would have been worth.
        chosen, values = critic_inputs(policy, batch, action, all_values=True)
        chosen = chosen.detach().requires_grad_()
        worth = self.critics.networks[0](situation, chosen, values).mean(-1)
        choice_slope, value_slope = torch.autograd.grad(
            worth.sum(), [chosen, action.continuous_action], materialize_grads=True
        )
        score = distribution.score(Action(discrete, mean.detach()))
        relaxed = structure.log_softmax(noisy / h.gumbel_temperature).exp()
        gain = (structure.sum(relaxed * choice_slope) * score.in_force.discrete).sum(-1)
        entropy = masked_mean(score.entropy.discrete.sum(-1), valid)
        loss = off_policy.bounded_ascent_loss(distribution, mean, value_slope * score.in_force.continuous, valid)
        loss = loss - masked_mean(gain, valid) - batch["beta"] * entropy
        return loss, {"policy_loss": -masked_mean(worth, valid), "entropy": entropy}

    @torch.enable_grad()
    def _gradient_step(self, batch: Batch) -> dict[str, Tensor]:
        policy, rate = self.policy, batch["learning_rate"]
        state, present = encode_now(policy, self.encoder, batch), self._present(batch, "now")
        views = []
        for other, mates in present:
            actions = torch.cat(critic_inputs(other.policy, mates, taken(mates)), -1)
            views.append(other.watcher.view(state.detach(), other.policy.inputs(mates), actions, mates["real"]))
        # A leaf, so that the critic's gradient can be handed on to each watcher's optimiser.
        nobody = state.new_zeros((len(state), self.settings.network_settings.hidden_units))
        seen = sum(views, nobody).detach().requires_grad_()
        situation = torch.cat([state, seen], -1)
        actor_loss, metrics = self._actor_loss(batch, situation.detach())
        played = critic_inputs(policy, batch, taken(batch), all_values=True)
        loss, critic_metrics = off_policy.critic_loss(self.critics(situation, *played), self._next_value(batch), batch)
        (slope,) = torch.autograd.grad(loss, seen, retain_graph=True)
        self.actor_optimiser.minimise(actor_loss, rate)
        self.critic_optimiser.minimise(loss, rate)
        for (other, _), view in zip(present, views, strict=True):
            watcher = other.watcher
            watcher.optimiser.minimise((view * slope).sum(), rate)
            off_policy.move_towards(watcher.target_view, watcher.view, self.hyperparameters.tau)
        self._move_targets(self.hyperparameters.tau)
        return metrics | critic_metrics

    def _move_targets(self, tau: float) -> None:
        off_policy.move_towards(self.target_policy, self.policy, tau)
        off_policy.move_towards(self.target_critics, self.critics, tau)
