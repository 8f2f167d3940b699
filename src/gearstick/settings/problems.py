"""Turns what validation finds into messages with the place, the cause and the fix."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from pydantic import ValidationError

from gearstick.core import ConfigError
from gearstick.settings.behavior import BehaviorSettings
from gearstick.settings.document import Document, KeyPath
from gearstick.settings.fields import Block, Conflict, UnknownKeys, describe
from gearstick.settings.hints import advise

_MOST_SHOWN = 5


def explain(
    error: ValidationError,
    document: Document,
    prefix: KeyPath = (),
    root: type[Block] = BehaviorSettings,
    algorithm: str | None = None,
) -> ConfigError:
    """One error for what is wrong with the values at `prefix`. A misplaced key is looked for under `root`."""
    every_line = (line for detail in error.errors() for line in _lines(detail, document, prefix, root, algorithm))
    lines = list(islice(every_line, _MOST_SHOWN + 1))
    if len(lines) > _MOST_SHOWN:
        lines[-1] = "And more."
    return ConfigError("\n".join(lines))


def _lines(detail: Any, document: Document, prefix: KeyPath, root: type[Block], algorithm: str | None) -> Iterator[str]:
    path, cause = (*prefix, *detail["loc"]), detail.get("ctx", {}).get("error")
    if isinstance(cause, UnknownKeys):
        for key in cause.keys:
            yield document.message((*path, key), f"unknown key. {advise(path, key, cause.known, root, algorithm)}")
    elif isinstance(cause, Conflict):
        paths = [(*path, *key.split(".")) for key in cause.keys]
        yield document.message(next((p for p in paths if p in document.places), path), str(cause))
    elif cause is not None:
        yield document.message(path, str(cause))
    elif detail["type"] == "missing":
        yield document.message(path, "this key is required. Add it")
    else:
        yield document.message(path, f"{_expectation(detail)}, but got {describe(detail['input'])}")


def _expectation(detail: Any) -> str:
    if detail["type"] in ("model_type", "dict_type"):
        return "expected a block of `key: value` lines (`{}` for its defaults)"
    if detail["type"] in ("list_type", "too_short"):
        return "expected a list, with a `-` before each entry"
    if detail["type"] in ("string_type", "string_too_short"):
        return "expected some text"
    if detail["type"] in ("bool_type", "bool_parsing"):
        return "expected true or false"
    return detail["msg"].replace("Input should be", "must be")
