"""From the argument `opponent` to one that can play."""

from collections.abc import Callable
from typing import Any

from gearstick.acting.collector import Collector
from gearstick.acting.opponents import FunctionOpponent, Opponent, RandomOpponent, TrainedOpponent
from gearstick.api.policies import Policies
from gearstick.core import ConfigError, GearstickError, Stream
from gearstick.envs import Adapter
from gearstick.envs.multi_agent import MultiAgent


def make_opponent(
    given: Policies | Callable[..., Any] | str | None, env: Adapter, seed: int, deterministic: bool
) -> Opponent | None:
    if given is None:
        return None
    assert isinstance(env, MultiAgent)
    seed += 1  # The agent has the first.
    if isinstance(given, Policies):
        return _trained(given, env, seed, deterministic)
    if callable(given):
        if hasattr(given, "reset") and env.num_envs > 1:
            raise ConfigError("An opponent with a reset method follows one game at a time. Leave out `envs=`.")
        return FunctionOpponent(given)
    if isinstance(given, str) and given == "random":
        return RandomOpponent(seed)
    raise ConfigError(
        f'opponent is {given!r:.60}. Give "random", an agent such as gs.load(path), or a function from (obs, info) '
        "to an action."
    )


def _trained(policies: Policies, env: MultiAgent, seed: int, deterministic: bool) -> Opponent:
    """Its behaviours may have other names than those that the environment was opened with."""
    behavior_of: dict[Stream, str] = {}
    for name, stream in env.stream_of.items():
        try:
            behavior = policies.behavior(name if policies.roles.trained else None)
            policies.codec(behavior).check_compatible(env.codecs[stream.behavior])
        except GearstickError as error:
            raise ConfigError(f"The opponent cannot play {name!r}. {error}") from None
        if behavior_of.setdefault(stream, behavior) != behavior:
            raise ConfigError(
                f"The opponent has a policy of its own for {name!r}, who shares one with a teammate in this agent. "
                "Swap the agent and the opponent."
            )
    # Agents that join in mid-game can make a stream that no listed agent has.
    by_behavior = {stream.behavior: behavior for stream, behavior in behavior_of.items()}
    actors = policies.actors_in(env, seed, deterministic)
    return TrainedOpponent(lambda stream: Collector(actors[behavior_of.get(stream) or by_behavior[stream.behavior]]))
