"""The folder that `learn` leaves, laid out as ML-Agents does it."""

import json
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import yaml

from gearstick.core import VERSION, GearstickError, StorageError, file_name, write_atomically
from gearstick.runs.curves import METRICS
from gearstick.runs.logs import EVENT_FILES, MetricsFile
from gearstick.runs.run_folder import CHECKPOINTS, CONTINUATION
from gearstick.runs.saved_replay import REPLAY
from gearstick.settings import RunSettings
from gearstick.training.checkpoints import Checkpoint, CheckpointSeries
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer
from gearstick.training.statistics import Summary

logger = logging.getLogger(__name__)

CONFIGURATION, RUN_LOGS, MLAGENTS_CHECKPOINT = "configuration.yaml", "run_logs", "checkpoint.pt"


class ResultsFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.logs = path / RUN_LOGS
        self.status_file = self.logs / "training_status.json"

    @property
    def continuation(self) -> "ResultsFolder":
        """Where we go on with a run of mlagents-learn, so that none of its files is overwritten."""
        return ResultsFolder(self.path / CONTINUATION)

    def behavior(self, name: str) -> Path:
        return self.path / file_name(name)

    def checkpoints(self, name: str) -> CheckpointSeries:
        return CheckpointSeries(self.behavior(name) / CHECKPOINTS)

    def model(self, name: str, steps: int | None = None) -> Path:
        """The latest ONNX file, or a numbered one."""
        stem = file_name(name)
        return self.path / f"{stem}.onnx" if steps is None else self.behavior(name) / f"{stem}-{steps}.onnx"

    def is_used(self) -> bool:
        """A start that failed before any agent reported leaves only players' logs, and may simply be repeated."""
        return self.status_file.exists() or any(path != self.logs for path in self.path.glob("[!.]*"))

    def is_from_mlagents(self) -> bool:
        has_its_checkpoints = any(self.path.glob(f"*/{MLAGENTS_CHECKPOINT}"))
        return has_its_checkpoints and "gearstick_version" not in self.read_status()["metadata"]

    def read_status(self) -> dict[str, dict[str, Any]]:
        """What training_status.json says of each behaviour and parameter."""
        try:
            entries = json.loads(self.status_file.read_bytes()).items()
        except FileNotFoundError:
            entries = ()
        except (OSError, ValueError, AttributeError, RecursionError):
            logger.warning("%s cannot be read, so the lessons in it are lost.", self.status_file)
            entries = ()
        return defaultdict(dict, {name: entry for name, entry in entries if isinstance(entry, dict)})

    def clear(self, behavior: str | None = None) -> None:
        """Delete the checkpoints and figures of one behaviour, or of all, and nothing else."""
        for folder in self.path.glob("*/") if behavior is None else [self.behavior(behavior)]:
            CheckpointSeries(folder / CHECKPOINTS).clear()
            for file in (*folder.glob(EVENT_FILES), *folder.glob(METRICS), *folder.glob(REPLAY)):
                file.unlink()


class ResultsWriter(Observer):
    """Keeps all but the event files up to date. `status` is that of the resumed run, or empty."""

    def __init__(
        self,
        folder: ResultsFolder,
        settings: RunSettings,
        status: dict[str, dict[str, Any]],
        barracuda: Callable[[], bool],
    ) -> None:
        self._folder, self._settings, self._status, self._barracuda = folder, settings, status, barracuda
        self._tables: dict[str, MetricsFile] = {}
        self._earlier_seconds: dict[str, float] = {}
        status["metadata"] |= {
            "stats_format_version": "0.3.0",
            "gearstick_version": VERSION,
            "torch_version": torch.__version__,
        }

    def note_lessons(self, numbers: dict[str, int]) -> None:
        for name, number in numbers.items():
            self._status[name]["lesson_num"] = number

    def save_progress(self, loop: Loop) -> None:
        """Between checkpoints: a lesson that survives a crash is of use only with the policy that reached it."""
        for learner in loop.learners.values():
            if learner.learning:
                self._save(learner)
        self._write_status()

    def on_learner(self, loop: Loop, learner: Learner) -> None:
        table = self._tables[learner.name] = MetricsFile(self._folder.behavior(learner.name) / METRICS)
        self._earlier_seconds[learner.name] = table.rewind(learner.name, learner.steps)
        listed = self._status[learner.name].get("checkpoints")
        self._status[learner.name]["checkpoints"] = [
            entry
            for entry in (listed if isinstance(listed, list) else ())
            if isinstance(entry, dict) and isinstance(entry.get("steps"), int) and entry["steps"] <= learner.steps
        ]
        behaviors = {learner.name: self._settings.behavior(learner.name)}
        self._settings = self._settings.model_copy(update={"behaviors": self._settings.behaviors | behaviors})
        text = yaml.safe_dump(self._settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
        write_atomically(self._folder.path / CONFIGURATION, text.encode())
        self._write_status()

    def on_summary(self, loop: Loop, learner: Learner, summary: Summary) -> None:
        seconds = {"seconds": self._earlier_seconds[learner.name] + loop.seconds}
        self._tables[learner.name].write(learner.name, summary.steps, seconds | summary.scalars)

    def on_checkpoint(self, loop: Loop, learner: Learner) -> None:
        saved, model = self._save(learner), self._folder.model(learner.name, learner.steps)
        status = self._status[learner.name]
        if self._export(learner, model):
            latest = self._folder.model(learner.name)
            write_atomically(latest, model.read_bytes())
            entry: dict[str, Any] = {
                "steps": learner.steps,
                "file_path": str(model),
                "reward": learner.statistics.recent_return,
                "creation_time": time.time(),
                "auxillary_file_paths": [str(saved)],  # so spelled by ML-Agents
            }
            listed = [*(each for each in status["checkpoints"] if each["steps"] != learner.steps), entry]
            surplus = listed[: -learner.settings.keep_checkpoints] if learner.settings.keep_checkpoints > 0 else []
            for old in surplus:
                self._folder.model(learner.name, old["steps"]).unlink(missing_ok=True)
            status["checkpoints"] = listed[len(surplus) :]
            status["final_checkpoint"] = entry | {"file_path": str(latest)}
        self._write_status()

    def on_close(self, loop: Loop) -> None:
        if not loop.learners:
            return
        try:
            for learner in loop.learners.values():
                if learner.steps and not self._folder.model(learner.name).exists():  # resumed, with no step since
                    self._export(learner, self._folder.model(learner.name))
            parts = {"env": loop.env_seconds, "learner": loop.seconds - loop.env_seconds}
            children = {name: {"total": seconds, "self": seconds, "count": 1} for name, seconds in parts.items()}
            timers = {"name": "root", "total": sum(parts.values()), "self": 0.0, "count": 1, "children": children}
            write_atomically(self._folder.logs / "timers.json", json.dumps(timers, indent=4).encode())
        except StorageError as error:  # it must not hide why the run ended
            logger.warning("%s", error)

    def _save(self, learner: Learner) -> Path:
        if learner.elo is not None:
            self._status[learner.name]["elo"] = learner.elo
        checkpoint = Checkpoint({learner.name: learner.saved()}, {"barracuda": self._barracuda()})
        return self._folder.checkpoints(learner.name).add(checkpoint, learner.steps, learner.settings.keep_checkpoints)

    def _export(self, learner: Learner, path: Path) -> bool:
        from gearstick.export import export_for_unity

        try:
            export_for_unity(learner.algorithm.policy, path, barracuda=self._barracuda())
        except GearstickError as error:
            logger.warning("%s Try `gearstick export` on the checkpoint.", error)
            return False
        logger.info("Exported %s", path)
        return True

    def _write_status(self) -> None:
        write_atomically(self._folder.status_file, json.dumps(self._status, indent=4).encode())
