"""Attention over sets whose size changes: a buffer sensor's entities, a Sequence's items, or a group's members."""

import math

import torch
from torch import Tensor, nn

from gearstick.networks.layers import dense, mlp, standardise

HEADS = 4
ENTITY_WIDTH = 128  # as in ML-Agents, whose checkpoints we read
ITEM_WIDTH = 64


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
    """Summarises the rows of all entity lists, each seen together with the agent's other observations.

    In `flagged` lists, which come from Sequences, the first feature of a row says whether it is real.
    """

    def __init__(self, row_sizes: list[int], context_size: int, *, flagged: bool = False) -> None:
        super().__init__()
        self._flagged, self.size = flagged, ITEM_WIDTH if flagged else ENTITY_WIDTH
        std = attention_std(self.size)
        self.context = mlp([context_size, self.size], std=std) if context_size else None
        joined = self.size if context_size else 0
        self.rows = nn.ModuleList(mlp([joined + size, self.size], std=std) for size in row_sizes)
        self.attention = SetAttention(self.size)

    def forward(self, lists: list[Tensor], context: Tensor | None) -> Tensor:
        """lists: (B, rows, features) each. context: (B, context_size)."""
        real = torch.cat([self._real(rows) for rows in lists], 1)
        if self.context is not None:
            own = self.context(context)[:, None]
            lists = [torch.cat([own.expand(-1, rows.shape[1], -1), rows], -1) for rows in lists]
        members = torch.cat([embed(rows) for embed, rows in zip(self.rows, lists, strict=True)], 1)
        return self.attention(members, real)

    def _real(self, rows: Tensor) -> Tensor:
        if self._flagged:
            return rows[..., 0]
        return 1 - ((rows * rows).sum(-1) < 0.01).float()  # Unity pads with rows of zeros.
