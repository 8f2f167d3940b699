"""Whole runs amid things that must not spoil them: glitches in the environment, and PyTorch's global state."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import gearstick as gs
from tests.compiler.test_isolation import STATES, global_state


class Matching(gymnasium.Env):
    """Name the sign of one value and match the other. A step earns at most 1, and about 0.45 by chance."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Dict(sign=spaces.Discrete(2), value=spaces.Box(-1, 1, (1,)))

    def __init__(self, glitch=None, at=()):
        self.glitch, self.at, self.steps = glitch, at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        reward = 0.5 * (action["sign"] == (self.cue[0] > 0)) + 0.5 * max(0, 1 - abs(action["value"][0] - self.cue[1]))
        reward += 1e9 * (self.glitch == "reward" and self.steps in self.at)
        self.steps += 1
        return self.observe(), float(reward), self.steps % 8 == 0, False, {}

    def observe(self):
        self.cue = self.np_random.uniform(-1, 1, 2)
        return np.float32(self.cue + 1e9 * (self.glitch == "observation" and self.steps in self.at))


@pytest.mark.parametrize(
    ("glitch", "at"), [("observation", [0]), ("observation", range(100, 1000, 200)), ("reward", [5]), ("reward", [100])]
)
def test_a_run_with_a_glitch_learns_and_warns(glitch, at, caplog):
    agent = gs.train(partial(Matching, glitch, at), steps=4000, progress=False)
    assert agent.evaluate(Matching, episodes=20).mean_return / 8 > 0.85
    assert sum("reached a size of 1e+09" in message for message in caplog.messages) == 1


def outcome(algorithm, seed=0):
    """A short run's sampled and greedy behaviour."""
    replay = {"buffer_init_steps": 32, "steps_per_update": 16, "batch_size": 16}
    settings = {"network_settings": {"hidden_units": 8}, "hyperparameters": replay if algorithm == "sac" else {}}
    agent = gs.train(Matching, algorithm=algorithm, steps=150, seed=seed, settings=settings, progress=False)
    return agent.evaluate(Matching, episodes=2).mean_return, agent.act(np.float32([0.3, -0.6]))["value"].item()


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_a_run_neither_reads_nor_changes_pytorch_s_global_state(algorithm):
    expected = outcome(algorithm)
    for name, state in STATES.items():
        with state():
            before = global_state()
            assert outcome(algorithm) == expected, name
            assert global_state() == before, name


def test_runs_in_threads_give_what_they_give_alone():
    expected, before = [outcome("ppo", seed) for seed in range(3)], global_state()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(partial(outcome, "ppo"), range(3))) == expected
    assert global_state() == before
