"""Keeps one glitch of a reward from setting the scale of a critic, which would take hundreds of updates to forget."""

import logging
from collections.abc import Sequence
from functools import reduce

import numpy as np

logger = logging.getLogger(__name__)

# An outlier is this many times the largest ordinary reward, and at least this large.
_FACTOR = 1e4
# While every reward has been 0 there is no scale to judge by.
_OUTLIER_WITHOUT_SCALE = 1e6
# In more updates than this, such rewards are part of the task, and count in full.
_MOST_CLIPPED_UPDATES = 3
_CLIPPED_TO = 10  # times the largest ordinary reward


class RewardOutliers:
    def __init__(self) -> None:
        self._largest = 0.0
        self._clipped_updates = 0

    def clip(self, columns: Sequence[np.ndarray], earned: np.ndarray | slice) -> None:
        """Clip an update's `columns` of rewards in place, if there are outliers among the entries `earned`."""
        if self._clipped_updates == _MOST_CLIPPED_UPDATES:
            return
        sizes = reduce(np.maximum, [abs(column[earned]) for column in columns])
        ordinary = self._largest or float(np.quantile(sizes, 0.9, method="lower"))
        far = sizes >= (_FACTOR * max(ordinary, 1) if ordinary else _OUTLIER_WITHOUT_SCALE)
        self._largest = float(sizes[~far].max(initial=ordinary))
        if not np.count_nonzero(far):
            return
        limit = _CLIPPED_TO * max(self._largest, 1)
        for column in columns:
            column.clip(-limit, limit, out=column)
        self._clipped_updates += 1
        if self._clipped_updates == 1:
            logger.warning(
                "A reward reached a size of %.3g, where the others are at most %.3g, and is learned from as %.3g. "
                "Check the environment. After %d updates with such rewards they count in full, and drown the rest.",
                sizes.max(),
                self._largest,
                limit,
                _MOST_CLIPPED_UPDATES,
            )
