"""Hybrid tasks with short episodes, in several users' styles, on which the defaults of a search are tuned.

Each has a `scripted_action()` that is optimal or nearly so, and a return of 0 for doing nothing useful.
"""

import math
import random

import gymnasium
import numpy as np
from gymnasium import spaces


class Safe(gymnasium.Env):
    """Turn three dials in turn. Each needs the right tool, and an angle near its mark. Only an open safe pays."""

    def __init__(self):
        self.action_space = spaces.Tuple([spaces.Discrete(3), spaces.Box(-180, 180, (1,))])
        self.observation_space = spaces.Dict(dial=spaces.Discrete(4), mark=spaces.Box(-150, 150, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.dial, self.marks = 0, self.np_random.uniform(-150, 150, 4).astype(np.float32)
        return self._observe(), {}

    def step(self, action):
        tool, (angle,) = action
        fits = bool(tool == (self.dial + 1) % 3 and abs(angle - self.marks[self.dial]) < 40)
        self.dial += fits
        return self._observe(), 1000.0 * (self.dial == 3), self.dial == 3 or not fits, False, {}

    def scripted_action(self):
        return (self.dial + 1) % 3, self.marks[self.dial : self.dial + 1]

    def _observe(self):
        return {"dial": self.dial, "mark": self.marks[self.dial : self.dial + 1]}


class Courier(gymnasium.Env):
    """Reach a point in four moves along one axis each, or one flight that costs more. Only the last place counts."""

    def __init__(self):
        self.action_space = spaces.OneOf([spaces.Box(-3, 3, (1,)), spaces.Box(-3, 3, (1,)), spaces.Box(-6, 6, (2,))])
        self.observation_space = spaces.Box(-50, 50, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.gap, self.moves = self.np_random.uniform(-5, 5, 2), 0
        return np.float32([*self.gap, 0]), {}

    def step(self, action):
        way, distance = action
        self.gap[slice(None) if way == 2 else slice(way, way + 1)] -= distance
        self.moves += 1
        reward = (self.moves == 4) * math.exp(-(self.gap @ self.gap) / 2) - 0.3 * (way == 2)
        return np.float32([*self.gap, self.moves]), reward, self.moves == 4, False, {}

    def scripted_action(self):
        axis = int(np.abs(self.gap).argmax())
        return axis, np.float32([self.gap[axis].clip(-3, 3)])


class Workshop(gymnasium.Env):
    """For six days, spend hours on better tools or on goods. Sales vary by `random`, and the hours have bounds."""

    def __init__(self):
        self.action_space = spaces.Dict(task=spaces.Discrete(3), hours=spaces.Box(0, 12, ()))
        self.observation_space = spaces.Box(0, 100, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.tools = 0, 1.0
        return self._observe()

    def step(self, action):
        task, hours = action["task"], float(action["hours"])
        assert hours <= self.open_hours + 1e-5 and not (task == 0 and self.tools >= 4)
        self.tools += (task == 0) * hours / 6
        income = (task == 1) * self.tools * (hours - hours**2 / 14) * random.uniform(700, 1300) + (task == 2) * 4000
        self.day += 1
        obs, info = self._observe()
        return obs, income, self.day == 6, False, info

    def scripted_action(self):
        hours = min(self.open_hours, 7)
        if self.tools < 4 and self.open_hours / 6 * (5 - self.day) > self.tools + 0.5 * (self.day < 2):
            return {"task": 0, "hours": np.float32(self.open_hours)}
        return {"task": 1 if self.tools * (hours - hours**2 / 14) > 4 else 2, "hours": np.float32(hours)}

    def _observe(self):
        self.open_hours = random.randint(6, 12)
        info = {"action_mask": {"task": [self.tools < 4, True, True]}, "action_bounds": {"hours": (0, self.open_hours)}}
        return np.float32([self.day, self.tools, self.open_hours]), info


class Stall(gymnasium.Env):
    """Choose a pitch and the stock for it, five times. Demand comes from `numpy.random`, and leftovers are lost."""

    def __init__(self):
        self.action_space = spaces.Dict(pitch=spaces.Discrete(4, start=1), stock=spaces.Box(0, 100, (1,)))
        self.observation_space = spaces.Box(0, 60, (4,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.last, self.crowds = 0, 0, self.np_random.uniform(10, 60, 4)
        return np.float32(self.crowds), {}

    def step(self, action):
        pitch, stock = action["pitch"] - 1, float(action["stock"][0])
        assert pitch != self.last
        demand = self.crowds[pitch] * np.random.uniform(0.5, 1.5)
        self.day, self.last, self.crowds = self.day + 1, np.random.randint(4), np.random.uniform(10, 60, 4)
        return np.float32(self.crowds), 4 * min(stock, demand) - stock, False, self.day == 5, {}

    def action_masks(self):
        return np.arange(4) != self.last

    def scripted_action(self):
        pitch = int((self.crowds * self.action_masks()).argmax())
        return {"pitch": pitch + 1, "stock": np.float32([1.25 * self.crowds[pitch]])}


class Archer(gymnasium.Env):
    """Shoot at a wide target, or at a narrow one that is worth thrice as much. Gusts come from its own generator."""

    def __init__(self):
        self.action_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (2,))])
        self.observation_space = spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(4)])
        self.weather = {"gusts": np.random.default_rng(0)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.arrows, self.wind = 3, self.np_random.uniform(-0.7, 0.7, 2).astype(np.float32)
        return (self.wind, self.arrows), {}

    def step(self, action):
        target, aim = action
        miss = aim + self.wind + self.weather["gusts"].normal(0, 0.02, 2)
        worth, width = ((1, 0.8), (3, 0.25))[target]
        self.arrows -= 1
        return (self.wind, self.arrows), 1e-3 * worth * math.exp(-(miss @ miss) / width**2), not self.arrows, False, {}

    def scripted_action(self):
        return 1, -self.wind


SHORT_TASKS = {"safe": Safe, "courier": Courier, "workshop": Workshop, "stall": Stall, "archer": Archer}


def scripted_return(task: type, episodes: int = 2000) -> float:
    env, total = task(), 0.0
    for seed in range(episodes):
        env.reset(seed=seed)
        ended = False
        while not ended:
            _, reward, terminated, truncated, _ = env.step(env.scripted_action())
            total, ended = total + reward, terminated or truncated
    return total / episodes
