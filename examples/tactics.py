"""A skirmish: pick a unit, then an ability of its own, then a target in that one's range.

Run with `python examples/tactics.py [STEPS]`.
"""

import sys

import gymnasium
import numpy as np
from gymnasium import spaces

import gearstick as gs

UNITS, ABILITIES, ENEMIES = ["knight", "archer", "mage"], ["strike", "shoot", "blast"], 4
KNOWS = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 1]], bool)  # (units, abilities)
RANGE, DAMAGE = np.array([2, 9, 5]), np.array([3, 1, 2])  # of each ability
HEALTH, FIELD, TURNS = 3, 10, 15


class Skirmish(gymnasium.Env):
    """Everyone stands on a line, and the enemies wander. Each enemy that is left after a turn costs 1."""

    def __init__(self):
        self.observation_space = spaces.Box(0, FIELD, (len(UNITS) + 2 * ENEMIES,))
        self.action_space = spaces.Dict(
            unit=spaces.Discrete(len(UNITS)), ability=spaces.Discrete(len(ABILITIES)), target=spaces.Discrete(ENEMIES)
        )
        self.metadata = {
            "action_rules": {
                "action.ability": {"after": "action.unit"},
                "action.target": {"after": ["action.unit", "action.ability"]},
            }
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.units, self.enemies = (
            self.np_random.integers(FIELD, size=len(UNITS)),
            self.np_random.integers(FIELD, size=ENEMIES),
        )
        self.health, self.turn = self.np_random.integers(1, HEALTH + 1, ENEMIES), 0
        return self.observe()

    def step(self, action):
        self.health[action["target"]] = max(self.health[action["target"]] - DAMAGE[action["ability"]], 0)
        self.enemies = (self.enemies + self.np_random.integers(-1, 2, ENEMIES)).clip(0, FIELD - 1)
        self.turn += 1
        obs, info = self.observe()
        return obs, -np.count_nonzero(self.health), not self.health.any(), self.turn == TURNS, info

    def observe(self):
        distance = abs(self.units[:, None, None] - self.enemies)
        in_range = (distance <= RANGE[:, None]) & (self.health > 0)  # (units, abilities, enemies)
        # There is no mask for the unit: one that can hit nobody is never picked.
        mask = {"ability": KNOWS, "target": in_range}
        return np.concatenate([self.units, self.enemies, self.health], dtype=np.float32), {"action_mask": mask}


if __name__ == "__main__":
    agent = gs.train(Skirmish, steps=int(sys.argv[1]) if len(sys.argv) > 1 else 50_000)
    print(agent.evaluate())
    env, over = Skirmish(), False
    obs, info = env.reset(seed=0)
    while not over:
        action = agent.act(obs, info)
        print(f"health {env.health}: {UNITS[action['unit']]}, {ABILITIES[action['ability']]}, enemy {action['target']}")
        obs, _, terminated, truncated, info = env.step(action)
        over = terminated or truncated
