"""Whether an observation is an image or a vector: chosen by us, set by the user, and kept with what was trained."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from gearstick.core import ConfigError, SpaceError
from gearstick.envs import Codec, EnvConfig
from gearstick.envs.workers.pool import Workers

SPACE = Dict(window=Box(0, 1, (8, 6)), camera=Box(0, 255, (6, 8, 3), np.uint8), cash=Box(0, 1, (2,)))
ACTIONS = Dict(pick=Discrete(2), amount=Box(0, 1, (1,)))
SWAPPED = {"obs.window": "image", "obs.camera": "vector"}


class Desk(gym.Env):
    observation_space, action_space = SPACE, ACTIONS

    def reset(self, *, seed=None, options=None):
        return {key: part.high for key, part in SPACE.items()}, {}


class Office:
    """Two agents whose observations have one name, of which only the first can be an image."""

    possible_agents = agents = ("trader", "clerk")

    def observation_space(self, agent):
        return SPACE["window" if agent == "trader" else "cash"]

    def action_space(self, agent):
        return ACTIONS

    def reset(self, seed=None, options=None):
        return {agent: self.observation_space(agent).high for agent in self.agents}, {}

    def step(self, actions):
        raise AssertionError("Only the first observations are needed.")


def shapes(env):
    with closing(env):
        reports = env.receive().reports.values()
    return [array.shape[1:] for report in reports for array in report.deciding.obs]


def config(source=Desk, **fields):
    return EnvConfig(source, None, 1, 0, **fields)


@pytest.mark.parametrize("source", [Desk, partial(gym.vector.SyncVectorEnv, [Desk])])
def test_the_setting_overrules_our_choice(source):
    assert shapes(config(source).open()) == [(48,), (3, 6, 8), (2,)]
    assert shapes(config(source, observations=SWAPPED).open()) == [(1, 8, 6), (144,), (2,)]


def test_the_setting_holds_in_a_worker_and_for_the_trainer_that_it_reports_to():
    env = Workers(config(observations=SWAPPED), 1)
    assert env.codecs["agent"].readings == SWAPPED
    assert shapes(env) == [(1, 8, 6), (144,), (2,)]


def test_among_several_behaviours_the_setting_holds_wherever_it_can():
    assert shapes(config(Office, observations={"obs": "image"}).open()) == [(2,), (1, 8, 6)]


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"obs.windw": "image"}, r"'obs.windw', which is not observed.*shows: obs\.window, "),
        ({"obs.cash": "image"}, r"obs.cash as an image, but it is Box\(0.0, 1.0, \(2,\)"),
        ({"obs.window": "picture"}, "'picture' for obs.window. Use 'image' or 'vector'"),
    ],
)
def test_a_reading_that_cannot_take_effect_is_refused(wanted, message):
    with pytest.raises(ConfigError, match=message):
        config(observations=wanted).open()


def test_a_stored_codec_keeps_its_readings():
    codec = Codec.of(SPACE, ACTIONS, SWAPPED)
    assert Codec.from_json(codec.to_json()).spec == codec.spec != Codec.of(SPACE, ACTIONS).spec


@pytest.mark.parametrize(
    ("box", "shape"),
    [
        (Box(0, 1, (8, 6)), (1, 8, 6)),
        (Box(0, 1, (8, 8, 12), np.uint8), (12, 8, 8)),
        (Box(0, 1, (100, 40)), (1, 100, 40)),
        (Box(0, 1, (30, 5)), (150,)),
        (MultiBinary([8, 8]), (64,)),
    ],
)
def test_a_codec_stored_without_readings_has_those_of_its_time(box, shape):
    stored = Codec.of(box, ACTIONS).to_json()
    del stored["readings"]
    restored = Codec.from_json(stored)
    assert restored.spec.observation_specs[0].shape == shape
    assert Codec.from_json(restored.to_json()).spec == restored.spec


def test_a_trained_agent_meets_its_environment_as_it_read_it():
    trained = Codec.of(SPACE, ACTIONS, SWAPPED)
    for fields in ({"trained": {"agent": trained}}, {"observations": trained.readings}):
        trained.check_compatible(config(**fields).open().codecs["agent"])
    changed = config(trained={"agent": trained}, observations={"obs.window": "vector"}).open()
    with pytest.raises(SpaceError, match=r"obs\.window is read as 'vector', not 'image'"):
        trained.check_compatible(changed.codecs["agent"])


@pytest.mark.parametrize(
    "space", [Box(0, 255, (6, 8, 3)), Box(0, 255, (2, 6, 8, 3), np.uint8), Box(0, 1, (8, 6)), MultiBinary([5, 5, 2])]
)
def test_recorded_observations_can_be_read_the_other_way(space):
    space.seed(0)
    obs = space.sample()
    image, vector = (Codec.of(space, ACTIONS, {"obs": reading}) for reading in ("image", "vector"))
    for old, new in ((image, vector), (vector, image)):
        codec, (column,) = old.reread(old.encode(obs).obs, new.spec)
        assert codec.spec == new.spec
        np.testing.assert_allclose(column, new.encode(obs).obs[0], rtol=1e-6, strict=True)
