"""Multi-agent posthumous credit assignment (Cohen et al. 2022): PPO, under a critic of the whole group."""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.algorithms.estimates import Estimator
from gearstick.algorithms.ppo import PPO, Minibatch, PPOActor, PPOHyperparameters, value_head
from gearstick.compiler.bursts import Rows
from gearstick.compiler.context import Batch, Context
from gearstick.experience import NO_ROW
from gearstick.experience.batches import Array, Columns, Outputs
from gearstick.experience.table import ACTION
from gearstick.maths import Action, generalised_advantages, squared_error
from gearstick.networks import Policy
from gearstick.networks.critics import critic_inputs, taken
from gearstick.networks.groups import CounterfactualCritic
from gearstick.settings import BehaviorSettings


class POCAHyperparameters(PPOHyperparameters):
    has_groups: ClassVar[bool] = True
    refused: ClassVar[dict[str, str]] = {
        "shared_critic": "poca's critic sees the whole group, so it cannot share the actor's body"
    }


class Group(NamedTuple):
    """Each agent and then its mates, along an axis of 1 + G."""

    members: Columns
    real: Array  # 0 on padding


def group_critic(policy: Policy) -> CounterfactualCritic:
    action_size = policy.spec.layout.choice_count + policy.spec.action_spec.continuous_size
    return CounterfactualCritic(policy.inputs.specs, policy.memory_size, action_size, policy.settings)


class POCAEstimator(Estimator):
    """The value of a group of one."""

    sees_group = True

    def __init__(self, policy: Policy, settings: BehaviorSettings) -> None:
        super().__init__(policy, settings)
        self.critic = group_critic(policy)
        self.value = value_head(self.critic.size, settings)

    def forward(self, policy: Policy, batch: Batch, action: Action) -> Tensor:
        features = [x[:, None] for x in policy.inputs(batch)]
        actions = torch.cat(critic_inputs(policy, batch, action), -1)[:, None]
        hidden, _ = self.critic(features, batch["memory"][:, None], actions, torch.ones(len(actions), 1))
        return self.value.in_reward_units(hidden)


class POCA(PPO):
    Hyperparameters = POCAHyperparameters
    estimator = POCAEstimator
    critic: CounterfactualCritic

    @classmethod
    def make_actor(cls, policy: Policy, h: PPOHyperparameters, context: Context) -> PPOActor:
        return PPOActor(policy, h, context, own_critic=False)  # The critic reads the members' memories.

    def _make_critic(self) -> tuple[nn.Module, int]:
        critic = group_critic(self.policy)
        return critic, critic.size

    def _groups_at(self, rows: np.ndarray) -> Group:
        members = np.concatenate([rows[..., None], self.table.get("mates", rows)], -1)
        names = [*self.policy.inputs.columns, *self.table.bounds, *ACTION]
        names += ["memory"] if self.policy.memory_size else []
        # Padding repeats the agent's own row, which is sure to hold sane values.
        padded = np.where(members == NO_ROW, rows[..., None], members)
        real = Rows.stacked((members != NO_ROW).astype(np.float32))
        return Group({name: Rows(self.table[name], padded) for name in names}, real)

    def _encode_group(self, group: Group) -> Tensor:
        """(2, ..., size): for the group's value, and for the agent's baseline."""
        actions = torch.cat(critic_inputs(self.policy, group.members, taken(group.members)), -1)
        return self.critic(self.policy.inputs(group.members), group.members.get("memory"), actions, group.real)

    @torch.no_grad()
    def _estimates(self, steps: Columns, group: Group) -> dict[str, Tensor]:
        value, baseline = self.value.in_reward_units(self._encode_group(group)).unbind()
        return {"value": value, "baseline": baseline}

    def _critic_loss(self, batch: Minibatch, features: list[Tensor], hidden: Tensor) -> tuple[Tensor, Batch]:
        value, baseline = self.value(self._encode_group(batch.group)).unbind()
        value_loss = squared_error(value, batch.target, batch.valid)
        baseline_loss = squared_error(baseline, batch.target, batch.valid)
        return value_loss + 0.5 * baseline_loss, {"value_loss": value_loss, "baseline_loss": baseline_loss}

    def _returns_and_advantages(self, estimates: Outputs) -> tuple[np.ndarray, np.ndarray]:
        returns = self.returns(estimates["value"])
        return returns, returns - estimates["baseline"]

    def returns(self, values: np.ndarray) -> np.ndarray:
        """The group's lambda-returns (rows, S), from its values (rows, S).

        The return of a member that dies goes on along the rows of a mate that lives, its heir: posthumous credit.
        """
        table, rows = self.table, self.experience.rows
        next_row, signals = table["next"], self.settings.reward_signals.active()
        rewards, discounts = self.signals.rewards(table, rows), self.signals.discounts(table, rows)
        strengths = np.array([signal.strength * (name == "extrinsic") for name, signal in signals.items()])
        rewards = rewards + table["mates_reward"][next_row, None] * strengths
        heir = table["mates"].max(1, initial=NO_ROW)[next_row]
        survived = (next_row != NO_ROW) & table["terminated"][next_row] & (heir != NO_ROW)
        discounts = np.where(survived[:, None], [signal.gamma for signal in signals.values()], discounts)
        traces = self.experience.traces(self.hyperparameters.lambd)
        # The heir may be in mid-step. Then its return holds rewards that the member has had already.
        rewards -= discounts * (survived * table["overlap"][next_row])[:, None] * strengths
        # And its value dates from before the death, so its return stands in for it.
        traces = np.where(survived & (heir < next_row), 1.0, traces)
        return values + generalised_advantages(rewards, values, discounts, traces, np.where(survived, heir, next_row))
