"""What the callback of `train` sees, and the observer that calls it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gearstick.algorithms import Metrics
from gearstick.api.agent import Agent
from gearstick.core import GearstickError
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer

# The key of a report's way to make its agent. It is no field, so that a report compares and prints as plain data.
_MAKER = "_make_agent"


@dataclass(frozen=True)
class TrainingReport:
    """What a callback gets after each update and each evaluation.

    `metrics` has the latest value of each column of metrics.csv. "return" is the mean of the last 100 episodes.
    """

    steps: int
    metrics: dict[str, float]
    behavior: str

    @cached_property
    def agent(self) -> Agent:
        """A copy of the agent as it stands. It is made when first asked for, which must be within the callback."""
        if _MAKER not in vars(self):
            raise GearstickError("Training has moved on from this report. Read report.agent inside the callback.")
        return vars(self)[_MAKER]()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != _MAKER}


Callback = Callable[[TrainingReport], object]


class CallbackObserver(Observer):
    def __init__(self, callback: Callback, make_agent: Callable[[list[Learner]], Agent]) -> None:
        self._callback, self._make_agent = callback, make_agent
        self._updates: dict[str, Metrics] = {}  # each behaviour's latest
        self._reported: dict[str, tuple[int, int]] = {}  # the steps and the evaluations that it was last told of

    def on_update(self, loop: Loop, learner: Learner, metrics: Metrics) -> None:
        self._updates[learner.name] = metrics
        self._report(loop, learner)

    def on_evaluation(self, loop: Loop, score: float) -> None:
        for learner in loop.learners.values():
            if self._reported.get(learner.name) != (learner.steps, loop.evaluations):
                self._report(loop, learner)

    def _report(self, loop: Loop, learner: Learner) -> None:
        metrics = learner.statistics.latest | loop.timings(learner) | self._updates.get(learner.name, {})
        metrics |= learner.standing
        if (recent := learner.statistics.recent_return) is not None:
            metrics["return"] = recent
        self._reported[learner.name] = learner.steps, loop.evaluations
        report = TrainingReport(learner.steps, metrics, learner.name)
        vars(report)[_MAKER] = lambda: self._make_agent(list(loop.learners.values()))
        try:
            answer = self._callback(report)
        finally:
            del vars(report)[_MAKER]  # A report that is kept must not keep the whole run alive.
        loop.stopping |= answer is not None and not answer
