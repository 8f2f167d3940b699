"""Keeps a glitch out of running statistics, where one value of 1e9 would flatten its feature for good.

Such a value still reaches the networks, clipped like any other.
"""

import logging

import numpy as np

logger = logging.getLogger(__name__)

# Nothing this near to the centre is an outlier, however still its feature has been.
SMALLEST_OUTLIER = 100.0
# A feature that has never varied has no scale to judge by.
OUTLIER_WITHOUT_SCALE = 1e6
# Far values are a glitch while they are at most this share of the rows since the first of them.
_RARE = 0.1
_ROWS_TO_CONFIRM_A_GLITCH = 256
_ROWS_TO_CONFIRM_A_CHANGE = 1024


class OutlierFilter:
    """Tells a glitch from a change of scale, which begins alike, by whether the far values keep coming."""

    def __init__(self, name: str, size: int) -> None:
        self._name, self._warned = name, False
        # For each feature, counted from the first far value that is still in doubt.
        self._rows, self._far, self._farthest = np.zeros((3, size))

    def outliers(self, values: np.ndarray, far: np.ndarray) -> np.ndarray:
        """Which of the `far` `values` to leave out. All three are (rows, features), in the order they came."""
        if not (np.count_nonzero(far) or np.count_nonzero(self._rows)):
            return far
        self._rows += (np.logical_or.accumulate(far) | (self._rows > 0)).sum(0)
        self._far += far.sum(0)
        self._farthest = np.maximum(self._farthest, abs(values * far).max(0))
        rare = self._far <= _RARE * self._rows
        glitch = rare & (self._rows >= _ROWS_TO_CONFIRM_A_GLITCH)
        change = ~rare & (self._rows >= _ROWS_TO_CONFIRM_A_CHANGE)
        if glitch.any() and not self._warned:
            self._warned, index = True, glitch.argmax()
            logger.warning(
                "Entry %d of %s reached a size of %.3g, far beyond its other values. It was clipped, and left out of "
                "the statistics that scale it. Check the environment. If it is right, observe a logarithm.",
                index,
                self._name,
                self._farthest[index],
            )
        for tally in (self._rows, self._far, self._farthest):
            tally[glitch | change] = 0
        return far & ~change
