"""Environment parameters: which lesson each one is in, and when it moves on."""

import logging
from collections.abc import Mapping
from itertools import count
from typing import cast

import numpy as np

from gearstick.acting.collector import Episodes
from gearstick.core import Stream
from gearstick.mlagents.status import Status
from gearstick.settings.parameters import CompletionCriteria, Curriculum, Lesson
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer
from gearstick.unity.options import Sampler
from gearstick.unity.players import UnityPlayers

logger = logging.getLogger(__name__)


def seed_samplers(parameters: Mapping[str, Curriculum], run_seed: int) -> None:
    """Give each lesson that has no seed the next one after the run's."""
    seeds = count(run_seed)
    for parameter in parameters.values():
        for lesson in parameter.curriculum:
            if lesson.value.sampler_parameters.seed == -1:
                lesson.value.sampler_parameters.seed = next(seeds)


class _Window:
    """One behaviour's last episodes since any lesson changed."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._paid_singly = self._paid_in_groups = False
        self.clear()

    def clear(self) -> None:
        self.returns = self._group_returns = np.empty(0)
        self.means: dict[str, float | None] = {}

    def add(self, episodes: Episodes) -> None:
        self._paid_singly |= bool(episodes.returns.any())
        self._paid_in_groups |= bool(episodes.group_returns.any())
        self.returns = np.concatenate([self.returns, episodes.returns])[-self._length :]
        # A member that left early has not seen all of its group's return.
        whole = episodes.group_returns[episodes.group_over]
        self._group_returns = np.concatenate([self._group_returns, whole])[-self._length :]
        group = self._group_returns.mean() if len(self._group_returns) else None
        # In a game that pays only groups, a lesson that waited for individual rewards would never end.
        only_groups = self._paid_in_groups and not self._paid_singly
        self.means = {"reward": group if only_groups else self.returns.mean(), "group_reward": group}


class Lessons(Observer):
    """`numbers` holds each parameter's lesson, from 0. `status` says which ones a resumed run had reached."""

    def __init__(self, parameters: Mapping[str, Curriculum], status: Status) -> None:
        self._lessons = {name: parameter.curriculum for name, parameter in parameters.items()}
        self.numbers: dict[str, int] = {}
        for name, lessons in self._lessons.items():
            reached = status[name].get("lesson_num")
            self.numbers[name] = min(max(reached, 0), len(lessons) - 1) if isinstance(reached, int) else 0
        self._smoothed = dict.fromkeys(parameters, 0.0)
        criteria = [c for lessons in self._lessons.values() for each in lessons if (c := each.completion_criteria)]
        self._windows = {
            behavior: _Window(max(1, *(c.min_lesson_length for c in criteria if c.behavior == behavior)))
            for behavior in {c.behavior for c in criteria}
        }
        for name in parameters:
            self._announce(name)

    def values(self) -> dict[str, float | Sampler]:
        """What Unity is to be told."""
        values: dict[str, float | Sampler] = {}
        for name in self.numbers:
            sampler = self._current(name).value
            kind, numbers = sampler.sampler_type, sampler.sampler_parameters.numbers()
            values[name] = numbers[0] if kind == "constant" else Sampler(kind, numbers, sampler.sampler_parameters.seed)
        return values

    def on_episodes(self, loop: Loop, stream: Stream, episodes: Episodes) -> None:
        if stream.behavior in self._windows:
            self._windows[stream.behavior].add(episodes)

    def on_tick(self, loop: Loop) -> None:
        passed = {
            name: criteria
            for name in self.numbers
            if (criteria := self._current(name).completion_criteria)
            and (learner := loop.learners.get(criteria.behavior))
            and self._is_met(name, criteria, learner)
        }
        if not passed:
            return
        for name in passed:
            self.numbers[name] += 1
            self._announce(name)
        for window in self._windows.values():
            window.clear()
        cast(UnityPlayers, loop.env).set_parameters(self.values())
        loop.announce_new_task()
        if any(criteria.require_reset for criteria in passed.values()):
            loop.reset_env()

    def _current(self, name: str) -> Lesson:
        return self._lessons[name][self.numbers[name]]

    def _is_met(self, name: str, criteria: CompletionCriteria, learner: Learner) -> bool:
        window = self._windows[criteria.behavior]
        if len(window.returns) < criteria.min_lesson_length:
            return False
        if criteria.measure == "progress":
            return learner.steps / learner.settings.max_steps > criteria.threshold
        if criteria.measure == "elo":
            return learner.elo is not None and learner.elo > criteria.threshold
        if (mean := window.means.get(criteria.measure)) is None:
            return False
        if criteria.signal_smoothing:
            self._smoothed[name] = 0.25 * self._smoothed[name] + 0.75 * mean
            # Smoothing may only delay: rising from 0, it would pass a negative threshold that was never reached.
            mean = min(mean, self._smoothed[name])
        return mean > criteria.threshold

    def _announce(self, name: str) -> None:
        lesson = self._current(name)
        numbers = ", ".join(f"{number:g}" for number in lesson.value.sampler_parameters.numbers())
        value = numbers if lesson.value.sampler_type == "constant" else f"{lesson.value.sampler_type}({numbers})"
        where = f"is in lesson {lesson.name!r}, and " if len(self._lessons[name]) > 1 else ""
        logger.info("Parameter %r %shas the value %s.", name, where, value)
