"""What a learner needs in order to compute."""

from collections.abc import Callable, Mapping
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor

from gearstick.compiler.step import CompiledStep

Batch = Mapping[str, Tensor]
Metrics = dict[str, float]


class Context:
    """Where an algorithm computes, and its only source of randomness."""

    def __init__(self, seed: int | np.random.SeedSequence, device: torch.device, *, compile: bool) -> None:
        self.device, self.compile = device, compile
        self.rng = np.random.default_rng(seed)
        self._steps: WeakSet[CompiledStep] = WeakSet()
        self._said: set[str] = set()

    def draw_seed(self) -> int:
        return int(self.rng.integers(2**63))

    def spawn_seed(self) -> int:
        """A seed that leaves what `rng` draws next as it was."""
        return int(self.rng.spawn(1)[0].integers(2**63))

    def generator(self) -> torch.Generator:
        """A new stream of noise. Give each step its own."""
        return torch.Generator(self.device).manual_seed(self.draw_seed())

    def step(self, function: Callable[[Batch], dict[str, Tensor]], name: str, *, batched: bool = False) -> CompiledStep:
        step = CompiledStep(
            function,
            compile=self.compile,
            device=self.device,
            name=name,
            batched=batched,
            seed=self.spawn_seed(),
            said=self._said,
        )
        self._steps.add(step)
        return step

    def close(self) -> None:
        """Close every step that was made here."""
        for step in self._steps:
            step.close()
