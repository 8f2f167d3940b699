"""The task of the saved run that has rules, text and advice. That run was made with it, so it must not change."""

import gymnasium
import numpy as np
from gymnasium import spaces

RULES = {"action.target": {"after": "action.unit"}, "action.doors": {"count": 2}, "action.gold": {"sum": 100}}
REACH = [[1, 1, 0], [0, 1, 1]]


class Raid(gymnasium.Env):
    def __init__(self):
        self.metadata = {"action_rules": RULES}
        self.observation_space = spaces.Dict(worth=spaces.Box(0, 1, (3,)), order=spaces.Text(8))
        self.action_space = spaces.Dict(
            unit=spaces.Discrete(2),
            target=spaces.Discrete(3),
            doors=spaces.MultiBinary(3),
            gold=spaces.Box(0, 50, (3,)),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = {"worth": self.np_random.random(3, np.float32), "order": str(self.np_random.choice(["go", "hide"]))}
        return self.obs, {"action_mask": {"target": REACH}}

    def step(self, action):
        worth = self.obs["worth"]
        return self.obs, worth[action["target"]] + worth @ (action["doors"] + action["gold"] / 100), True, False, {}


def adviser(obs, info, proposal):
    return {"unit": 0, "target": 1, "doors": [1, 1, 0], "gold": [50, 25, 25]}


gymnasium.register("saved/Raid-v0", Raid, disable_env_checker=True)
