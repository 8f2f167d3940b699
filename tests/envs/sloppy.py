"""Environments as people really write them. Each is careless in what it gives, and strict in what it takes."""

import random
from collections import OrderedDict

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Shop(gym.Env):
    """Lists for arrays, a reward of shape (1,), an integer Box, a Box of no shape, and no call to super()."""

    def __init__(self):
        self.observation_space = spaces.Box(0, 100, (3,), np.float32)
        self.action_space = spaces.Dict(
            {"order": spaces.Box(0, 1000, (2,), int), "price": spaces.Box(0.01, 9.99, (), np.float64)}
        )

    def reset(self, seed=None, options=None):
        self.stock, self.day = [10, 10], 0
        return [*self.stock, self.day], {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.stock = [have + more - min(have, 200) for have, more in zip(self.stock, action["order"], strict=True)]
        self.day += 1
        return [*self.stock, self.day], np.array([action["price"] * 100 - sum(self.stock)]), int(self.day > 9), 0, {}


class Board(gym.Env):
    """One buffer for every observation, the mask as a method's list, and a final state with no legal move."""

    observation_space, action_space = spaces.Box(-1, 1, (3, 3), np.int8), spaces.Discrete(9)

    def __init__(self):
        self.board = np.zeros((3, 3))

    def action_masks(self):
        return [cell == 0 for cell in self.board.flat]

    def reset(self, **kwargs):
        self.board[:] = 0
        return self.board, {}

    def step(self, action):
        assert self.board[divmod(action, 3)] == 0
        self.board[divmod(action, 3)] = 1
        return self.board, int(action == 4), self.board.all(), False, {"moves": self.board.sum(), "note": "ok"}


class Cards(gym.Env):
    """A float mask in the observation, keys in another order, and Python's own types for discrete values."""

    action_space = spaces.Tuple((spaces.Discrete(3, start=1), spaces.MultiBinary(2)))
    observation_space = spaces.Dict(
        {
            "action_mask": spaces.Box(0, 1, (7,)),
            "hand": spaces.Tuple((spaces.Discrete(22), spaces.Discrete(2))),
            "seen": spaces.MultiDiscrete([5, 5]),
        }
    )

    def reset(self, *, seed=None, options=None):
        self.random, self.total = random.Random(seed), 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action) and action[0] != self.banned and action[1][1] == 0
        self.total += int(action[0])
        return self._observe(), 0.1, self.total > 15, False, None

    def _observe(self):
        self.banned = self.random.randint(1, 3)
        mask = [float(card != self.banned) for card in (1, 2, 3)] + [1.0, 1.0, 1.0, 0.0]
        return OrderedDict(seen=(1, 2), hand=[self.total, self.total > 10], action_mask=np.array(mask))


class Battery(gym.Env):
    """Nothing is restricted at reset. A mask and bounds come only on some later steps, in one reused dict."""

    observation_space = spaces.Box(-1e10, 1e10, (2,), np.float64)
    action_space = spaces.Tuple((spaces.Discrete(2), spaces.Box(0, np.finfo(np.float32).max, (1,))))

    def reset(self, *, seed=None, options=None):
        self.hour, self.info = 0, {}
        return np.array([0, 1e6]), self.info

    def step(self, action):
        assert self.action_space.contains(action)
        assert self.hour % 3 != 1 or action[0] == 1
        assert self.hour % 4 != 2 or 1000.1 <= float(action[1][0]) <= 1000.3
        self.hour += 1
        self.info.clear()
        if self.hour % 3 == 1:
            self.info["action_mask"] = (np.array([False, True]), None)
        if self.hour % 4 == 2:
            self.info["action_bounds"] = [None, [1000.1, 1000.3]]
        return np.array([self.hour, 1e6]), -np.log1p(action[1][0]), False, np.bool_(self.hour == 12), self.info


class Camera(gym.Env):
    """A float image of 0 to 255 with channels last, beside a depth map with none, and a OneOf of anything."""

    observation_space = spaces.Dict(rgb=spaces.Box(0, 255, (20, 24, 3)), depth=spaces.Box(0, 1, (20, 24), np.float64))
    action_space = spaces.OneOf(
        [spaces.Discrete(1), spaces.Dict(x=spaces.Box(-np.inf, np.inf, ()), zoom=spaces.MultiDiscrete([2, 3]))]
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frame = 0
        return self._observe()

    def step(self, action):
        assert self.action_space.contains(action) and (action[0] == 1 or self.frame % 2)
        self.frame += 1
        obs, info = self._observe()
        return obs, float(action[0]), self.frame == 5, False, info

    def _observe(self):
        rgb = self.np_random.integers(256, size=(20, 24, 3), dtype=np.uint8)[::-1]
        return {"rgb": rgb, "depth": rgb.mean(-1) / 255}, {"action_mask": [self.frame % 2, 1]}


class Duck:
    """No base class, no close(), one number for an observation, and a ragged mask."""

    observation_space, action_space = spaces.Discrete(4), spaces.MultiDiscrete([2, 3])

    def reset(self, seed=None, options=None):
        self.at = 0
        return self.at, {"action_mask": [[1, 0], [0, 1, 1]]}

    def step(self, action):
        assert action[0] == 0 and action[1] > 0
        self.at += 1
        return self.at, self.at == 3, self.at == 3, False, {"action_mask": [[1, 0], [0, 1, 1]]}


class Maze(Board):
    """Its observation holds a graph."""

    observation_space = spaces.Dict(board=Board.observation_space, map=spaces.Graph(spaces.Discrete(2), None))

    def reset(self, **kwargs):
        return {"board": super().reset()[0], "map": self.observation_space["map"].sample()}, {}

    def step(self, action):
        board, *rest = super().step(action)
        return {"board": board, "map": self.observation_space["map"].sample()}, *rest
