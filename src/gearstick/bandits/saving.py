"""A bandit on disk: one safetensors file in a folder, with its plain data as one array of JSON."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from gearstick.bandits.rounds import Arrays
from gearstick.core import StorageError, write_atomically
from gearstick.core.files import explaining
from gearstick.core.signatures import check_replaceable
from gearstick.storage.agents import BANDIT

FORMAT_VERSION = 1


def save_state(folder: Path, data: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """It may replace a bandit that was saved there before, and nothing else."""
    check_folder(folder)
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise StorageError(f"{folder} was not written, because the weights are no longer finite.")
    arrays = {**arrays, "json": np.frombuffer(json.dumps(data).encode(), np.uint8)}
    metadata = {"format_version": str(FORMAT_VERSION), "signature": _checksum(arrays)}
    write_atomically(folder / BANDIT, safetensors.numpy.save(arrays, metadata))


def check_folder(folder: Path) -> None:
    if folder.is_file():
        raise StorageError(f"{folder} is a file, but a bandit is saved as a folder. Choose another name.")
    check_replaceable(folder / BANDIT, ".safetensors")


def load_state(folder: Path) -> tuple[dict[str, Any], Arrays]:
    path = folder if folder.is_file() else folder / BANDIT
    if not path.is_file():
        cause = "holds no bandit" if folder.exists() else "does not exist"
        raise StorageError(f"{folder} {cause}. Give a folder that `gearstick fit` or bandit.save wrote.")
    try:
        with explaining("read", path), safetensors.safe_open(path, "numpy") as file:
            metadata, arrays = file.metadata() or {}, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if int(metadata["format_version"]) > FORMAT_VERSION:
            raise StorageError(f"{path} was written by a newer gearstick. Upgrade gearstick.")
        if metadata["signature"] != _checksum(arrays):
            raise ValueError("it does not match its checksum")
        return json.loads(arrays.pop("json").tobytes()), arrays
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise damaged(path, error) from error


def damaged(path: Path, error: Exception) -> StorageError:
    cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).splitlines()[0]
    return StorageError(f"{path} is damaged, or is no bandit: {cause.rstrip('.')}.")


def _checksum(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()
