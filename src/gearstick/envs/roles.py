"""Which behaviour, team and group each PettingZoo agent belongs to."""

import difflib
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from gymnasium.spaces import Space

from gearstick.core import ConfigError, SpaceError, Stream
from gearstick.envs.adapter import BEHAVIOR
from gearstick.spaces.codec import Codec

Spaces = tuple[Space, Space]  # for observations and for actions
Readings = Callable[[str], Mapping[str, str]]  # from a behaviour to how its observations are to be read


@dataclass(frozen=True)
class RoleRules:
    """The user's wishes. `rules` maps names or patterns to any of "behavior", "team" and "group"."""

    rules: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    opposed: bool = False  # agents are split into teams unless a rule says otherwise
    trained: Mapping[str, str] = field(default_factory=dict)  # the behaviours that agents had in training

    def wish(self, name: str, key: str) -> Any:
        """What the last matching rule says, or None."""
        matching = (rule.get(key) for pattern, rule in reversed(list(self.rules.items())) if _matches(name, pattern))
        return next((value for value in matching if value is not None), None)

    def trained_behavior(self, name: str) -> str | None:
        """The behaviour of this agent in training, or else that of its namesakes."""
        if name in self.trained:
            return self.trained[name]
        namesakes = {behavior for other, behavior in self.trained.items() if stem(other) == stem(name)}
        return self.wish(name, "behavior") or (namesakes.pop() if len(namesakes) == 1 else None)


class Role(NamedTuple):
    stream: Stream
    group: int  # within its copy; 0 for none


class Cast:
    """`names` are the agents that are known ahead. One that appears later joins a behaviour of theirs."""

    def __init__(
        self,
        casting: RoleRules,
        names: Sequence[Hashable],
        spaces_of: Callable[[Any], Spaces],
        readings: Readings,
        *,
        complete: bool,
    ) -> None:
        self._casting, self._spaces_of = casting, spaces_of
        labels = [str(name) for name in names]
        if complete and not casting.trained:
            _check_patterns(casting, labels)
        self.codecs: dict[str, Codec] = {}
        stems = list(dict.fromkeys(map(stem, labels)))
        self._sides = stems if len(stems) > 1 else labels
        spaces = [spaces_of(name) for name in names]
        self.behavior_of = dict(zip(labels, _name_behaviors(casting, labels, spaces), strict=True))
        for label, own in zip(labels, spaces, strict=True):
            if self.behavior_of[label] not in self.codecs:
                try:
                    self.codecs[self.behavior_of[label]] = Codec(*own, readings(self.behavior_of[label]))
                except SpaceError as error:
                    raise SpaceError(f"Agent {label!r}: {error}") from None
        self._known = {name: self._cast(name, own) for name, own in zip(names, spaces, strict=True)}
        if casting.opposed and len({role.stream.team for role in self._known.values()}) < 2:
            raise ConfigError(
                f"self_play needs two teams or more, but {', '.join(labels)} make one. "
                "Give them teams with the setting `agents`, or remove self_play."
            )

    def role(self, name: Hashable) -> Role:
        return self._known.get(name) or self._cast(name, self._spaces_of(name))

    def _cast(self, name: Hashable, spaces: Spaces) -> Role:
        label, casting = str(name), self._casting
        team, group = casting.wish(label, "team"), casting.wish(label, "group")
        if team is None:
            team = self._side(label) if casting.opposed else 0
        return Role(Stream(self._behavior(label, spaces), team), 1 if group is None else group)

    def _side(self, label: str) -> int:
        for side in (label, stem(label)):
            if side in self._sides:
                return self._sides.index(side)
        raise ConfigError(f"Agent {label!r} has appeared, and has no team. Give it one with the setting `agents`.")

    def _behavior(self, label: str, spaces: Spaces) -> str:
        fitting = [
            name for name, codec in self.codecs.items() if (codec.observation_space, codec.action_space) == spaces
        ]
        wanted = self.behavior_of.get(label) or self._casting.wish(label, "behavior")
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
        namesakes = [behavior for other, behavior in self.behavior_of.items() if stem(other) == stem(label)]
        return next((behavior for behavior in namesakes if behavior in fitting), fitting[0])


def stem(name: str) -> str:
    """A name without its number: red for red_12."""
    return re.sub(r"[\W_]*\d+$", "", name) or BEHAVIOR


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _check_patterns(casting: RoleRules, labels: list[str]) -> None:
    for pattern in casting.rules:
        if not any(_matches(label, pattern) for label in labels):
            nearest = difflib.get_close_matches(pattern, labels, n=1, cutoff=0)[0]
            raise ConfigError(
                f"The setting agents.{pattern} matches no agent. "
                f'Use a name such as {nearest!r}, or a pattern such as "{stem(nearest)}*".'
            )


def _name_behaviors(casting: RoleRules, labels: list[str], spaces: list[Spaces]) -> list[str]:
    """Where no behaviour is asked for, agents with equal spaces share one that is named after the first of them."""
    asked = [casting.trained_behavior(label) for label in labels]
    firsts: list[int] = []
    for i, behavior in enumerate(asked):
        if behavior is None and not any(spaces[first] == spaces[i] for first in firsts):
            firsts.append(i)
    if len(firsts) == 1 and not any(asked):
        return [BEHAVIOR] * len(labels)
    stems = [stem(labels[first]) for first in firsts]
    names = {i: own if [*stems, *asked].count(own) == 1 else labels[i] for i, own in zip(firsts, stems, strict=True)}
    return [
        behavior or next(name for first, name in names.items() if spaces[first] == own)
        for behavior, own in zip(asked, spaces, strict=True)
    ]
