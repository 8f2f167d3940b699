"""One PettingZoo environment, parallel or turn-based, as the reports of its agents."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from gymnasium.spaces import Dict, Space

from gearstick.core import EnvError
from gearstick.envs.adapter import SUCCESS_KEY
from gearstick.envs.translation.batches import describe, snapshot
from gearstick.envs.translation.bounds import BOUNDS_KEY
from gearstick.envs.translation.masks import MASK_KEY

_PARALLEL_API = (
    "A parallel PettingZoo environment returns dicts with an entry for each agent: (observations, infos) from "
    "reset, and (observations, rewards, terminations, truncations, infos) from step."
)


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
        present = [name for name in agents if not (terminations.get(name) or truncations.get(name))]
        if self._unpaid:
            rewards = {name: rewards.get(name, 0) + self._unpaid.get(name, 0) for name in self._playing}
        ended, staying = [], set(present)
        for name in [name for name in self._playing if name not in staying]:
            last, obs = self._playing.pop(name), observations.get(name)
            terminated = terminations.get(name) or not truncations.get(name)
            ended.append(_ending(name, last if obs is None else obs, rewards.get(name, 0), infos.get(name), terminated))
        deciding, self._unpaid = [], {}
        for name in present:
            if (obs := observations.get(name)) is not None:
                self._playing[name] = obs
                deciding.append(Turn(name, obs, rewards.get(name, 0), infos.get(name)))
            elif name in self._playing:
                self._unpaid[name] = rewards.get(name, 0)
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
            if not (terminated or truncated):
                self._playing.add(name)
                return News(ended, [Turn(name, obs, reward, info)], False)
            if name in self._playing:
                self._playing.remove(name)
                ended.append(_ending(name, obs, reward, info, terminated))
            dismissed.add(name)
            env.step(None)
        if self._playing:
            raise EnvError(
                f"The game has stopped without a last turn for {', '.join(sorted(map(str, self._playing)))}. "
                "Keep a finished agent in `agents` until it is stepped with None, and call _was_dead_step then."
            )
        return News(ended, [], True)


def _ending(name: Hashable, obs: Any, reward: Any, info: Any, terminated: Any) -> Turn:
    """Copied, before the next step or reset reuses the buffers."""
    if isinstance(info, Mapping):
        info = {key: snapshot(info[key]) for key in (MASK_KEY, BOUNDS_KEY, SUCCESS_KEY) if key in info}
    return Turn(name, snapshot(obs), snapshot(reward), info, bool(terminated))


def _dicts(result: Any, length: int, method: str) -> list[Mapping]:
    if isinstance(result, tuple | list) and len(result) == length:
        parts = [*result[:-1], result[-1] or {}]
        if all(isinstance(part, Mapping) for part in parts):
            return parts
    raise EnvError(f"What the environment's {method} returned {describe(result)}. {_PARALLEL_API}")
