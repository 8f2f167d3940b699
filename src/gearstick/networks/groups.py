"""Critics that see a whole group. G counts an agent's mates, of whom there may be any number."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gearstick.core import ObservationSpec
from gearstick.networks.attention import HEADS
from gearstick.networks.body import Encoder
from gearstick.networks.layers import ACTIVATIONS, dense, mlp
from gearstick.settings import NetworkSettings


class MatesAttention(nn.Module):
    """Reads each mate beside the agent itself, and pools them by additive attention (Bahdanau et al. 2015).

    Only the agent asks, so the cost is linear in G. Without mates the result is zeros.
    """

    head_of_unit: Tensor

    def __init__(self, own_size: int, mate_size: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.size = settings.widths[0]
        self.from_own, self.from_mate = dense(own_size, self.size), dense(mate_size, self.size)
        self.activation = ACTIVATIONS[settings.activation]()
        self.score = dense(self.size, HEADS, gain=0.1)
        self.count = nn.Parameter(torch.zeros(self.size))
        self.register_buffer("head_of_unit", torch.eye(HEADS)[:, torch.arange(self.size) % HEADS], persistent=False)

    def forward(self, own: Tensor, mates: Tensor, real: Tensor) -> Tensor:
        """own: (B, own_size). mates: (B, G, mate_size). real: (B, G), 1 or 0. Returns (B, size)."""
        real = real[..., None]
        pairs = self.activation(self.from_mate(mates) + self.from_own(own)[:, None])
        weights = (self.score(pairs) + 1e6 * (real - 1)).softmax(1) * real
        pooled = (pairs * (weights @ self.head_of_unit)).sum(1)
        # A weighted mean alone would hide how many there are.
        return pooled + (1 + real.sum(1)).log() * self.count


class CounterfactualCritic(nn.Module):
    """One network that values a group twice: by what its members see, and knowing also what the agent's mates do.

    It has no memory of its own, but reads that of each member's policy, which stays right as members come and go.
    """

    def __init__(
        self, specs: Sequence[ObservationSpec], memory_size: int, action_size: int, settings: NetworkSettings
    ) -> None:
        super().__init__()
        self.encoder = Encoder(specs, settings)
        state_size = self.encoder.size + memory_size
        first, *later = settings.widths
        self.own = mlp([state_size, first], settings.activation)
        self.seeing = MatesAttention(state_size, state_size, settings)
        self.acting = MatesAttention(state_size, state_size + action_size, settings)
        sizes = [first + self.seeing.size, *(later or [first])]
        self.layers, self.size = mlp(sizes, settings.activation), sizes[-1]

    def forward(self, features: Sequence[Tensor], memory: Tensor | None, actions: Tensor, real: Tensor) -> Tensor:
        """The agent, then its mates. features: (..., 1 + G, *shape) each. memory, actions: (..., 1 + G, size).

        real: (..., 1 + G), 1 or 0. Returns (2, ..., size): for the group's value, and for the agent's baseline.
        """
        batch_shape, real = real.shape[:-1], real.flatten(0, -2)
        states = self.encoder(features)[0].unflatten(0, real.shape)
        if memory is not None:
            states = torch.cat([states, memory.flatten(0, -3)], -1)
        own, mates, real = states[:, 0], states[:, 1:], real[:, 1:]
        if real.shape[1]:
            acting = torch.cat([mates, actions.flatten(0, -3)[:, 1:]], -1)
            views = torch.stack([self.seeing(own, mates, real), self.acting(own, acting, real)])
        else:
            views = own.new_zeros((1, len(own), self.seeing.size))
        hidden = self.layers(torch.cat([self.own(own).expand(len(views), -1, -1), views], -1))
        return hidden.unflatten(1, batch_shape).expand(2, *batch_shape, self.size)


class MatesView(nn.Module):
    """What a critic makes of the observations and actions of its mates of one behaviour."""

    def __init__(
        self, specs: Sequence[ObservationSpec], action_size: int, state_size: int, settings: NetworkSettings
    ) -> None:
        super().__init__()
        self.encoder = Encoder(specs, settings)
        self.attention = MatesAttention(state_size, self.encoder.size + action_size, settings)

    def forward(self, state: Tensor, features: Sequence[Tensor], actions: Tensor, real: Tensor) -> Tensor:
        """state: (M, size). features: (M × G, *shape) each. actions: (M × G, size). real: (M, G)."""
        mates = torch.cat([self.encoder(features)[0], actions], -1)
        return self.attention(state, mates.unflatten(0, real.shape), real)
