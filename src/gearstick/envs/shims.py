"""An old `gym.Env` as a `gymnasium.Env`, through shimmy, with mends for what shimmy refuses or drops."""

import inspect
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import gym
import gymnasium
import numpy as np
from shimmy.openai_gym_compatibility import GymV21CompatibilityV0, GymV26CompatibilityV0

from gearstick.core import EnvError


def shim(env: gym.Env) -> gymnasium.Env:
    """The signature of `reset` says which of the two old interfaces `env` has."""
    label = type(env.unwrapped).__name__
    if getattr(env, "is_vector_env", False):
        raise EnvError(f"{label} is a vector environment of the old gym package. Give one copy, and ask for `envs=`.")
    arguments = inspect.signature(env.unwrapped.reset).parameters
    returns_info = "seed" in arguments and "options" in arguments and "return_info" not in arguments
    try:
        new = (_Newer if returns_info else _Older)(env=_Mended(env))
    except (AttributeError, NotImplementedError, ValueError) as error:
        raise EnvError(f"Cannot convert the spaces of {label}: {error}. Build them from gym.spaces.") from error
    _keep_starts(env.observation_space, new.observation_space)
    _keep_starts(env.action_space, new.action_space)
    return new


class _Mended:
    """What shimmy sees of an environment, which itself stays as it is."""

    spec = None  # The old kind would be taken for Gymnasium's.

    def __init__(self, env: gym.Env) -> None:
        self.converted_from, self.observation_space = env, deepcopy(env.observation_space)
        # The old package let these bounds be the wrong way round, and Gymnasium does not.
        for box in _leaves(self.observation_space).values():
            if isinstance(box, gym.spaces.Box):
                box.low, box.high = np.asarray(np.minimum(box.low, box.high)), np.asarray(np.maximum(box.low, box.high))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.converted_from, name)

    def seed(self, seed: int) -> None:
        """The last releases of the old package have no `seed` to inherit."""
        if hasattr(self.converted_from, "seed"):
            self.converted_from.seed(seed)
        else:
            self.converted_from.unwrapped.np_random = np.random.default_rng(seed)


class _Copyable:
    """shimmy's classes pass on every attribute, which sends copying and pickling round in circles."""

    gym_env: Any

    @property
    def converted_from(self) -> gym.Env:
        return self.gym_env.converted_from

    def __reduce__(self) -> tuple[Any, ...]:
        return shim, (self.converted_from,)

    def __deepcopy__(self, memo: dict) -> gymnasium.Env:
        return shim(deepcopy(self.converted_from, memo))


class _Older(_Copyable, GymV21CompatibilityV0):
    """`reset` returns the observation alone, and `step` four values."""

    def render(self) -> Any:
        return self.gym_env.render(mode="rgb_array")


class _Newer(_Copyable, GymV26CompatibilityV0):
    """Gymnasium's interface, with the old package's spaces."""


def _keep_starts(old: gym.Space, new: gymnasium.Space) -> None:
    """shimmy numbers every Discrete from 0."""
    leaves = _leaves(new)
    for path, leaf in _leaves(old).items():
        if isinstance(leaf, gym.spaces.Discrete):
            leaves[path].start = np.int64(getattr(leaf, "start", 0))


def _leaves(space: Any, path: tuple[Any, ...] = ()) -> dict[tuple[Any, ...], Any]:
    """Those of an old or a new space, by their keys from the root."""
    parts = getattr(space, "spaces", None)
    if parts is None:
        return {path: space}
    keyed = parts.items() if isinstance(parts, Mapping) else enumerate(parts)
    return {inner: leaf for key, part in keyed for inner, leaf in _leaves(part, (*path, key)).items()}
