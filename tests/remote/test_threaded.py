import threading

import gymnasium
import pytest
import torch

import gearstick as gs
from gearstick.reporting.metrics import read_metrics
from gearstick.storage.agents import find_checkpoint
from tests.algorithms.known_answers import Answer, Everything, Masked
from tests.algorithms.suite import every_algorithm, suited, train
from tests.learn.project import Project, curriculum

THREADED = {"threaded": True}


@every_algorithm
def test_every_algorithm_learns_from_a_thread(algorithm):
    assert train(suited(Answer, algorithm), algorithm, 3000, THREADED).evaluate().mean_return > 0.8


def test_the_environment_steps_while_the_trainer_is_busy():
    stepped, overlaps = threading.Semaphore(0), []

    class Counting(Masked):
        def step(self, action):
            stepped.release()
            return super().step(action)

    def wait_for_steps_beyond(report):
        overlaps.append(all(stepped.acquire(timeout=30) for _ in range(report.steps + 32)))
        return False

    train(Counting, "ppo", 1000, THREADED, callback=wait_for_steps_beyond)
    assert overlaps == [True]


def test_one_seed_gives_one_result_and_the_lag_is_logged(tmp_path):
    settings = THREADED | {"network_settings": {"memory": {"memory_size": 8, "sequence_length": 8}}}
    for name in "ab":
        train(Everything, "ppo", 600, settings, out=tmp_path / name)
    first, again = (find_checkpoint(tmp_path / name).behaviors["agent"].tensors for name in "ab")
    torch.testing.assert_close(first, again, atol=0, rtol=0)
    (row,) = read_metrics(tmp_path / "a/metrics.csv")
    assert 0 < float(row["policy_lag"]) <= 64 and float(row["outdated_rollouts"]) == 0


def test_an_error_in_the_thread_is_raised_after_the_steps_before_it_are_saved(tmp_path):
    def failing():
        rewards = iter(range(20))
        return gymnasium.wrappers.TransformReward(Answer(), lambda _: 1 / (19 - next(rewards)))

    with pytest.raises(ZeroDivisionError):
        train(failing, "ppo", 1000, THREADED, out=tmp_path)
    assert gs.load(tmp_path).trained_steps == 19 * 16
    assert not any(thread.name.startswith("collector") for thread in threading.enumerate())


def test_unity_gets_late_behaviours_and_lessons_through_the_thread(tmp_path):
    project = Project(tmp_path)
    lessons = curriculum([1, 2], behavior="Hybrid", measure="progress", threshold=0.3, require_reset=True)
    project.configure({"prize": lessons}, threaded=True, max_steps=2000)
    assert project.learn(game="--scene late") == 0
    (report,) = project.build.reports()
    assert (report["parameters"], report["resets"]) == ({"prize": [1, 2]}, 1)
    assert [saved.steps >= 2000 for saved in find_checkpoint(project.run).behaviors.values()] == [True, True]


def test_self_play_changes_teams_and_learns_through_the_thread(tmp_path):
    project = Project(tmp_path)
    self_play = {"save_steps": 500, "team_change": 1000, "swap_steps": 250, "reset_on_team_change": False}
    project.configure(threaded=True, max_steps=4500, self_play=self_play)
    assert project.learn(game="--scene duel") == 0
    state = project.saved("Duel").state["self_play"]
    assert state["turn"] == 4 and state["elo"] > state["ratings"][0]
