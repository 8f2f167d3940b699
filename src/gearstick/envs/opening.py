"""Making the copies of an environment, and choosing their adapter."""

import copy
import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv

from gearstick.core import ConfigError, EnvError, SpaceError
from gearstick.envs.adapter import BEHAVIOR, OLD_API, Adapter
from gearstick.envs.casting import Casting
from gearstick.envs.copies import Copies
from gearstick.envs.games import agents_at_once, is_pettingzoo
from gearstick.envs.multi_agent import MultiAgent
from gearstick.envs.sources import resolve
from gearstick.envs.translation.codec import Codec, check_readings
from gearstick.envs.translation.spaces import check_supported, difference
from gearstick.envs.vector import Vector

_RENDER = {"render_mode": "rgb_array"}


@dataclass(frozen=True)
class Recipe:
    """How to open an environment. `default_copies` applies where `copies` is None and the source can make more.

    Towards `default_copies`, a PettingZoo environment counts once for each agent that decides at the same time.
    """

    source: Any
    copies: int | None
    default_copies: int
    seed: int
    render: bool = False  # ask copy 0 for frames
    casting: Casting = field(default_factory=Casting)
    observations: Mapping[str, str] = field(default_factory=dict)  # "image" or "vector", by an observation's name
    trained: Mapping[str, Codec] = field(default_factory=dict)  # by behaviour, if a trained agent is to play there

    def __post_init__(self) -> None:
        if self.copies is not None and self.copies < 1:
            raise ConfigError(f"envs is {self.copies}. Ask for at least 1 copy.")
        if self.seed < 0:
            raise ConfigError(f"seed is {self.seed}. Use 0 or more.")

    def share(self, host: int, hosts: int, life: int = 0) -> "Recipe":
        """The copies of one of several hosts, with seeds of their own. `life` counts that host's restarts."""
        if self.copies is not None and self.copies < hosts:
            raise ConfigError(f"envs is {self.copies}, too few for {hosts} workers. Ask for {hosts} or more.")
        seed = int(np.random.SeedSequence([self.seed, host, life]).generate_state(1)[0]) if host or life else self.seed
        copies = None if self.copies is None else len(range(host, self.copies, hosts))
        return replace(self, copies=copies, default_copies=math.ceil(self.default_copies / hosts), seed=seed)

    def open(self) -> Adapter:
        """Make and reset the copies. An instance that the caller passed in is never closed."""
        source, count = resolve(self.source), self.copies or self.default_copies
        with ExitStack() as on_failure:
            make = _factory(source, count)
            first = source if make is None else make(self.render)
            owned = [first] if make and hasattr(first, "close") else []
            on_failure.callback(lambda: [env.close() for env in owned])
            _check_interface(first)
            adapter: Adapter
            if is_pettingzoo(first):
                count = self.copies or math.ceil(count / agents_at_once(first))
                envs = self._multiply(first, make, count, owned)
                adapter = MultiAgent(envs, self.seed, self.casting, self._readings, owned=owned)
            elif self.casting.opposed or (self.casting.rules and not self.casting.trained):
                raise ConfigError(
                    f"{'self_play' if self.casting.opposed else 'The setting `agents`'} needs several agents, but a "
                    "Gymnasium environment has one. Remove it, or write the game as a PettingZoo environment."
                )
            elif isinstance(first, VectorEnv):
                if self.copies not in (None, first.num_envs):
                    raise ConfigError(
                        f"envs is {self.copies}, but the vector environment has {first.num_envs} copies. "
                        "Leave envs out, or build it with that many."
                    )
                adapter = Vector(first, self.seed, self._readings(BEHAVIOR), owned=bool(owned))
            else:
                envs = self._multiply(first, make, count, owned)
                for number, other in enumerate(envs[1:], 1):
                    _check_same_spaces(first, other, number)
                adapter = Copies(envs, self.seed, self._readings(BEHAVIOR), owned=owned)
            check_readings(self.observations, adapter.codecs.values())
            on_failure.pop_all()
        adapter.render_fps = (getattr(first, "metadata", None) or {}).get("render_fps") or adapter.render_fps
        return adapter

    def _readings(self, behavior: str) -> dict[str, str]:
        learned = self.trained[behavior].readings if behavior in self.trained else {}
        return {**learned, **self.observations}

    def _multiply(self, first: Any, make: Callable[[bool], Any] | None, count: int, owned: list[Any]) -> list[Any]:
        """`first` and its fellows. Those that we must close are kept in `owned`."""
        envs = [first]
        while len(envs) < (count if make else self.copies or 1):
            env = make(False) if make else _duplicate(first)
            if make and _innermost(env) is _innermost(first):  # `lambda: env` stands for the instance.
                make = None
                owned.clear()
                continue
            envs.append(env)
            if hasattr(env, "close"):
                owned.append(env)
        return envs


def open_env(source: Any, *, copies: int | None, default_copies: int, seed: int, render: bool = False) -> Adapter:
    return Recipe(source, copies, default_copies, seed, render).open()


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
    options: dict[str, Any] = dict(_RENDER) if render and _accepts(factory, "render_mode") else {}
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
    try:
        env = factory(**options)
    except TypeError as error:  # **kwargs may lead to a class that takes no render_mode.
        if "render_mode" in parameters or "render_mode" not in str(error) or not options.pop("render_mode", None):
            raise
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
            f"Expected an environment, but got a {label}. Give a registered id, a Gymnasium or PettingZoo "
            "environment, or a class or function that makes one."
        )
    if is_pettingzoo(env):
        if not _accepts(_innermost(env).reset, "seed"):
            raise EnvError(f"{label}.reset takes no seed. Define it as reset(self, seed=None, options=None).")
        return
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
