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
        return ((returns - self.mean.numpy(force=True)) / self.std.numpy(force=True)).astype(np.float32)

    @torch.no_grad()
    def observe(self, returns: np.ndarray) -> None:
        """Move the scale towards that of `returns` (rows, S)."""
        if not self.normalize:
            return
        # In NumPy, whose calls cost a fraction of PyTorch's.
        rescalings = int(self.rescalings) + 1
        rate = max(1 / rescalings, self._SLOWEST_RATE)
        old_mean, old_std = self.mean.numpy(force=True), self.std.numpy(force=True)
        seen = returns.astype(np.float64, order="F")
        gap = seen.mean(0) - old_mean
        variance = (1 - rate) * (old_std**2 + rate * gap**2) + rate * seen.var(0)
        mean = old_mean + rate * gap
        std = np.maximum(np.sqrt(variance + (1e-4 * mean) ** 2), 1e-12)
        # At first the head is all zeros, and is better left to start from the mean.
        if rescalings > 1:
            weight, bias = self.output.weight, self.output.bias
            weight.copy_(torch.from_numpy(weight.numpy(force=True) * (old_std / std)[:, None]))
            bias.copy_(torch.from_numpy((bias.numpy(force=True) * old_std + old_mean - mean) / std))
        self.rescalings.fill_(rescalings)
        self.mean.copy_(torch.from_numpy(mean))
        self.std.copy_(torch.from_numpy(std))
