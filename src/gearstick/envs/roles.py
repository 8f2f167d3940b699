"""Which behaviour, team and group each PettingZoo agent belongs to."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from gymnasium.spaces import Space

from gearstick.core import ConfigError, EnvError, SpaceError, Stream
from gearstick.envs.adapter import BEHAVIOR
from gearstick.envs.declared import rules_by_agent
from gearstick.spaces.codec import Codec

Spaces = tuple[Space, Space]  # for observations and for actions
Readings = Callable[[str], Mapping[str, str | int]]  # from a behaviour to how its observations are to be read


@dataclass(frozen=True)
class RoleRules:
    """`agents` is the setting of that name: from names or patterns to any of "behavior", "team" and "group"."""

    agents: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    opposed: bool = False  # agents are split into teams unless a rule says otherwise
    trained: Mapping[str, str] = field(default_factory=dict)  # the behaviours that agents had in training

    def setting(self, name: str, key: str) -> Any:
        """What the last matching rule says, or None."""
        for pattern, rule in reversed(list(self.agents.items())):
            if _matches(name, pattern) and rule.get(key) is not None:
                return rule[key]
        return None

    def trained_behavior(self, name: str) -> str | None:
        """The behaviour of this agent in training, or else that of the agents whose names have its stem."""
        if name in self.trained:
            return self.trained[name]
        of_same_stem = {behavior for other, behavior in self.trained.items() if stem(other) == stem(name)}
        return self.setting(name, "behavior") or (of_same_stem.pop() if len(of_same_stem) == 1 else None)


class Role(NamedTuple):
    stream: Stream
    group: int  # within its copy; 0 for none


class Roles:
    """`names` are the agents that are known ahead. Unless that list is `complete`, others may join their behaviours."""

    def __init__(
        self, rules: RoleRules, env: Any, names: Sequence[Hashable], readings: Readings, *, complete: bool
    ) -> None:
        self._rules = rules
        labels = [str(name) for name in names]
        if complete and not rules.trained:
            _check_patterns(rules, labels)
        self.codecs: dict[str, Codec] = {}
        stems = list(dict.fromkeys(map(stem, labels)))
        self._teams = stems if len(stems) > 1 else labels  # red_0 and red_1 against blue_0, or p_0 against p_1
        spaces = [_spaces_of(env, name) for name in names]
        self.behavior_of = dict(zip(labels, _name_behaviors(rules, labels, spaces), strict=True))
        shares = rules_by_agent(env, {label: own[1] for label, own in zip(labels, spaces, strict=True)})
        for label, own in zip(labels, spaces, strict=True):
            if self.behavior_of[label] not in self.codecs:
                try:
                    self.codecs[self.behavior_of[label]] = Codec.of(
                        *own, readings(self.behavior_of[label]), shares[label]
                    )
                except SpaceError as error:
                    raise SpaceError(f"Agent {label!r}: {error}") from None
        self._known = {name: self._assign(name, own) for name, own in zip(names, spaces, strict=True)}
        if rules.opposed and len({role.stream.team for role in self._known.values()}) < 2:
            raise ConfigError(
                f"An opponent or self_play needs two teams or more, but {', '.join(labels)} make one. "
                "Give them teams with the setting `agents`, or do without."
            )

    def role(self, name: Hashable, env: Any) -> Role:
        """`env` is the agent's own copy, since its spaces may exist only there."""
        return self._known.get(name) or self._assign(name, _spaces_of(env, name))

    def _assign(self, name: Hashable, spaces: Spaces) -> Role:
        label, rules = str(name), self._rules
        team, group = rules.setting(label, "team"), rules.setting(label, "group")
        if team is None:
            team = self._team(label) if rules.opposed else 0
        return Role(Stream(self._behavior(label, spaces), team), 1 if group is None else group)

    def _team(self, label: str) -> int:
        for team in (label, stem(label)):
            if team in self._teams:
                return self._teams.index(team)
        raise ConfigError(f"Agent {label!r} has appeared, and has no team. Give it one with the setting `agents`.")

    def _behavior(self, label: str, spaces: Spaces) -> str:
        fitting = [
            name for name, codec in self.codecs.items() if (codec.observation_space, codec.action_space) == spaces
        ]
        wanted = self.behavior_of.get(label) or self._rules.setting(label, "behavior")
        if wanted in fitting:
            return str(wanted)
        if wanted in self.codecs:
            raise ConfigError(
                f"Agent {label!r} cannot share the behaviour {wanted!r}, because its spaces differ from the others'. "
                "Give it a behaviour of its own with the setting `agents`."
            )
        if wanted or not fitting:
            raise SpaceError(
                f"Agent {label!r} has appeared, and needs a behaviour that no earlier agent has. "
                "List it in the environment's possible_agents."
            )
        of_same_stem = [behavior for other, behavior in self.behavior_of.items() if stem(other) == stem(label)]
        return next((behavior for behavior in of_same_stem if behavior in fitting), fitting[0])


def _spaces_of(env: Any, name: Hashable) -> Spaces:
    try:
        return env.observation_space(name), env.action_space(name)
    except (AttributeError, KeyError, TypeError) as error:
        raise EnvError(
            f"Cannot get the spaces of agent {name!r} ({error!r}). "
            "Define the methods observation_space(self, agent) and action_space(self, agent)."
        ) from error


def stem(name: str) -> str:
    """A name without its number: red for red_12."""
    return re.sub(r"[\W_]*\d+$", "", name) or BEHAVIOR


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _check_patterns(rules: RoleRules, labels: list[str]) -> None:
    for pattern in rules.agents:
        if not any(_matches(label, pattern) for label in labels):
            nearest = difflib.get_close_matches(pattern, labels, n=1, cutoff=0)[0]
            raise ConfigError(
                f"The setting agents.{pattern} matches no agent. "
                f'Use a name such as {nearest!r}, or a pattern such as "{stem(nearest)}*".'
            )


def _name_behaviors(rules: RoleRules, labels: list[str], spaces: list[Spaces]) -> list[str]:
    """Where no behaviour is asked for, agents with equal spaces share one that is named after the first of them."""
    asked = [rules.trained_behavior(label) for label in labels]
    first_of: dict[int, int] = {}  # from each such agent to the first one with its spaces
    for i, behavior in enumerate(asked):
        if behavior is None:
            first_of[i] = next((first for first in set(first_of.values()) if spaces[first] == spaces[i]), i)
    stems = {first: stem(labels[first]) for first in first_of.values()}
    if len(stems) == 1 and not any(asked):
        return [BEHAVIOR] * len(labels)
    # The whole name is used where the stem is another behaviour's too.
    uses = Counter([*stems.values(), *asked])
    names = {first: own if uses[own] == 1 else labels[first] for first, own in stems.items()}
    return [behavior or names[first_of[i]] for i, behavior in enumerate(asked)]
