"""Critics that see a whole group. G counts its members."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gearstick.core import ObservationSpec
from gearstick.networks.attention import SetAttention, attention_std
from gearstick.networks.body import Encoder
from gearstick.networks.layers import ACTIVATIONS, dense, mlp
from gearstick.settings import NetworkSettings


class CounterfactualCritic(nn.Module):
    """One network that judges a group twice: by what its members see, and knowing also what the mates do.

    It has no memory of its own. It reads each member's, which a critic's could not match as members come and go.
    """

    def __init__(
        self, specs: Sequence[ObservationSpec], memory_size: int, action_size: int, settings: NetworkSettings
    ) -> None:
        super().__init__()
        width, activation = settings.hidden_units, settings.activation
        self.encoder = Encoder(specs, settings)
        self.seeing = mlp([self.encoder.size + memory_size, width], activation)
        self.acting = mlp([self.encoder.size + memory_size + action_size, width], activation)
        self.attention = SetAttention(width)
        self.layers = mlp([width] * (1 + max(settings.num_layers, 1)), activation, std=attention_std(width))
        self.size = width + 1

    def forward(self, features: Sequence[Tensor], memory: Tensor | None, actions: Tensor, real: Tensor) -> Tensor:
        """features: (..., G, *shape) each. memory, actions: (..., G, size). real: (..., G), 1 or 0.

        Returns (2, ..., size): for the group's value, and for the baseline of the first member.
        """
        batch_shape, members = real.shape[:-1], real.shape[-1]
        real = real.reshape(-1, members)
        state = self.encoder(features)[0].unflatten(0, real.shape)
        if memory is not None:
            state = torch.cat([state, memory.flatten(0, -3)], -1)
        views = self.seeing(state)
        if members > 1:
            mates = self.acting(torch.cat([state, actions.flatten(0, -3)], -1)[:, 1:])
            views, real = torch.cat([views, torch.cat([views[:, :1], mates], 1)]), torch.cat([real, real])
        # Attention takes a mean, which hides how many members there are.
        count = real.sum(-1, keepdim=True).clamp(min=1).log()
        hidden = torch.cat([self.layers(self.attention(views, real)), count], -1)
        return hidden.reshape(-1, *batch_shape, self.size).expand(2, *batch_shape, self.size)


class MatesView(nn.Module):
    """What a critic makes of its mates of one behaviour, however many: each is read beside the agent's own state."""

    def __init__(
        self, specs: Sequence[ObservationSpec], action_size: int, state_size: int, settings: NetworkSettings
    ) -> None:
        super().__init__()
        self.encoder = Encoder(specs, settings)
        width = settings.hidden_units
        self.from_state, self.from_mate = dense(state_size, width), dense(self.encoder.size, width)
        self.from_action = dense(action_size, width)
        self.activation = ACTIVATIONS[settings.activation]()

    def forward(self, state: Tensor, features: Sequence[Tensor], actions: Tensor, real: Tensor) -> Tensor:
        """state: (M, size). features: (M × G, *shape) each. actions: (M × G, size). real: (M, G). Gives (M, width)."""
        mates = (self.from_mate(self.encoder(features)[0]) + self.from_action(actions)).unflatten(0, real.shape)
        pairs = self.activation(mates + self.from_state(state)[:, None])
        return (pairs * real[..., None]).sum(1) / real.sum(1, keepdim=True).clamp(min=1).sqrt()
