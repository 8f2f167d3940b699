"""Proximal policy optimisation (Schulman et al. 2017), for any action space.

S counts the reward signals, and R the probability ratios of one action: one, or one for each of its parts.
"""

import math
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor, nn

from gearstick.acting.actor import ExploringActor
from gearstick.algorithms.base import BaseAlgorithm
from gearstick.algorithms.defaults import network_defaults, run_defaults
from gearstick.algorithms.estimates import Estimator
from gearstick.algorithms.warm_up import warmed_up
from gearstick.compiler.bursts import Rows
from gearstick.compiler.context import Batch, Context, Metrics
from gearstick.core import BehaviorSpec
from gearstick.experience import NO_ROW, Rollout, Table, typed_step
from gearstick.experience.batches import Array, Columns, Outputs, means
from gearstick.experience.rollout import AdvantageScale, gather_batches
from gearstick.experience.table import ACTION
from gearstick.maths import (
    Action,
    HybridDistribution,
    Score,
    approximate_kl,
    clip_fraction,
    clipped_policy_loss,
    explained_variance,
    generalised_advantages,
    masked_mean,
    scheduled,
    squared_error,
)
from gearstick.networks import Adam, Body, Policy, ValueHead
from gearstick.networks.critics import taken
from gearstick.settings import BehaviorSettings
from gearstick.settings.fields import ANY_CASE, Idle, Integer, Real, derived, setting
from gearstick.settings.hyperparameters import Hyperparameters, Schedule

# The most that a step can count for being likelier now than when it was taken.
_LARGEST_WEIGHT = 2.0
# A batch whose KL is beyond this many times target_kl leaves the policy as it is.
_KL_TOLERANCE = 1.5


class PPOHyperparameters(Hyperparameters):
    beta: Real = setting(0.005, "Weight of the entropy bonus.", ge=0)
    epsilon: Real = setting(0.2, "How far the probability ratio may leave 1 before it is clipped.", gt=0)
    lambd: Real = setting(0.95, "Lambda of the advantage estimate; lower trusts the critic more.", ge=0, le=1)
    num_epoch: Integer = setting(3, "Passes over the buffer in each update.", ge=1)
    beta_schedule: Schedule = derived("linear", "learning_rate_schedule", "linear takes beta to 1e-5 at max_steps.")
    epsilon_schedule: Schedule = derived(
        "linear", "learning_rate_schedule", "linear takes epsilon to 0.1 at max_steps."
    )
    shared_critic: bool = setting(False, "Put the value heads on the actor's body.")
    ratio: Annotated[Literal["per_component", "joint"], ANY_CASE] = setting(
        "per_component", "Clip one ratio for each branch and dimension, or one for the whole action."
    )
    max_grad_norm: Real | None = setting(None, "Scale the gradient down to at most this norm.", gt=0)
    normalize_returns: bool = setting(False, "The critic learns standardised returns.")
    beta_fraction: Real = setting(1.0, "The share of max_steps over which a linear beta falls.", gt=0, le=1)
    beta_continuous_scale: Real = setting(1.0, "Weight of the continuous entropy relative to the discrete.", ge=0)
    kl_penalty: Real = setting(0.0, "Weight of a penalty on the KL divergence from the policy before the update.", ge=0)
    target_kl: Real | None = setting(
        None, "The policy's learning rate shrinks while updates go beyond this KL, and an update stops at 1.5 ×.", gt=0
    )
    advantage_floor: Real = setting(
        0.0, "Advantages are divided by their spread, but at least by this share of its recent size.", ge=0, le=1
    )
    policy_warmup_steps: Integer = setting(0, "The policy's learning rate rises from 0 over this many steps.", ge=0)

    @model_validator(mode="after")
    def _follow_learning_rate_schedule(self) -> Self:
        for key in {"beta_schedule", "epsilon_schedule"} - self.model_fields_set:
            setattr(self, key, self.learning_rate_schedule)
        return self

    def idle_keys(self, settings: BehaviorSettings) -> Idle:
        if self.beta_schedule == "constant":
            yield "hyperparameters.beta_fraction", "beta_schedule is constant"


def default_copies(steps: int) -> int:
    return _power_of_two(math.sqrt(steps) / 16, 4, 128)


def tuned_defaults(spec: BehaviorSpec, steps: int) -> dict[str, Any]:
    """A longer run gets both larger rollouts and more of them."""
    buffer_size = _power_of_two(2.5 * math.sqrt(steps), 64, 8192)
    return run_defaults(steps) | {
        "hyperparameters": {
            "buffer_size": buffer_size,
            "batch_size": buffer_size // 4,
            "num_epoch": 6,
            "learning_rate": 3e-3,
            "beta": 0.1,
            # The second half sharpens the policy, so that its likeliest action is as good as its samples.
            "beta_fraction": 0.5,
            "beta_continuous_scale": 0.2,
            "beta_schedule": "linear",
            "epsilon_schedule": "constant",
            "kl_penalty": 1.0,
            "target_kl": 0.03,
            "advantage_floor": 0.6,
            "lambd": 0.9,
            "ratio": "joint",
            "max_grad_norm": 0.5,
            "normalize_returns": True,
        },
        "network_settings": network_defaults(spec) | {"hidden_units": 64, "activation": "tanh", "action_range": 2},
    }


def _power_of_two(near: float, least: int, most: int) -> int:
    return min(max(2 ** round(math.log2(near)), least), most)


def critic_body(policy: Policy) -> Body:
    return Body(policy.inputs.specs, policy.settings)


def value_head(width: int, settings: BehaviorSettings) -> ValueHead:
    h = settings.hyperparameters
    assert isinstance(h, PPOHyperparameters)
    return ValueHead(width, len(settings.reward_signals.active()), normalize=h.normalize_returns)


class PPOEstimator(Estimator):
    def __init__(self, policy: Policy, settings: BehaviorSettings) -> None:
        super().__init__(policy, settings)
        self.critic = None if self.hyperparameters.shared_critic else critic_body(policy)
        self.value = value_head(policy.body.size, settings)

    @property
    def trunk(self) -> nn.Module | None:
        return self.critic

    def forward(self, policy: Policy, batch: Batch, action: Action) -> Tensor:
        features, memory = policy.inputs(batch), batch["memory"]
        if self.critic is None:
            return self.value.in_reward_units(policy.body(features, memory[:, : policy.memory_size])[0])
        return self.value.in_reward_units(self.critic(features, memory[:, policy.memory_size :])[0])


class PPOActor(ExploringActor):
    """Stores each action's "log_prob"."""

    def __init__(self, policy: Policy, h: PPOHyperparameters, context: Context, *, own_critic: bool) -> None:
        self.critic = critic_body(policy) if own_critic else None
        super().__init__(policy, context, critic=self.critic)
        self._joint = h.ratio == "joint"

    def log_prob(self, score: Score) -> Tensor:
        """The log-probabilities (..., R) between which ratios are taken."""
        return score.log_prob.total()[..., None] if self._joint else score.log_prob.joined()

    def further_outputs(self, distribution: HybridDistribution, action: Action) -> dict[str, Tensor]:
        return {"log_prob": self.log_prob(distribution.score(action))}


class Minibatch(NamedTuple):
    """The leading axes are (B,), or (T, B) with memory."""

    steps: Columns  # the states, and the actions taken in them
    group: Any  # what else the critic sees
    old_log_prob: Array  # (..., R)
    advantage: Array
    target: Array  # (..., S), for the critic
    valid: Array  # 0 on padding


class PPO(BaseAlgorithm):
    Hyperparameters = PPOHyperparameters
    estimator: ClassVar[type[Estimator]] = PPOEstimator
    takes_rules = True
    default_copies = staticmethod(default_copies)
    tuned_defaults = staticmethod(tuned_defaults)

    hyperparameters: PPOHyperparameters
    actor: PPOActor
    experience: Rollout

    @classmethod
    def make_actor(cls, policy: Policy, h: PPOHyperparameters, context: Context) -> PPOActor:
        return PPOActor(policy, h, context, own_critic=not h.shared_critic)

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__(spec, settings, context)
        h = self.hyperparameters
        table = Table(h.buffer_size, mates=h.has_groups, overlaps=h.has_groups)
        self.experience = Rollout(table, settings, context.rng, epochs=h.num_epoch)
        self.critic, size = self._make_critic()
        self.value = value_head(size, settings)
        self.to(context.device)
        critic = nn.ModuleList([self.value] if self.critic is None else [self.critic, self.value])
        self.optimiser = Adam([self.policy, critic], max_grad_norm=h.max_grad_norm)
        # A resumed run finds these two again within a few updates, so they are not saved.
        self._rate_share = 1.0  # what target_kl leaves to the policy
        self._advantage_scale = AdvantageScale(h.advantage_floor)
        self._evaluate = typed_step(context, self._estimates, "evaluate")
        self._score = typed_step(context, self._log_prob, "score")
        self._learn = typed_step(context, self._gradient_step, "learn")

    def is_idle(self, steps: int) -> bool:
        return not self.experience.due(steps)

    def update(self, steps: int) -> Metrics | None:
        h, rollout, table = self.hyperparameters, self.experience, self.table
        if not rollout.due(steps):
            return None
        if "extrinsic" in self.signals.names:
            rollout.clip_outlying_rewards()
        complete = table.complete

        # Values come before the normaliser moves, from the inputs that the critic was trained on.
        estimates = self._current_estimates()
        self.policy.inputs.observe({name: table[name] for name in self.policy.inputs.columns})
        returns, advantages = self._returns_and_advantages(estimates)
        self.value.observe(returns[complete])
        target = self.value.targets(returns)
        old_log_prob = self._current_log_probs()
        advantage = self._advantage_scale.standardised(advantages.mean(1), complete)
        advantage *= importance_weights(old_log_prob, table["log_prob"])

        rows, scalars = rollout.batches(), self._schedules(steps / self.settings.max_steps)
        batches = Minibatch(
            steps=self._steps_at(rows),
            group=self._groups_at(rows),
            old_log_prob=Rows(old_log_prob, rows),
            advantage=Rows(advantage, rows),
            target=Rows(target, rows),
            valid=Rows.stacked((rows != NO_ROW).astype(np.float32)),
        )
        metrics = means(self._learn.repeat(len(rows), batches, scalars)) | scalars
        if h.target_kl:
            self._rate_share = next_rate_share(self._rate_share, metrics["approx_kl"], h.target_kl)
        elif not h.policy_warmup_steps:
            del metrics["policy_learning_rate"]  # It is just the learning rate.

        values = estimates["value"]
        metrics["explained_variance"] = explained_variance(values[complete].sum(1), returns[complete].sum(1))
        for kind, estimate in estimates.items():
            metrics |= self.signals.by_name(kind, estimate[complete].mean(0))
        return metrics

    def _returns_and_advantages(self, estimates: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """(rows, S) each."""
        table, rows, values = self.table, self.experience.rows, estimates["value"]
        rewards, discounts = self.signals.rewards(table, rows), self.signals.discounts(table, rows)
        traces = self.experience.traces(self.hyperparameters.lambd)
        advantages = generalised_advantages(rewards, values, discounts, traces, table["next"])
        return advantages + values, advantages

    def _gradient_step(self, batch: Minibatch, scalars: Columns) -> dict[str, Tensor]:
        h, policy, valid = self.hyperparameters, self.policy, batch.valid
        features = policy.inputs(batch.steps)
        hidden, _ = policy.encode(features, self.actor.memory(batch.steps).policy)
        score = policy.distribution(hidden, batch.steps).score(taken(batch.steps))

        log_ratio = self.actor.log_prob(score) - batch.old_log_prob
        counted = valid[..., None] if h.ratio == "joint" else valid[..., None] * score.in_force.joined()
        policy_loss = clipped_policy_loss(log_ratio, batch.advantage, counted, clip=scalars["epsilon"])
        # Summed over branches but averaged over dimensions, so that one beta suits a hand and a humanoid.
        continuous = score.entropy.continuous.sum(-1) / score.in_force.continuous.sum(-1).clamp(min=1)
        entropy = masked_mean(score.entropy.discrete.sum(-1) + h.beta_continuous_scale * continuous, valid)
        kl = approximate_kl(log_ratio, counted)
        loss = policy_loss - scalars["beta"] * entropy
        if h.kl_penalty:
            # Clipping only stops pushing a ratio, and momentum or other steps can carry it on. This pulls it back.
            loss = loss + h.kl_penalty * kl
        critic_loss, metrics = self._critic_loss(batch, features, hidden)
        policy_rate = scalars["policy_learning_rate"]
        if h.target_kl:
            policy_rate = policy_rate * (kl.detach() <= _KL_TOLERANCE * h.target_kl).float()
        self.optimiser.minimise(loss + 0.5 * critic_loss, [policy_rate, scalars["learning_rate"]])

        clipped = clip_fraction(log_ratio.detach(), counted, clip=scalars["epsilon"])
        return {"policy_loss": policy_loss, "entropy": entropy, "approx_kl": kl, "clip_fraction": clipped, **metrics}

    def _critic_loss(self, batch: Minibatch, features: list[Tensor], hidden: Tensor) -> tuple[Tensor, Batch]:
        """`hidden` is the policy's, which a shared critic reads."""
        shared = hidden[..., : self.policy.body.size]
        value = self.value(shared if self.critic is None else self._encode(features, batch.steps))
        loss = squared_error(value, batch.target, batch.valid)
        return loss, {"value_loss": loss}

    def _schedules(self, progress: float) -> Metrics:
        h = self.hyperparameters
        rate = self.learning_rate(progress)
        share = self._rate_share * warmed_up(progress * self.settings.max_steps, h.policy_warmup_steps)
        return {
            "learning_rate": rate,
            "policy_learning_rate": share * rate,
            "epsilon": scheduled(h.epsilon_schedule, h.epsilon, 0.1, progress),
            "beta": scheduled(h.beta_schedule, h.beta, 1e-5, progress / h.beta_fraction),
        }

    def _current_estimates(self) -> Outputs:
        """(rows, S) each."""
        rows = self.experience.chunks()
        chunks = self._evaluate.repeat(len(rows), self._steps_at(rows), self._groups_at(rows))
        return {kind: estimate.reshape(rows.size, -1)[: self.table.end] for kind, estimate in chunks.items()}

    def _current_log_probs(self) -> np.ndarray:
        """(rows, R). Ratios that start from these are 1 at the first gradient step.

        The stored ones will not do. Since they were taken the normaliser has moved, and so have the weights if the
        step began before the last update or was played by a copy of the policy.
        """
        log_prob, rows = self.table["log_prob"].copy(), self.experience.batches_in_order()
        real = rows != NO_ROW
        log_prob[rows[real]] = self._score.repeat(len(rows), self._steps_at(rows))["log_prob"][real]
        return log_prob

    @torch.no_grad()
    def _log_prob(self, steps: Columns) -> dict[str, Tensor]:
        distribution, _ = self.policy(steps)
        return {"log_prob": self.actor.log_prob(distribution.score(taken(steps)))}

    def _steps_at(self, rows: np.ndarray) -> Columns:
        """rows: those of many batches, along a first axis."""
        return gather_batches(self.table, [*self.policy.columns, *self.table.bounds, *ACTION], rows)

    def _groups_at(self, rows: np.ndarray) -> Any:
        """This critic sees only the agent."""
        return None

    def _make_critic(self) -> tuple[nn.Module | None, int]:
        """The network beneath the value head, or None for the policy's own; and the size of its output."""
        return self.actor.critic, self.policy.body.size

    def _encode(self, features: list[Tensor], steps: Columns) -> Tensor:
        memory = self.actor.memory(steps)
        if self.critic is None:
            return self.policy.body(features, memory.policy)[0]
        return self.critic(features, memory.critic)[0]

    @torch.no_grad()
    def _estimates(self, steps: Columns, group: Any) -> dict[str, Tensor]:
        return {"value": self.value.in_reward_units(self._encode(self.policy.inputs(steps), steps))}


def next_rate_share(share: float, kl: float, target_kl: float) -> float:
    """The policy's share of the learning rate, after an update that took it `kl` away."""
    factor = math.sqrt(target_kl / max(kl, 1e-12))  # A KL grows as the square of the step.
    return min(share * min(max(factor, 0.25), 1.5), 1.0)


def importance_weights(log_prob: np.ndarray, acted_log_prob: np.ndarray) -> np.ndarray:
    """(rows,): how much likelier each action is now than when it was taken. Both arguments are (rows, R).

    Weighted by this, the clipped surrogate stays right for steps of an older policy (Hilton et al. 2022).
    """
    return np.exp(np.minimum((log_prob - acted_log_prob).sum(1), np.float32(np.log(_LARGEST_WEIGHT))))
