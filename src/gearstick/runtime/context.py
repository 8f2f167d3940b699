"""What a learner needs in order to compute."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from gearstick.runtime.step import Step

Batch = Mapping[str, Tensor]
Metrics = dict[str, float]


class Context:
    """Where an algorithm computes, and its only source of randomness. A copy that only acts is not `learning`."""

    def __init__(
        self, seed: int | np.random.SeedSequence, device: torch.device, *, compile: bool, learning: bool = True
    ) -> None:
        self.device, self.compile, self.learning = device, compile, learning
        self.rng = np.random.default_rng(seed)

    def draw_seed(self) -> int:
        return int(self.rng.integers(2**63))

    def generator(self) -> torch.Generator:
        """A new stream of noise. Give each step its own."""
        return torch.Generator(self.device).manual_seed(self.draw_seed())

    def step(self, function: Callable[[Batch], dict[str, Tensor]], name: str, *, batched: bool = False) -> Step:
        return Step(function, compile=self.compile, device=self.device, name=name, batched=batched)
