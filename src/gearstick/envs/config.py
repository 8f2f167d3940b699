"""Making the copies of an environment, and choosing their adapter."""

import copy
import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from gearstick.core import ConfigError, EnvError, SpaceError
from gearstick.envs.adapter import BEHAVIOR, Adapter
from gearstick.envs.games import agents_at_once, is_pettingzoo
from gearstick.envs.making import Factory, check_interface, check_rendering, factory_of, innermost, make_registered
from gearstick.envs.multi_agent import MultiAgent
from gearstick.envs.names import resolve
from gearstick.envs.roles import RoleRules
from gearstick.envs.serial import SerialEnvs
from gearstick.envs.vector import Vector
from gearstick.spaces.codec import Codec, check_readings
from gearstick.spaces.structure import difference


@dataclass(frozen=True)
class EnvConfig:
    """How to open an environment. `default_copies` applies where `copies` is None and the source can make more.

    Towards `default_copies`, a PettingZoo environment counts once for each agent that decides at the same time.
    """

    source: Any
    copies: int | None
    default_copies: int
    seed: int
    render: bool = False  # ask copy 0 for frames
    casting: RoleRules = field(default_factory=RoleRules)
    observations: Mapping[str, str] = field(default_factory=dict)  # "image" or "vector", by an observation's name
    trained: Mapping[str, Codec] = field(default_factory=dict)  # by behaviour, if a trained agent is to play there

    def __post_init__(self) -> None:
        if self.copies is not None and self.copies < 1:
            raise ConfigError(f"envs is {self.copies}. Ask for at least 1 copy.")
        if self.seed < 0:
            raise ConfigError(f"seed is {self.seed}. Use 0 or more.")

    def share(self, host: int, hosts: int, life: int = 0) -> "EnvConfig":
        """The copies of one of several hosts, with seeds of their own. `life` counts that host's restarts."""
        if self.copies is not None and self.copies < hosts:
            raise ConfigError(f"envs is {self.copies}, too few for {hosts} workers. Ask for {hosts} or more.")
        seed = int(np.random.SeedSequence([self.seed, host, life]).generate_state(1)[0]) if host or life else self.seed
        copies = None if self.copies is None else len(range(host, self.copies, hosts))
        return replace(self, copies=copies, default_copies=math.ceil(self.default_copies / hosts), seed=seed)

    def open(self) -> Adapter:
        """Make and reset the copies. An instance that the caller passed in is never closed."""
        source, count = resolve(self.source), self.copies or self.default_copies
        adapter = self._open(source, factory_of(source, count), count)
        # An agent may have been trained in an id's vector form, whose spaces can be other ones.
        if isinstance(source, EnvSpec) and source.vector_entry_point and not self._fits_trained(adapter):
            adapter.close()
            return self._open(source, partial(make_registered, source, count), count)
        return adapter

    def _fits_trained(self, adapter: Adapter) -> bool:
        trained = self.trained.get(BEHAVIOR)
        return trained is None or trained.observation_space.shape == adapter.codecs[BEHAVIOR].observation_space.shape

    def _open(self, source: Any, make: Factory | None, count: int) -> Adapter:
        with ExitStack() as on_failure:
            first = source if make is None else make(self.render)
            owned = [first] if make and hasattr(first, "close") else []
            on_failure.callback(lambda: [env.close() for env in owned])
            check_interface(first)
            if self.render:
                check_rendering(first)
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
                adapter = SerialEnvs(envs, self.seed, self._readings(BEHAVIOR), owned=owned)
            check_readings(self.observations, adapter.codecs.values())
            on_failure.pop_all()
        adapter.render_fps = (getattr(first, "metadata", None) or {}).get("render_fps") or adapter.render_fps
        return adapter

    def _readings(self, behavior: str) -> dict[str, str]:
        learned = self.trained[behavior].readings if behavior in self.trained else {}
        return {**learned, **self.observations}

    def _multiply(self, first: Any, make: Factory | None, count: int, owned: list[Any]) -> list[Any]:
        """`first` and its fellows. Those that we must close are kept in `owned`."""
        envs = [first]
        while len(envs) < (count if make else self.copies or 1):
            env = make(False) if make else _duplicate(first)
            if make and innermost(env) is innermost(first):  # `lambda: env` stands for the instance.
                make = None
                owned.clear()
                continue
            envs.append(env)
            if hasattr(env, "close"):
                owned.append(env)
        return envs


def open_env(source: Any, *, copies: int | None, default_copies: int, seed: int, render: bool = False) -> Adapter:
    return EnvConfig(source, copies, default_copies, seed, render).open()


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
            f"Cannot copy this {type(innermost(env)).__name__} instance: {error}. "
            "Pass its class, or a function that makes one."
        ) from error
