"""What every method of a bandit has. Batches hold "obs.<i>", the limits "mask", "low" and "high", and once an action
has been taken, its halves "discrete" and "scaled". What would be zero wide is left out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gearstick.bandits.parts import Part, known_sizes, parts_of
from gearstick.compiler.context import Batch
from gearstick.core import BehaviorSpec
from gearstick.networks import Body, Inputs
from gearstick.networks.layers import dense, mlp
from gearstick.settings import NetworkSettings


class Network(nn.Module):
    """One layer for the context, and then a layer and `outputs[i]` numbers for each part."""

    def __init__(self, inputs: Inputs, parts: Sequence[Part], outputs: Sequence[int], width: int) -> None:
        super().__init__()
        self.body = Body(inputs.specs, NetworkSettings(hidden_units=[width]))
        self.heads = nn.ModuleList(
            nn.Sequential(mlp([width + known, width]), dense(width, size, gain=0.1))
            for known, size in zip(known_sizes(parts), outputs, strict=True)
        )

    def encode(self, features: Sequence[Tensor]) -> Tensor:
        return self.body(features, torch.zeros(0))[0]

    def forward(self, index: int, state: Tensor, known: Sequence[Tensor]) -> Tensor:
        return self.heads[index](torch.cat([state, *known], -1))

    def squared_weights(self) -> Tensor:
        return torch.stack([weights.square().sum() for weights in self.parameters()]).sum()


class Method(nn.Module, ABC):
    """Rewards are standardised. The learner keeps `count` and `noise` up to date."""

    count: Tensor  # the rewards that it learns from
    noise: Tensor  # the typical error of its guess at a reward that it has not seen
    memory_size = 0  # The exporter asks.

    def __init__(self, spec: BehaviorSpec) -> None:
        super().__init__()
        self.spec, self.parts = spec, parts_of(spec.layout)
        self.inputs = Inputs(spec, NetworkSettings(normalize=True))
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("noise", torch.ones(()))

    @property
    @abstractmethod
    def draws(self) -> int:
        """How many random numbers a choice takes."""

    @abstractmethod
    def greedy(self, batch: Batch) -> dict[str, Tensor]:
        """The best action."""

    @abstractmethod
    def explore(self, batch: Batch) -> dict[str, Tensor]:
        """An action drawn with the uniform numbers "draws", or else the batch's own, and each part's "densities"."""

    @abstractmethod
    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss on a batch with "reward" and "density", and the errors (B,) from which `noise` is measured."""

    def act(self, batch: Batch, generator: None) -> dict[str, Tensor]:
        """`greedy` as the exporter calls a policy. A model has inputs only for the limits that the bandit has met."""
        layout, rows = self.spec.layout, len(batch["obs.0"])
        widest = {
            "mask": torch.ones(layout.choice_count, dtype=torch.bool),
            "low": torch.tensor(layout.low),
            "high": torch.tensor(layout.high),
        }
        return self.greedy({name: side.expand(rows, -1) for name, side in widest.items() if len(side)} | dict(batch))
