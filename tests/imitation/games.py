"""Small environments with known answers, and their teachers."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, OneOf, Tuple

import gearstick as gs
from gearstick.algorithms import Context
from gearstick.settings import read_overrides, resolve_behavior
from gearstick.training.learner import Learner


class Aim(gym.Env):
    """Three shots. Pick the side that the target is on, and a power between 0 and 10 that matches its distance."""

    observation_space = Box(-1, 1, (1,))
    action_space = Tuple([Discrete(2), Box(0, 10, (1,))])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shots = 0
        return self._next(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        side, power = aim(self.target)
        reward = float(action[0] == side) - abs(float(action[1][0] - power[0])) / 10
        self.shots += 1
        return self._next(), reward / 3, self.shots == 3, False, {}

    def _next(self):
        self.target = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.target


def aim(obs):
    return int(obs[0] > 0), 5 + 4 * obs


class Workshop(gym.Env):
    """Nested spaces, a picture, a mask and bounds. The teacher takes the legal arm, a quarter of the way up."""

    observation_space = Dict(open=Discrete(2, start=5), camera=Box(0, 255, (6, 8, 4), np.uint8))
    action_space = Dict(tool=OneOf([Box(0, 100, (1,)), Discrete(3, start=-1)]), lamps=MultiBinary(2))

    def __init__(self):
        self.log = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._next()

    def step(self, action):
        arm, value = action["tool"]
        assert self.action_space.contains(action) and arm == self.arm
        assert arm == 1 or self.low <= value[0] <= self.low + 20
        self.log.append((self.obs, action))
        right = abs(value[0] - self.low - 5) < 1 if arm == 0 else value == 1
        self.steps += 1
        reward = float(right and list(action["lamps"]) == [1, 0])
        obs, info = self._next()
        return obs, reward / 4, False, self.steps == 4, info

    def _next(self):
        self.arm, self.low = int(self.np_random.integers(2)), float(self.np_random.integers(80))
        self.obs = {"open": 5 + self.arm, "camera": self.np_random.integers(0, 32, (6, 8, 4), np.uint8)}
        mask = np.array([self.arm == 0, self.arm == 1, *[True] * 7])
        sizes = {"tool": mask[:5], "lamps": mask[5:]}
        flat = np.concatenate([sizes[key] for key in self.action_space])
        return self.obs, {"action_mask": flat, "action_bounds": {"tool": ((self.low, self.low + 20), None)}}


def work(obs, info):
    low = info["action_bounds"]["tool"][0][0]
    return {"tool": (0, [low + 5]) if obs["open"] == 5 else (1, 1), "lamps": [1, 0]}


class Recall(gym.Env):
    """A cue is shown once, and asked for on the sixth step."""

    observation_space, action_space = Box(-1, 1, (2,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return np.array([2 * self.cue - 1, 0], np.float32), {}

    def step(self, action):
        self.steps += 1
        over = self.steps == 6
        return np.array([0, self.steps / 6], np.float32), float(over and action == self.cue), over, False, {}


class Line(gym.Env):
    """Five steps lead to either end. All that is seen is which end is the goal."""

    action_space = Discrete(2)

    def __init__(self, shape):
        self.observation_space, self.outcomes = Box(-1, 1, shape), []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal, self.place = self.np_random.choice([-1, 1]), 0
        return np.full(self.observation_space.shape, self.goal, np.float32), {}

    def step(self, action):
        self.place += 2 * action - 1
        if over := abs(self.place) == 5:
            self.outcomes.append(self.goal * self.place // 5)
        return np.full(self.observation_space.shape, self.goal, np.float32), 0.0, over, False, {}


class Rememberer:
    def reset(self):
        self.cue = None

    def __call__(self, obs):
        self.cue = int(obs[0] > 0) if self.cue is None else self.cue
        return self.cue


def make_learner(spec, settings, algorithm="ppo", *, compile=False, seed=0):
    """With ML-Agents' defaults beneath `settings`."""
    resolved = resolve_behavior(read_overrides(settings), algorithm, {})
    return Learner("agent", spec, resolved, Context(seed, torch.device("cpu"), compile=compile))


def train(env, steps, settings, **options):
    """The agent, and the metrics of each update."""
    reports = []
    agent = gs.train(env, steps=steps, settings=settings, progress=False, callback=reports.append, **options)
    return agent, [report.metrics for report in reports]
