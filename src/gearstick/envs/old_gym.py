"""Recognising environments of the old `gym` package, without importing it. `shims.py` converts them."""

import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from gearstick.core import EnvError

INSTALL = "Install gearstick's `gym` extra: pip install gym shimmy"


def is_old_gym(kind: type) -> bool:
    return any(base.__module__.startswith("gym.") for base in kind.__mro__)


def converted(env: Any) -> Any:
    """A `gym.Env` as a `gymnasium.Env`. Anything else is returned as it is."""
    if not is_old_gym(type(env)):
        return env
    try:
        from gearstick.envs.shims import shim
    except ModuleNotFoundError as error:
        raise EnvError(f"{type(env).__name__} is an old gym.Env, which needs {error.name}. {INSTALL}") from None
    return shim(env)


def make_converted(creator: Callable[..., Any], /, **kwargs: Any) -> Any:
    return converted(creator(**kwargs))


def old_registry() -> Mapping[str, Any]:
    """Empty unless something has imported the old package."""
    registry: Any = getattr(sys.modules.get("gym.envs.registration"), "registry", {})
    # `sys.modules["gym"] = gymnasium` is a common way to run old code.
    return {} if registry is gymnasium.registry else getattr(registry, "env_specs", registry)


def old_spec(env_id: str) -> EnvSpec | None:
    """An id of the old registry, for `gymnasium.make`. The old `make` adds wrappers that fail on older steps."""
    if (spec := old_registry().get(env_id)) is None:
        return None
    kwargs = spec.kwargs if hasattr(spec, "kwargs") else spec._kwargs  # as gym 0.21 has them
    return EnvSpec(env_id, spec.entry_point, max_episode_steps=spec.max_episode_steps, kwargs=dict(kwargs or {}))


def package_of(spec: EnvSpec) -> str:
    """The top package that holds its environment."""
    entry = spec.entry_point
    return re.split("[.:]", entry if isinstance(entry, str) else getattr(entry, "__module__", ""))[0]
