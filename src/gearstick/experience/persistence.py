"""Whether a step's reward says much about those to come, as in running, or they cancel out, as noise does."""

import math

import numpy as np

RAREST_ENDING = 1e-3  # so a horizon is at most 1,000 steps long
_SLOWEST_RATE = 0.1
_LONGEST_TARGET = 3


class Persistence:
    """Measured along paths through replay. It is not saved, as a resumed run soon finds it again."""

    def __init__(self) -> None:
        # For each signal: the squares of the errors' sums, the most that those could be, and of the horizon covered.
        self._sums, self._count = np.zeros((3, 1)), 0
        self._steps_left = 0.0  # of an episode, from a step drawn at random

    def follow(self, error: np.ndarray, discount: np.ndarray, valid: np.ndarray) -> None:
        """error: a reward, less its part of the mean return. Like discount, it is (steps, paths, S)."""
        weights = valid[..., None] * np.concatenate([np.ones_like(discount[:1]), discount[:-1].cumprod(0)])
        ending = np.maximum(1 - discount.astype(np.float64), RAREST_ENDING)
        covered = (weights * ending).sum(0)
        sums = np.stack([(weights * error).sum(0) ** 2, covered * (weights * error**2 / ending).sum(0), covered**2])
        self._count += 1
        rate = max(1 / self._count, _SLOWEST_RATE)
        self._sums = self._sums + rate * (sums.sum(1) - self._sums)
        self._steps_left += rate * (valid.sum(0).mean() - self._steps_left)

    @property
    def variance(self) -> np.ndarray:
        """(S,): of returns, if each path went on to the horizon as it began. Infinite until it is known."""
        found, _, covered = self._sums
        return np.divide(found, covered, out=np.full_like(found, np.inf), where=covered > 0)

    @property
    def n_step(self) -> int:
        """How many rewards a target should sum.

        A longer target judges a step by what an older policy did next, which holds a policy to its habits. It pays only
        where single rewards mislead: it is the factor by which their sums fall short of the most that they could be.
        In a short episode a few steps are most of what follows, so it adds at most a tenth of what is left.
        """
        found, most, _ = self._sums.sum(1)
        shortfall = math.sqrt(most / found) if found > 0 else 1
        return max(int(min(shortfall, 1 + self._steps_left / 10, _LONGEST_TARGET)), 1)
