from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, OneOf, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import iterate

import gearstick as gs
from tests.envs.games import Market

train = partial(gs.train, steps=8, progress=False, compile=False)
MEMORY = {"network_settings": {"memory": {"sequence_length": 2, "memory_size": 8}}}


class Shop(gym.Env):
    """Its mask and bounds change at every step, and after the last nothing is legal."""

    observation_space = Dict(stock=Box(0, 1, (2,)), weather=OneOf([Discrete(2), Box(0, 1, (1,))]))
    action_space = Dict(
        deal=OneOf([Box(0, 1, (2,)), Tuple([MultiBinary(2), Box(1, 9, (), np.int32)])]),
        item=Discrete(3, start=1),
        price=Box(0, 9, (), np.float64),
    )

    def __init__(self, length=3):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._observe()

    def step(self, action):
        assert self.action_space.contains(action) and self.mask[action["item"] - 1]
        assert self.low <= action["price"] <= self.low + 0.1
        self.age += 1
        obs, info = self._observe()
        return obs, 0.0, self.age == self.length, False, info

    def _observe(self):
        rng = self.np_random
        self.mask, self.low = rng.permutation(np.int8([0, 1, 1])) * (self.age < self.length), rng.uniform(0, 8)
        weather = (0, 1) if rng.random() < 0.5 else (1, np.float32([rng.random()]))
        obs = {"stock": rng.random(2, np.float32), "weather": weather}
        return obs, {"action_mask": {"item": self.mask}, "action_bounds": {"price": (self.low, self.low + 0.1)}}


@pytest.fixture(scope="module")
def trained():
    return train(Shop, settings=MEMORY)


@pytest.fixture
def agent(trained):
    trained.reset()
    return trained


def flat(action):
    return gym.spaces.flatten(Shop.action_space, action)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_each_row_plays_as_the_agent_does_alone(agent, mode):
    lengths, played, expected = (2, 3, 5), [[], [], []], [[], [], []]
    envs = SyncVectorEnv([partial(Shop, length) for length in lengths], autoreset_mode=mode)
    (obs, info), starting, over = envs.reset(seed=0), None, np.zeros(3, bool)
    for _ in range(12):
        actions = agent.act_batch(obs, info, episode_start=starting)
        assert envs.action_space.contains(actions)
        is_idle = over & (mode is AutoresetMode.NEXT_STEP)
        for row, action in enumerate(iterate(envs.action_space, actions)):
            played[row] += [] if is_idle[row] else [flat(action)]
        obs, _, over, _, info = envs.step(actions)
        starting = is_idle if mode is AutoresetMode.NEXT_STEP else over
    for row, length in enumerate(lengths):
        env = Shop(length)
        obs, info = env.reset(seed=row)
        agent.reset()
        for _ in played[row]:
            expected[row].append(flat(action := agent.act(obs, info)))
            obs, _, is_over, _, info = env.step(action)
            if is_over:
                obs, info = env.reset()
                agent.reset()
    np.testing.assert_allclose(np.concatenate(played), np.concatenate(expected), atol=1e-5)


def test_lists_will_do_and_the_memory_of_act_is_apart(agent):
    states = [Shop().reset(seed=seed) for seed in range(3)]
    alone = agent.act(*states[0])["price"]
    batch = agent.act_batch(*map(list, zip(*states, strict=True)))["price"]
    assert batch.shape == (3,) and batch[0] == pytest.approx(alone, abs=1e-6)
    second = agent.act(*states[0])["price"]
    agent.reset()
    assert [agent.act(*states[0])["price"] for _ in range(2)] == [alone, second] and alone != second


@pytest.mark.usefixtures("uncompiled")
def test_a_games_masks_are_found_in_a_list_of_observations():
    observations = [Market("undeclared").reset(seed)[0]["seller"] for seed in range(20)]
    items = train(partial(Market, "undeclared")).act_batch(observations, name="seller", deterministic=False)["item"]
    assert all(obs["action_mask"][item] for obs, item in zip(observations, items, strict=True))


def test_act_batch_names_a_wrong_argument(agent, caplog):
    obs, info = SyncVectorEnv([Shop] * 3).reset(seed=0)
    broken = obs | {"stock": np.float32([[0, 0], [0, np.nan], [0, 0]])}
    for arguments, options, message in [
        (Shop().reset(), {}, "no batch.*agent.act"),
        (([],), {}, "no batch"),
        ((broken, info), {}, r"row 1 .* obs.stock\[1\] is nan"),
        ((obs, 5), {}, "Pass the dict"),
        ((obs, {"action_mask": {"item": np.ones((2, 3))}}), {}, "there are 3 copies"),
        ((obs, info), {"episode_start": [True]}, "each of the 3 rows"),
    ]:
        with pytest.raises(gs.GearstickError, match=message):
            agent.act_batch(*arguments, **options)
    agent.act_batch(obs)
    assert "agent.act_batch(obs, info)" in caplog.text
    with pytest.raises(gs.GearstickError, match="remembers the episodes of 3"):
        agent.act_batch(*SyncVectorEnv([Shop] * 2).reset())
