"""Puts the returns of replay on one scale."""

import math

import numpy as np
import torch
from torch import Tensor, nn


class ReturnScale(nn.Module):
    """Critics learn (return - offset) / scale, which is the same problem whatever the rewards' units.

    The offset (S) is the best constant estimate of the return, and the scale is the size of that estimate's errors.
    All signals share it, so that they keep their relative strength.
    """

    moments: Tensor
    count: Tensor
    _SLOWEST_RATE = 0.005

    def __init__(self, signals: int) -> None:
        super().__init__()
        self.register_buffer("moments", torch.zeros(3, signals, dtype=torch.float64))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.offset, self.scale = np.zeros(signals), 1.0

    def standardise(self, reward: np.ndarray, discount: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """Take in `reward` and `discount` (..., S) where `valid`, and give the rewards whose returns are standard."""
        count = int(self.count) + 1
        rate = max(1 / count, self._SLOWEST_RATE)
        mean_reward, mean_ending, square_error = moments = self.moments.numpy(force=True).copy()
        weights, ending = valid.ravel() / max(np.count_nonzero(valid), 1), 1 - discount
        mean_reward += rate * (weights @ reward.reshape(len(weights), -1) - mean_reward)
        mean_ending += rate * (weights @ ending.reshape(len(weights), -1) - mean_ending)
        self.offset = _offset(moments)
        error = reward - self.offset * ending
        square_error += rate * (weights @ (error * error).reshape(len(weights), -1) - square_error)
        self.count.fill_(count)
        self.moments.copy_(torch.from_numpy(moments))
        self.scale = _scale(moments)
        return (error / self.scale).astype(np.float32)

    def in_reward_units(self, values: np.ndarray) -> np.ndarray:
        """A critic's `values` (..., S) as returns. It needs only the state dict."""
        moments = self.moments.numpy(force=True)
        return _offset(moments) + _scale(moments) * values


def _offset(moments: np.ndarray) -> np.ndarray:
    mean_reward, mean_ending, _ = moments
    return mean_reward / np.maximum(mean_ending, 1e-3)


def _scale(moments: np.ndarray) -> float:
    mean_reward, _, square_error = moments
    # The floor keeps the rounding of a constant reward from being magnified into a signal.
    variances = square_error + (1e-3 * mean_reward) ** 2
    return math.sqrt(variances.sum() / len(variances)) or 1.0
