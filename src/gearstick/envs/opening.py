"""Making the copies of an environment, and choosing their adapter."""

import copy
import inspect
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv

from gearstick.core import ConfigError, EnvError, SpaceError
from gearstick.envs.adapter import OLD_API, SpacesEnv
from gearstick.envs.copies import Copies
from gearstick.envs.sources import resolve
from gearstick.envs.spaces import check_supported, difference
from gearstick.envs.vector import Vector

_RENDER = {"render_mode": "rgb_array"}


def open_env(source: Any, *, copies: int | None, default_copies: int, seed: int, render: bool = False) -> SpacesEnv:
    """Make and reset the copies of `source`. An instance that the caller passed in is never closed.

    `default_copies` applies where `copies` is None and the source can make more. `render` asks copy 0 for frames.
    """
    if copies is not None and copies < 1:
        raise ConfigError(f"envs is {copies}. Ask for at least 1 copy.")
    if seed < 0:
        raise ConfigError(f"seed is {seed}. Use 0 or more.")
    source, count = resolve(source), copies or default_copies
    with ExitStack() as on_failure:
        make = _factory(source, count)
        first = source if make is None else make(render)
        _check_interface(first)
        owned = [] if make is None else [first]
        on_failure.callback(lambda: [env.close() for env in owned if hasattr(env, "close")])
        if isinstance(first, VectorEnv):
            if copies not in (None, first.num_envs):
                raise ConfigError(
                    f"envs is {copies}, but the vector environment has {first.num_envs} copies. "
                    "Leave envs out, or build it with that many."
                )
            adapter: SpacesEnv = Vector(first, seed, owned=bool(owned))
        else:
            envs = [first]
            while make and len(envs) < count:
                envs.append(make(False))
                if _innermost(envs[-1]) is _innermost(first):  # `lambda: env` stands for the instance.
                    make, envs, owned = None, [first], []
                else:
                    owned.append(envs[-1])
                    _check_same_spaces(first, envs[-1], len(envs) - 1)
            while len(envs) < (copies or 1):
                envs.append(_duplicate(first))
                owned.append(envs[-1])
            adapter = Copies(envs, seed, owned=[env for env in owned if hasattr(env, "close")])
        on_failure.pop_all()
    return adapter


def _factory(source: Any, count: int) -> Callable[[bool], Any] | None:
    """A function from "should it render?" to a new environment. None for an instance."""
    if isinstance(source, EnvSpec):
        return partial(_make_registered, source, count)
    if inspect.isclass(source) or (callable(source) and not hasattr(source, "step")):
        return partial(_call, source, count)
    return None


def _make_registered(spec: EnvSpec, count: int, render: bool) -> Any:
    options: dict[str, Any] = _RENDER if render and _accepts(_creator(spec), "render_mode") else {}
    try:
        if _has_equivalent_vector(spec, options):
            return gym.make_vec(spec, count, "vector_entry_point", **options)
        # The adapter makes the checker's checks itself, and allows what is harmless.
        return gym.make(spec, disable_env_checker=True, **options)
    except gym.error.DependencyNotInstalled as error:
        raise EnvError(f"Cannot make {spec.id}: {error}") from error
    except TypeError as error:
        if "Gym is incompatible" in str(error):
            raise EnvError(f"{spec.id} is a gym.Env. {OLD_API}") from None
        raise


def _creator(spec: EnvSpec, *, vector: bool = False) -> Any:
    entry = spec.vector_entry_point if vector or spec.entry_point is None else spec.entry_point
    try:
        return load_env_creator(entry) if isinstance(entry, str) else entry
    except gym.error.DependencyNotInstalled as error:
        raise EnvError(f"Cannot make {spec.id}: {error}") from error


def _has_equivalent_vector(spec: EnvSpec, options: dict[str, Any]) -> bool:
    """Whether the id's batched version keeps its wrappers, its arguments and its time limit."""
    if spec.vector_entry_point is None or spec.entry_point is None:
        return spec.entry_point is None
    creator = _creator(spec, vector=True)
    keeps_limit = spec.max_episode_steps is None or "max_episode_steps" in _parameters(creator)
    keeps_arguments = all(_accepts(creator, name) for name in (*spec.kwargs, *options))
    return keeps_limit and keeps_arguments and not spec.additional_wrappers


def _parameters(function: Any) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return {}


def _accepts(function: Any, name: str) -> bool:
    parameters = _parameters(function)
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _call(factory: Any, count: int, render: bool) -> Any:
    parameters = _parameters(factory)
    options: dict[str, Any] = dict(_RENDER) if render and "render_mode" in parameters else {}
    if "num_envs" in parameters and "num_envs" not in getattr(factory, "keywords", ()):
        options["num_envs"] = count
    missing = [
        name
        for name, p in parameters.items()
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and name not in options
    ]
    if missing:
        label = getattr(factory, "__name__", "The factory")
        raise EnvError(
            f"{label} needs the arguments {', '.join(missing)}. Give them defaults, "
            "or pass a function of no arguments that makes the environment."
        )
    env = factory(**options)
    if render and getattr(_innermost(env), "render_mode", "") is None:
        _innermost(env).render_mode = _RENDER["render_mode"]
    return env


def _innermost(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def _check_interface(env: Any) -> None:
    label = type(_innermost(env)).__name__
    if any(base.__module__.startswith("gym.") for base in type(env).__mro__):
        raise EnvError(f"{label} is a gym.Env. {OLD_API}")
    if not (hasattr(env, "reset") and hasattr(env, "step")):
        raise EnvError(
            f"Expected an environment, but got a {label}. Give a registered id, a Gymnasium Env or VectorEnv, "
            "or a class or function that makes one."
        )
    prefix = "single_" if isinstance(env, VectorEnv) else ""
    for attribute, name in ((f"{prefix}observation_space", "obs"), (f"{prefix}action_space", "action")):
        if getattr(env, attribute, None) is None:
            raise EnvError(f"{label} has no {attribute}. Set self.{attribute} in __init__.")
        check_supported(getattr(env, attribute), name)
    if not _accepts(_innermost(env).reset, "seed"):
        raise EnvError(f"{label}.reset takes no seed. {OLD_API}")


def _check_same_spaces(first: Any, other: Any, number: int) -> None:
    # Observations are checked against copy 0's space as they arrive.
    if first.action_space != other.action_space and (
        found := difference(first.action_space, other.action_space, "action")
    ):
        raise SpaceError(f"In copy {number}, {found} as in copy 0. Give every copy the same spaces.")


def _duplicate(env: Any) -> Any:
    try:
        return copy.deepcopy(env)
    except Exception as error:
        raise EnvError(
            f"Cannot copy this {type(_innermost(env)).__name__} instance: {error}. "
            "Pass its class, or a function that makes one."
        ) from error
