"""One PettingZoo environment, parallel or turn-based, as the steps of its agents."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Dict, Space

from gearstick.core import EnvError
from gearstick.envs.reading import AgentStep, read_flag, read_step
from gearstick.spaces.batches import RowError, describe, snapshot
from gearstick.spaces.masks import MASK_KEY

_PARALLEL_API = (
    "A parallel PettingZoo environment returns dicts with an entry for each agent: (observations, infos) from "
    "reset, and (observations, rewards, terminations, truncations, infos) from step."
)
_EVERYONE = "__all__"  # RLlib's key for the end of a game


class GameStep(NamedTuple):
    """By name. A reward is all that the agent has earned since its last action. If nobody decides, the game is over."""

    ended: dict[Hashable, AgentStep]
    deciding: dict[Hashable, AgentStep]
    bystanders: Sequence[tuple[Hashable, Any]] = ()  # with their rewards: those that ended before their first turn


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


def is_turn_based(env: Any) -> bool:
    return hasattr(env, "agent_iter")


def agents_at_once(env: Any) -> int:
    """How many agents may decide together, as far as that is known before a reset."""
    listed = getattr(env, "possible_agents", None)
    return len(listed) if listed and not is_turn_based(env) else 1


class Parallel:
    """An agent that leaves `env.agents` has terminated, unless it was truncated. One with no observation waits."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def start(self, seed: int | None) -> GameStep:
        observations, infos = _dicts(self.env.reset(seed=seed), 2, "reset")
        self._playing: dict[Hashable, Any] = {}  # the last observation of each
        self._saved_rewards: dict[Hashable, Any] = {}  # of those that are waiting
        return self._read(observations, {}, {}, {}, infos)

    def step(self, actions: dict[Hashable, Any]) -> GameStep:
        return self._read(*_dicts(self.env.step(actions), 5, "step"))

    def _read(self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any) -> GameStep:
        agents = getattr(self.env, "agents", observations)
        terminated, truncated = _flagged(terminations, "terminated"), _flagged(truncations, "truncated")
        present = [name for name in agents if name not in terminated and name not in truncated]
        if present and (_EVERYONE in terminated or _EVERYONE in truncated):
            raise _ended_by_all(present[0])
        if self._saved_rewards:
            totals = {name: np.add(snapshot(rewards.get(name, 0)), own) for name, own in self._saved_rewards.items()}
            rewards = {**rewards, **totals}
        ended, staying = {}, set(present)
        for name in [name for name in self._playing if name not in staying]:
            last, obs = self._playing.pop(name), observations.get(name)
            died = name in terminated or not (name in truncated or _EVERYONE in truncated)
            step = (last if obs is None else obs, rewards.get(name, 0), died, not died, infos.get(name))
            ended[name] = _read_agent(name, step)
        deciding, self._saved_rewards = {}, {}
        for name in present:
            if (obs := observations.get(name)) is not None:
                deciding[name] = _read_agent(name, (obs, rewards.get(name, 0), False, False, infos.get(name)))
                self._playing[name] = deciding[name][0]
            elif name in self._playing:
                self._saved_rewards[name] = snapshot(rewards.get(name, 0))
        if present and not deciding:
            raise EnvError(f"None of the live agents {present} has an observation. {_PARALLEL_API}")
        return GameStep(ended, deciding)


class TurnBased:
    def __init__(self, env: Any) -> None:
        self.env = env

    def start(self, seed: int | None) -> GameStep:
        self.env.reset(seed=seed)
        self._playing: set[Hashable] = set()
        return self._read()

    def step(self, actions: dict[Hashable, Any]) -> GameStep:
        (action,) = actions.values()
        self.env.step(action)
        return self._read()

    def _read(self) -> GameStep:
        """Step the finished agents aside, up to the next one with a move to make."""
        env, dismissed = self.env, set()
        bystanders: list[tuple[Hashable, Any]] = []
        ended: dict[Hashable, AgentStep] = {}
        while env.agents and (name := env.agent_selection) not in dismissed:
            _, reward, terminated, truncated, _ = step = _read_agent(name, env.last())
            if not (terminated or truncated):
                if any(getattr(env, flags, {}).get(_EVERYONE) for flags in ("terminations", "truncations")):
                    raise _ended_by_all(name)
                self._playing.add(name)
                return GameStep(ended, {name: step}, bystanders)
            if name in self._playing:
                self._playing.remove(name)
                ended[name] = step
            else:
                bystanders.append((name, reward))
            dismissed.add(name)
            env.step(None)
        if self._playing:
            raise EnvError(
                f"The game has stopped without a last turn for {', '.join(sorted(map(str, self._playing)))}. "
                "Keep a finished agent in `agents` until it is stepped with None, and call _was_dead_step then."
            )
        return GameStep(ended, {}, bystanders)


def _read_agent(name: Hashable, step: Any) -> AgentStep:
    try:
        return read_step(step)
    except RowError as error:
        raise EnvError(f"Agent {name!r}: {error}") from None


def _flagged(flags: Mapping[Hashable, Any], kind: str) -> set[Hashable]:
    """The agents whose `terminated` or `truncated` is true."""
    try:
        return {name for name, flag in flags.items() if flag is not False and read_flag(flag, f"{name}'s {kind}")}
    except RowError as error:
        raise EnvError(str(error)) from None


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
