"""Every way of running copies gives the same transitions, whatever Gymnasium's wrappers stand in between."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import vector

from gearstick import GearstickError
from gearstick.envs import EnvConfig
from tests.envs.random_spaces import Strict, play

LENGTHS = (1, 2, 3)
MODES = list(AutoresetMode)
HYBRID = Dict(pick=Discrete(3), amount=Box(0, 50, (1,)))


class Counter(gym.Env):
    """Observes (episode, step) and pays the step's number. Odd episodes terminate; even ones are truncated."""

    observation_space, action_space = Box(0, np.inf, (2,)), HYBRID

    def __init__(self, length):
        self.length, self.episode = length, 0

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return self._observe()

    def step(self, action):
        assert self.time < self.length, "stepped past the end"
        assert (action["pick"], action["amount"]) == (self.time % 3, self.time)
        self.time += 1
        obs, info = self._observe()
        over, odd = self.time == self.length, self.episode % 2 == 1
        return obs, self.time, over and odd, over and not odd, info | ({"is_success": odd} if over else {})

    def _observe(self):
        info = {"action_mask": np.arange(3) == self.time % 3, "action_bounds": {"amount": (self.time, self.time)}}
        return np.array([self.episode, self.time], np.float32), info


def opened(source):
    return closing(EnvConfig(source, None, len(LENGTHS), 0).open())


def counters(mode, kind=SyncVectorEnv, wrap=lambda env: env):
    return lambda: wrap(kind([partial(Counter, length) for length in LENGTHS], autoreset_mode=mode))


def plain_counters():
    lengths = iter(LENGTHS)
    return lambda: Counter(next(lengths))


def histories(source):
    """For each copy, what it reported: (episode, step, reward, legal choice, bound, terminated, success)."""
    rows = [[] for _ in LENGTHS]
    with opened(source) as env:
        for steps in filter(None, sum(play(env, 12), ())):
            for i, copy in enumerate(steps.agent_id):
                ending = () if steps.terminated is None else (steps.terminated[i], steps.success[i])
                rows[copy].append((*steps.obs[0][i], steps.reward[i], steps.mask[i].argmax(), *steps.low[i], *ending))
    return rows


@pytest.mark.parametrize(
    "source",
    [
        plain_counters(),
        *(counters(mode) for mode in MODES),
        *(counters(mode, partial(SyncVectorEnv, copy=False)) for mode in MODES),
        *(counters(mode, wrap=vector.DictInfoToList) for mode in MODES),
        *(counters(mode, wrap=vector.RecordEpisodeStatistics) for mode in MODES),
        counters(AutoresetMode.DISABLED, partial(AsyncVectorEnv, shared_memory=False)),
    ],
)
def test_every_autoreset_mode_gives_the_same_transitions_and_none_spans_two_episodes(source):
    for length, history in zip(LENGTHS, histories(source), strict=True):
        expected = [
            (episode, time, time, time % 3, time, *([episode % 2] * 2 if time == length else ()))
            for episode in (1, 2, 3)
            for time in range(length + 1)
        ]
        assert history[: len(expected)] == expected


@pytest.mark.parametrize("mode", MODES)
def test_a_copy_that_reports_no_mask_is_not_given_the_zeros_that_fill_the_gap(mode):
    def sometimes(length):
        env = Counter(length)
        if length == 2:
            env.reset = lambda **_: (np.zeros(2, np.float32), {})
            env.step = lambda _: (np.zeros(2, np.float32), 0, False, False, {})
        return env

    with opened(lambda: SyncVectorEnv([partial(sometimes, n) for n in LENGTHS], autoreset_mode=mode)) as env:
        for report in play(env, 6):
            (free,) = np.flatnonzero(report.deciding.agent_id == 1)
            assert report.deciding.mask[free].all() and report.deciding.high[free] == 50


class Batched(VectorEnv):
    """Written by hand, as people do: no autoreset mode, no flags in info, and one bound for all copies."""

    num_envs, single_observation_space, single_action_space = 3, Box(0, np.inf, (1,)), HYBRID

    def __init__(self, fault=lambda obs, reward, info: None, mode=None):
        self.fault, self.metadata = fault, {"autoreset_mode": mode} if mode else {}

    def reset(self, *, seed=None, options=None):
        self.time = np.zeros(3)
        return self.time[:, None], self._info()

    def step(self, action):
        assert (action["pick"] == 1).all() and (action["amount"] <= 5).all()
        self.time = np.where(self.time == LENGTHS, 0, self.time + 1)
        obs, reward, info = self.time[:, None].copy(), np.ones(3), self._info()
        self.fault(obs, reward, info)
        return obs, reward, self.time == LENGTHS, [False] * 3, info

    def _info(self):
        return {"action_mask": [[0, 1, 0]] * 3, "action_bounds": {"amount": (0, 5)}}


def test_a_hand_written_vector_environment_is_read_as_next_step():
    with opened(Batched) as env:
        endings = [report.ended.agent_id.tolist() if report.ended else [] for report in play(env, 6)]
    assert endings == [[], [0], [1], [0, 2], [], [0, 1]]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda obs, reward, info: obs.put(2, np.nan), "copy 2, step 1: obs is nan"),
        (lambda obs, reward, info: reward.put(1, np.inf), "copy 1, step 1: The reward is inf"),
        (lambda obs, reward, info: info.update(action_mask=np.tri(3)[::-1] * [[1], [1], [0]]), "copy 2.*nothing legal"),
        (lambda obs, reward, info: info.update(action_mask=np.ones((3, 4))), r"shape \(4,\).*shape \(3,\)"),
        (lambda obs, reward, info: info.update(action_mask=np.ones((2, 3))), r"shape \(2, 3\).*3 copies"),
        (lambda obs, reward, info: info.update(action_mask=np.ones(9)), r"shape \(9,\).*3 copies"),
        (lambda obs, reward, info: info.update(action_mask=[[1, 1, 1]]), r"shape \(1, 3\).*3 copies"),
    ],
)
def test_a_fault_in_a_vector_environment_is_named(fault, message):
    with pytest.raises(GearstickError, match=message), opened(Batched(fault)) as env:
        play(env, 2)


@pytest.mark.parametrize(
    ("mode", "message"),
    [(AutoresetMode.SAME_STEP, "declares SAME_STEP.*final_obs"), ("same step", "is 'same step'.*AutoresetMode")],
)
def test_a_wrong_autoreset_mode_is_named(mode, message):
    with pytest.raises(GearstickError, match=message), opened(Batched(mode=mode)) as env:
        play(env, 2)


@pytest.mark.parametrize("place", ["info", "obs", "method"])
@pytest.mark.parametrize(
    "wrap",
    [
        partial(wrappers.FrameStackObservation, stack_size=2),
        partial(wrappers.TimeLimit, max_episode_steps=2),
        wrappers.RecordEpisodeStatistics,
        wrappers.NormalizeReward,
        wrappers.Autoreset,
    ],
)
def test_masks_and_bounds_are_found_under_gymnasiums_wrappers(wrap, place):
    env = Strict(HYBRID, place=place)
    with opened(wrap(env)) as adapter:
        play(adapter, 20)
    assert len(env.received) == 20


@pytest.mark.parametrize("mode", MODES)
def test_a_mask_method_is_found_under_vector_wrappers(mode):
    envs = [Strict(HYBRID, place="method") for _ in range(2)]
    inner = SyncVectorEnv([lambda env=env: wrappers.TimeLimit(env, 3) for env in envs], autoreset_mode=mode)
    with opened(vector.ClipReward(inner, 0, 0.5)) as adapter:
        rewards = [report.ended.reward for report in play(adapter, 20) if report.ended]
    assert set(np.concatenate(rewards)) == {0.5}


def test_a_mask_that_a_wrapper_has_flattened_away_is_warned_of(caplog):
    with opened(wrappers.FlattenObservation(Strict(HYBRID, place="obs"))):
        assert 'hides obs["action_mask"]' in caplog.text


def test_bounds_that_a_wrapper_has_left_in_other_units_are_warned_of(caplog):
    inner = Counter(3)
    inner.action_space, inner.reset = Box(0, 9, (1,)), lambda **_: (np.zeros(2), {"action_bounds": (0, 3)})
    with opened(wrappers.RescaleAction(inner, np.float32(-1), np.float32(1))):
        assert "RescaleAction does not rescale action_bounds" in caplog.text


PENDULUM_WRAPPERS = [
    (wrappers.ClipAction, vector.ClipAction),
    (wrappers.NormalizeObservation, vector.NormalizeObservation),
    (wrappers.NormalizeReward, vector.NormalizeReward),
    (wrappers.FlattenObservation, vector.FlattenObservation),
    *(
        (partial(getattr(wrappers, name), **options), partial(getattr(vector, name), **options))
        for name, options in {
            "RescaleAction": {"min_action": 0, "max_action": 1},
            "RescaleObservation": {"min_obs": 0, "max_obs": 1},
            "DtypeObservation": {"dtype": np.float64},
            "ReshapeObservation": {"shape": (3, 1)},
        }.items()
    ),
]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize(("single", "batched"), PENDULUM_WRAPPERS)
def test_gymnasiums_wrappers_are_obeyed_alone_and_in_a_vector(single, batched):
    make = partial(gym.make, "Pendulum-v1", max_episode_steps=3)
    for source in (lambda: single(make()), lambda: batched(SyncVectorEnv([make] * 3))):
        with opened(source) as env:
            (codec,) = env.codecs.values()
            assert (codec.observation_space, codec.action_space) == (
                single(make()).observation_space,
                single(make()).action_space,
            )
            assert play(env, 5)[3].ended.terminated.tolist() == [False] * 3


def test_a_wrapper_around_a_built_in_task_is_not_bypassed_by_its_fast_path():
    source = vector.TransformReward(gym.make_vec("gearstick/Platform-v0", 4), lambda reward: np.full(4, 7.0))
    with opened(source) as env:
        assert {reward for report in play(env, 10) if report.ended for reward in report.ended.reward} == {7}
