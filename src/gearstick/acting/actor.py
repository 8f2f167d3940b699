"""All that acting needs: a policy, a way to explore, and memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.compiler.context import Batch, Context
from gearstick.core import Env
from gearstick.maths import Action, HybridDistribution
from gearstick.networks import Policy, decision


class Actor:
    """Samples from a policy or, if `deterministic`, takes its likeliest action."""

    def __init__(self, policy: Policy, context: Context, *, deterministic: bool) -> None:
        self.policy, self.spec = policy.to(context.device), policy.spec
        self.memory_size = policy.memory_size
        self.generator = None if deterministic else context.generator()
        self._act = context.step(partial(policy.act, generator=self.generator), "act", batched=True)

    def __call__(self, batch: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A `decision` for these agents. Any further outputs are stored in their rows."""
        return self._act(batch)

    def answer(self, batch: Mapping[str, np.ndarray], agent_id: np.ndarray) -> dict[str, np.ndarray]:
        """The same, for a collector. An actor that searches needs to know whose environments to copy."""
        return self(batch)

    def enter(self, env: Env) -> None:
        """From now on the agents are those of `env`."""

    def tensors(self) -> dict[str, Tensor]:
        """All that acting reads, as the live tensors."""
        return self.policy.state_dict(prefix="policy.")

    def weights(self) -> dict[str, np.ndarray]:
        """A copy of `tensors`, which an actor of the same kind can `load`."""
        return {name: tensor.numpy(force=True).copy() for name, tensor in self.tensors().items()}

    def load(self, weights: Mapping[str, np.ndarray]) -> None:
        for name, tensor in self.tensors().items():
            tensor.copy_(torch.tensor(weights[name]))


@dataclass
class Memory:
    """What an agent carries from one decision to the next. Each part is (B, size), and may be 0 wide.

    The table's "memory" column holds the parts side by side, in this order. All are zero when an episode starts.
    """

    policy: Tensor
    critic: Tensor
    noise: Tensor  # the last exploration noise, where that is correlated


Explore = Callable[[HybridDistribution, Memory], Action]


class ExploringActor(Actor):
    """Acts for an algorithm that keeps more than the policy's memory, or that has its own way to `explore`.

    `critic` maps features and its memory to an encoding and its next memory. If it is recurrent it runs while
    acting, so that later any window of steps can start from a stored state.
    """

    def __init__(
        self,
        policy: Policy,
        context: Context,
        critic: nn.Module | None = None,
        noise_size: int = 0,
        *,
        deterministic: bool | None = None,
    ) -> None:
        deterministic = policy.settings.deterministic if deterministic is None else deterministic
        super().__init__(policy, context, deterministic=deterministic)
        self._critic = critic.to(context.device) if critic and policy.memory_size else None
        self._sizes = [policy.memory_size, policy.memory_size if critic else 0, noise_size]
        self.memory_size = sum(self._sizes)
        self._act = context.step(partial(self.decide, self.explore), "act", batched=True)

    def explore(self, distribution: HybridDistribution, memory: Memory) -> Action:
        """The action to take. It may replace `memory.noise`."""
        return distribution.greedy() if self.generator is None else distribution.sample(self.generator)

    def further_outputs(self, distribution: HybridDistribution, action: Action) -> dict[str, Tensor]:
        """Columns to store with the action."""
        return {}

    def memory(self, batch: Batch) -> Memory:
        return Memory(*batch["memory"].split(self._sizes, -1))

    @torch.no_grad()
    def decide(self, explore: Explore, batch: Batch) -> dict[str, Tensor]:
        features, memory = self.policy.inputs(batch), self.memory(batch)
        hidden, memory.policy = self.policy.encode(features, memory.policy)
        if self._critic:
            _, memory.critic = self._critic(features, memory.critic)
        distribution = self.policy.distribution(hidden, batch)
        action = explore(distribution, memory)
        next_memory = torch.cat([memory.policy, memory.critic, memory.noise], -1)
        return decision(distribution, action, next_memory) | self.further_outputs(distribution, action)

    def tensors(self) -> dict[str, Tensor]:
        return super().tensors() | (self._critic.state_dict(prefix="critic.") if self._critic else {})
