import pytest

from gearstick.training.learner import Learner
from tests.training.quick import skip_slow_parts


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    skip_slow_parts(monkeypatch)


@pytest.fixture
def learners(monkeypatch):
    """Those of the runs so far, whose tables can be read."""
    made = []
    monkeypatch.setattr(Learner, "close", lambda learner: made.append(learner))
    return made
