"""A replay buffer as one safetensors file. Rows keep their numbers, as other rows and tables point at them.

The file holds the `count` rows before "end", with row i at index i % count of each column.
"""

import math
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from gearstick.core import StorageError
from gearstick.core.files import replacing
from gearstick.experience.limits import memory_bytes
from gearstick.experience.table import NO_ROW, Table

FORMAT_VERSION = "1"

_ROWS_PER_READ = 4096
_LAST_ROW = 2**62


def save_table(table: Table, path: Path, signature: str) -> None:
    """Afterwards `path` holds either this table or what it held before. `signature` says what the rows describe."""
    metadata = {"format_version": FORMAT_VERSION, "signature": signature, "end": str(table.end)}
    try:
        with replacing(path) as partial:
            safetensors.numpy.save_file(_in_file_order(table), partial, metadata)
    except safetensors.SafetensorError as error:
        raise StorageError(f"Cannot write {path}: {error}. Make room, or turn save_replay_buffer off.") from error


def load_table(table: Table, path: Path, signature: str) -> None:
    """Fill an empty ring with the newest rows that fit. After an error it is still empty."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if (metadata.get("format_version"), metadata.get("signature")) != (FORMAT_VERSION, signature):
                raise StorageError(f"{path} was written for other spaces or settings, or by a newer gearstick.")
            end = int(metadata["end"])
            columns, rows = _read_newest(file, end, table.capacity)
    except (OSError, KeyError, ValueError, IndexError, safetensors.SafetensorError) as error:
        raise StorageError(f"{path} cannot be read: {error}.") from error
    table.columns, table.end = columns, end
    table.loaded = range(_first_written(table, rows), end)
    table.transitions = int(np.count_nonzero(columns["next"] != NO_ROW))


def _in_file_order(table: Table) -> dict[str, np.ndarray]:
    count = table.end - table.start
    if count in (table.end, table.capacity):  # The ring is in that order already, which saves a copy.
        return {name: column[:count] for name, column in table.columns.items()}
    return table.gather(table.columns, np.roll(np.arange(table.start, table.end), table.start % count))


def _read_newest(file: safetensors.safe_open, end: int, capacity: int) -> tuple[dict[str, np.ndarray], range]:
    """The columns of a ring of this `capacity`, and the rows that they hold. Rows that do not fit are never read."""
    saved = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118 (it is no mapping)
    shapes = {name: column.get_shape() for name, column in saved.items()}
    (count,) = shapes["next"]
    if not 0 < count <= end <= _LAST_ROW or any(shape[0] != count for shape in shapes.values()):
        raise ValueError("its columns and its header disagree about the number of rows")
    # Even at one byte for each number.
    if capacity * sum(math.prod(shape[1:]) for shape in shapes.values()) > memory_bytes():
        raise ValueError(f"{capacity:,} rows as wide as its own would not fit in this machine's memory")

    rows = range(end - min(count, capacity), end)
    columns = {name: np.zeros((capacity, *shapes[name][1:]), column[:1].dtype) for name, column in saved.items()}
    columns["next"].fill(NO_ROW)
    first = rows.start
    while first < end:
        index = first % count
        part = np.arange(first, first + min(_ROWS_PER_READ, end - first, count - index))
        for name, column in saved.items():
            columns[name][part % capacity] = column[index : index + len(part)]
        links = columns["next"][part % capacity]
        if ((links != NO_ROW) & ((links <= part) | (links >= end))).any():
            raise ValueError("a step leads to a row that it does not hold")
        first += len(part)
    return columns, rows


def _first_written(table: Table, rows: range) -> int:
    """A file that was saved from an enlarged ring may begin with blank rows."""
    for first in rows[::_ROWS_PER_READ]:
        part = np.arange(first, min(first + _ROWS_PER_READ, rows.stop))
        columns = table.gather(table.columns, part)
        written = columns.pop("next") != NO_ROW
        for name, column in columns.items():
            if not name.startswith("mates"):  # Links are padded with NO_ROW, even in blank rows.
                written |= column.reshape(len(part), -1).any(1)
        if written.any():
            return int(part[written][0])
    return rows.stop
