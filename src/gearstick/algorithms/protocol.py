"""What training asks of an algorithm, and what it gives one."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from gearstick.core import BehaviorSpec
from gearstick.experience import Table
from gearstick.networks import Policy
from gearstick.runtime import Step
from gearstick.settings import BehaviorSettings

Batch = Mapping[str, Tensor]
Metrics = dict[str, float]


class Context:
    """Where an algorithm computes, and its only source of randomness."""

    def __init__(self, seed: int | np.random.SeedSequence, device: torch.device, *, compile: bool) -> None:
        self.device, self.compile = device, compile
        self.rng = np.random.default_rng(seed)

    def draw_seed(self) -> int:
        return int(self.rng.integers(2**63))

    def generator(self) -> torch.Generator:
        """A new stream of noise. Give each step its own."""
        return torch.Generator(self.device).manual_seed(self.draw_seed())

    def step(self, function: Callable[[Batch], dict[str, Tensor]], name: str, *, batched: bool = False) -> Step:
        return Step(function, compile=self.compile, device=self.device, name=name, batched=batched)


class Algorithm(Protocol):
    """An `nn.Module` whose state dict is everything that a resumed run needs, with the actor under "policy"."""

    policy: Policy
    table: Table
    memory_size: int  # the policy's, plus what a recurrent critic keeps beside it

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, context: Context) -> None: ...

    @staticmethod
    def make_policy(spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
        """The network that acts, which is all that a loaded agent has. Refuses what the algorithm cannot learn."""

    @staticmethod
    def default_copies(steps: int) -> int:
        """How many copies of an environment `train` runs."""

    @staticmethod
    def tuned_defaults(spec: BehaviorSpec, steps: int) -> dict[str, Any]:
        """The settings that `train` puts beneath the user's."""

    def act(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A `decision` for these agents. Any further outputs are stored in their rows."""

    def update(self, steps: int) -> Metrics | None:
        """Learn from the table if that is due. A table that is no ring is emptied after each update."""

    def state_dict(self) -> dict[str, Tensor]: ...
