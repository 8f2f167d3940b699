"""Attention over sets whose size changes: the entities of a buffer sensor, or the members of a group."""

import math

import torch
from torch import Tensor, nn

from gearstick.networks.layers import dense, mlp, standardise

HEADS = 4
ENTITY_WIDTH = 128


def attention_std(width: int) -> float:
    """The small initial weights that keep a residual attention block stable (T-Fixup, Huang et al. 2020)."""
    return math.sqrt(0.125 / width)


class SetAttention(nn.Module):
    """Residual self-attention, then the mean over real members. An empty set gives zeros."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inner, std = HEADS * max(width // HEADS, 1), attention_std(width)
        self.query, self.key, self.value = (dense(width, inner, std=std) for _ in range(3))
        self.output = dense(inner, width, std=std)

    def forward(self, members: Tensor, real: Tensor) -> Tensor:
        """members: (B, G, width). real: (B, G), 1 or 0. Returns (B, width)."""
        members = standardise(members)
        query, key, value = (
            layer(members).unflatten(-1, (HEADS, -1)).transpose(1, 2) for layer in (self.query, self.key, self.value)
        )
        scores = query @ key.transpose(2, 3) / math.sqrt(members.shape[-1])
        weights = (scores + 1e6 * (real[:, None, None] - 1)).softmax(-1)  # padding gets no weight
        mixed = standardise(self.output((weights @ value).transpose(1, 2).flatten(2)) + members)
        return (mixed * real[..., None]).sum(1) / (real.sum(1, keepdim=True) + 1e-7)


class EntityEncoder(nn.Module):
    """Summarises the rows of all entity lists, each seen together with the agent's other observations."""

    def __init__(self, row_sizes: list[int], context_size: int) -> None:
        super().__init__()
        std = attention_std(ENTITY_WIDTH)
        self.context = mlp([context_size, ENTITY_WIDTH], std=std) if context_size else None
        joined = ENTITY_WIDTH if context_size else 0
        self.rows = nn.ModuleList(mlp([joined + size, ENTITY_WIDTH], std=std) for size in row_sizes)
        self.attention = SetAttention(ENTITY_WIDTH)

    def forward(self, lists: list[Tensor], context: Tensor | None) -> Tensor:
        """lists: (B, rows, features) each. context: (B, context_size)."""
        # Unity pads with rows of zeros.
        real = torch.cat([1 - ((rows * rows).sum(-1) < 0.01).float() for rows in lists], 1)
        if self.context is not None:
            own = self.context(context)[:, None]
            lists = [torch.cat([own.expand(-1, rows.shape[1], -1), rows], -1) for rows in lists]
        members = torch.cat([embed(rows) for embed, rows in zip(self.rows, lists, strict=True)], 1)
        return self.attention(members, real)
