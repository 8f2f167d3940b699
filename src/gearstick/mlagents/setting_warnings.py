"""Warnings about settings that do not suit the game, which shows only once it runs."""

import logging

import numpy as np

from gearstick.acting.collector import Episodes
from gearstick.algorithms import Metrics
from gearstick.core import Stream
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer
from gearstick.training.spec import RunSpec

logger = logging.getLogger(__name__)


class SettingWarnings(Observer):
    """Each warning comes once for each behaviour."""

    def __init__(self, run: RunSpec) -> None:
        self._run = run
        self._ungrouped: set[str] = set()
        self._recurrent: dict[str, int] = {}  # the sequence lengths of those that learn from rollouts

    def on_learner(self, loop: Loop, learner: Learner) -> None:
        table, memory = learner.algorithm.table, learner.settings.network_settings.memory
        if learner.learning and not table.mates:
            self._ungrouped.add(learner.name)
        if self._run.description()["barracuda"]:  # now, rather than at the first export, hours later
            from gearstick.export.unity import warn_of_barracuda

            warn_of_barracuda(learner.algorithm.policy)
        if memory and not learner.algorithm.experience.keeps_rows:
            self._recurrent[learner.name] = memory.sequence_length

    def on_episodes(self, loop: Loop, stream: Stream, episodes: Episodes) -> None:
        if stream.behavior in self._ungrouped and np.count_nonzero(episodes.group_returns):
            self._ungrouped.remove(stream.behavior)
            logger.warning("%s takes group rewards as each agent's own. Only poca shares out credit.", stream.behavior)

    def on_update(self, loop: Loop, learner: Learner, metrics: Metrics) -> None:
        if (length := self._recurrent.get(learner.name)) is None:
            return
        agents = sum(
            np.count_nonzero(each.agents.age) for each in learner.collectors.values() if each.table is not None
        )
        if 2 * learner.settings.hyperparameters.buffer_size < agents * length:
            del self._recurrent[learner.name]
            logger.warning(
                "The %d agents of %s fill buffer_size long before sequence_length, so its memory trains on shorter "
                "sequences. For whole ones, raise buffer_size to %d.",
                agents,
                learner.name,
                agents * length,
            )
