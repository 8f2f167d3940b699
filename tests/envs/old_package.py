"""A package as they were written for the old `gym`."""

import gym
import numpy as np
from gym import spaces


class Slide(gym.Env):
    """Four values from `step`, and bounds the wrong way round. It shows a random number, then each choice."""

    def __init__(self, steps=3):
        self.steps = steps
        self.observation_space = spaces.Tuple((spaces.Box(np.float32([9]), np.float32([-9])), spaces.Discrete(9)))
        self.action_space = spaces.Tuple((spaces.Discrete(2, start=5), spaces.Box(0, 1, (1,))))

    def reset(self):
        self.time = 0
        return [self.np_random.random()], 0

    def step(self, action):
        assert action[0] in (5, 6)
        self.time += 1
        return ([action[0]], self.time), 1.0, self.time == self.steps, {}

    def render(self, mode="human"):
        return np.full((2, 2, 3), 7) if mode == "rgb_array" else None


class SeedsItself(Slide):
    def seed(self, seed=None):
        self.random = np.random.RandomState(seed)

    def reset(self):
        super().reset()
        return [self.random.rand()], 0


class Between(Slide):
    """As in gym 0.22 to 0.25."""

    def reset(self, *, seed=None, return_info=False, options=None):
        return super().reset()


class Recent(Slide):
    """As in gym 0.26."""

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        return super().reset(), {}

    def step(self, action):
        obs, reward, done, info = super().step(action)
        return obs, reward, done, False, info

    def render(self):
        return super().render(self.render_mode)


gym.register("Slide-v0", f"{__name__}:Slide", max_episode_steps=2, kwargs={"steps": 8})
