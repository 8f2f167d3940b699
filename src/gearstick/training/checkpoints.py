"""The checkpoint format: a folder with `checkpoint.json` and the safetensors file that it names.

The weights are written first, under a name made from their checksum, and the JSON then replaces the old one
in a single step. A crash at any moment therefore leaves either the old checkpoint or the new one.
"""

import hashlib
import json
import logging
import re
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from gearstick.core import VERSION, BehaviorSpec, StorageError, write_atomically
from gearstick.experience import with_prefix
from gearstick.settings import BehaviorSettings

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST = "checkpoint.json"
_WEIGHTS = re.compile(r"weights-[0-9a-f]{12}\.safetensors")


class DamagedCheckpoint(StorageError):
    pass


@dataclass
class SavedBehavior:
    spec: BehaviorSpec
    settings: BehaviorSettings
    steps: int
    tensors: dict[str, torch.Tensor]
    state: dict[str, Any] = field(default_factory=dict)  # any further JSON


@dataclass
class Checkpoint:
    behaviors: dict[str, SavedBehavior]
    run: dict[str, Any] = field(default_factory=dict)  # JSON about the run as a whole

    def tensors_for(self, behavior: str) -> dict[str, torch.Tensor]:
        """What `behavior` can start from: its namesake's tensors, or else the first one's."""
        return self.behaviors.get(behavior, next(iter(self.behaviors.values()))).tensors

    def for_acting(self) -> "Checkpoint":
        """Without the critics and optimisers."""
        behaviors = {
            name: replace(saved, tensors={key: x for key, x in saved.tensors.items() if key.startswith("policy.")})
            for name, saved in self.behaviors.items()
        }
        return Checkpoint(behaviors, dict(self.run))


def save_checkpoint(checkpoint: Checkpoint, folder: Path) -> None:
    tensors = {
        f"{index}/{key}": tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for index, saved in enumerate(checkpoint.behaviors.values())
        for key, tensor in saved.tensors.items()
    }
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise StorageError(f"{folder} was not written, because the weights are no longer finite.")
    weights = safetensors.torch.save(tensors)
    weights_name = _weights_name(weights)
    contents = {
        "weights": weights_name,
        "run": checkpoint.run,
        "behaviors": [
            {
                "name": name,
                "steps": saved.steps,
                "spec": saved.spec.to_json(),
                "settings": saved.settings.model_dump(mode="json"),
                "state": saved.state,
            }
            for name, saved in checkpoint.behaviors.items()
        ],
    }
    manifest = {"format_version": FORMAT_VERSION, "gearstick_version": VERSION} | contents
    write_atomically(folder / weights_name, weights)
    write_atomically(folder / MANIFEST, json.dumps(manifest, indent=1).encode())
    for file in folder.iterdir():
        if _WEIGHTS.fullmatch(file.name) and file.name != weights_name:
            file.unlink()


def load_checkpoint(folder: Path) -> Checkpoint:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise StorageError(
                f"{folder} has format version {manifest['format_version']}, but this gearstick reads up to "
                f"{FORMAT_VERSION}. Upgrade gearstick."
            )
        if not _WEIGHTS.fullmatch(name := manifest["weights"]):
            raise ValueError(f"{name!r} is not the name of a weights file")
        weights = (folder / name).read_bytes()
        if _weights_name(weights) != name:
            raise ValueError("the weights do not match their checksum")
        tensors = safetensors.torch.load(weights)
        behaviors = {
            entry["name"]: SavedBehavior(
                BehaviorSpec.from_json(entry["spec"]),
                BehaviorSettings.model_validate(entry["settings"]),
                int(entry["steps"]),
                with_prefix(tensors, f"{index}/"),
                entry["state"],
            )
            for index, entry in enumerate(manifest["behaviors"])
        }
        return Checkpoint(behaviors, manifest["run"])
    except PermissionError as error:
        raise StorageError(f"Cannot read {error.filename}: {error.strerror}.") from error
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).splitlines()[0]
        raise DamagedCheckpoint(f"The checkpoint {folder} is damaged: {cause}.") from error


def _weights_name(weights: bytes) -> str:
    return f"weights-{hashlib.sha256(weights).hexdigest()[:12]}.safetensors"


class CheckpointSeries:
    """Checkpoints in folders named by their step count."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def numbered(self) -> list[Path]:
        """Oldest first. A folder without a manifest is a save that never finished."""
        return [path for path in self._folders() if (path / MANIFEST).exists()]

    def add(self, checkpoint: Checkpoint, steps: int, keep: int) -> Path:
        """Save, and only then delete all but the newest `keep`; 0 or less keeps all."""
        path = self.folder / str(steps)
        save_checkpoint(checkpoint, path)
        kept = self.numbered()[-keep:] if keep > 0 else self.numbered()
        for old in set(self._folders()) - {*kept, path}:
            _delete(old)
        return path

    def latest(self, *, set_aside: bool = False) -> Checkpoint | None:
        """The newest whole checkpoint, or None if none was ever finished.

        With `set_aside`, damaged ones that are newer are renamed, so that they never push out whole ones.
        """
        damaged = []
        for path in reversed(self.numbered()):
            try:
                checkpoint = load_checkpoint(path)
            except DamagedCheckpoint as error:
                logger.warning("%s Trying the one before.", error)
                damaged.append(path)
                continue
            for bad in damaged if set_aside else ():
                shutil.rmtree(aside := bad.with_name(f"{bad.name}.damaged"), ignore_errors=True)
                bad.rename(aside)
            return checkpoint
        if damaged:
            raise StorageError(f"Every checkpoint in {self.folder} is damaged. Restore one, or start a new run.")
        return None

    def clear(self) -> None:
        for path in self._folders():
            _delete(path)

    def _folders(self) -> list[Path]:
        paths = [path for path in self.folder.glob("*") if path.name.isdecimal() and path.is_dir()]
        return sorted(paths, key=lambda path: int(path.name))


def _delete(checkpoint: Path) -> None:
    # The manifest goes first, so that an interrupted deletion does not look like damage.
    (checkpoint / MANIFEST).unlink(missing_ok=True)
    shutil.rmtree(checkpoint, ignore_errors=True)
