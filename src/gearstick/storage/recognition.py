"""Which run a folder holds or is part of. A run of format 1 has no manifest, so its files are known by content."""

import json
from pathlib import Path

from gearstick.core.signatures import CHECKPOINT_JSON, is_ours
from gearstick.storage.checkpoints import is_saved_agent
from gearstick.storage.layouts import BEST, CHECKPOINTS, CURVE, EVENT_FILES, METRICS, LearnLayout, TrainLayout
from gearstick.storage.manifest import Manifest
from gearstick.storage.series import numbered_checkpoints


def manifest_of(root: Path) -> Manifest:
    """Its `command` is None if `root` holds no run."""
    manifest = Manifest.read(root)
    if manifest and any(path.exists() for path in manifest.files):
        return manifest
    for command, files in (("train", _files_of_train), ("learn", _files_of_learn)):
        if found := files(root):
            shared = [path for path in (root / BEST / CHECKPOINT_JSON, root / CURVE) if is_ours(path)]
            return Manifest(root, command, found + shared)
    return Manifest(root, None)


def run_holding(path: Path) -> Path | None:
    """The run whose best/, checkpoints or behaviour's folder `path` is, or would become."""
    path = path.resolve()
    if path.name.isdecimal() and path.parent.name.lower() == CHECKPOINTS:
        path = path.parent
    if path.name.lower() in (BEST, CHECKPOINTS):
        if _is_behavior_folder(path.parent):
            return path.parent.parent
        if manifest_of(path.parent).command:
            return path.parent
    return path.parent if _is_behavior_folder(path) else None


def _is_behavior_folder(folder: Path) -> bool:
    above = Manifest.read(folder.parent)
    return _is_from_unity(folder) or (above is not None and above.has_files_in(folder))


def _files_of_train(root: Path) -> list[Path]:
    if _is_from_unity(root) or not (found := _checkpoints_and_logs(root)):
        return []
    checkpoints = [*numbered_checkpoints(root / CHECKPOINTS), root / BEST]
    layout = TrainLayout(root, next(filter(None, map(_behaviors, checkpoints)), ["agent"]))
    for files in map(layout.files, layout.behaviors):
        # Settings that were edited are listed too, and so are kept aside and not refused.
        found += [files.settings, *filter(is_ours, (files.model, files.replay))]
    return found


def _files_of_learn(root: Path) -> list[Path]:
    layout = LearnLayout(root)
    has_status = is_ours(layout.status)
    found: list[Path] = []
    for folder in root.glob("*/"):
        # A run of `train` may lie inside this one. It has its settings beside its logs.
        if _is_from_unity(folder) or (has_status and not any(folder.glob("settings*.yaml"))):
            models = [path for path in folder.glob("*.onnx") if path.stem.rpartition("-")[0] == folder.name]
            others = (*models, root / f"{folder.name}.onnx", folder / "replay.safetensors")
            found += [*_checkpoints_and_logs(folder), *filter(is_ours, others)]
    return [*found, layout.status, layout.configuration, layout.timers] if found or has_status else []


def _checkpoints_and_logs(folder: Path) -> list[Path]:
    checkpoints = [each for each in numbered_checkpoints(folder / CHECKPOINTS) if not is_saved_agent(each)]
    logs = filter(is_ours, (folder / METRICS, *folder.glob(EVENT_FILES)))
    return [*(each / CHECKPOINT_JSON for each in checkpoints), *logs]


def _is_from_unity(folder: Path) -> bool:
    """Whether `learn` wrote the checkpoints in `folder`."""
    runs = (
        _contents(each).get("run") for each in numbered_checkpoints(folder / CHECKPOINTS) if not is_saved_agent(each)
    )
    return "barracuda" in next(filter(None, runs), ())


def _behaviors(checkpoint: Path) -> list[str]:
    try:
        return [str(entry["name"]) for entry in _contents(checkpoint)["behaviors"]]
    except (LookupError, TypeError):
        return []


def _contents(checkpoint: Path) -> dict:
    try:
        return dict(json.loads((checkpoint / CHECKPOINT_JSON).read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError):
        return {}
