"""Turns what validation finds into messages with the place, the cause and the fix."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from gearstick.core import ConfigError
from gearstick.settings.behavior import TRAIN_ONLY, BehaviorSettings
from gearstick.settings.document import Document, KeyPath
from gearstick.settings.fields import Block, Conflict, UnknownKeys, block_type, describe
from gearstick.settings.hyperparameters import TRAINERS

_MOST_SHOWN = 5


def explain(
    error: ValidationError, document: Document, prefix: KeyPath = (), root: type[Block] = BehaviorSettings
) -> ConfigError:
    """One error for what is wrong with the values at `prefix`. A misplaced key is looked for under `root`."""
    lines = [line for detail in error.errors() for line in _lines(detail, document, prefix, root)]
    if len(lines) > _MOST_SHOWN:
        lines[_MOST_SHOWN:] = [f"And {len(lines) - _MOST_SHOWN} more."]
    return ConfigError("\n".join(lines))


def _lines(detail: Any, document: Document, prefix: KeyPath, root: type[Block]) -> Iterator[str]:
    path, cause = (*prefix, *detail["loc"]), detail.get("ctx", {}).get("error")
    if isinstance(cause, UnknownKeys):
        for key in cause.keys:
            yield document.message((*path, key), f"unknown key. {advise(path, key, cause.known, root)}")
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


def advise(parent: KeyPath, key: str, known: Sequence[str], root: type[Block] = BehaviorSettings) -> str:
    """What the user probably meant by a key that its block does not have."""
    homes = _homes(root)
    if parent[-1:] == ("hyperparameters",):
        owners = [name for name, kind in TRAINERS.items() if key in kind.model_fields]
        if owners:
            return f"It is a setting of {' and '.join(owners)} only. Remove it or change the algorithm"
    if key in homes:
        return f"It belongs {homes[key]}"
    if "." in key:
        return "Write each part of a dotted name as a block of its own"
    if near := difflib.get_close_matches(key.lower(), known, n=1):
        return f"Did you mean {near[0]!r}?"
    if near := difflib.get_close_matches(key.lower(), homes, n=1, cutoff=0.75):
        return f"Did you mean {near[0]!r}, which belongs {homes[near[0]]}?"
    if not parent and root is not BehaviorSettings:
        return f"A behaviour's settings go under `behaviors`. The keys here are {', '.join(known)}"
    return f"The keys here are {', '.join(known)}"


def _homes(root: type[Block]) -> dict[str, str]:
    """Where each key lives. Of several blocks that have it, the shallowest."""
    homes: dict[str, str] = {}
    queue: list[tuple[str, type[Block]]] = [("", root)]
    top = "at the top of a behaviour's settings" if root is BehaviorSettings else "at the top of the file"
    for path, kind in queue:
        for key, field in kind.model_fields.items():
            if key in TRAIN_ONLY and kind is BehaviorSettings and root is not BehaviorSettings:
                continue
            homes.setdefault(key, f"under {path[1:]}" if path else top)
            if key == "default_settings":  # `behaviors` has the same keys, and is the more usual place.
                continue
            children = TRAINERS.values() if key == "hyperparameters" else [block_type(field)]
            heading = "behaviors.<name>" if key == "behaviors" else key
            queue.extend((f"{path}.{heading}", child) for child in children if child)
    return homes
