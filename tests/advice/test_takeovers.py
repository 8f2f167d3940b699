"""`info["intervene_action"]`."""

from functools import partial

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_allclose

from tests.advice.workshop import FORCE, Workshop, right, saved_answers, stored_steps, train


def at_large_sizes(obs, info):
    return right(obs) if obs["size"] > 0.6 else None


def by_size(steps):
    steps = np.array(steps)
    return steps[steps[:, 0].argsort()]


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_what_the_person_did_is_stored_and_saved_with_no_setting(mode, learners, tmp_path):
    copies = [Workshop(at_large_sizes) for _ in range(2 if mode else 1)]
    env = (
        SyncVectorEnv([partial(lambda each: each, each) for each in copies], autoreset_mode=mode) if mode else copies[0]
    )
    _, figures = train(env, out=tmp_path)
    stored = by_size(stored_steps(learners[0]))
    done = by_size([step for each in copies for step in each.done if np.float32(step[0]) in stored[:, 0]])
    assert len(stored) >= 100
    assert_allclose(stored, done, atol=1e-4)
    assert_allclose(by_size(saved_answers(tmp_path)), done[done[:, 0] > 0.6], rtol=1e-6)
    assert (figures["advice/asked"], figures["advice/given"]) == (0, np.count_nonzero(done[:, 0] > 0.6))
    assert "advice/cloning_loss" in figures


@pytest.mark.parametrize("options", [{"workers": 2}, {"settings": {"threaded": True}}])
def test_takeovers_come_from_other_processes_and_threads(options, learners):
    train(partial(Workshop, at_large_sizes), envs=2, **options)
    stored = stored_steps(learners[0])
    assert np.array_equal(np.isclose(stored[:, 2], FORCE), stored[:, 0] > 0.6)


def test_ppo_leaves_a_persons_steps_out_of_its_ratios(learners):
    env = Workshop(at_large_sizes)
    train(env, algorithm="ppo", settings={"hyperparameters": {"buffer_size": 1000}})
    own = [size for size, *_ in env.done[:-1] if size <= 0.6]
    assert_allclose(stored_steps(learners[0])[:, 0], own, rtol=1e-6)


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        (lambda obs: {"tool": obs["broken"], "force": [1]}, "the mask rules out that action.tool"),
        (lambda obs: right(obs) | {"force": [11]}, "action.force is 11"),
        (lambda obs: "left", "is no action"),
    ],
)
def test_an_illegal_takeover_is_named_and_its_step_left_out(wrong, named, learners, caplog):
    train(Workshop(lambda obs, info: wrong(obs) if obs["size"] > 0.6 else None), steps=30)
    assert named in caplog.text and stored_steps(learners[0])[:, 0].max() <= 0.6


def test_with_memory_a_takeover_is_stored_but_not_imitated(learners, caplog):
    env = Workshop(at_large_sizes)
    _, figures = train(env, settings={"network_settings": {"memory": {"sequence_length": 2, "memory_size": 4}}})
    assert_allclose(stored_steps(learners[0]), env.done[:-1], atol=1e-4)
    assert caplog.text.count("is not imitated") == 1 and "advice/cloning_loss" not in figures
