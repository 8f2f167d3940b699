"""Keeps one glitch of a reward from setting the scale of a critic, which would take hundreds of updates to forget."""

import logging

import numpy as np

from gearstick.experience import NO_ROW, Table

logger = logging.getLogger(__name__)

# An outlier is this many times the largest ordinary reward, and at least this large.
_FACTOR = 1e4
# While every reward has been 0 there is no scale to judge by.
_OUTLIER_WITHOUT_SCALE = 1e6
# In more rollouts than this, such rewards are part of the task, and count in full.
_MOST_CLIPPED_ROLLOUTS = 3
_CLIPPED_TO = 10  # times the largest ordinary reward


class RewardOutliers:
    def __init__(self) -> None:
        self._largest = 0.0
        self._clipped_rollouts = 0

    def clip(self, table: Table) -> None:
        """Clip the outliers among a rollout's rewards, in place."""
        if self._clipped_rollouts == _MOST_CLIPPED_ROLLOUTS:
            return
        reached = table["next"][table["next"] != NO_ROW]
        columns = [table[name] for name in ("reward", "mates_reward", "overlap") if name in table.columns]
        sizes = np.max([abs(column[reached]) for column in columns], axis=0)
        ordinary = self._largest or float(np.quantile(sizes, 0.9, method="lower"))
        far = sizes >= (_FACTOR * max(ordinary, 1) if ordinary else _OUTLIER_WITHOUT_SCALE)
        self._largest = float(sizes[~far].max(initial=ordinary))
        if not far.any():
            return
        limit = _CLIPPED_TO * max(self._largest, 1)
        for column in columns:
            column.clip(-limit, limit, out=column)
        self._clipped_rollouts += 1
        if self._clipped_rollouts == 1:
            logger.warning(
                "A reward reached a size of %.3g, where the others are at most %.3g, and is learned from as %.3g. "
                "Check the environment. After %d updates with such rewards they count in full, and drown the rest.",
                sizes.max(),
                self._largest,
                limit,
                _MOST_CLIPPED_ROLLOUTS,
            )
