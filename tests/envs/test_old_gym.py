"""Environments of the old `gym` package, which is an extra."""

from contextlib import closing

import numpy as np
import pytest

import gearstick as gs
from gearstick import ActionTuple
from gearstick.core import EnvError
from gearstick.envs import EnvConfig
from gearstick.envs.adapter import STREAM
from gearstick.envs.workers.hosting import PickledEnv

gym = pytest.importorskip("gym")
pytest.importorskip("shimmy")
old = pytest.importorskip("tests.envs.old_package")
pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment Slide")  # when it is imported by its path
SLIDE = "tests.envs.old_package:Slide-v0"


def first_episodes(env):
    """The first observation of each copy, and the steps on which they all end."""
    with closing(env):
        starts = env.receive().reports[STREAM].deciding.obs[0].ravel().tolist()
        while not (ended := env.receive().reports[STREAM].ended):
            env.send({STREAM: ActionTuple(np.zeros((2, 1)), [[0], [1]])})
    return starts, ended


@pytest.mark.parametrize("kind", [old.Slide, old.SeedsItself, old.Between, old.Recent])
def test_each_old_interface_is_seeded_stepped_and_filmed(kind):
    env = EnvConfig(kind, 2, render=True).open()
    assert (env.render() == 7).all()
    starts, ended = first_episodes(env)
    assert starts[0] != starts[1] and starts == first_episodes(EnvConfig(kind, 2).open())[0]
    assert [column.ravel().tolist() for column in ended.obs] == [[5, 6], [3, 3]]
    assert ended.terminated.all()


@pytest.mark.parametrize("source", [SLIDE, "Slide-v0"])
def test_an_old_id_keeps_its_arguments_and_is_truncated_at_its_time_limit(source):
    _, ended = first_episodes(PickledEnv.of(source).open(EnvConfig(None, 2)))
    assert ended.obs[1].ravel().tolist() == [2, 2] and not ended.terminated.any()


def test_an_instance_is_copied_and_pickled_and_keeps_its_own_space():
    env = old.Slide()
    for source in (env, lambda: env):
        for opened in (EnvConfig(source, 2).open(), PickledEnv.of(source).open(EnvConfig(None, 2))):
            assert opened.codecs["agent"].observation_space[0].low == -9
            assert first_episodes(opened)[1].obs[1].ravel().tolist() == [3, 3]
    assert env.observation_space[0].low == 9


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"action_space": gym.spaces.Box(np.float32([1]), np.float32([0]))}, "spaces of Slide.*low"),
        ({"action_space": gym.Space()}, "Cannot convert the spaces of Slide"),
        ({"is_vector_env": True}, "Slide is a vector environment of the old gym"),
    ],
)
def test_what_cannot_be_converted_is_named(members, message):
    env = old.Slide()
    vars(env).update(members)
    with pytest.raises(EnvError, match=message):
        EnvConfig(env).open()


def test_a_run_makes_its_old_environment_again(tmp_path):
    gs.train(SLIDE, steps=64, out=tmp_path / "run", compile=False, progress=False)
    assert gs.load(tmp_path / "run").evaluate(episodes=2).mean_return == 2
