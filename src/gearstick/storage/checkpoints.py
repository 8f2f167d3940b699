"""The checkpoint format: a folder with `checkpoint.json` and the safetensors file that it names.

The weights are written first, under a name made from their checksum, and the JSON then replaces the old one
in a single step. A crash at any moment therefore leaves either the old checkpoint or the new one.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from safetensors import SafetensorError

from gearstick.compiler import Isolation
from gearstick.core import VERSION, BehaviorSpec, StorageError, write_atomically
from gearstick.core.signatures import CHECKPOINT_JSON, WEIGHTS, weight_files
from gearstick.envs import Codec
from gearstick.experience import with_prefix
from gearstick.networks.user_encoder import all_finite
from gearstick.settings import BehaviorSettings

FORMAT_VERSION = 2
_MOST_JSON_BYTES = 256 * 2**20
# What an agent keeps: the policy, the critic and scale with which `explain` values a state, and what else
# fine-tuning starts from.
_AGENT_TENSORS: tuple[str, ...] = ("policy.", "critic.", "value.", "encoder.", "critics.", "replay.returns.")
_AGENT_TENSORS += ("temperatures.", "watcher.view.", "simulated_steps")


class DamagedCheckpoint(StorageError):
    pass


@dataclass
class SavedBehavior:
    spec: BehaviorSpec
    settings: BehaviorSettings
    steps: int
    tensors: dict[str, torch.Tensor]
    state: dict[str, Any] = field(default_factory=dict)  # any further JSON

    @property
    def codec(self) -> Codec | None:
        """Its Gymnasium spaces. A behaviour of Unity's has none."""
        return Codec.from_json(self.state["codec"]) if "codec" in self.state else None


@dataclass
class Checkpoint:
    behaviors: dict[str, SavedBehavior]
    run: dict[str, Any] = field(default_factory=dict)  # JSON about the run as a whole

    @property
    def steps(self) -> int:
        return sum(saved.steps for saved in self.behaviors.values())

    @property
    def codecs(self) -> dict[str, Codec]:
        return {name: codec for name, saved in self.behaviors.items() if (codec := saved.codec)}

    def saved_for(self, behavior: str) -> SavedBehavior:
        """What `behavior` can start from: its namesake, or else the first one."""
        return self.behaviors.get(behavior, next(iter(self.behaviors.values())))

    def for_acting(self) -> "Checkpoint":
        """A copy of the policies and their critics, without targets, optimisers or reward models."""
        behaviors = {}
        for name, saved in self.behaviors.items():
            kept = {key: x.to("cpu", copy=True) for key, x in saved.tensors.items() if key.startswith(_AGENT_TENSORS)}
            behaviors[name] = replace(saved, tensors=kept)
        return Checkpoint(behaviors, dict(self.run))


def save_checkpoint(checkpoint: Checkpoint, folder: Path) -> None:
    with Isolation():
        tensors = {
            f"{index}/{key}": tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
            for index, saved in enumerate(checkpoint.behaviors.values())
            for key, tensor in saved.tensors.items()
        }
        if not all_finite(tensors):
            raise StorageError(f"{folder} was not written, because the weights are no longer finite.")
        weights = safetensors.torch.save(tensors)
    weights_file = folder / _weights_name(weights)
    contents = {
        "format_version": FORMAT_VERSION,
        "gearstick_version": VERSION,
        "weights": weights_file.name,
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
    write_atomically(weights_file, weights)
    write_atomically(
        folder / CHECKPOINT_JSON, json.dumps(contents | {"checksum": _checksum(contents)}, indent=1).encode()
    )
    for earlier in set(weight_files(folder)) - {weights_file}:
        with suppress(OSError):  # the next save tries again
            earlier.unlink()


def load_checkpoint(folder: Path) -> Checkpoint:
    try:
        contents = _read_contents(folder)
        if not WEIGHTS.fullmatch(name := contents["weights"]):
            raise ValueError(f"{name!r} is not the name of a weights file")
        weights = (folder / name).read_bytes()
        if _weights_name(weights) != name:
            raise ValueError("the weights do not match their checksum")
        with Isolation():
            tensors = safetensors.torch.load(weights)
        behaviors = {
            entry["name"]: SavedBehavior(
                BehaviorSpec.from_json(entry["spec"]),
                BehaviorSettings.model_validate(entry["settings"]),
                int(entry["steps"]),
                with_prefix(tensors, f"{index}/"),
                entry["state"],
            )
            for index, entry in enumerate(contents["behaviors"])
        }
        checkpoint = Checkpoint(behaviors, dict(contents["run"]))
        _check_whole(checkpoint)
        for name, codec in checkpoint.codecs.items():
            behaviors[name].spec = replace(behaviors[name].spec, observation_space=codec.spec.observation_space)
        return checkpoint
    except PermissionError as error:
        raise StorageError(f"Cannot read {error.filename}: {error.strerror}.") from error
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, SafetensorError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).splitlines()[0]
        raise DamagedCheckpoint(f"The checkpoint {folder} is damaged: {cause.rstrip('.')}.") from error


def delete_checkpoint(folder: Path) -> None:
    """Whatever else the folder holds stays."""
    # The JSON goes first, so that an interrupted deletion does not look like damage.
    for path in (folder / CHECKPOINT_JSON, *weight_files(folder)):
        path.unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def is_saved_agent(folder: Path) -> bool:
    """Whether the checkpoint in `folder` holds only an agent, and nothing with which training could go on."""
    try:
        with safetensors.safe_open(weight_files(folder)[0], "numpy") as file:
            return all(name.partition("/")[2].startswith(_AGENT_TENSORS) for name in file.keys())  # noqa: SIM118
    except (OSError, IndexError, SafetensorError):
        return False


def _read_contents(folder: Path) -> dict[str, Any]:
    """The JSON, checked, and in today's format."""
    path = folder / CHECKPOINT_JSON
    if path.stat().st_size > _MOST_JSON_BYTES:
        raise ValueError(f"its JSON is over {_MOST_JSON_BYTES // 2**20} MiB")
    contents = json.loads(path.read_bytes())
    version = contents["format_version"]
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{folder} has format version {version}, but this gearstick reads up to {FORMAT_VERSION}. "
            "Upgrade gearstick."
        )
    if version == 1 and "checksum" not in contents:
        return _from_format_1(contents)
    if contents.pop("checksum") != _checksum(contents):
        raise ValueError("its JSON does not match its checksum")
    return contents


def _from_format_1(contents: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept the seed beside the settings, and did not say how the copies were spread over processes."""
    run = contents["run"]
    if "barracuda" not in run:
        run["envs_per_process"] = run["envs"]
        seed = run.pop("seed")
        for entry in contents["behaviors"]:
            entry["settings"]["seed"] = seed
    return contents


def _check_whole(checkpoint: Checkpoint) -> None:
    """Raises now what would otherwise come up later, when it is too late to try an older checkpoint."""
    if not checkpoint.behaviors:
        raise ValueError("it has no behaviour")
    for saved in checkpoint.behaviors.values():
        if not isinstance(saved.state["recent_returns"], list):
            raise ValueError("its recent returns are no list")
        if (codec := saved.codec) and codec.spec.layout != saved.spec.layout:
            raise ValueError("its action space is not that of its policy")


def _weights_name(weights: bytes) -> str:
    return f"weights-{hashlib.sha256(weights).hexdigest()[:12]}.safetensors"


def _checksum(contents: dict[str, Any]) -> str:
    """Of the values, so that a change of line endings or indentation is no damage."""
    return hashlib.sha256(json.dumps(contents).encode()).hexdigest()
