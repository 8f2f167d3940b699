"""AlphaZero (Silver et al. 2018) with Gumbel search (Danihelka et al. 2022), for any action space, and the preset A0C.

The actor searches before each move: see `gearstick.search`. The policy then learns what the search preferred among
its K candidates, and the critic learns what followed.
"""

import math
from contextlib import closing
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gearstick.algorithms.base import BaseAlgorithm
from gearstick.algorithms.defaults import network_defaults, run_defaults
from gearstick.algorithms.estimates import Estimator
from gearstick.compiler.context import Batch, Context, Metrics
from gearstick.core import BehaviorSpec, ConfigError, Env
from gearstick.envs import CodecEnv
from gearstick.envs.workers.hosting import HostedEnv
from gearstick.experience import NO_ROW, Replay, Table, Transitions, typed_step
from gearstick.experience.batches import Columns, means
from gearstick.experience.replay import replay_table, ring_rows
from gearstick.maths import Action, HybridDistribution, masked_mean
from gearstick.networks import Adam, Policy
from gearstick.rewards import Signals
from gearstick.search.candidates import can_be_listed
from gearstick.search.guide import Critic
from gearstick.search.planner import MOST_SIMULATIONS, Planner
from gearstick.settings import BehaviorSettings
from gearstick.settings.fields import ANY_CASE, Idle, Integer, Real, setting
from gearstick.settings.hyperparameters import Hyperparameters

_SEARCHED = ("candidates.discrete", "candidates.continuous", "candidates.weight", "search.value")
_LOGGED, _RECENT_ROWS = ("gain", "overruled", "random"), 512
# A longer episode gets as many random moves as one of this length.
_SHORT_EPISODE = 6


class AlphaZeroHyperparameters(Hyperparameters):
    uses_replay: ClassVar[bool] = True
    searches: ClassVar[bool] = True
    limits: ClassVar[dict[str, int]] = {"simulations": MOST_SIMULATIONS, "candidates": 1024}

    simulations: Integer = setting(32, "Simulations before each move.", ge=1)
    evaluation_simulations: Integer | None = setting(
        None,
        "The same for a trained agent; 0 is the network alone, and null is simulations.",
        ge=0,
        le=MOST_SIMULATIONS,
    )
    candidates: Integer = setting(16, "Actions that a search starts from, and draws if they are not listed.", ge=3)
    scout_share: Real = setting(0.25, "The share of drawn candidates that ignore the policy.", ge=0, le=0.5)
    selection: Annotated[Literal["gumbel", "puct"], ANY_CASE] = setting(
        "gumbel", "Sequential halving, or upper confidence bounds with A0C's loss."
    )
    value_weight: Real = setting(0.1, "With gumbel: how far values outweigh the policy; the paper's c_scale.", gt=0)
    puct_exploration: Real = setting(1.25, "With puct: the weight of the confidence bound.", gt=0)
    widening: Real = setting(0.5, "With puct: n visits open n to this power of the drawn candidates.", gt=0, le=1)
    random_moves: Real = setting(
        0.3, "The share of moves that are random at first, in short episodes. It falls to 0 at max_steps.", ge=0, le=1
    )
    search_value_share: Real | None = setting(
        None, "How much of the critic's target is the search's value; null is 0.5 with two players, else 0.", ge=0, le=1
    )
    weight_decay: Real | None = setting(
        None, "Of the critic, as a multiple of the learning rate; null is 1 with two players, else 0.", ge=0
    )
    beta: Real = setting(0.01, "Weight of the entropy bonus.", ge=0)
    batch_size: Integer = setting(128, "Transitions in one gradient step; at most buffer_size.", ge=1)
    buffer_size: Integer = setting(10000, "Observations that the replay buffer holds.", ge=1)
    steps_per_update: Real = setting(1.0, "Agent steps for each gradient step.", gt=0)
    n_step: Integer = setting(5, "Rewards that a target sums before it bootstraps.", ge=1, le=1000)
    max_grad_norm: Real | None = setting(1.0, "Scale the gradient down to at most this norm.", gt=0)
    normalize_returns: bool = setting(True, "The critic learns standardised returns.")

    def idle_keys(self, settings: BehaviorSettings) -> Idle:
        yield "time_horizon", f"{settings.trainer_type} learns from replay, and bootstraps after n_step"
        for key in ("puct_exploration", "widening") if self.selection == "gumbel" else ("value_weight",):
            yield f"hyperparameters.{key}", f"selection is {self.selection}"


def tuned_defaults(spec: BehaviorSpec, steps: int) -> dict[str, Any]:
    seen = sum(min(math.prod(observation.shape), 128) for observation in spec.observation_specs)
    width, is_listed = 64 if seen * steps < 500_000 else 128, can_be_listed(spec.layout)
    return run_defaults(steps) | {
        "hyperparameters": {
            # The draws of older searches would hold the policy back, while a full list of actions stays useful.
            "buffer_size": min(max(3 * steps // 5 if is_listed else steps // 3, 1000), 200_000),
            "n_step": 3 if is_listed else 5,
            "steps_per_update": min(max(round(math.sqrt(steps) / 80), 1), 8),
            "learning_rate": 3e-3,
        },
        "network_settings": network_defaults(spec) | {"hidden_units": width, "activation": "relu", "action_range": 2},
    }


class AlphaZeroEstimator(Estimator):
    def __init__(self, policy: Policy, settings: BehaviorSettings) -> None:
        super().__init__(policy, settings)
        self.critic = Critic(policy)

    def forward(self, policy: Policy, batch: Batch, action: Action) -> Tensor:
        return self.critic.in_reward_units(policy.inputs(batch), batch["memory"])


class _BestPlay(NamedTuple):
    """The rewards, without what random moves have cost: a return ends at such a move, with the search's value."""

    signals: Signals

    def rewards(self, table: Table, rows: np.ndarray) -> np.ndarray:
        is_random, value = (table.get(name, rows)[..., None] for name in ("search.random", "search.value"))
        return np.where(is_random, value, self.signals.rewards(table, rows))

    def discounts(self, table: Table, rows: np.ndarray) -> np.ndarray:
        return self.signals.discounts(table, rows) * ~table.get("search.random", rows)[..., None]


class AlphaZero(BaseAlgorithm):
    Hyperparameters = AlphaZeroHyperparameters
    estimator = AlphaZeroEstimator
    takes_rules = True
    tuned_defaults = staticmethod(tuned_defaults)

    hyperparameters: AlphaZeroHyperparameters
    actor: Planner
    simulated_steps: Tensor

    @staticmethod
    def default_copies(steps: int) -> int:
        return min(max(2 ** round(math.log2(math.sqrt(steps) / 10)), 4), 64)

    @staticmethod
    def make_policy(spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
        name, signals = settings.trainer_type, settings.reward_signals.active()
        if settings.network_settings.memory:
            raise ConfigError(
                f"network_settings.memory is set, but {name} values each state by its observation alone. "
                "Remove it and stack frames with a wrapper, or use 'ppo' or 'sac'."
            )
        if others := [signal for signal in signals if signal != "extrinsic"]:
            raise ConfigError(
                f"reward_signals has {others[0]}, but {name} plans with the environment's own reward alone. "
                "Remove it, or use 'ppo' or 'sac'."
            )
        return Policy(spec, settings.network_settings, state_dependent_std=True)

    @classmethod
    def actor_for(cls, policy: Policy, settings: BehaviorSettings, context: Context) -> Planner:
        return Planner(policy, settings, context, deterministic=policy.settings.deterministic)

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__(spec, settings, context)
        h = self.hyperparameters
        self.critic = self.actor.critic
        self.replay = Replay(replay_table(spec, h.buffer_size, 0), settings, context.rng)
        self.register_buffer("simulated_steps", torch.zeros((), dtype=torch.int64))
        self.to(context.device)
        self.optimiser = Adam([self.policy, self.critic], max_grad_norm=h.max_grad_norm)
        self._learn = typed_step(context, self._gradient_step, "learn")
        self._search_value_share, self._weight_decay = h.search_value_share or 0.0, h.weight_decay or 0.0
        self._counted = 0  # rows whose simulated steps are in the total

    @property
    def experience(self) -> Replay:  # type: ignore[override]  # Checkpoints know it as "replay".
        return self.replay

    def enter(self, env: Env) -> None:
        if isinstance(env, HostedEnv):  # Each host has an actor of its own.
            with closing(env.open_here()) as here:
                self.enter(here)
            return
        self.actor.enter(env)
        self.actor.try_on_originals()
        if isinstance(env, CodecEnv) and len(env.behavior_of) == 2:
            # One game's result says little about any of its moves, and a critic would learn it by heart.
            h = self.hyperparameters
            self._search_value_share = 0.5 if h.search_value_share is None else h.search_value_share
            self._weight_decay = 1.0 if h.weight_decay is None else h.weight_decay

    def totals(self) -> Metrics:
        return {"simulated_steps": int(self.simulated_steps)}

    def is_idle(self, steps: int) -> bool:
        table = self.table
        if len(rows := table.rows_from(self._counted)):
            # Cleared once counted, as the last row of an episode has no search and keeps what its place held.
            column, self._counted = table.columns["search.steps"], table.end
            self.simulated_steps += int(column[rows % table.capacity].sum())
            column[rows % table.capacity] = 0
        return self.replay.is_between_bursts(steps)

    def update(self, steps: int) -> Metrics | None:
        replay, table, inputs = self.replay, self.table, self.policy.inputs
        if not (due := replay.due(steps)):
            return None
        for states in replay.states_for_policy(inputs.columns):
            inputs.observe(states)
        progress, recent = min(steps / self.settings.max_steps, 1), table.rows_from(table.end - _RECENT_ROWS)
        recent = recent[table.get("next", recent) != NO_ROW]
        rate, outputs = self.learning_rate(progress), []
        for numbers, batches in replay.bursts(due, _BestPlay(self.signals), inputs.columns):
            self.critic.head.mean.fill_(replay.returns.offset[0])
            self.critic.head.std.fill_(replay.returns.scale)
            searched = ring_rows(table, _SEARCHED, batches.rows.source)
            outputs.append(self._learn.repeat(len(numbers), batches, searched, rate))
        metrics = means(*outputs) | {"learning_rate": rate}
        if len(recent):
            episode_length = 2 * table.get("age", recent).mean() + 1
            share = self.hyperparameters.random_moves * min(_SHORT_EPISODE / episode_length, 1)
            self.actor.random_share.fill_(share * (1 - progress))
            metrics |= {f"search/{key}": float(table.get(f"search.{key}", recent).mean()) for key in _LOGGED}
        return metrics

    def _gradient_step(self, batch: Transitions, searched: Columns, learning_rate: Tensor) -> dict[str, Tensor]:
        policy, critic, share = self.policy, self.critic, self._search_value_share
        with torch.no_grad():
            n_step_return = batch.reward + batch.discount * critic(policy.inputs(batch.next), batch.now["memory"])
            search_value = (searched["search.value"][:, None] - critic.head.mean) / critic.head.std
            target = (1 - share) * n_step_return + share * search_value
        value = critic(policy.inputs(batch.now), batch.now["memory"])
        value_loss = masked_mean((value - target)[:, 0] ** 2, batch.valid)

        distribution, _ = policy(batch.now)
        losses, entropy = self._policy_losses(distribution, searched)
        policy_loss, entropy = masked_mean(losses, batch.valid), masked_mean(entropy, batch.valid)
        self.optimiser.minimise(policy_loss - self.hyperparameters.beta * entropy + value_loss, learning_rate)
        for weights in critic.parameters() if self._weight_decay else ():
            weights.detach().mul_((1 - self._weight_decay * learning_rate).clamp(min=0))
        mean_value = masked_mean(target[:, 0], batch.valid) * critic.head.std[0] + critic.head.mean[0]
        return {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy, "value/extrinsic": mean_value}

    def _policy_losses(self, distribution: HybridDistribution, searched: Columns) -> tuple[Tensor, Tensor]:
        """(M,) each: the loss, and the entropy."""
        candidates = Action(*(searched[name].transpose(0, 1) for name in _SEARCHED[:2]))
        weight, score = searched["candidates.weight"].T, distribution.score(candidates)
        log_prob = torch.where(weight > 0, score.log_prob.total(), 0.0)  # (K, M); an illegal one has no weight
        entropy = (weight * score.entropy.total()).sum(0)
        if self.hyperparameters.selection == "puct" and not can_be_listed(self.policy.spec.layout):
            return a0c_loss(log_prob, weight), entropy
        return -(weight * log_prob).sum(0), entropy


def a0c_loss(log_prob: Tensor, visit_share: Tensor) -> Tensor:
    """(M,): draws the density towards the visit counts (Moerland et al. 2018, eq. 9, with τ = 1). Both are (K, M).

    Its gradient is that of the KL divergence from the policy to the counts. The mean gap is a baseline, which stands
    for the unknown constant that would make a density of the counts.
    """
    tried = (visit_share > 0).float()
    share = tried / tried.sum(0).clamp(min=1)
    gap = (log_prob - visit_share.clamp(min=1e-9).log()).detach()
    return (share * (gap - (share * gap).sum(0)) * log_prob).sum(0)


class A0CHyperparameters(AlphaZeroHyperparameters):
    simulations: Integer = setting(25, "Simulations before each move.", ge=1)
    scout_share: Real = setting(0.0, "The share of drawn candidates that ignore the policy.", ge=0, le=0.5)
    selection: Annotated[Literal["gumbel", "puct"], ANY_CASE] = setting(
        "puct", "Sequential halving, or upper confidence bounds with A0C's loss."
    )


class A0C(AlphaZero):
    Hyperparameters = A0CHyperparameters
