"""Environments that observe `achieved_goal` and `desired_goal`, and can say what any pair of the two is worth.

Goals come and go as the table stores them, in batches of N.
"""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from gearstick.core import ConfigError, EnvError
from gearstick.envs.adapter import BEHAVIOR, Adapter
from gearstick.envs.making import innermost
from gearstick.spaces.codec import Codec
from gearstick.spaces.observations import ObservationLeaf
from gearstick.spaces.structure import LEAVES

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
SETTING = "hyperparameters.hindsight"
_NOT_IN_PROCESS = "Give the environment itself rather than an AsyncVectorEnv, and run its copies with `workers=`."


def goal_columns(codec: Codec) -> tuple[str, str] | None:
    """The table's columns of the achieved and the desired goal, if each is observed as one array."""
    leaves = enumerate(codec.observations.leaves)
    columns = {leaf.path: f"obs.{i}" for i, leaf in leaves if isinstance(leaf.space, LEAVES)}
    if (ACHIEVED,) in columns and (DESIRED,) in columns:
        return columns[ACHIEVED,], columns[DESIRED,]
    return None


def alike(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Whether rewards differ by no more than storing goals as float32 explains."""
    return abs(ours - theirs) <= 1e-4 + 1e-3 * abs(theirs)


class GoalFunction:
    """`compute_reward` or `compute_terminated`. Replay keeps no infos, so every call is given the same `info`."""

    def __init__(self, name: str, method: Callable[..., Any], leaf: ObservationLeaf) -> None:
        self._name, self._method, self._leaf = name, method, leaf
        self.info: dict[str, Any] = {}
        self.takes_batches = False

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """(N,) float32."""
        if not len(achieved):
            return np.zeros(0, np.float32)
        if self.takes_batches:
            return self._numbers(self._as_observed(achieved), self._as_observed(desired), self.info, len(achieved))
        return self.one_by_one(achieved, desired, [self.info] * len(achieved))

    def one_by_one(self, achieved: np.ndarray, desired: np.ndarray, infos: Sequence[dict[str, Any]]) -> np.ndarray:
        """As the environment's own `step` would call it."""
        calls = zip(self._as_observed(achieved), self._as_observed(desired), infos, strict=True)
        return np.concatenate([self._numbers(*arguments, count=1) for arguments in calls])

    def try_batches(self, achieved: np.ndarray, desired: np.ndarray) -> None:
        """From now on pass whole batches, if that gives the same answers. Many a function would sum over a batch."""
        expected = self(achieved, desired)
        self.takes_batches = True
        try:
            self.takes_batches = bool(alike(self(achieved, desired), expected).all())
        except EnvError:
            self.takes_batches = False

    def _numbers(self, achieved: Any, desired: Any, info: dict[str, Any], count: int) -> np.ndarray:
        call = f"{self._name}({ACHIEVED}, {DESIRED}, info)"
        try:
            values = np.array(self._method(achieved, desired, info), np.float32).ravel()
        except Exception as error:
            raise EnvError(
                f"{SETTING} called the environment's {call}, which failed: {type(error).__name__}: {error!s:.200}. "
                f"It must take one pair of goals as they are observed, and an info with the keys {list(info)!s:.200}."
            ) from error
        if len(values) != count:
            raise EnvError(f"The environment's {call} gave {len(values)} numbers, but {SETTING} needs one for a goal.")
        if not np.isfinite(values).all():
            raise EnvError(
                f"The environment's {call} gave {values[~np.isfinite(values)][0]}. "
                f"{SETTING} needs a finite number, also where the two goals are equal."
            )
        return values

    def _as_observed(self, goals: np.ndarray) -> np.ndarray:
        leaf = self._leaf
        values = leaf.original(goals if leaf.start is None else goals + leaf.start)
        return values.astype(leaf.space.dtype)


class Goals:
    """Those of `env`: their columns, and the functions of its first copy."""

    def __init__(self, env: Adapter) -> None:
        codec = env.codecs[BEHAVIOR]
        if (columns := goal_columns(codec)) is None:
            names = ", ".join(leaf.name for leaf in codec.observations.leaves)
            raise ConfigError(
                f"{SETTING} needs a Dict observation whose {ACHIEVED} and {DESIRED} are each one array or number, but "
                f"this environment observes {names:.200}. Remove the setting, or any wrapper that flattens the Dict."
            )
        self.achieved, self.desired = columns
        leaves = {leaf.path: leaf for leaf in codec.observations.leaves}
        achieved, desired = leaves[ACHIEVED,], leaves[DESIRED,]
        if _encoding(achieved) != _encoding(desired):
            raise ConfigError(
                f"{SETTING} puts {ACHIEVED} in the place of {DESIRED}, but the one is {achieved.space} and the other "
                f"{desired.space}. Give them the same space."
            )
        if (reward := _method(env.outermost, "compute_reward")) is None:
            usual = "Define it on the environment or on a wrapper, or remove the setting."
            fix = _NOT_IN_PROCESS if isinstance(env.first_copy, AsyncVectorEnv) else usual
            raise ConfigError(f"{SETTING} needs the method compute_reward({ACHIEVED}, {DESIRED}, info). {fix}")
        self.reward = GoalFunction("compute_reward", reward, achieved)
        terminated = _method(env.outermost, "compute_terminated")
        self.terminated = None if terminated is None else GoalFunction("compute_terminated", terminated, achieved)


def _encoding(leaf: ObservationLeaf) -> tuple[Any, ...]:
    start = None if leaf.start is None else leaf.start.tolist()
    return leaf.shape, leaf.spec.dtype, leaf.spec.categories, start, leaf.axes, leaf.scale


def _method(env: Any, name: str) -> Callable[..., Any] | None:
    """The outermost among the wrappers."""
    while not callable(method := getattr(env, name, None)):
        if isinstance(env, SyncVectorEnv):
            env = env.envs[0]
        elif isinstance(env, gym.Wrapper):
            env = env.env
        else:
            return getattr(innermost(env), name, None)
    return method
