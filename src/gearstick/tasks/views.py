"""A task as a Gymnasium vector environment, and as a single environment that runs the same code."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from gearstick.core.errors import SpaceError
from gearstick.tasks.task import Outcome, Task

Step = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]
_RENDERING: dict[str, Any] = {"render_modes": ["rgb_array"]}


class TaskEnv(gymnasium.Env):
    """One copy of a task. `task` is its class as "module:name", and `options` go to that class."""

    metadata = _RENDERING

    def __init__(self, task: str, render_mode: str | None = None, **options: Any) -> None:
        self.task = _load(task, 1, options)
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": self.task.render_fps}
        self.action_space = self.task.action_space
        self.observation_space = self.task.observation_space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        _restart(self.task, self.task.rows, self.np_random)
        return self.task.observe()[0], {}

    def step(self, action: tuple[int, Any]) -> tuple[np.ndarray, float, bool, bool, dict]:
        choice, parameter = _unpack([action])
        _check_choice(self.task, choice)
        (reward, terminated, success), truncated = _advance(self.task, choice, parameter, self.np_random)
        info = {"is_success": bool(success[0])}
        return self.task.observe()[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        return self.task.draw(0) if self.render_mode else None


class TaskVectorEnv(VectorEnv):
    """Many copies of a task. A copy whose episode ends starts the next one within the same step."""

    metadata = _RENDERING | {"autoreset_mode": AutoresetMode.SAME_STEP}

    def __init__(self, task: str, num_envs: int = 1, render_mode: str | None = None, **options: Any) -> None:
        self.task = _load(task, num_envs, options)
        self.num_envs = num_envs
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": self.task.render_fps}
        self.single_action_space = self.task.action_space
        self.single_observation_space = self.task.observation_space
        # batch_space would copy and seed each of HardMove's 1,024 arms for every copy.
        self.action_space = spaces.Tuple([self.single_action_space] * num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)

        widths = [arm.shape[0] if isinstance(arm, spaces.Box) else 0 for arm in self.task.action_space.spaces]
        self._width = sum(widths)
        # An arm with no parameter borrows a column, whose value the task ignores.
        self._first_column = np.minimum(np.cumsum(widths) - widths, self._width - 1)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        _restart(self.task, self.task.rows, self.np_random)
        return self.task.observe(), {}

    def step(self, actions: Sequence[tuple[int, Any]]) -> Step:
        choice, parameter = _unpack(actions)
        return self.step_arrays(choice[:, None], np.broadcast_to(parameter[:, None], (len(choice), self._width)))

    def step_arrays(self, discrete: np.ndarray, continuous: np.ndarray) -> Step:
        """`step` without a tuple per copy.

        discrete: (N, D), whose first column is the arm.
        continuous: (N, C), all arms' parameters side by side in the space's order, in the task's units.
        """
        if len(discrete) != self.num_envs or continuous.shape != (self.num_envs, self._width):
            raise SpaceError(
                f"{type(self.task).__name__} got choices of shape {discrete.shape} and parameters of shape "
                f"{continuous.shape}. Send {self.num_envs} actions with {self._width} parameters each."
            )
        choice = discrete[:, 0]
        _check_choice(self.task, choice)
        parameter = continuous[self.task.rows, self._first_column[choice]].astype(np.float64)
        (reward, terminated, success), truncated = _advance(self.task, choice, parameter, self.np_random)
        obs = self.task.observe()
        ended = terminated | truncated
        finished = ended.nonzero()[0]
        if not len(finished):
            return obs, reward, terminated, truncated, {}
        info = {
            "final_obs": obs,
            "_final_obs": ended,
            "final_info": {"is_success": success, "_is_success": ended},
            "_final_info": ended,
        }
        _restart(self.task, finished, self.np_random)
        return self.task.observe(), reward, terminated, truncated, info

    def render(self) -> Any:
        return tuple(self.task.draw(row) for row in range(self.num_envs)) if self.render_mode else None


def _load(task: str, num_envs: int, options: dict[str, Any]) -> Task:
    task_class: Any = load_env_creator(task)
    return task_class(num_envs, **options)


def _unpack(actions: Sequence[tuple[int, Any]]) -> tuple[np.ndarray, np.ndarray]:
    choice = np.array([arm for arm, _ in actions])
    parameter = np.array([np.ravel(value)[0] for _, value in actions], np.float64)
    return choice, parameter


def _check_choice(task: Task, choice: np.ndarray) -> None:
    arms = len(task.action_space.spaces)
    if choice[choice.argmin()] < 0 or choice[choice.argmax()] >= arms:  # Quicker than min and max.
        wrong = choice[(choice < 0) | (choice >= arms)][0]
        raise SpaceError(f"{type(task).__name__} has no arm {wrong}. Choose from 0 to {arms - 1}.")


def _restart(task: Task, rows: np.ndarray, rng: np.random.Generator) -> None:
    task.steps[rows] = 0
    task.reset(rows, rng)


def _advance(
    task: Task, choice: np.ndarray, parameter: np.ndarray, rng: np.random.Generator
) -> tuple[Outcome, np.ndarray]:
    """Take one step. Returns its outcome and which copies it truncated."""
    # Goal would tick for ever on NaN.
    if np.count_nonzero(np.isfinite(parameter)) < len(parameter):
        raise SpaceError(f"{type(task).__name__} got a parameter that is NaN or infinite. Send finite ones.")
    task.steps += 1
    outcome = task.step(choice, parameter, rng)
    return outcome, (task.steps >= task.truncate_after) & ~outcome.terminated
