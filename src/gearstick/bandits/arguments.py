"""What `fit` and `estimate` are told of a log's columns."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from gearstick.core import ConfigError

Names: TypeAlias = str | Iterable[str] | None


def names(argument: str, given: Any) -> list[str]:
    """One name, or several. A DataFrame may also number its columns."""
    if given is None:
        return []
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str | int) for name in listed):
        raise ConfigError(f"`{argument}=` is {given!r:.60}. Give the names of columns.")
    return [str(name) for name in listed]


def name(argument: str, given: Any) -> str | None:
    if len(listed := names(argument, given)) > 1:
        raise ConfigError(f"`{argument}=` is {given!r:.60}. Give the name of one column.")
    return listed[0] if listed else None
