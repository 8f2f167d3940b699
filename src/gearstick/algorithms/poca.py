"""Multi-agent posthumous credit assignment (Cohen et al. 2022): PPO's actor under a critic of the whole group."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.algorithms import on_policy
from gearstick.algorithms.defaults import on_policy_copies, on_policy_defaults
from gearstick.algorithms.reward_outliers import RewardOutliers
from gearstick.compiler.context import Batch, Context, Metrics
from gearstick.core import BehaviorSpec
from gearstick.experience import NO_ROW, Table, with_prefix
from gearstick.maths import explained_variance, generalised_advantages, squared_error
from gearstick.networks import Adam, Policy, ValueHead
from gearstick.networks.critics import critic_inputs, taken
from gearstick.networks.groups import CounterfactualCritic
from gearstick.rewards import Signals
from gearstick.settings import BehaviorSettings, PPOHyperparameters


class POCA(nn.Module):
    default_copies = staticmethod(on_policy_copies)
    tuned_defaults = staticmethod(on_policy_defaults)

    @staticmethod
    def make_policy(spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
        return Policy(spec, settings.network_settings)

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None:
        super().__init__()
        assert isinstance(settings.hyperparameters, PPOHyperparameters)
        self.settings, self.hyperparameters = settings, settings.hyperparameters
        self.table = Table(self.hyperparameters.buffer_size, mates=True)
        self.policy = self.make_policy(spec, settings)
        self.memory_size = self.policy.memory_size
        self.signals = Signals(self.policy, settings, context)
        action_size = spec.layout.choice_count + spec.action_spec.continuous_size
        self.critic = CounterfactualCritic(
            self.policy.inputs.specs, self.memory_size, action_size, settings.network_settings
        )
        self.value = ValueHead(
            self.critic.size, len(self.signals.names), normalize=self.hyperparameters.normalize_returns
        )
        self.to(context.device)
        self.optimiser = Adam(
            [self.policy, nn.ModuleList([self.critic, self.value])], max_grad_norm=self.hyperparameters.max_grad_norm
        )

        self._rng, self._reward_outliers = context.rng, RewardOutliers()
        self._noise = None if settings.network_settings.deterministic else context.generator()
        self._act = context.step(self._decide, "act", batched=True)
        self._evaluate = context.step(self._estimates, "evaluate", batched=True)
        self._score = context.step(partial(on_policy.score_actions, self.policy, self.hyperparameters), "score")
        self._learn = context.step(self._gradient_step, "learn")

    def act(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self._act(batch)

    def update(self, steps: int) -> Metrics | None:
        table = self.table
        if table.transitions < self.hyperparameters.buffer_size:
            return None
        if "extrinsic" in self.signals.names:
            self._reward_outliers.clip(table)
        closed = table["next"] != NO_ROW
        estimates = on_policy.in_chunks(self._evaluate, self._groups_at, table.end)
        states = on_policy.columns_of(table, [*self.policy.columns, *table.bounds])
        self.policy.inputs.observe(states)
        values = estimates["value"]
        returns = self.returns(values)
        self.value.observe(returns[closed])
        columns = states | on_policy.columns_of(table, ("discrete", "continuous"))
        log_prob = on_policy.current_log_probs(self._score, table, columns, self.settings)
        weights = on_policy.importance_weights(log_prob, table["log_prob"])
        columns |= {
            "log_prob": log_prob,
            "advantage": weights * on_policy.standardised((returns - estimates["baseline"]).mean(1), closed),
        }
        columns |= {"target": self.value.targets(returns)}
        scalars = on_policy.schedules(self.hyperparameters, steps / self.settings.max_steps)
        losses = on_policy.run_epochs(self._learn, table, columns, scalars, self.settings, self._rng, self._groups_at)
        means = {
            f"{kind}/{signal}": float(mean)
            for kind, estimate in estimates.items()
            for signal, mean in zip(self.signals.names, estimate[closed].mean(0), strict=True)
        }
        fit = {"explained_variance": explained_variance(values[closed].sum(1), returns[closed].sum(1))}
        return losses | scalars | fit | means

    def returns(self, values: np.ndarray) -> np.ndarray:
        """The group's lambda-returns (rows, S), from its values (rows, S).

        The return of a member that dies goes on along the rows of a mate that lives, its heir: posthumous credit.
        """
        table, rows = self.table, np.arange(self.table.end)
        following, signals = table["next"], self.settings.reward_signals.active()
        rewards, discounts = self.signals.rewards(table, rows), self.signals.discounts(table, rows)
        strengths = np.array([signal.strength * (name == "extrinsic") for name, signal in signals.items()])
        rewards = rewards + table["mates_reward"][following, None] * strengths
        heir = table["mates"].max(1, initial=NO_ROW)[following]
        survived = (following != NO_ROW) & table["terminated"][following] & (heir != NO_ROW)
        discounts = np.where(survived[:, None], [signal.gamma for signal in signals.values()], discounts)
        traces = on_policy.traces(table, self.hyperparameters.lambd, self.settings.time_horizon)
        # The heir may be in mid-step. Then its return holds rewards that the member has had already.
        rewards -= discounts * (survived * table["overlap"][following])[:, None] * strengths
        # And its value dates from before the death, so its return stands in for it.
        traces = np.where(survived & (heir < following), 1.0, traces)
        return values + generalised_advantages(rewards, values, discounts, traces, np.where(survived, heir, following))

    def _groups_at(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """What the critic reads: (..., G, *shape) columns of each agent and its mates."""
        members = np.concatenate([rows[..., None], self.table.get("mates", rows)], -1)
        names = [*self.policy.inputs.columns, *self.table.bounds, "discrete", "continuous"]
        names += ["memory"] if self.memory_size else []
        # Padding repeats the agent's own row, which is sure to hold sane values.
        padded = np.where(members == NO_ROW, rows[..., None], members)
        columns = self.table.gather(names, padded)
        return {f"members.{name}": x for name, x in columns.items()} | {"real": (members != NO_ROW).astype(np.float32)}

    @torch.no_grad()
    def _decide(self, batch: Batch) -> dict[str, Tensor]:
        distribution, memory = self.policy(batch)
        return on_policy.decide(distribution, memory, self._noise, self.hyperparameters)

    def _critic(self, batch: Batch) -> Tensor:
        members = with_prefix(batch, "members.")
        actions = torch.cat(critic_inputs(self.policy, members, taken(members)), -1)
        return self.critic(self.policy.inputs(members), members.get("memory"), actions, batch["real"])

    @torch.no_grad()
    def _estimates(self, batch: Batch) -> dict[str, Tensor]:
        value, baseline = self.value.in_reward_units(self._critic(batch)).unbind()
        return {"value": value, "baseline": baseline}

    @torch.enable_grad()
    def _gradient_step(self, batch: Batch) -> dict[str, Tensor]:
        loss, metrics = on_policy.policy_loss(self.policy(batch)[0], batch, self.hyperparameters)
        value_loss, baseline_loss = (
            squared_error(estimate, batch["target"], batch["valid"])
            for estimate in self.value(self._critic(batch)).unbind()
        )
        self.optimiser.minimise(loss + 0.5 * (value_loss + 0.5 * baseline_loss), batch["learning_rate"])
        return metrics | {"value_loss": value_loss, "baseline_loss": baseline_loss}
