"""Moving and Sliding (after Fan et al. 2019, as in gym-hybrid): drive to a target and stop on it."""

import numpy as np
from gymnasium import spaces

from gearstick.tasks import canvas
from gearstick.tasks.task import Outcome, Task, interval, uniform_points

# For each arm: accelerate, turn and brake.
LEAST_PARAMETER = np.array([0.0, -1.0, 0.0])
THRUST, TURNING, BRAKING = np.diag([0.5, np.pi / 2, 0.1])
TARGET_RADIUS = 0.1
HORIZON = 200


class Moving(Task):
    """The agent travels the way that it faces. Points are complex numbers."""

    def __init__(self, num_envs: int) -> None:
        super().__init__(num_envs)
        # Braking takes no parameter. Gymnasium cannot flatten a OneOf that holds an empty Box.
        self.action_space = spaces.OneOf([interval(0, 1), interval(-1, 1), spaces.Discrete(1)])
        self.observation_space = spaces.Box(-np.inf, np.inf, (10,), np.float64)
        self.position, self.target = np.zeros((2, num_envs), np.complex128)
        self.speed, self.heading, self.course, self.distance = np.zeros((4, num_envs))

    def reset(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        self.target[rows] = uniform_points(rng, 0.9, len(rows))
        self.position[rows] = uniform_points(rng, 1, len(rows))
        self.heading[rows] = rng.uniform(0, 2 * np.pi, len(rows))
        self.speed[rows] = self.course[rows] = 0
        self.distance = np.abs(self.target - self.position)

    def step(self, choice: np.ndarray, parameter: np.ndarray, rng: np.random.Generator) -> Outcome:
        parameter = np.minimum(np.maximum(parameter, LEAST_PARAMETER[choice]), 1.0)
        self.heading = (self.heading + TURNING[choice] * parameter) % (2 * np.pi)
        self._accelerate(THRUST[choice] * parameter)
        self.speed = np.maximum(self.speed - BRAKING[choice], 0.0)
        self.position += 0.005 * self.speed * np.exp(1j * self.course)

        distance_before, self.distance = self.distance, np.abs(self.target - self.position)
        success = (self.distance < TARGET_RADIUS) & (self.speed == 0.0)
        outside = np.maximum(np.abs(self.position.real), np.abs(self.position.imag)) > 1.0
        # Running out of time is penalised, so it is a termination.
        terminated = success | outside | (self.steps > HORIZON)
        reward = distance_before - self.distance - 0.001
        if np.count_nonzero(terminated):
            reward = np.where(terminated & ~success, -1.0, reward + success)
        return Outcome(reward, terminated, success)

    def _accelerate(self, gain: np.ndarray) -> None:
        self.speed += gain
        self.course[:] = self.heading

    def observe(self) -> np.ndarray:
        obs = np.empty((len(self.rows), 10))
        obs[:, 0], obs[:, 1], obs[:, 2] = self.position.real, self.position.imag, self.speed
        obs[:, 3], obs[:, 4] = np.cos(self.heading), np.sin(self.heading)
        obs[:, 5], obs[:, 6], obs[:, 7] = self.target.real, self.target.imag, self.distance
        obs[:, 8], obs[:, 9] = self.distance <= TARGET_RADIUS, self.steps / HORIZON
        return obs

    def draw(self, row: int) -> np.ndarray:
        picture = canvas.Canvas(-1.08 - 1.08j, 1.08 + 1.08j, width=400)
        position = self.position[row]
        picture.line([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j, -1 - 1j], canvas.FAINT)
        picture.disc(self.target[row], TARGET_RADIUS, canvas.TARGET_AREA)
        picture.disc(self.target[row], 0.02, canvas.TARGET)
        wake = 0.06 * self.speed[row] * np.exp(1j * self.course[row])
        picture.line([position, position - wake], canvas.TRAIL, pixels=6)
        picture.body(position, 0.05, self.heading[row], canvas.AGENT)
        return picture.frame()


class Sliding(Moving):
    """The agent keeps its momentum when it turns, and does not observe its course."""

    def _accelerate(self, gain: np.ndarray) -> None:
        velocity = gain + self.speed * np.exp(1j * (self.course - self.heading))  # Relative to the heading.
        # Rounding must not touch the other copies: success needs a speed of exactly zero.
        pushed = gain > 0.0
        np.copyto(self.speed, np.abs(velocity), where=pushed)
        np.copyto(self.course, self.heading + np.arctan2(velocity.imag, velocity.real), where=pushed)
