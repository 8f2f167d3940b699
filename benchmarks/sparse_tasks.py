"""Two hybrid tasks that pay once, at the goal. They have no pictures."""

import gymnasium
import numpy as np
from gymnasium import spaces

from gearstick.tasks.task import Outcome, Task, interval

VAULT, VALLEY = "benchmarks/Vault-v0", "benchmarks/Valley-v0"
ACROSS, ALONG, DIG = range(3)
STRIDE, GAP, REACH = 0.1, 0.25, 0.15
TREASURE = (0.9, 5 / 6)


class Vault(Task):
    """Walk a winding corridor to its far end, and dig there.

    +-----------+
    |         X |      Each step goes up to 0.1 east-west or north-south, or digs. The room is 1 by 1.
    |   --------+      The shortest way takes about 25 steps, and an episode ends after 100.
    |           |      Digging within 0.15 of X pays 1 and ends it. Nothing else pays anything.
    +--------   |
    | S         |
    +-----------+
    """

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
        for height, walled in ((1 / 3, self.x < 1 - GAP), (2 / 3, self.x > GAP)):
            stopped = np.where(self.y < height, np.minimum(y, height - 1e-6), np.maximum(y, height))
            y = np.where(walled, stopped, y)
        self.y = y
        found = (choice == DIG) & (np.hypot(self.x - TREASURE[0], self.y - TREASURE[1]) < REACH)
        return Outcome(found.astype(float), found, found)

    def observe(self) -> np.ndarray:
        return np.stack([self.x, self.y], 1)


class Valley(Task):
    """Moore's mountain car, with gears. It is too weak to drive straight up, so it has to rock to and fro.

    Reverse and forward each take a throttle; neutral takes none. The top pays 1, and an episode ends after 200 steps.
    """

    truncate_after = 200

    def __init__(self, copies: int) -> None:
        super().__init__(copies)
        self.action_space = spaces.OneOf([interval(0, 1), spaces.Discrete(1), interval(0, 1)])
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.position, self.speed = np.zeros((2, copies))

    def reset(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        self.position[rows], self.speed[rows] = rng.uniform(-0.6, -0.4, len(rows)), 0

    def step(self, choice: np.ndarray, parameter: np.ndarray, rng: np.random.Generator) -> Outcome:
        self.speed += 0.001 * (choice - 1) * parameter.clip(0, 1) - 0.0025 * np.cos(3 * self.position)
        self.position = np.maximum(self.position + self.speed, -1.2)
        self.speed[self.position == -1.2] = 0
        on_top = self.position >= 0.5
        return Outcome(on_top.astype(float), on_top, on_top)

    def observe(self) -> np.ndarray:
        return np.stack([self.position, self.speed], 1)


for name, task in ((VAULT, "Vault"), (VALLEY, "Valley")):
    gymnasium.register(
        name,
        entry_point="gearstick.tasks.views:TaskEnv",
        vector_entry_point="gearstick.tasks.views:TaskVectorEnv",
        kwargs={"task": f"{__name__}:{task}"},
    )
