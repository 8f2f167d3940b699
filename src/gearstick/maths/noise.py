"""Exploration noise that lasts. Independent draws cancel out, so they never find what needs a sustained push."""

import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor


class Colour(NamedTuple):
    """Standard normal noise. Parts with these step-to-step `correlations` have the `share` of its variance."""

    correlations: tuple[float, ...]
    share: float

    def draw(self, like: Tensor, parts: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """The noise (B, C), and the next `parts` (B, C for each correlation). Parts are 0 when an episode starts."""
        if not (self.correlations and parts.shape[-1]):
            return normal_like(like, generator), parts
        last = parts.unflatten(-1, (len(self.correlations), -1))
        fresh, kept = normal_like(last, generator), like.new_tensor(self.correlations)[:, None]
        lasting = torch.where(last == 0, fresh, kept * last + (1 - kept * kept).sqrt() * fresh)
        noise = math.sqrt(self.share / len(self.correlations)) * lasting.sum(-2)
        if self.share < 1:
            noise = noise + math.sqrt(1 - self.share) * normal_like(like, generator)
        return noise, lasting.flatten(-2)


WHITE = Colour((), 0.0)
# Equal parts that last about 1, 2, 10 and 50 steps add up to nearly pink noise (Eberhard et al. 2023).
PINK = Colour((0.6, 0.9, 0.98), 0.75)


def normal_like(like: Tensor, generator: Generator) -> Tensor:
    return torch.randn(like.shape, generator=generator, device=like.device)
