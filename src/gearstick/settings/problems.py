"""Turns what validation finds into messages with the place, the cause and the fix."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from gearstick.core import ConfigError
from gearstick.settings.document import Document, KeyPath
from gearstick.settings.fields import Conflict, UnknownKeys, describe
from gearstick.settings.hints import advise, written_algorithm

_MOST_SHOWN = 5


def explain(
    details: Sequence[Any], document: Document, algorithm: str | None = None, prefix: KeyPath = ()
) -> ConfigError:
    """One error for pydantic's `details` about the values at `prefix`. A run's document names its own algorithms."""
    every_line = (line for detail in details for line in _lines(detail, document, algorithm, prefix))
    lines = list(islice(every_line, _MOST_SHOWN + 1))
    if len(lines) > _MOST_SHOWN:
        lines[-1] = "And more."
    return ConfigError("\n".join(lines))


def holds_with_any_defaults(detail: Any) -> bool:
    """False for an error of a whole block, such as a missing key or a conflict, which a default may yet mend."""
    return isinstance(detail.get("ctx", {}).get("error"), UnknownKeys) or not isinstance(detail["input"], dict)


def _lines(detail: Any, document: Document, algorithm: str | None, prefix: KeyPath) -> Iterator[str]:
    path, cause = (*prefix, *detail["loc"]), detail.get("ctx", {}).get("error")
    if isinstance(cause, UnknownKeys):
        for key in cause.keys:
            hint = advise(path, key, cause.known, algorithm or written_algorithm(document, path))
            yield document.message((*path, key), f"unknown key. {hint}")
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
