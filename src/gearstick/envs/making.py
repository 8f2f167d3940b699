"""Making one environment from an id, a class or a function, and checking that it can be called as we will call it."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import SyncVectorEnv, VectorEnv

from gearstick.core import EnvError
from gearstick.envs.games import is_pettingzoo
from gearstick.envs.old_gym import converted, is_old_gym, make_converted
from gearstick.envs.reading import NEEDS_PIXELS, OLD_API
from gearstick.spaces.structure import check_supported

Factory = Callable[[dict[str, Any]], Any]  # from keyword arguments to a new environment

_MAKE_TAKES = ("max_episode_steps",)  # `gymnasium.make` keeps it for itself
# An id's vector entry point may be another environment, as Atari's is. Our tests hold these pairs to be the same.
_EQUAL_ENTRY_POINTS = (
    ("gearstick.tasks.views:TaskEnv", "gearstick.tasks.views:TaskVectorEnv"),
    (
        "gymnasium.envs.classic_control.cartpole:CartPoleEnv",
        "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv",
    ),
)


def factory_of(source: Any, num_envs: int) -> Factory | None:
    """None for an instance. A vector environment is asked for `num_envs` copies."""
    if isinstance(source, EnvSpec):
        is_equal = (source.entry_point, source.vector_entry_point) in _EQUAL_ENTRY_POINTS
        batched = source.entry_point is None or (is_equal and not source.additional_wrappers)
        return partial(make_registered, source, num_envs if batched else None)
    if inspect.isclass(source) or (callable(source) and not hasattr(source, "step")):
        return partial(_call, source, num_envs)
    return None


def make_single(source: Any, kwargs: dict[str, Any] | None = None) -> Any:
    """What `gymnasium.make` or a call gives for a resolved source, checked. An instance is returned as it is."""
    make = partial(make_registered, source, None) if isinstance(source, EnvSpec) else factory_of(source, 1)
    env = make(kwargs or {}) if make else source
    check_interface(env)
    return env


def make_registered(spec: EnvSpec, num_envs: int | None, kwargs: dict[str, Any]) -> Any:
    """With `num_envs`, from the id's vector entry point."""
    entry = spec.entry_point if num_envs is None else spec.vector_entry_point
    try:
        creator: Any = load_env_creator(entry) if isinstance(entry, str) else entry
        if not _accepts(creator, "render_mode"):
            kwargs = _without_render_mode(kwargs)
        if num_envs is not None:
            return gym.make_vec(spec, num_envs, "vector_entry_point", **kwargs)
        _check_given(spec, creator, kwargs)
        _check_registration(spec, creator, spec.kwargs | {name: kwargs[name] for name in kwargs.keys() - _MAKE_TAKES})
        if not inspect.isclass(creator):  # A function does not declare what it makes.
            spec = replace(spec, entry_point=wraps(creator)(partial(make_converted, creator)))
        elif is_old_gym(creator):
            spec = replace(spec, entry_point=partial(make_converted, creator))
        with _blaming_render_mode(creator, kwargs):
            # The adapter makes the checker's checks itself, and allows what is harmless.
            return gym.make(spec, disable_env_checker=True, **kwargs)
    except gym.error.DependencyNotInstalled as error:
        raise EnvError(f"Cannot make {spec.id}: {error}") from error


def _check_given(spec: EnvSpec, creator: Any, kwargs: Mapping[str, Any]) -> None:
    if unknown := [name for name in kwargs if name not in _MAKE_TAKES and not _accepts(creator, name)]:
        known = ", ".join([*(_parameters(creator) or ()), *_MAKE_TAKES])
        raise EnvError(f"{spec.id} takes no argument {unknown[0]}. It takes {known}.")


def _check_registration(spec: EnvSpec, creator: Any, arguments: Mapping[str, Any]) -> None:
    is_other_class = inspect.isclass(creator) and not (issubclass(creator, gym.Env) or is_old_gym(creator))
    # A class with a __new__ of its own may make something else.
    if is_other_class and creator.__new__ is object.__new__:
        raise EnvError(
            f"{spec.id} is a {creator.__name__}, but an id must be a gymnasium.Env. Subclass that, or pass the class."
        )
    if missing := _missing(creator, arguments):
        raise EnvError(
            f"{spec.id} needs the arguments {', '.join(missing)}. Give them (`env_kwargs=`), "
            "or register it with kwargs={...}."
        )
    if unknown := [name for name in arguments if not _accepts(creator, name)]:
        raise EnvError(
            f"{spec.id} is registered with the arguments {', '.join(unknown)}, which {_label(creator)} does not take. "
            "Correct its kwargs."
        )


def _call(factory: Any, num_envs: int, kwargs: dict[str, Any]) -> Any:
    parameters, render_mode = _parameters(factory) or {}, kwargs.get("render_mode")
    if not (parameters and _accepts(factory, "render_mode")):
        kwargs = _without_render_mode(kwargs)
    if "num_envs" in parameters and "num_envs" not in getattr(factory, "keywords", ()):
        kwargs = kwargs | {"num_envs": num_envs}
    if missing := _missing(factory, kwargs):
        raise EnvError(
            f"{_label(factory)} needs the arguments {', '.join(missing)}. Give them (`env_kwargs=`), or defaults."
        )
    try:
        with _blaming_render_mode(factory, kwargs):
            env = factory(**kwargs)
    except TypeError:
        # **kwargs may lead to a class that takes no render_mode. Any other fault comes again without it.
        if "render_mode" in parameters or "render_mode" not in kwargs:
            raise
        env = factory(**_without_render_mode(kwargs))
    if render_mode and getattr(innermost(env), "render_mode", "") is None:
        innermost(env).render_mode = render_mode
    return converted(env)


def _without_render_mode(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if name != "render_mode"}


@contextmanager
def _blaming_render_mode(creator: Any, kwargs: Mapping[str, Any]) -> Iterator[None]:
    """Some environments refuse a mode that they do not list, and others draw it all the same."""
    try:
        yield
    except (AssertionError, ValueError, NotImplementedError) as error:
        metadata = getattr(creator, "metadata", None)
        modes = metadata.get("render_modes") if isinstance(metadata, Mapping) else None
        if "render_mode" in kwargs and modes is not None and kwargs["render_mode"] not in modes:
            raise EnvError(f"{_label(creator)} has only the render_modes {modes}. {NEEDS_PIXELS}") from error
        raise


def innermost(env: Any) -> Any:
    """The user's own object, under any wrappers and any conversion from the old gym package."""
    inner = getattr(env, "unwrapped", env)
    return inner.converted_from.unwrapped if hasattr(type(inner), "converted_from") else inner


def check_interface(env: Any) -> None:
    label = type(innermost(env)).__name__
    if not (hasattr(env, "reset") and hasattr(env, "step")):
        raise EnvError(
            f"Expected an environment, but got a {label}. Give a registered id, a Gymnasium or PettingZoo "
            "environment, or a class or function that makes one."
        )
    if hasattr(env, "step_async") and hasattr(env, "env_method"):
        raise EnvError(
            f"{type(env).__name__} is a VecEnv of Stable-Baselines3. Give the id, the class or a function that makes "
            "one copy, and ask for more with `envs=`. VecNormalize is not needed."
        )
    if is_pettingzoo(env):
        _check_resets(env, "Define it as reset(self, seed=None, options=None).", always_seeded=True)
        return
    prefix = "single_" if isinstance(env, VectorEnv) else ""
    for attribute, name in ((f"{prefix}observation_space", "obs"), (f"{prefix}action_space", "action")):
        if getattr(env, attribute, None) is None:
            raise EnvError(f"{label} has no {attribute}. Set self.{attribute} in __init__.")
        check_supported(getattr(env, attribute), name)
    _check_resets(env, OLD_API, always_seeded=False)


def _check_resets(env: Any, fix: str, *, always_seeded: bool) -> None:
    """Follow our call of `reset` inwards through the wrappers."""
    passed = ["seed"]
    always_passed = passed if always_seeded else []
    for layer in layers(env):
        label = f"{type(layer).__name__}.reset"
        if refused := [name for name in passed if not _accepts(layer.reset, name)]:
            raise EnvError(f"{label} takes no {refused[0]}. {fix}")
        if missing := _missing(layer.reset, always_passed):
            raise EnvError(f"{label} has no default for {missing[0]}. {fix}")
        always_passed = ["seed", "options"]
        # A user's wrapper may keep the options to itself.
        passed = always_passed if _is_library_method(layer.reset) else ["seed"]


def check_rendering(env: Any) -> None:
    for layer in layers(env):
        label = type(layer).__name__
        if not callable(render := getattr(layer, "render", None)):
            raise EnvError(f"{label} has no render method. {NEEDS_PIXELS}")
        if missing := _missing(render, ()):
            raise EnvError(f"{label}.render needs the argument {missing[0]}, but should take none. {NEEDS_PIXELS}")
        if not _is_library_method(render):
            return


def layers(env: Any) -> Iterator[Any]:
    """`env`, and what it wraps from the outside in."""
    while env is not None:
        yield env
        if isinstance(env, SyncVectorEnv):
            env = env.envs[0]
        elif getattr(env, "unwrapped", env) is env:
            return
        else:
            env = getattr(env, "aec_env" if "aec_env" in vars(env) else "env", None)


def _is_library_method(method: Any) -> bool:
    """Whether it is Gymnasium's or PettingZoo's own, and so is known to call the same method of what it wraps."""
    return str(getattr(method, "__module__", "")).startswith(("gymnasium.", "pettingzoo."))


def _label(function: Any) -> str:
    return getattr(getattr(function, "func", function), "__name__", "The factory")


def _parameters(function: Any) -> Mapping[str, inspect.Parameter] | None:
    """None for compiled code that declares none."""
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return None


def _accepts(function: Any, name: str) -> bool:
    parameters = _parameters(function)
    return parameters is None or name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _missing(function: Any, given: Collection[str]) -> list[str]:
    """The arguments that `function` needs besides those `given`."""
    return [
        name
        for name, p in (_parameters(function) or {}).items()
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and name not in given
    ]
