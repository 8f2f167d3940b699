"""Machines: tiny and unbounded actions, and continuous values whose best setting depends on a choice."""

import math

import gymnasium
import numpy as np
from gymnasium import spaces

from examples.drone import DRAG, GRAVITY, MAX_THRUST, TILT, Drone


class ScriptedDrone(Drone):
    def scripted_action(self):
        sideways = -12 * self.x - 6 * self.vx + DRAG * (self.vx - self.wind)
        upwards = -12 * self.y - 5 * self.vy + DRAG * self.vy + GRAVITY
        mode = 1 + (sideways > 1.5) - (sideways < -1.5)
        thrust = min(max(upwards / math.cos(TILT[mode]), 0), MAX_THRUST)
        return {"mode": mode, "thrust": np.array([thrust], np.float32)}


class Gearbox(gymnasium.Env):
    """Hold a changing speed limit over hills. Low gears pull harder, but burn fuel and run out of revs."""

    PULL, TOP_SPEED = (16.0, 10.0, 6.5, 4.5), (40.0, 70.0, 100.0, 150.0)

    def __init__(self):
        self.action_space = spaces.Tuple([spaces.Discrete(4), spaces.Box(0, 1, (1,))])
        self.observation_space = spaces.Box(np.float32([0, 0, -1]), np.float32([160, 120, 2]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.speed = 0, 0.0
        self.limit, self.slope = self.np_random.uniform(20, 110), self.np_random.uniform(0, 2)
        return self._observe(), {}

    def step(self, action):
        gear, (throttle,) = action
        assert 0 <= gear < 4 and 0 <= throttle <= 1
        self.speed, reward = self._drive(gear, float(throttle))
        self.time += 1
        if self.time % 20 == 0:
            self.limit = min(max(self.limit + self.np_random.uniform(-20, 20), 20), 110)
            self.slope = self.np_random.uniform(0, 2)
        return self._observe(), reward, False, self.time == 100, {}

    def scripted_action(self):
        needed = self.limit - 0.98 * self.speed + self.slope
        options = [(gear, min(max(needed / pull, 0), 1)) for gear, pull in enumerate(self.PULL)]

        def merit(option):
            # A gap in speed is paid for again on each of the steps that it takes to close.
            speed, reward = self._drive(*option)
            return reward - (speed - self.limit) ** 2 / 60

        gear, throttle = max(options, key=merit)
        return gear, np.array([throttle], np.float32)

    def _drive(self, gear, throttle):
        revs = self.speed / self.TOP_SPEED[gear]
        speed = max(0.98 * self.speed - self.slope + (revs < 1) * throttle * self.PULL[gear], 0)
        return speed, -abs(speed - self.limit) / 10 - revs**2

    def _observe(self):
        return np.array([self.speed, self.limit, self.slope], np.float32)


class Lens(gymnasium.Env):
    """Centre a drifting lens, in metres: moves are at most 0.01, and rewards are around 1e-4."""

    def __init__(self):
        self.action_space = spaces.Box(-0.01, 0.01, (2,))
        self.observation_space = spaces.Box(-1, 1, (4,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.offset, self.drift = self.np_random.uniform(-1, 1, (2, 2)) * [[0.04], [0.003]]
        self.moves = 0
        return np.concatenate([self.offset, self.drift], dtype=np.float32), {}

    def step(self, action):
        assert action.dtype == np.float32 and max(map(abs, action.tolist())) <= 0.01
        self.offset = self.offset + self.drift + action
        self.moves += 1
        obs = np.concatenate([self.offset, self.drift], dtype=np.float32)
        return obs, -0.01 * math.hypot(*self.offset), False, self.moves == 30, {}

    def scripted_action(self):
        return np.clip(-self.offset - self.drift, -0.01, 0.01).astype(np.float32)


class Dosing(gymnasium.Env):
    """Cancel the acid flowing into a tank. The dose has no bounds, and the best one lies between 5 and 25."""

    def __init__(self):
        self.action_space = spaces.Box(-np.inf, np.inf, (1,))
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.minutes, self.acidity = 0, 0.0
        return self._observe(), {}

    def step(self, action):
        assert action.shape == (1,) and math.isfinite(action[0])
        self.acidity = 0.5 * self.acidity + 10 * self.inflow - float(action[0])
        self.minutes += 1
        return self._observe(), -abs(self.acidity), False, self.minutes == 40, {}

    def scripted_action(self):
        return np.array([0.5 * self.acidity + 10 * self.inflow], np.float32)

    def _observe(self):
        self.inflow = self.np_random.uniform(0.5, 2.5)
        return np.array([self.inflow, self.acidity], np.float32)
