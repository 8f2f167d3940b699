"""Vault, a hybrid task with one reward: walk a winding corridor to its far end, and dig there.

+-----------+
|         X |      Each step goes up to 0.1 east-west or north-south, or digs. The room is 1 by 1.
|   --------+      The shortest way takes about 25 steps, and an episode ends after 100.
|           |      Digging within 0.15 of X pays 1 and ends it. Nothing else pays anything.
+--------   |
| S         |
+-----------+
"""

import gymnasium
import numpy as np
from gymnasium import spaces

from gearstick.tasks.task import Outcome, Task, interval

VAULT = "benchmarks/Vault-v0"
ACROSS, ALONG, DIG = range(3)
STRIDE, GAP, REACH = 0.1, 0.25, 0.15
TREASURE = (0.9, 5 / 6)


class Vault(Task):
    truncate_after = 100

    def __init__(self, copies: int) -> None:
        super().__init__(copies)
        self.action_space = spaces.OneOf([interval(-1, 1), interval(-1, 1), spaces.Discrete(1)])
        self.observation_space = spaces.Box(0, 1, (2,), np.float64)
        self.x, self.y = np.zeros((2, copies))

    def reset(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        self.x[rows], self.y[rows] = rng.uniform(0.05, 0.25, (2, len(rows)))

    def step(self, choice: np.ndarray, parameter: np.ndarray, rng: np.random.Generator) -> Outcome:
        stride = STRIDE * parameter.clip(-1, 1)
        self.x = (self.x + (choice == ACROSS) * stride).clip(0, 1)
        y = (self.y + (choice == ALONG) * stride).clip(0, 1)
        lower_wall = ((self.y < 1 / 3) != (y < 1 / 3)) & (self.x < 1 - GAP)
        upper_wall = ((self.y < 2 / 3) != (y < 2 / 3)) & (self.x > GAP)
        self.y = np.where(lower_wall | upper_wall, self.y, y)
        found = (choice == DIG) & (np.hypot(self.x - TREASURE[0], self.y - TREASURE[1]) < REACH)
        return Outcome(found.astype(float), found, found)

    def observe(self) -> np.ndarray:
        return np.stack([self.x, self.y], 1)

    def draw(self, row: int) -> np.ndarray:
        picture = np.full((90, 90, 3), 255, np.uint8)
        picture[60, : round(90 * (1 - GAP))] = picture[30, round(90 * GAP) :] = 0
        for (x, y), colour in ((TREASURE, (230, 170, 0)), ((self.x[row], self.y[row]), (0, 90, 200))):
            column, line = round(86 * x), round(86 * (1 - y))
            picture[line : line + 4, column : column + 4] = colour
        return picture


gymnasium.register(
    VAULT,
    entry_point="gearstick.tasks.views:TaskEnv",
    vector_entry_point="gearstick.tasks.views:TaskVectorEnv",
    kwargs={"task": "benchmarks.vault:Vault"},
)
