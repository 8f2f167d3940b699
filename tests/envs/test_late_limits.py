"""Masks and bounds that an environment gives only in some episodes."""

from contextlib import closing
from dataclasses import replace

import pytest

from gearstick.envs import Codec, EnvConfig
from gearstick.envs.workers.pool import Workers
from tests.envs.random_spaces import play
from tests.envs.sloppy import Battery

OPENERS = [EnvConfig.open, lambda config: Workers(config, 1)]


def seen(env):
    codec = env.codecs["agent"]
    return codec.masked, codec.bounded, env.behaviors["agent"].bounded


@pytest.mark.parametrize("open_env", OPENERS)
def test_late_limits_are_remembered_but_do_not_become_inputs(open_env):
    with closing(open_env(EnvConfig(Battery))) as env:
        assert seen(env) == (False, False, False)
        play(env, 4)
        assert seen(env) == (True, True, False)


@pytest.mark.parametrize(("open_env", "resume"), [(OPENERS[0], False), *((each, True) for each in OPENERS)])
def test_only_a_resumed_run_takes_over_what_the_trained_one_has_seen(open_env, resume):
    fresh = Codec.of(Battery.observation_space, Battery.action_space)
    trained = replace(fresh, masked=True, bounded=True, observes_bounds=True)
    with closing(open_env(EnvConfig(Battery, trained={"agent": trained}, resume=resume))) as env:
        assert seen(env) == (resume,) * 3
