import math

import pytest

import gearstick as gs
from gearstick.tuning.task import Outcome, Task

RATE = "hyperparameters.learning_rate"


@pytest.fixture
def tune(tmp_path):
    def tune(env="gearstick/Platform-v0", **arguments):
        usual = {"out": tmp_path / "study", "steps": 200, "envs": 2, "trials": 3, "confirm": 0, "eval_episodes": 2}
        return gs.tune(env, **usual | {"progress": False, "compile": False} | arguments)

    return tune


class Landscape:
    """Stands in for training. A run scores `score(plan)`, by default the log of its rate over the usual one."""

    def __init__(self):
        self.plans, self.stop_at = [], None
        self.score = self.log_of_rate

    def log_of_rate(self, plan):
        return math.log(plan.values.get(RATE, self.usual_rate) / self.usual_rate)

    def run(self, task, plan, keep_going):
        if len(self.plans) == self.stop_at:
            raise KeyboardInterrupt
        self.plans.append(plan)
        self.usual_rate = task.default(RATE)
        if (score := self.score(plan)) is None:
            return Outcome([], 0.0, error="=Diverged")
        for evaluations in (1, 2, 3):
            if not keep_going([score] * evaluations):
                return Outcome([score] * evaluations, 0.0, pruned=True)
        return Outcome([score] * 4, 0.0)


@pytest.fixture
def landscape(monkeypatch):
    landscape = Landscape()
    monkeypatch.setattr(Task, "run", lambda *arguments: landscape.run(*arguments))
    return landscape
