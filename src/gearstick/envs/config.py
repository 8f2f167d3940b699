"""Making the copies of an environment, and choosing their adapter."""

import math
import pickle
from collections.abc import Mapping
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import UnregisteredEnv
from gymnasium.vector import VectorEnv

from gearstick.core import ConfigError, EnvError, GearstickError, SpaceError
from gearstick.envs.adapter import BEHAVIOR, Adapter, CodecEnv
from gearstick.envs.declared import declared_rules
from gearstick.envs.games import agents_at_once, is_pettingzoo
from gearstick.envs.godot import open_game
from gearstick.envs.making import Factory, check_interface, check_rendering, factory_of, innermost, make_registered
from gearstick.envs.multi_agent import MultiAgent
from gearstick.envs.names import resolve
from gearstick.envs.roles import RoleRules
from gearstick.envs.serial import SerialEnvs
from gearstick.envs.vector import Vector
from gearstick.godot import Game
from gearstick.spaces.codec import Codec, check_readings
from gearstick.spaces.observations import Readings
from gearstick.spaces.rules import RULES_KEY, by_part
from gearstick.spaces.structure import difference


@dataclass(frozen=True)
class EnvConfig:
    """How to open an environment. `default_num_envs` applies where `num_envs` is None and the source can make more.

    Towards that default, a PettingZoo environment counts once for each agent that decides at the same time.
    """

    source: Any
    num_envs: int | None = None
    default_num_envs: int = 1
    seed: int = 0
    render: bool = False  # ask copy 0 for frames
    roles: RoleRules = field(default_factory=RoleRules)
    observations: Readings = field(default_factory=dict)
    trained: Mapping[str, Codec] = field(default_factory=dict)  # by behaviour; observations are read as these read them
    resume: bool = False  # the run that `trained` come from goes on, so what it has seen holds too
    kwargs: Mapping[str, Any] = field(default_factory=dict)  # for the constructor, the factory or `gymnasium.make`
    searched: bool = False  # each copy must be an environment of its own, which a search can copy in turn

    def __post_init__(self) -> None:
        if self.num_envs is not None and self.num_envs < 1:
            raise ConfigError(f"envs is {self.num_envs}. Ask for at least 1 copy.")
        if self.seed < 0:
            raise ConfigError(f"seed is {self.seed}. Use 0 or more.")
        if "num_envs" in self.kwargs:
            raise ConfigError("num_envs is among the environment's arguments. Give the number of copies as `envs=`.")

    def __getstate__(self) -> dict[str, Any]:
        """For another process. Plain pickle could not carry a function or a class of the user's script."""
        try:
            return vars(self) | {"kwargs": cloudpickle.dumps(self.kwargs)}
        except Exception as error:
            raise EnvError(
                f"Cannot send the environment's arguments to another process: {error}. "
                "Pass what it needs to open files, connections and the like itself."
            ) from error

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, kwargs=pickle.loads(state["kwargs"]))

    def share(self, host: int, hosts: int, restarts: int = 0) -> "EnvConfig":
        """The copies of one of several hosts, with seeds of their own, which are new after each restart."""
        if self.num_envs is not None and self.num_envs < hosts:
            raise ConfigError(f"envs is {self.num_envs}, too few for {hosts} workers. Ask for {hosts} or more.")
        seed = self.seed
        if host or restarts:
            seed = int(np.random.SeedSequence([seed, host, restarts]).generate_state(1)[0])
        num_envs = None if self.num_envs is None else len(range(host, self.num_envs, hosts))
        return replace(self, num_envs=num_envs, default_num_envs=math.ceil(self.default_num_envs / hosts), seed=seed)

    def open(self, beside: CodecEnv | None = None) -> Adapter:
        """Make and reset the copies. An instance that the caller passed in is never closed.

        An instance that is in use `beside` these is left alone, and a copy of it is taken.
        """
        source, num_envs = resolve(self.source), self.num_envs or self.default_num_envs
        if isinstance(source, Game):
            return open_game(source, self, self._readings, beside)
        if isinstance(source, EnvSpec) and source.entry_point and "max_episode_steps" in self.kwargs:
            source = replace(source, vector_entry_point=None)  # That limit is a wrapper around each copy.
        if isinstance(source, EnvSpec) and source.entry_point and self.searched:
            source = replace(source, vector_entry_point=None)
        adapter = self._open(source, factory_of(source, num_envs), beside)
        # An agent may have been trained in an id's vector form, whose spaces can be other ones.
        if isinstance(source, EnvSpec) and source.vector_entry_point and not self._fits_trained(adapter):
            adapter.close()
            adapter = self._open(source, partial(make_registered, source, num_envs), beside)
        adapter.codecs = {behavior: self._settled(behavior, codec) for behavior, codec in adapter.codecs.items()}
        return adapter

    def _make(self, make: Factory, copy: int) -> Any:
        rendering = {"render_mode": "rgb_array"} if self.render and copy == 0 else {}
        return make_with(make, self.kwargs, rendering)

    def _readings(self, behavior: str) -> Readings:
        learned = self.trained[behavior].readings if behavior in self.trained else {}
        return {**learned, **self.observations}

    def _fits_trained(self, adapter: Adapter) -> bool:
        trained = self.trained.get(BEHAVIOR)
        return trained is None or trained.observation_space.shape == adapter.codecs[BEHAVIOR].observation_space.shape

    def _settled(self, behavior: str, codec: Codec) -> Codec:
        """The network observes the bounds if the first reset gave any, or if it did in the run that is resumed."""
        if self.resume and (trained := self.trained.get(behavior)):
            return replace(codec.merged(trained), observes_bounds=trained.observes_bounds)
        return replace(codec, observes_bounds=codec.bounded)

    def _open(self, source: Any, make: Factory | None, beside: CodecEnv | None) -> Adapter:
        if make is None:
            refuse_arguments(self.kwargs)
        with ExitStack() as on_failure:
            first = source if make is None else self._make(make, 0)
            is_ours = make is not None
            if beside is not None and innermost(first) is beside.first_copy:
                first, make, is_ours = _duplicate(first), None, True
            owned = [first] if is_ours and hasattr(first, "close") else []
            on_failure.callback(lambda: [env.close() for env in owned])
            check_interface(first)
            if self.render:
                check_rendering(first)
            adapter = self._adapt(first, make, owned)
            check_readings(self.observations, adapter.codecs.values())
            on_failure.pop_all()
        adapter.first_copy = innermost(first)
        adapter.render_fps = (getattr(first, "metadata", None) or {}).get("render_fps") or adapter.render_fps
        return adapter

    def _adapt(self, first: Any, make: Factory | None, owned: list[Any]) -> Adapter:
        if is_pettingzoo(first):
            envs = self._copies(first, make, math.ceil(self.default_num_envs / agents_at_once(first)), owned)
            return MultiAgent(envs, self.seed, self.roles, self._readings, owned)
        if self.roles.opposed or (self.roles.agents and not self.roles.trained):
            raise ConfigError(
                f"{'An opponent or self_play' if self.roles.opposed else 'The setting `agents`'} needs several agents, "
                "but a Gymnasium environment has one. Remove it, or write the game as a PettingZoo environment."
            )
        if isinstance(first, VectorEnv):
            if self.num_envs not in (None, first.num_envs):
                raise ConfigError(
                    f"envs is {self.num_envs}, but the vector environment has {first.num_envs} copies. "
                    "Leave envs out, or build it with that many."
                )
            return Vector(first, self.seed, self._readings(BEHAVIOR), owned)
        envs = self._copies(first, make, self.default_num_envs, owned)
        for number, other in enumerate(envs[1:], 1):
            _check_same_spaces(first, other, number)
        return SerialEnvs(envs, self.seed, self._readings(BEHAVIOR), owned)

    def _copies(self, first: Any, make: Factory | None, default: int, owned: list[Any]) -> list[Any]:
        """`first` and the other copies. Those that we must close are added to `owned`."""
        envs = [first]
        while len(envs) < (self.num_envs or (default if make else 1)):
            env = self._make(make, len(envs)) if make else _duplicate(first)
            if make and innermost(env) is innermost(first):  # `lambda: env` stands for the instance.
                make = None
                owned.clear()
                continue
            envs.append(env)
            if hasattr(env, "close"):
                owned.append(env)
        return envs


def make_with(make: Factory, kwargs: Mapping[str, Any], ours: Mapping[str, Any]) -> Any:
    """One copy, from the user's arguments and `ours`. Where the user gave any, they are the likely cause of a fault."""
    try:
        return make({**kwargs, **ours})
    except Exception as error:
        if not kwargs or isinstance(error, GearstickError | UnregisteredEnv):
            raise
        raise EnvError(
            f"Cannot make the environment with the arguments {', '.join(kwargs)}: {type(error).__name__}: "
            f"{error!s:.300}. Check their names and values."
        ) from error


def refuse_arguments(kwargs: Mapping[str, Any]) -> None:
    """For an instance."""
    if kwargs:
        raise ConfigError(
            f"The environment is already made, so it cannot take the arguments {', '.join(kwargs)}. "
            "Pass its class, its id or a function that makes it."
        )


def _check_same_spaces(first: Any, other: Any, number: int) -> None:
    # Observations are checked against copy 0's space as they arrive.
    if first.action_space != other.action_space and (
        found := difference(first.action_space, other.action_space, "action")
    ):
        raise SpaceError(f"In copy {number}, {found} as in copy 0. Give every copy the same spaces.")
    if by_part(declared_rules(first)) != by_part(declared_rules(other)):
        raise SpaceError(f"Copy {number} has other {RULES_KEY} than copy 0. Give every copy the same.")


def _duplicate(env: Any) -> Any:
    try:
        return deepcopy(env)
    except Exception as error:
        raise EnvError(
            f"Cannot copy this {type(innermost(env)).__name__} instance: {error}. "
            "Pass its class, or a function that makes one."
        ) from error
