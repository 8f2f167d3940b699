from types import SimpleNamespace

import numpy as np
import pytest

from gearstick.acting.collector import Episodes
from gearstick.core import Stream
from gearstick.mlagents.curriculum import Lessons
from gearstick.settings.parameters import Curriculum
from tests.learn.project import curriculum


class Course:
    """Parameters of three lessons each, and behaviours A and B whose results the test makes up."""

    def __init__(self, reached=(), **criteria):
        parameters = {name: Curriculum.model_validate(curriculum([1, 2, 3], **each)) for name, each in criteria.items()}
        self.resets, self.sent = 0, []
        self.lessons = Lessons(parameters, {name: {"lesson_num": dict(reached).get(name)} for name in parameters})
        self.env = SimpleNamespace(set_parameters=self.sent.append)
        self.learners = {name: SimpleNamespace(steps=0, settings=SimpleNamespace(max_steps=1000)) for name in "AB"}

    def announce_new_task(self):
        pass

    def reset_env(self):
        self.resets += 1

    def tick(self, returns=(), behavior="A", group=0.0, group_over=True):
        if len(returns):
            like = np.ones(len(returns))
            episodes = Episodes(None, np.array(returns, float), group * like, like, like == group_over)
            self.lessons.on_episodes(self, Stream(behavior), episodes)
        self.lessons.on_tick(self)
        return list(self.lessons.numbers.values())


def on_reward(threshold, **more):
    return {"behavior": "A", "threshold": threshold, "signal_smoothing": False} | more


def test_progress_fires_on_the_first_tick_beyond_its_threshold_and_one_lesson_at_a_time():
    course = Course(x={"behavior": "A", "measure": "progress", "threshold": 0.7, "require_reset": True})
    course.learners["A"].steps = 700
    assert course.tick() == [0]
    course.learners["A"].steps = 701
    assert [course.tick(), course.tick(), course.tick()] == [[1], [2], [2]]
    assert (course.sent, course.resets) == ([{"x": 2}, {"x": 3}], 2)


def test_progress_also_waits_for_its_episodes():
    course = Course(x={"behavior": "A", "measure": "progress", "min_lesson_length": 2})
    course.learners["A"].steps = 1
    assert [course.tick([0]), course.tick([0], "B"), course.tick([0]), course.tick([0])] == [[0], [0], [1], [1]]


def test_reward_is_the_mean_over_the_longest_lesson_length_that_names_the_behaviour():
    course = Course(x=on_reward(5, min_lesson_length=1), y=on_reward(99, min_lesson_length=3))
    assert course.tick([-100, 3, 6]) == [0, 0]
    assert course.tick([6]) == [0, 0]  # 5 is not above 5
    assert course.tick([3.1]) == [1, 0]
    assert course.resets == 0


def test_any_advance_empties_every_window_and_sends_every_parameter():
    course = Course(x=on_reward(0), y=on_reward(0, behavior="B", min_lesson_length=2))
    assert [course.tick([1], "B"), course.tick([1]), course.tick([1], "B")] == [[0, 0], [1, 0], [1, 0]]
    assert course.tick([1], "B") == [1, 1]
    assert course.sent == [{"x": 2, "y": 1}, {"x": 2, "y": 2}]


def test_smoothing_delays_a_lesson_but_never_ends_one_early():
    course = Course(x={"behavior": "A", "threshold": 0.95}, y={"behavior": "B", "threshold": -8})
    assert course.tick([-10], "B") == [0, 0]  # smoothed: -7.5
    assert [course.tick([1]), course.tick(), course.tick()] == [[0, 0], [0, 0], [1, 0]]  # 0.75, 0.94, 0.98


@pytest.mark.parametrize(("own", "numbers"), [(-0.1, [0, 1]), (0.0, [1, 1])])
def test_reward_means_the_groups_only_where_nobody_is_paid_singly(own, numbers):
    course = Course(x=on_reward(0.9), y=on_reward(0.9, measure="group_reward"))
    assert course.tick([own], group=5, group_over=False) == [0, 0]
    assert course.tick([own], group=1) == numbers


def test_a_behaviour_that_never_appears_ends_no_lesson_and_a_shortened_curriculum_resumes_at_its_end():
    course = Course({"y": 7}, x=on_reward(-1, behavior="C"), y=on_reward(0))
    assert course.tick([1]) == [0, 2]
