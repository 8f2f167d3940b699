"""HardMove (Li et al. 2022): reach a target by switching n actuators on and off, with 2ⁿ choices."""

import numpy as np
from gymnasium import spaces

from gearstick.tasks import canvas
from gearstick.tasks.task import Outcome, Task, interval, uniform_points


class HardMove(Task):
    """Points are complex numbers."""

    truncate_after = 30

    def __init__(self, num_envs: int, actuators: int) -> None:
        super().__init__(num_envs)
        self.action_space = spaces.OneOf([interval(-1, 1)] * 2**actuators)
        self.observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float64)
        self.directions = np.exp(2j * np.pi * np.arange(actuators) / actuators).round(3)
        # Actuator 0 is a choice's most significant bit.
        switched_on = (np.arange(2**actuators)[:, None] >> np.arange(actuators)[::-1]) & 1
        thrusts = (switched_on * self.directions).sum(1)
        self.thrusts = thrusts / np.abs(thrusts).max()
        self.position, self.velocity, self.target = np.zeros((3, num_envs), np.complex128)

    def reset(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        self.position[rows] = uniform_points(rng, 1, len(rows))
        self.target[rows] = uniform_points(rng, 1, len(rows))
        self.velocity[rows] = 0

    def step(self, choice: np.ndarray, parameter: np.ndarray, rng: np.random.Generator) -> Outcome:
        self.velocity = 0.75 * self.velocity + 0.2 * parameter * self.thrusts[choice]
        self.position += 0.1 * self.velocity
        squared_distance = np.abs(self.target - self.position) ** 2
        success = squared_distance <= 0.04
        return Outcome(20.0 * success - squared_distance, success, success.copy())

    def observe(self) -> np.ndarray:
        obs = np.empty((len(self.rows), 2), np.complex128)
        obs[:, 0], obs[:, 1] = self.velocity, self.target - self.position
        return obs.view(np.float64)

    def draw(self, row: int) -> np.ndarray:
        picture = canvas.Canvas(-1.4 - 1.4j, 1.4 + 1.4j, width=400)
        position = self.position[row]
        picture.disc(self.target[row], 0.2, canvas.TARGET_AREA)
        picture.disc(self.target[row], 0.03, canvas.TARGET)
        picture.line([position, position - 0.5 * self.velocity[row]], canvas.TRAIL, pixels=6)
        for direction in self.directions:
            picture.line([position, position + 0.1 * direction], canvas.GROUND, pixels=3)
        picture.disc(position, 0.065, canvas.AGENT)
        return picture.frame()
