"""How much recorded play is read. Sizes are checked as they are claimed, before the memory is spent."""

import math
from typing import Any

import numpy as np

from gearstick.core import StorageError
from gearstick.unity.records import MAX_ACTION_SIZE
from gearstick.unity.sensors import MAX_OBSERVATION_VALUES

# Of a source in all, however many files it has.
MAX_FILE_BYTES = 4 << 30
MAX_DECODED_BYTES = 8 << 30
MAX_RECORDS = 10_000_000

MAX_RECORD_BYTES = 1 << 29
MAX_DESCRIPTION_BYTES = 1 << 26  # a file's Brain, or a dataset's metadata

_RECORD_LESS = "Use fewer steps or smaller images."


def check_file_bytes(source: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise StorageError(f"{source} has {size:,} bytes, over the limit of {MAX_FILE_BYTES:,}. {_RECORD_LESS}")


def check_decoded(source: str, records: int, size: int) -> None:
    if records > MAX_RECORDS:
        raise StorageError(f"{source} has more than the limit of {MAX_RECORDS:,} records. Use fewer steps.")
    if size > MAX_DECODED_BYTES:
        raise StorageError(
            f"{source} decodes to {size:,} bytes or more, over the limit of {MAX_DECODED_BYTES:,}. {_RECORD_LESS}"
        )


def check_spaces(source: str, observation_space: dict[str, Any], action_space: dict[str, Any]) -> None:
    """The spaces are JSON, ours or Minari's. A few bytes of it can ask for any amount of memory."""
    for what, size, limit in (
        ("observations", _values(observation_space, choices=False), MAX_OBSERVATION_VALUES),
        ("actions", _values(action_space, choices=True), MAX_ACTION_SIZE),
    ):
        if not size <= limit:
            raise StorageError(f"{source} claims {what} of {size:,.0f} values, over the limit of {limit:,}.")


def _values(space: dict[str, Any], *, choices: bool) -> float:
    """With `choices`, a discrete element counts once for each value that it can take."""
    kind = space["type"]
    if kind in ("Dict", "Tuple", "OneOf"):
        parts = space["spaces"] if "spaces" in space else space["subspaces"]
        if isinstance(parts, dict):
            parts = parts.values()
        return sum(_values(part, choices=choices) for part in parts)
    if kind in ("Box", "MultiBinary"):
        shape = space["shape"] if kind == "Box" else space["n"]
        return math.prod(np.abs(np.array(shape, float)).ravel().tolist())
    sizes = np.array(space.get("n", space.get("nvec", 1)), float)
    return float(np.abs(sizes).sum()) if choices else sizes.size
