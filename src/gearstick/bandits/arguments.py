"""What `fit` and `estimate` are told of a log's columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from gearstick.core import ConfigError

Names: TypeAlias = str | Iterable[str] | None


@dataclass(frozen=True)
class Roles:
    """What the user has said of the columns. Without `context`, it is all the others."""

    action: Sequence[str] = ()
    reward: str | None = None
    density: str | None = None
    context: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    categories: Sequence[str] = ()
    decimal: str | None = None
    missing_reward: float | None = None
    encoding: str | None = None


def read_roles(
    action: Names,
    reward: str | None,
    density: str | None,
    context: Names,
    ignore: Names,
    categories: Names,
    decimal: str | None,
    encoding: str | None,
    missing_reward: float | None,
) -> Roles:
    return Roles(
        _names("action", action),
        _name("reward", reward),
        _name("density", density),
        None if context is None else _names("context", context),
        _names("ignore", ignore),
        _names("categories", categories),
        decimal,
        missing_reward,
        encoding and str(encoding),
    )


def _names(argument: str, given: Any) -> list[str]:
    """One name, or several. A DataFrame may also number its columns."""
    if given is None:
        return []
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str | int) for name in listed):
        raise ConfigError(f"`{argument}=` is {given!r:.60}. Give the names of columns.")
    return [str(name) for name in listed]


def _name(argument: str, given: Any) -> str | None:
    if len(listed := _names(argument, given)) > 1:
        raise ConfigError(f"`{argument}=` is {given!r:.60}. Give the name of one column.")
    return listed[0] if listed else None
