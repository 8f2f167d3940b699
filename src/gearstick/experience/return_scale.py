"""Puts the returns of replay on one scale."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.experience.persistence import RAREST_ENDING, Persistence
from gearstick.maths.atoms import REACH

_FURTHEST_ERROR = 0.8 * REACH
_ROOM = 2.0  # for the returns of a better policy than those that filled the replay


class ReturnScale(nn.Module):
    """Critics learn (return - offset) / scale, which is the same problem whatever the rewards' units.

    The offset (S) is the best constant estimate of the return, and the scale is the size of that estimate's errors.
    All signals share it, so that they keep their relative strength.

    A categorical critic needs whole returns to fit its atoms. So `for_atoms`, the scale is the size that the errors
    would add up to if each lasted to the horizon, unless `persistence` has found real returns to be much smaller. It
    always leaves room for the largest single error.
    """

    moments: Tensor
    count: Tensor
    _SLOWEST_RATE = 0.005

    def __init__(self, signals: int, *, for_atoms: bool = False) -> None:
        super().__init__()
        self._for_atoms = for_atoms
        self.persistence = Persistence()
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
        squares = (error * error).reshape(len(weights), -1)
        if self._for_atoms:
            usual = np.maximum(mean_ending, RAREST_ENDING)
            # An error that ends its episode cannot last.
            lasting = squares / (usual * np.maximum(ending.reshape(squares.shape), usual))
            square_error += rate * (np.minimum(weights @ lasting, _ROOM**2 * self.persistence.variance) - square_error)
            np.maximum(square_error, (squares * (weights > 0)[:, None]).max(0) / _FURTHEST_ERROR**2, out=square_error)
        else:
            square_error += rate * (weights @ squares - square_error)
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
    return mean_reward / np.maximum(mean_ending, RAREST_ENDING)


def _scale(moments: np.ndarray) -> float:
    mean_reward, _, square_error = moments
    # The floor keeps the rounding of a constant reward from being magnified into a signal.
    variances = square_error + (1e-3 * mean_reward) ** 2
    return math.sqrt(variances.sum() / len(variances)) or 1.0
