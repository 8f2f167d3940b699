"""Small environments whose best play is known, and ways to search them with untrained networks."""

import random

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple
from pettingzoo import AECEnv

import gearstick as gs
from gearstick.settings.document import merge


def train(env, steps=2, settings=None, algorithm="alphazero", **options):
    """With 2 steps there is no update, so whatever the agent does well is the search's doing."""
    small = {"network_settings": {"hidden_units": 16}, "summary_freq": 10**6, "checkpoint_interval": 10**6}
    options = {"envs": 2, "compile": False, "progress": False} | options
    return gs.train(env, algorithm=algorithm, steps=steps, settings=merge(small, settings or {}), **options)


class Coin(gymnasium.Env):
    """Call a toss. `toss` maps the environment to 0 or 1, and `own` is a generator for it to use."""

    action_space, observation_space = Discrete(2), Box(0, 1, (1,))

    def __init__(self, toss=lambda env: env.np_random.integers(2), own=None):
        self.toss, self.kit = toss, {"own": [own]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action == self.toss(self)), True, False, {}


class Lock(gymnasium.Env):
    """Only the last of three right moves pays, and the first wrong one pays a little."""

    CODE = (1, 0, 1)
    action_space, observation_space = Discrete(2), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.moves = []
        return 0, {}

    def step(self, action):
        is_right = action == self.CODE[len(self.moves)]
        self.moves.append(action)
        is_open = is_right and len(self.moves) == 3
        reward = 1.0 if is_open else 0.1 * (len(self.moves) == 1 and not is_right)
        return len(self.moves), reward, is_open or not is_right, False, {}


class Aim(gymnasium.Env):
    """Twice, choose the legal tool that the sign of a mark asks for, and a value near the mark, within its bounds."""

    action_space, observation_space = Tuple([Discrete(3), Box(-10, 10, (1,))]), Box(-10, 10, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.mark = 0, self.np_random.uniform(-5, 5)
        return self._observe()

    def step(self, action):
        tool, (value,) = action
        assert tool != 2 and -6 <= value <= 7 + self.time
        reward = 500 * ((tool == (self.mark > 0)) - abs(value - self.mark) / 5) + random.gauss(0, 50)
        self.time += 1
        obs, info = self._observe()
        return obs, reward, self.time == 2, False, info

    def _observe(self):
        info = {"action_mask": ([1, 1, 0], None), "action_bounds": (None, (-6, 7 + self.time))}
        return np.float32([self.mark, self.time]), info


class Nim(AECEnv):
    """Take one or two of `sticks`. Whoever takes the last wins, so a multiple of three is lost."""

    metadata = {"name": "nim"}  # noqa: RUF012

    def __init__(self, sticks=5, players=2, loss=-1):
        self.first, self.loss, self.possible_agents = sticks, loss, [f"player_{i}" for i in range(players)]

    def observation_space(self, agent):
        return Discrete(10)

    def action_space(self, agent):
        return Discrete(2, start=1)

    def reset(self, seed=None, options=None):
        self.agents, self.sticks, self.agent_selection = list(self.possible_agents), self.first, "player_0"
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {name: {} for name in self.agents}

    def observe(self, agent):
        return self.sticks

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        self.sticks = max(self.sticks - int(action), 0)
        if not self.sticks:
            self.rewards = dict.fromkeys(self.agents, self.loss) | {mover: 1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
        self.agent_selection = self.agents[(self.agents.index(mover) + 1) % len(self.agents)]
        return None
