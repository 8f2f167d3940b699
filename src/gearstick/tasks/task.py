"""What every task provides: the state of N copies in arrays, and the rules that advance them together."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from gymnasium import spaces


class Outcome(NamedTuple):
    """The result of one step. Every field is (N,)."""

    reward: np.ndarray
    terminated: np.ndarray
    success: np.ndarray


class Task(ABC):
    """N copies of a task, in float64 because several rules test exact equality."""

    action_space: spaces.OneOf
    observation_space: spaces.Box
    truncate_after: float = np.inf
    render_fps = 15

    def __init__(self, num_envs: int) -> None:
        self.steps = np.zeros(num_envs, np.int64)
        self.rows = np.arange(num_envs)

    @abstractmethod
    def reset(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        """Start a new episode in the copies numbered `rows`."""

    @abstractmethod
    def step(self, choice: np.ndarray, parameter: np.ndarray, rng: np.random.Generator) -> Outcome:
        """Advance every copy; `steps` already counts this step.

        choice: (N,) the arm. parameter: (N,) that arm's first value, the only one that any task reads.
        """

    @abstractmethod
    def observe(self) -> np.ndarray:
        """A new (N, size) array."""

    def draw(self, row: int) -> np.ndarray:
        """One copy as a (height, width, 3) uint8 frame, if the task has pictures."""
        raise NotImplementedError


def interval(low: float, high: float) -> spaces.Box:
    """The space of an arm with one parameter."""
    return spaces.Box(low, high, (1,))


def uniform_points(rng: np.random.Generator, reach: float, count: int) -> np.ndarray:
    """Points in the square [-reach, reach]², as complex numbers."""
    return rng.uniform(-reach, reach, 2 * count).view(np.complex128)
