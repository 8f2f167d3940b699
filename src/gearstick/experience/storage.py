"""A replay buffer as one safetensors file. Rows keep their numbers, as other rows and tables point at them."""

from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from gearstick.core import StorageError
from gearstick.experience.table import NO_ROW, Table

FORMAT_VERSION = "1"


def save_table(table: Table, path: Path, signature: str) -> None:
    """Afterwards `path` holds either this table or what it held before. `signature` says what the rows describe."""
    metadata = {"format_version": FORMAT_VERSION, "signature": signature, "end": str(table.end)}
    partial = path.with_name(f".{path.name}.partial")
    try:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            safetensors.numpy.save_file({name: table[name] for name in table.columns}, partial, metadata)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except (OSError, safetensors.SafetensorError) as error:
        raise StorageError(f"Cannot write {path}: {error}. Make room, or turn save_replay_buffer off.") from error


def load_table(table: Table, path: Path, signature: str) -> None:
    """Fill an empty ring with the newest rows that fit. After an error it is still empty."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if (metadata.get("format_version"), metadata.get("signature")) != (FORMAT_VERSION, signature):
                raise StorageError(f"{path} was written for other spaces or settings, or by a newer gearstick.")
            end, count = int(metadata["end"]), file.get_slice("next").get_shape()[0]
            rows = np.arange(end - min(count, table.capacity), end)
            columns = {}
            for name in file.keys():  # noqa: SIM118 (it is no mapping)
                saved = file.get_tensor(name)
                columns[name] = np.zeros((table.capacity, *saved.shape[1:]), saved.dtype)
                if name == "next":
                    columns[name].fill(NO_ROW)
                # Until a ring wraps, its row count is `end`, and afterwards its capacity.
                for part in np.array_split(rows, len(rows) // 4096 + 1):
                    columns[name][part % table.capacity] = saved[part % count]
    except (OSError, KeyError, ValueError, IndexError, safetensors.SafetensorError) as error:
        raise StorageError(f"{path} cannot be read: {error}.") from error
    table.columns, table.end = columns, end
    table.transitions = int(np.count_nonzero(columns["next"] != NO_ROW))
