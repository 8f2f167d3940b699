"""How much recorded play is read. Sizes are checked as they are claimed, before the memory is spent."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from gearstick.core import StorageError
from gearstick.spaces.text import TEXT_FEATURES
from gearstick.unity.records import MAX_ACTION_SIZE
from gearstick.unity.sensors import MAX_OBSERVATION_VALUES

# Of a source in all, however many files it has.
MAX_FILE_BYTES = 4 << 30
MAX_DECODED_BYTES = 8 << 30
MAX_RECORDS = 10_000_000
MAX_JSON_BYTES = 1 << 28  # of Godot's recordings, which take many times that while they are read

MAX_RECORD_BYTES = 1 << 29
MAX_DESCRIPTION_BYTES = 1 << 26  # a file's Brain, or a dataset's metadata

_RECORD_LESS = "Use fewer steps or smaller images."


def check(size: float, limit: int, claim: str, fix: str = "") -> None:
    """`claim` states the size, as in "a.demo has 9 bytes"."""
    if not size <= limit:  # which refuses NaN too
        raise StorageError(f"{claim}, over the limit of {limit:,}. {fix}".rstrip())


def check_file_bytes(source: str, files: Iterable[Path]) -> None:
    size = sum(file.stat().st_size for file in files if file.is_file())
    check(size, MAX_FILE_BYTES, f"{source} has {size:,} bytes", _RECORD_LESS)


def check_decoded(source: str, records: int, size: int) -> None:
    if records > MAX_RECORDS:
        raise StorageError(f"{source} has more than the limit of {MAX_RECORDS:,} records. Use fewer steps.")
    check(size, MAX_DECODED_BYTES, f"{source} decodes to {size:,} bytes or more", _RECORD_LESS)


def check_spaces(source: str, observation_space: dict[str, Any], action_space: dict[str, Any]) -> None:
    """The spaces are JSON, ours or Minari's. A few bytes of it can ask for any amount of memory."""
    observed, chosen = _count_values(observation_space, choices=False), _count_values(action_space, choices=True)
    check(observed, MAX_OBSERVATION_VALUES, f"{source} claims observations of {observed:,.0f} values")
    check(chosen, MAX_ACTION_SIZE, f"{source} claims actions of {chosen:,.0f} values")


def _count_values(space: dict[str, Any], *, choices: bool) -> float:
    """With `choices`, a discrete element counts once for each value that it can take."""
    kind = space["type"]
    if kind in ("Dict", "Tuple", "OneOf", "Sequence"):
        parts = space["spaces"] if "spaces" in space else space["subspaces"]
        if isinstance(parts, dict):
            parts = parts.values()
        return sum(_count_values(part, choices=choices) for part in parts)
    if kind == "Text":
        return TEXT_FEATURES
    if kind in ("Box", "MultiBinary"):
        shape = space["shape"] if kind == "Box" else space["n"]
        return math.prod(np.abs(np.array(shape, float)).ravel().tolist())
    sizes = np.array(space.get("n", space.get("nvec", 1)), float)
    return float(np.abs(sizes).sum()) if choices else sizes.size
