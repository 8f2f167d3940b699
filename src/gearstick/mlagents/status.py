"""What only `learn` keeps in its folder, as ML-Agents does: the training status and the timers."""

import json
import logging
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from gearstick.core import VERSION
from gearstick.core.errors import only_warning
from gearstick.storage.layouts import MLAGENTS_CHECKPOINT, LearnLayout
from gearstick.storage.recognition import manifest_of
from gearstick.storage.run_folder import RunFolder
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer

logger = logging.getLogger(__name__)

Status = dict[str, dict[str, Any]]


def is_used(layout: LearnLayout) -> bool:
    """A start that failed before any agent reported leaves only players' logs, and may simply be repeated."""
    return layout.status.exists() or any(path != layout.logs for path in layout.root.glob("[!.]*"))


def is_from_mlagents(layout: LearnLayout) -> bool:
    if manifest_of(layout.root).command:
        return False
    return any(layout.root.glob(f"*/{MLAGENTS_CHECKPOINT}")) or "mlagents_version" in read_status(layout)["metadata"]


def read_status(layout: LearnLayout) -> Status:
    """What training_status.json says of each behaviour and parameter."""
    try:
        entries = json.loads(layout.status.read_bytes()).items()
    except FileNotFoundError:
        entries = ()
    except (OSError, ValueError, AttributeError, RecursionError):
        logger.warning("%s cannot be read, so the lessons in it are lost.", layout.status)
        entries = ()
    return defaultdict(dict, {name: entry for name, entry in entries if isinstance(entry, dict)})


class StatusWriter(Observer):
    """`status` is that of the resumed run, or empty. `lessons` is read at each write."""

    def __init__(self, folder: RunFolder, status: Status, lessons: Mapping[str, int]) -> None:
        self._folder, self._layout = folder, LearnLayout(folder.path)
        self._status, self._lessons = status, lessons
        status["metadata"] |= {
            "stats_format_version": "0.3.0",
            "gearstick_version": VERSION,
            "torch_version": torch.__version__,
        }

    def on_learner(self, loop: Loop, learner: Learner) -> None:
        listed = self._status[learner.name].get("checkpoints")
        self._status[learner.name]["checkpoints"] = [
            entry
            for entry in (listed if isinstance(listed, list) else ())
            if isinstance(entry, dict) and isinstance(entry.get("steps"), int) and entry["steps"] <= learner.steps
        ]
        self._write(loop)

    def on_checkpoint(self, loop: Loop, learner: Learner) -> None:
        model = self._layout.numbered_model(learner.name, learner.steps)
        if model in self._folder.manifest.files and model.exists():
            self._list_model(learner, model)
        self._write(loop)

    def on_new_task(self, loop: Loop) -> None:
        self._write(loop)

    def on_close(self, loop: Loop) -> None:
        if loop.learners:
            parts = {"env": loop.env_seconds, "learner": loop.seconds - loop.env_seconds}
            children = {name: {"total": seconds, "self": seconds, "count": 1} for name, seconds in parts.items()}
            timers = {"name": "root", "total": sum(parts.values()), "self": 0.0, "count": 1, "children": children}
            self._write_json(self._layout.timers, timers)

    def _list_model(self, learner: Learner, model: Path) -> None:
        """Also deletes the numbered models beyond `keep_checkpoints`."""
        files, status = self._layout.files(learner.name), self._status[learner.name]
        entry: dict[str, Any] = {
            "steps": learner.steps,
            "file_path": str(model),
            "reward": learner.statistics.recent_return,
            "creation_time": time.time(),
            "auxillary_file_paths": [str(files.checkpoints / str(learner.steps))],  # so spelled by ML-Agents
        }
        listed = [*(each for each in status["checkpoints"] if each["steps"] != learner.steps), entry]
        surplus = listed[: -learner.settings.keep_checkpoints] if learner.settings.keep_checkpoints > 0 else []
        self._folder.manifest.delete(self._layout.numbered_model(learner.name, old["steps"]) for old in surplus)
        status["checkpoints"] = listed[len(surplus) :]
        status["final_checkpoint"] = entry | {"file_path": str(files.model)}

    def _write(self, loop: Loop) -> None:
        for name, number in self._lessons.items():
            self._status[name]["lesson_num"] = number
        for learner in loop.learners.values():
            if learner.elo is not None:
                self._status[learner.name]["elo"] = learner.elo
        self._write_json(self._layout.status, self._status)

    def _write_json(self, path: Path, contents: dict[str, Any]) -> None:
        with only_warning("The run goes on without it."):
            self._folder.manifest.write(path, json.dumps(contents, indent=4).encode())
