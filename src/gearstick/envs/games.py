"""One PettingZoo environment, parallel or turn-based, as the reports of its agents."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Dict, Space

from gearstick.core import EnvError
from gearstick.envs.adapter import read_flag, snapshot_info
from gearstick.spaces.batches import RowError, describe, snapshot
from gearstick.spaces.masks import MASK_KEY

_PARALLEL_API = (
    "A parallel PettingZoo environment returns dicts with an entry for each agent: (observations, infos) from "
    "reset, and (observations, rewards, terminations, truncations, infos) from step."
)
_EVERYONE = "__all__"  # RLlib's key for the end of a game


class Turn(NamedTuple):
    """What one agent reports. `reward` is all that it has earned since its last action."""

    name: Hashable
    obs: Any
    reward: Any
    info: Any
    terminated: bool = False


class News(NamedTuple):
    """The game is over when `over`, and `deciding` is then empty."""

    ended: list[Turn]
    deciding: list[Turn]
    over: bool


def is_pettingzoo_class(kind: type) -> bool:
    """Without importing PettingZoo, which is an extra."""
    return any(base.__module__.startswith("pettingzoo.") for base in kind.__mro__)


def is_pettingzoo(env: Any) -> bool:
    return is_pettingzoo_class(type(env)) or callable(getattr(env, "action_space", None))


def split_mask(space: Space, obs: Any, info: Any) -> tuple[Any, Any]:
    """Many environments observe {"observation": ..., "action_mask": ...}, but declare the space of the first alone."""
    if not (isinstance(obs, dict) and MASK_KEY in obs) or (isinstance(space, Dict) and MASK_KEY in space.spaces):
        return obs, info
    declares_all = isinstance(space, Dict) and space.spaces.keys() <= obs.keys()
    return obs if declares_all else obs.get("observation", obs), {MASK_KEY: obs[MASK_KEY], **(info or {})}


class Game(ABC):
    def __init__(self, env: Any) -> None:
        self.env = env

    @abstractmethod
    def start(self, seed: int | None) -> News: ...

    @abstractmethod
    def step(self, actions: dict[Hashable, Any]) -> News:
        """`actions` has an entry for each agent that was deciding."""


def game_of(env: Any) -> Game:
    return TurnBased(env) if hasattr(env, "agent_iter") else Parallel(env)


def agents_at_once(env: Any) -> int:
    """How many agents may decide together, as far as that is known before a reset."""
    return 1 if hasattr(env, "agent_iter") else len(getattr(env, "possible_agents", None) or ()) or 1


class Parallel(Game):
    """An agent that leaves `env.agents` has terminated, unless it was truncated. One with no observation waits."""

    def start(self, seed: int | None) -> News:
        observations, infos = _dicts(self.env.reset(seed=seed), 2, "reset")
        self._playing: dict[Hashable, Any] = {}  # the last observation of each
        self._unpaid: dict[Hashable, Any] = {}
        return self._news(observations, {}, {}, {}, infos)

    def step(self, actions: dict[Hashable, Any]) -> News:
        return self._news(*_dicts(self.env.step(actions), 5, "step"))

    def _news(self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any) -> News:
        agents = getattr(self.env, "agents", observations)
        terminated, truncated = _flagged(terminations, "terminated"), _flagged(truncations, "truncated")
        present = [name for name in agents if name not in terminated and name not in truncated]
        if present and (_EVERYONE in terminated or _EVERYONE in truncated):
            raise _ended_by_all(present[0])
        if self._unpaid:
            rewards = {**rewards} | {
                name: np.add(snapshot(rewards.get(name, 0)), owed) for name, owed in self._unpaid.items()
            }
        ended, staying = [], set(present)
        for name in [name for name in self._playing if name not in staying]:
            last, obs = self._playing.pop(name), observations.get(name)
            died = name in terminated or not (name in truncated or _EVERYONE in truncated)
            ended.append(_turn(name, last if obs is None else obs, rewards.get(name, 0), infos.get(name), died))
        deciding, self._unpaid = [], {}
        for name in present:
            if (obs := observations.get(name)) is not None:
                deciding.append(_turn(name, obs, rewards.get(name, 0), infos.get(name)))
                self._playing[name] = deciding[-1].obs
            elif name in self._playing:
                self._unpaid[name] = snapshot(rewards.get(name, 0))
        if present and not deciding:
            raise EnvError(f"None of the live agents {present} has an observation. {_PARALLEL_API}")
        return News(ended, deciding, not present)


class TurnBased(Game):
    def start(self, seed: int | None) -> News:
        self.env.reset(seed=seed)
        self._playing: set[Hashable] = set()
        return self._news()

    def step(self, actions: dict[Hashable, Any]) -> News:
        (action,) = actions.values()
        self.env.step(action)
        return self._news()

    def _news(self) -> News:
        """Step the finished agents aside, up to the next one with a move to make."""
        env, dismissed = self.env, set()
        ended: list[Turn] = []
        while env.agents and (name := env.agent_selection) not in dismissed:
            obs, reward, terminated, truncated, info = env.last()
            terminated, truncated = _flag(terminated, "terminated", name), _flag(truncated, "truncated", name)
            if not (terminated or truncated):
                if any(getattr(env, flags, {}).get(_EVERYONE) for flags in ("terminations", "truncations")):
                    raise _ended_by_all(name)
                self._playing.add(name)
                return News(ended, [_turn(name, obs, reward, info)], False)
            if name in self._playing:
                self._playing.remove(name)
                ended.append(_turn(name, obs, reward, info, terminated))
            dismissed.add(name)
            env.step(None)
        if self._playing:
            raise EnvError(
                f"The game has stopped without a last turn for {', '.join(sorted(map(str, self._playing)))}. "
                "Keep a finished agent in `agents` until it is stepped with None, and call _was_dead_step then."
            )
        return News(ended, [], True)


def _turn(name: Hashable, obs: Any, reward: Any, info: Any, terminated: bool = False) -> Turn:
    """Copied, before the next step, a reset or another game reuses the buffers."""
    return Turn(name, snapshot(obs), snapshot(reward), snapshot_info(info), terminated)


def _flagged(flags: Mapping[Hashable, Any], kind: str) -> set[Hashable]:
    return {name for name, value in flags.items() if value is not False and _flag(value, kind, name)}


def _flag(value: Any, kind: str, name: Hashable) -> bool:
    try:
        return read_flag(value, kind)
    except RowError as error:
        raise EnvError(f"For agent {name!r}, {error}") from None


def _ended_by_all(name: Hashable) -> EnvError:
    return EnvError(
        f'The game has ended by "{_EVERYONE}", as in RLlib, but {name!r} is still playing. PettingZoo has no such key. '
        "Set terminations or truncations to True for each agent."
    )


def _dicts(result: Any, length: int, method: str) -> list[Mapping]:
    if isinstance(result, tuple | list) and len(result) == length:
        parts = [*result[:-1], result[-1] or {}]
        if all(isinstance(part, Mapping) for part in parts):
            return parts
    raise EnvError(f"What the environment's {method} returned {describe(result)}. {_PARALLEL_API}")
