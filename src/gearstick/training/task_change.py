"""Fine-tuning starts gently, to keep the policy. If that policy turns out to fail here, there is little to keep."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gearstick.algorithms import Metrics
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer

logger = logging.getLogger(__name__)

_FEWEST_EPISODES, _MOST_EPISODES = 20, 100


def is_far_worse(returns: Sequence[float] | np.ndarray, earlier: Sequence[float] | np.ndarray) -> bool:
    """Whether three quarters of `returns` lie below nine tenths of the `earlier` ones."""
    return bool(np.quantile(returns, 0.75) < np.quantile(earlier, 0.1))


class TaskChange(Observer):
    """Judges each behaviour once, by its first episodes, and gives it the usual hyperparameters if they went badly."""

    def __init__(self) -> None:
        self._waiting: dict[str, tuple[Sequence[float], Mapping[str, Any], int]] = {}

    def watch(self, behavior: str, earlier: Sequence[float], usual: Mapping[str, Any], agents: int) -> None:
        """`earlier` are the last returns of the source's training."""
        # Failures end first, so each agent must have had the time for a whole episode.
        episodes = min(max(2 * agents, _FEWEST_EPISODES), _MOST_EPISODES)
        if usual and len(earlier) >= _FEWEST_EPISODES:
            self._waiting[behavior] = earlier, usual, episodes

    def on_update(self, loop: Loop, learner: Learner, metrics: Metrics) -> None:
        if learner.name not in self._waiting:
            return
        earlier, usual, episodes = self._waiting[learner.name]
        if len(returns := learner.statistics.recent_returns) < episodes:
            return
        del self._waiting[learner.name]
        if is_far_worse(returns, earlier):
            logger.info(
                "%s earns %.4g where it earned %.4g, so the task has changed. It now learns and explores at full pace.",
                *(learner.name, np.mean(returns), np.mean(earlier)),
            )
            for key, value in usual.items():
                setattr(learner.settings.hyperparameters, key, value)
