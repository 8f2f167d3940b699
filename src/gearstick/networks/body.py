"""The trunk of every policy and critic: encoders, dense layers, and optional memory."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gearstick.core import ObservationSpec, ObservationType, SpaceError
from gearstick.networks.attention import EntityEncoder
from gearstick.networks.images import image_encoder
from gearstick.networks.layers import LSTM, GoalConditioned, mlp
from gearstick.networks.user_encoder import EncodedSpec, UserEncoder
from gearstick.settings import NetworkSettings


class Encoder(nn.Module):
    """Encodes each feature from `Inputs`, and joins them into one vector of `size`."""

    def __init__(self, specs: Sequence[ObservationSpec], settings: NetworkSettings) -> None:
        super().__init__()
        if not specs:
            raise SpaceError("The agent observes nothing. Give it at least one observation, even a constant.")
        self._ranks = [len(spec.shape) for spec in specs]
        factories = [spec.factory for spec in specs if isinstance(spec, EncodedSpec) and spec.factory]
        self.user = UserEncoder(factories[0]) if factories else None
        self._is_users = [isinstance(spec, EncodedSpec) for spec in specs]
        specs = [spec for spec in specs if not isinstance(spec, EncodedSpec)]
        fixed = [spec for spec in specs if len(spec.shape) != 2]  # vectors and images; the others list entities
        sizes = [spec.shape[0] if len(spec.shape) == 1 else settings.widths[0] for spec in fixed]
        self.fixed = nn.ModuleList(
            nn.Identity()
            if len(spec.shape) == 1
            else image_encoder(spec, settings.vis_encode_type, size, pad=settings.pad_images)
            for spec, size in zip(fixed, sizes, strict=True)
        )
        row_sizes = [spec.shape[1] for spec in specs if len(spec.shape) == 2]
        flagged = any(spec.flagged for spec in specs)
        self.entities = EntityEncoder(row_sizes, sum(sizes), flagged=flagged) if row_sizes else None
        self._goals = [i for i, spec in enumerate(fixed) if spec.observation_type is ObservationType.GOAL_SIGNAL]
        self.size = sum(sizes) + sum(part.size for part in (self.entities, self.user) if part is not None)
        self.goal_size = sum(sizes[i] for i in self._goals)

    def batch_shape(self, features: Sequence[Tensor]) -> torch.Size:
        return features[0].shape[: -self._ranks[0]]

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The encoding (B, size), and those of the goal signals. All batch axes are flattened into B."""
        flat = [(x.flatten(0, -rank - 1), rank) for x, rank in zip(features, self._ranks, strict=True)]
        users = [x for (x, _), is_users in zip(flat, self._is_users, strict=True) if is_users]
        flat = [each for each, is_users in zip(flat, self._is_users, strict=True) if not is_users]
        parts = [layer(x) for layer, x in zip(self.fixed, [x for x, rank in flat if rank != 2], strict=True)]
        goals = [parts[i] for i in self._goals]
        if self.entities is not None:
            context = torch.cat(parts, -1) if parts else None
            parts.append(self.entities([x for x, rank in flat if rank == 2], context))
        if self.user is not None:
            parts.append(self.user(users))
        return torch.cat(parts, -1), goals


class Body(nn.Module):
    """Maps features (..., *shape) to (..., size). With memory the batch is one step (B) or a window (T, B)."""

    def __init__(self, specs: Sequence[ObservationSpec], settings: NetworkSettings) -> None:
        super().__init__()
        self.encoder = Encoder(specs, settings)
        sizes = [self.encoder.size, *settings.widths]
        width, activation = sizes[-1], settings.activation
        conditioned = self.encoder.goal_size > 0 and settings.goal_conditioning_type == "hyper"
        self.layers = mlp(sizes[:-1] if conditioned else sizes, activation)
        self.conditioned = (
            GoalConditioned(sizes[-2], width, self.encoder.goal_size, activation) if conditioned else None
        )
        self.memory_size = settings.memory.memory_size if settings.memory else 0
        self.lstm = LSTM(width, self.memory_size) if self.memory_size else None
        self.size = self.memory_size // 2 if self.memory_size else width  # half of the memory is the LSTM's output

    def forward(self, features: Sequence[Tensor], memory: Tensor) -> tuple[Tensor, Tensor]:
        """memory: (B, memory_size), going in and coming out; zero wide without an LSTM."""
        x, goals = self.encoder(features)
        x = self.layers(x)
        if self.conditioned is not None:
            x = self.conditioned(x, torch.cat(goals, -1))
        if len(batch_shape := self.encoder.batch_shape(features)) > 1:
            x = x.unflatten(0, batch_shape)
        return (x, memory) if self.lstm is None else self.lstm(x, memory)
