"""Balancing. Once it is learned every episode earns the same, and nothing but noise is left to learn from."""

import math

import gymnasium
import numpy as np
from gymnasium import spaces


class Plate(gymnasium.Env):
    """Keep a ball on a plate by turning it about two axes."""

    def __init__(self):
        self.action_space = spaces.Box(-1, 1, (2,))
        self.observation_space = spaces.Box(-np.inf, np.inf, (6,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.tilt = self.np_random.uniform(-1, 1, (2, 2)) * [[1.5], [0.17]]
        self.speed, self.time = np.zeros(2), 0
        return self._observe(), {}

    def step(self, action):
        self.tilt = (self.tilt + 0.07 * action).clip(-0.5, 0.5)
        self.speed = self.speed + 0.7 * np.sin(self.tilt)
        self.place = self.place + 0.1 * self.speed
        self.time += 1
        fell = max(map(abs, self.place.tolist())) > 2.5
        return self._observe(), -1.0 if fell else 0.1, fell, self.time == 500, {}

    def scripted_action(self):
        wanted = -0.2 * self.place - 0.3 * self.speed
        return ((wanted - self.tilt) / 0.07).clip(-1, 1).astype(np.float32)

    def _observe(self):
        return np.concatenate([self.place, self.speed, self.tilt], dtype=np.float32)


class Segway(gymnasium.Env):
    """Stay upright and on the path in gusts, by a direction and a force. The time limit is reported as an ending."""

    def __init__(self):
        self.action_space = spaces.Dict(direction=spaces.Discrete(3, start=-1), force=spaces.Box(0, 200, (1,)))
        self.observation_space = spaces.Box(-np.inf, np.inf, (4,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.speed, self.lean, self.turning = self.np_random.uniform(-0.08, 0.08, 4).tolist()
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        push = action["direction"] * float(action["force"][0]) / 20
        self.speed += 0.04 * push
        self.turning += 0.04 * (10 * math.sin(self.lean) - push * math.cos(self.lean) + self.np_random.normal(0, 1))
        self.x += 0.04 * self.speed
        self.lean += 0.04 * self.turning
        self.time += 1
        fell = abs(self.lean) > 0.4 or abs(self.x) > 2
        return self._observe(), 1.0, fell or self.time == 300, False, {}

    def scripted_action(self):
        push = 1.5 * self.x + 2.5 * self.speed + 35 * self.lean + 10 * self.turning
        return {"direction": 1 if push > 0 else -1, "force": np.float32([min(20 * abs(push), 200)])}

    def _observe(self):
        return np.array([self.x, self.speed, self.lean, self.turning], np.float32)
