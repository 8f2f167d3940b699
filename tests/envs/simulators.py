"""Environments for worker processes to import. Nothing here may import torch."""

import os
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Echo(gym.Env):
    """Shows its process, its last action and a random number in one reused buffer. An episode has three steps."""

    observation_space = Box(-np.inf, np.inf, (3,))
    action_space = Dict(pick=Discrete(3), amount=Box(0, 100, ()))

    def __init__(self):
        assert "torch" not in sys.modules or "pytest" in sys.modules
        self.obs, self.steps = np.zeros(3, np.float32), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observe(-1), self.info()

    def step(self, action):
        self.age, self.steps = self.age + 1, self.steps + 1
        return self.observe(action["amount"]), float(action["pick"]), False, self.age == 3, self.info()

    def observe(self, amount):
        self.obs[:] = os.getpid(), amount, self.np_random.random()
        return self.obs

    def info(self):
        return {}


class Anonymous(Echo):
    def observe(self, amount):
        return super().observe(amount) * np.float32([0, 1, 1])


class Singled(Echo):
    """The first one to be made with this `folder` is `chosen`, and meets its `fate` on its second step."""

    def __init__(self, folder, fate=None):
        super().__init__()
        self.folder, self.fate = Path(folder), fate
        try:
            (self.folder / "chosen").mkdir()
            self.chosen = True
        except FileExistsError:
            self.chosen = False

    def step(self, action):
        if self.chosen and self.steps == 1:
            if self.fate == "dies":
                os._exit(3)
            while self.fate == "waits" and not (self.folder / "go").exists():
                time.sleep(0.01)
        return super().step(action)

    def info(self):
        limits = {"action_mask": {"pick": [0, 1, 0]}, "action_bounds": {"amount": (4, 5)}}
        return limits if self.chosen and self.fate == "is limited" else {}

    def close(self):
        (self.folder / f"closed-{os.getpid()}").touch()


class Crashing(Echo):
    def step(self, action):
        os._exit(7)


class Stillborn(Echo):
    def __init__(self):
        os._exit(9)


class Faulty(Echo):
    def step(self, action):
        return {"fuel": 1}["fule"]


class NotANumber(Echo):
    def step(self, action):
        return super().step({"pick": np.nan, "amount": 0})
