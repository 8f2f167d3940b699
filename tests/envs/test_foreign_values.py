"""Whatever NumPy can read as numbers is read, and is copied before the environment can write over it."""

from collections import deque
from contextlib import closing
from decimal import Decimal
from functools import partial
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from gearstick.core import ActionTuple, EnvError
from gearstick.envs import Codec, EnvConfig
from gearstick.envs.workers.pool import Workers

HYBRID = Dict(pick=Discrete(3), amount=Box(0, 50, (1,)))
OBSERVED = Box(0, 99, (2,))


def table(values, dtype=None):
    pandas = pytest.importorskip("pandas")
    return (pandas.DataFrame if np.ndim(values) == 2 else pandas.Series)(np.atleast_1d(values)).astype(dtype or float)


def encoded(values):
    return torch.tensor(np.array(values, float), requires_grad=True) * 1


class Reused:
    """Gives each shape of value in one buffer for each role, which all copies share."""

    def __init__(self, make):
        self.make, self.buffers = make, {}

    def __call__(self, values, role):
        fresh = self.make(np.atleast_1d(values).astype(float).tolist())
        buffer = self.buffers.setdefault((role, np.shape(values)), fresh)
        buffer[:] = fresh
        return buffer


FORMS = {
    "tensor": lambda values, role: torch.tensor(np.array(values)),
    "tensor with a gradient": lambda values, role: encoded(values),
    "bfloat16": lambda values, role: encoded(values).bfloat16(),
    "pandas": lambda values, role: table(values),
    "pandas of objects": lambda values, role: table(values, object),
    "objects": lambda values, role: np.array(values, object),
    "decimals": lambda values, role: np.vectorize(lambda x: Decimal(int(x)), [object])(values).tolist(),
    "list": lambda values, role: np.atleast_1d(values).tolist(),
    "deque": lambda values, role: deque(np.atleast_1d(values).tolist()),
    "reused array": Reused(np.array),
    "reused list": Reused(list),
    "reused tensor": Reused(torch.tensor),
}


def values_at(copy, time):
    """The observation, reward, mask and bound of a copy, which all differ from its neighbour's."""
    return [copy, time], 10 * copy + time, np.arange(3) == (copy + time) % 3, [copy + time]


def report(form, obs, reward, mask, bound, over):
    limits = {"action_mask": form(mask, "mask"), "action_bounds": {"amount": (form(bound, "low"), 50)}}
    return form(obs, "obs"), form(reward, "reward"), form(over & False, "dead"), form(over, "late"), limits


class Clock(gym.Env):
    """Truncated at its second step."""

    observation_space, action_space = OBSERVED, HYBRID

    def __init__(self, form, copy):
        self.form, self.copy = form, copy

    def reset(self, *, seed=None, options=None):
        self.time = -1
        return self.step(None)[::4]

    def step(self, action):
        self.time += 1
        return report(self.form, *values_at(self.copy, self.time), self.time == 2)


class Clocks(VectorEnv):
    num_envs, single_observation_space, single_action_space = 2, OBSERVED, HYBRID

    def __init__(self, form):
        self.form = form

    def reset(self, *, seed=None, options=None):
        self.time = -1
        return self.step(None)[::4]

    def step(self, action):
        self.time = (self.time + 1) % 3
        columns = zip(*(values_at(copy, self.time) for copy in range(2)), strict=True)
        return report(self.form, *map(np.array, columns), np.full(2, self.time == 2))


class ClockGame:
    possible_agents = ("a",)

    def __init__(self, form, copy):
        self.clock = Clock(form, copy)

    def observation_space(self, agent):
        return OBSERVED

    def action_space(self, agent):
        return HYBRID

    def reset(self, seed=None, options=None):
        self.agents = ["a"]
        return [{"a": part} for part in self.clock.reset()]

    def step(self, actions):
        return [{"a": part} for part in self.clock.step(None)]


def numbered(kind, form):
    copies = iter(range(2))
    return lambda: kind(form, next(copies))


def assert_is_read_in_full(env):
    """The reports are looked at only once the episode is over."""
    batches = []
    with closing(env):
        while len(batches) < 3:
            for stream, (ended, deciding) in env.receive().reports.items():
                batches.append(ended or deciding)
                env.send({stream: ActionTuple(np.full((2, 1), 9), np.zeros((2, 1)))})
    assert batches[-1].terminated.tolist() == [False, False]
    for time, steps in enumerate(batches):
        for copy in range(2):
            obs, reward, mask, low = values_at(copy, time)
            assert (steps.obs[0][copy].tolist(), steps.reward[copy]) == (obs, reward if time else 0)
            assert (steps.mask[copy].tolist(), steps.low[copy].tolist()) == (mask.tolist(), low)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("source", [partial(numbered, Clock), partial(numbered, ClockGame), Clocks])
def test_numbers_of_any_type_are_read_and_copied(source, form):
    assert_is_read_in_full(EnvConfig(source(form), 2, 2, 0).open())


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("name", ["reused array", "reused list", "tensor with a gradient"])
def test_buffers_are_copied_before_gymnasiums_vector_environment_resets_or_steps_another_copy(name, mode):
    env = SyncVectorEnv([partial(Clock, FORMS[name], copy) for copy in range(2)], autoreset_mode=mode)
    assert_is_read_in_full(EnvConfig(env, 2, 2, 0).open())
    assert all(isinstance(each, Clock) for each in env.envs)


def test_a_last_observation_that_is_lost_in_another_process_is_warned_of(caplog):
    def form(values, role):
        return FORMS["reused array"](values, role) if role == "obs" else values

    source = partial(AsyncVectorEnv, [partial(Clock, form, 0)], autoreset_mode=AutoresetMode.SAME_STEP)
    with closing(EnvConfig(source, 1, 1, 0).open()) as env:
        for _ in range(4):
            env.send(dict.fromkeys(env.receive().reports, ActionTuple([[9]], [[0]])))
    (message,) = caplog.messages
    assert "final_obs" in message and "copy" in message


def test_a_worker_reads_them_too():
    assert_is_read_in_full(Workers(EnvConfig(numbered(Clock, FORMS["reused list"]), 2, 2, 0), 1))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_one_observation_for_a_trained_agent_may_be_of_any_type(form):
    obs, *_, info = report(form, *values_at(1, 1), False)
    codec = Codec.of(OBSERVED, HYBRID)
    steps = codec.encode(obs, info)
    assert (steps.obs[0].tolist(), steps.mask.tolist()) == ([[1, 1]], [[False, False, True]])
    assert codec.decode(ActionTuple([[0]], [[2]]), info)[0]["amount"] == 2


@pytest.mark.parametrize(
    ("space", "make"),
    [
        (Dict(high=Box(0, 9, ()), low=Box(0, 9, ())), lambda rows: table(rows).set_axis(["high", "low"], axis=1)),
        (Tuple([Box(0, 9, ()), Box(0, 9, ())]), encoded),
    ],
)
def test_the_columns_of_a_table_may_be_the_parts_of_a_space(space, make):
    class Rows(VectorEnv):
        num_envs, single_observation_space, single_action_space = 2, space, Discrete(2)
        metadata: ClassVar = {"autoreset_mode": AutoresetMode.NEXT_STEP}

        def reset(self, *, seed=None, options=None):
            return make([[1, 2], [3, 4]]), {}

        def step(self, action):
            return make([[5, 6], [7, 8]]), [0, 0], [False, True], False, {}

    env = EnvConfig(Rows, 2, 2, 0).open()
    env.send(dict.fromkeys(env.receive().reports, ActionTuple(discrete=[[0], [0]])))
    (halves,) = env.receive().reports.values()
    assert [np.hstack(steps.obs).tolist() for steps in halves] == [[[7, 8]], [[5, 6]]]


@pytest.mark.parametrize("source", [partial(numbered, Clock), partial(numbered, ClockGame), Clocks])
@pytest.mark.parametrize(
    ("role", "spoil", "message"),
    [
        ("reward", lambda values: np.stack([values] * 3, -1), "one number.*TransformReward"),
        ("reward", lambda values: {"speed": values}, "one number.*TransformReward"),
        ("dead", lambda values: np.stack([values] * 3, -1), r"terminated has shape \((2, )?3,?\)"),
        ("late", lambda values: "no", "truncated is a str"),
    ],
)
def test_several_rewards_or_a_flag_that_is_none_are_named(source, role, spoil, message):
    with pytest.raises(EnvError, match=f"step 1.*{message}"):
        form = lambda values, own: spoil(values) if own == role else values  # noqa: E731
        assert_is_read_in_full(EnvConfig(source(form), 2, 2, 0).open())
