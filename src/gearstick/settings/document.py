"""Nested values that remember where each one was written."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gearstick.core import ConfigError, printable
from gearstick.settings.fields import describe

logger = logging.getLogger(__name__)

KeyPath = tuple[str | int, ...]
MAX_DEPTH = 20
MAX_VALUES = 50_000
_LONGEST_SHOWN = 200


@dataclass(frozen=True)
class Document:
    values: dict[str, Any] = field(default_factory=dict)
    places: dict[KeyPath, str] = field(default_factory=dict)
    """For each key, and for the root `()`: a file and line, a flag, or the name of an argument."""
    blanks: tuple[KeyPath, ...] = ()
    """The keys of a file that have nothing after their colon, not even `null`."""

    @classmethod
    def of(cls, values: Mapping[str, Any], place: str) -> "Document":
        """A copy of `values`, all of which come from one place."""
        places: dict[KeyPath, str] = {}

        def copy(value: Any, path: KeyPath) -> Any:
            if len(path) > MAX_DEPTH:
                raise ConfigError(f"{place}: nested more than {MAX_DEPTH} levels deep.")
            if len(places) > MAX_VALUES:
                raise ConfigError(f"{place}: more than {MAX_VALUES:,} values.")
            places[path] = place
            if isinstance(value, Mapping):
                return {str(key): copy(item, (*path, str(key))) for key, item in value.items()}
            return value

        return cls(copy(values, ()), places)

    @classmethod
    def of_path(cls, path: Sequence[str], value: Any, place: str) -> "Document":
        for key in reversed(path):
            value = {key: value}
        return cls.of(value, place)

    def at(self, *path: str | int) -> Any:
        """The value at a path, or None."""
        value: Any = self.values
        for key in path:
            try:
                value = value[key]
            except (LookupError, TypeError):
                return None
        return value

    def block(self, *path: str) -> dict[str, Any]:
        """The keys under a heading; none if it is absent or empty."""
        value = self.block(*path[:-1]).get(path[-1]) if path else self.values
        if value is not None and not isinstance(value, dict):
            raise self.error(path, f"expected a block of `key: value` lines, but got {describe(value)}")
        return value or {}

    def part(self, *path: str) -> "Document":
        """The block at a path, as a document of its own."""
        depth = len(path)
        places = {key[depth:]: place for key, place in self.places.items() if key[:depth] == path}
        return Document(self.block(*path), places)

    def over(self, base: "Document") -> "Document":
        """These values deep-merged over those of `base`."""
        return Document(merge(base.values, self.values), base.places | self.places)

    def message(self, path: KeyPath, text: str) -> str:
        """`text` behind the place and name of a key. A key never written has the place of its block."""
        prefixes = (path[:length] for length in range(len(path), -1, -1))
        place = next((self.places[prefix] for prefix in prefixes if prefix in self.places), "")
        name = "".join(f"[{key}]" if isinstance(key, int) else f".{shortened(key)}" for key in path)[1:]
        return ": ".join(filter(None, (place, name, text))) + ("" if text.endswith("?") else ".")

    def error(self, path: KeyPath, text: str) -> ConfigError:
        return ConfigError(self.message(path, text))

    def warn(self, path: KeyPath, text: str) -> None:
        logger.warning("%s", self.message(path, text))


def shortened(text: str) -> str:
    """A user's text, fit for a message."""
    return printable(text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "...")


def merge(base: Any, top: Any) -> Any:
    """`top` over `base`, block by block. The result shares no block with either."""
    if not isinstance(top, Mapping):
        return top
    merged = {key: merge(None, value) for key, value in base.items()} if isinstance(base, Mapping) else {}
    return merged | {key: merge(merged.get(key), value) for key, value in top.items()}
