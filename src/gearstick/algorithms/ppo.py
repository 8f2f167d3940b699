"""Proximal policy optimisation (Schulman et al. 2017), for any action space."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.algorithms import on_policy
from gearstick.algorithms.defaults import on_policy_copies, on_policy_defaults
from gearstick.algorithms.reward_outliers import RewardOutliers
from gearstick.compiler.context import Batch, Context, Metrics
from gearstick.core import BehaviorSpec
from gearstick.experience import NO_ROW, Table
from gearstick.maths import explained_variance, generalised_advantages, squared_error
from gearstick.networks import Adam, Body, Policy, ValueHead
from gearstick.rewards import Signals
from gearstick.settings import BehaviorSettings, PPOHyperparameters


class PPO(nn.Module):
    default_copies = staticmethod(on_policy_copies)
    tuned_defaults = staticmethod(on_policy_defaults)

    @staticmethod
    def make_policy(spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
        return Policy(spec, settings.network_settings)

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        assert isinstance(settings.hyperparameters, PPOHyperparameters)
        self.settings, self.hyperparameters = settings, settings.hyperparameters
        self.table = Table(self.hyperparameters.buffer_size)
        self.policy = self.make_policy(spec, settings)
        self.signals = Signals(self.policy, settings, context)
        shared = self.hyperparameters.shared_critic
        self.critic = None if shared else Body(self.policy.inputs.specs, settings.network_settings)
        self.value = ValueHead(
            self.policy.body.size, len(self.signals.names), normalize=self.hyperparameters.normalize_returns
        )
        self.memory_size = self.policy.memory_size * (1 if shared else 2)
        self.to(context.device)
        critic = nn.ModuleList([self.value] if self.critic is None else [self.critic, self.value])
        self.optimiser = Adam([self.policy, critic], max_grad_norm=self.hyperparameters.max_grad_norm)

        self._rng, self._reward_outliers = context.rng, RewardOutliers()
        self._noise = None if settings.network_settings.deterministic else context.generator()
        self._act = context.step(self._decide, "act", batched=True)
        self._evaluate = context.step(self._values, "evaluate", batched=True)
        self._score = context.step(partial(on_policy.score_actions, self.policy, self.hyperparameters), "score")
        self._learn = context.step(self._gradient_step, "learn")

    def act(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self._act(batch)

    def update(self, steps: int) -> Metrics | None:
        table, hyperparameters = self.table, self.hyperparameters
        if table.transitions < hyperparameters.buffer_size:
            return None
        if "extrinsic" in self.signals.names:
            self._reward_outliers.clip(table)
        rows, closed = np.arange(table.end), table["next"] != NO_ROW
        states = on_policy.columns_of(table, [*self.policy.columns, *table.bounds])
        # Values come before the normaliser moves, from the inputs that the critic was trained on.
        values = on_policy.over_all_rows(self._evaluate, states)["value"]
        self.policy.inputs.observe(states)
        advantages = generalised_advantages(
            self.signals.rewards(table, rows),
            values,
            self.signals.discounts(table, rows),
            on_policy.traces(table, hyperparameters.lambd, self.settings.time_horizon),
            table["next"],
        )
        returns = advantages + values
        self.value.observe(returns[closed])
        columns = states | on_policy.columns_of(table, ("discrete", "continuous"))
        log_prob = on_policy.current_log_probs(self._score, table, columns, self.settings)
        weights = on_policy.importance_weights(log_prob, table["log_prob"])
        columns |= {"log_prob": log_prob, "advantage": weights * on_policy.standardised(advantages.mean(1), closed)}
        columns |= {"target": self.value.targets(returns)}
        scalars = on_policy.schedules(hyperparameters, steps / self.settings.max_steps)
        losses = on_policy.run_epochs(self._learn, table, columns, scalars, self.settings, self._rng)
        estimates = zip(self.signals.names, values[closed].mean(0), strict=True)
        fit = {"explained_variance": explained_variance(values[closed].sum(1), returns[closed].sum(1))}
        return losses | scalars | fit | {f"value/{name}": float(value) for name, value in estimates}

    @torch.no_grad()
    def _decide(self, batch: Batch) -> dict[str, Tensor]:
        features = self.policy.inputs(batch)
        hidden, memory = self.policy.encode(features, batch["memory"])
        if self.critic is not None and self.memory_size:
            # The critic's memory moves along now, so that later any window can start from a stored state.
            memory = torch.cat([memory, self._critic(features, batch)[1]], -1)
        return on_policy.decide(self.policy.distribution(hidden, batch), memory, self._noise, self.hyperparameters)

    def _critic(self, features: list[Tensor], batch: Batch) -> tuple[Tensor, Tensor]:
        if self.critic is None:
            return self.policy.encode(features, batch["memory"])
        return self.critic(features, batch["memory"][..., self.policy.memory_size :])

    @torch.no_grad()
    def _values(self, batch: Batch) -> dict[str, Tensor]:
        return {"value": self.value.in_reward_units(self._critic(self.policy.inputs(batch), batch)[0])}

    @torch.enable_grad()
    def _gradient_step(self, batch: Batch) -> dict[str, Tensor]:
        features = self.policy.inputs(batch)
        hidden, _ = self.policy.encode(features, batch["memory"])
        loss, metrics = on_policy.policy_loss(self.policy.distribution(hidden, batch), batch, self.hyperparameters)
        value = self.value(hidden if self.critic is None else self._critic(features, batch)[0])
        value_loss = squared_error(value, batch["target"], batch["valid"])
        self.optimiser.minimise(loss + 0.5 * value_loss, batch["learning_rate"])
        return metrics | {"value_loss": value_loss}
