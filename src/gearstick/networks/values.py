"""The last layer of a critic."""

import numpy as np
import torch
from torch import Tensor, nn


class ValueHead(nn.Module):
    """One value for each reward signal.

    With `normalize` it learns standardised returns, whatever the rewards' units, and is rescaled whenever the
    statistics move so that its predictions stay as they were (PopArt, van Hasselt et al. 2016).
    """

    mean: Tensor
    std: Tensor
    rescalings: Tensor
    _SLOWEST_RATE = 0.1

    def __init__(self, width: int, signals: int, *, normalize: bool) -> None:
        super().__init__()
        self.normalize = normalize
        self.output = nn.Linear(width, signals)
        nn.init.zeros_(self.output.bias)
        # Random initial values would be far larger than very small returns.
        initialise = nn.init.zeros_ if normalize else nn.init.xavier_uniform_
        initialise(self.output.weight)
        self.register_buffer("mean", torch.zeros(signals))
        self.register_buffer("std", torch.ones(signals))
        self.register_buffer("rescalings", torch.zeros((), dtype=torch.int64))

    def forward(self, hidden: Tensor) -> Tensor:
        """Values (..., S) on the scale on which they are learned."""
        return self.output(hidden)

    def in_reward_units(self, hidden: Tensor) -> Tensor:
        return self.output(hidden) * self.std + self.mean

    def targets(self, returns: np.ndarray) -> np.ndarray:
        """`returns` (rows, S) on the scale on which values are learned."""
        return ((returns - self.mean.cpu().numpy()) / self.std.cpu().numpy()).astype(np.float32)

    @torch.no_grad()
    def observe(self, returns: np.ndarray) -> None:
        """Move the scale towards that of `returns` (rows, S)."""
        if not self.normalize:
            return
        self.rescalings += 1
        rate = max(1 / int(self.rescalings), self._SLOWEST_RATE)
        seen = torch.from_numpy(returns).to(self.mean.device, torch.float64)
        gap = seen.mean(0) - self.mean
        variance = (1 - rate) * (self.std**2 + rate * gap**2) + rate * seen.var(0, correction=0)
        mean = self.mean + rate * gap
        std = (variance + (1e-4 * mean) ** 2).sqrt().clamp(min=1e-12)
        # At first the head is all zeros, and is better left to start from the mean.
        if self.rescalings > 1:
            self.output.weight.mul_((self.std / std)[:, None])
            self.output.bias.copy_((self.output.bias * self.std + self.mean - mean) / std)
        self.mean.copy_(mean)
        self.std.copy_(std)
