"""The folder that `train` leaves, and the observer that keeps it up to date."""

import logging
import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from gearstick.core import StorageError, file_name, write_atomically
from gearstick.runs.curves import METRICS
from gearstick.runs.logs import EVENT_FILES, EventFile, MetricsFile
from gearstick.training.checkpoints import (
    MANIFEST,
    Checkpoint,
    CheckpointSeries,
    DamagedCheckpoint,
    load_checkpoint,
    save_checkpoint,
)
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer
from gearstick.training.statistics import Summary

logger = logging.getLogger(__name__)

CHECKPOINTS, BEST, MODEL, CURVE, SETTINGS = "checkpoints", "best", "model.onnx", "curve.png", "settings.yaml"
CONTINUATION = "gearstick"  # where `learn` goes on with a run of mlagents-learn
_PATTERNS = ("model-*.onnx", "settings-*.yaml", "replay*.safetensors", EVENT_FILES)
_CONTENTS = (CHECKPOINTS, BEST, METRICS, MODEL, CURVE, SETTINGS, *_PATTERNS)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make `folder` and keep other trainers out of it. The system drops the lock of a killed process."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise StorageError(f"Another trainer is writing to {folder}. Stop it, or choose another folder.") from None
    except OSError as error:
        raise StorageError(f"Cannot use {folder} as a run folder: {error.strerror or error}.") from error
    with held:
        yield


def find_checkpoint(path: Path) -> Checkpoint:
    """The checkpoint that `path` is, or the newest whole one of the run that it is."""
    if path.is_file() and (path.parent / MANIFEST).exists() and path.suffix in (".json", ".safetensors"):
        path = path.parent
    if (path / MANIFEST).exists():
        return load_checkpoint(path)
    if checkpoint := CheckpointSeries(path / CHECKPOINTS).latest():
        return checkpoint
    # `learn` keeps a series for each behaviour. A folder of `train` runs looks alike, but is not one run.
    folders = [*sorted(path.glob(f"*/{CHECKPOINTS}")), *sorted(path.glob(f"{CONTINUATION}/*/{CHECKPOINTS}"))]
    latest = [CheckpointSeries(folder).latest() for folder in folders]
    if found := [each for each in latest if each and "barracuda" in each.run]:
        return Checkpoint({name: saved for each in found for name, saved in each.behaviors.items()}, found[-1].run)
    cause = "holds no checkpoint" if path.exists() else "does not exist"
    raise StorageError(f"{path} {cause}. Give the folder of a run, or one written by agent.save.")


def for_behavior(file: str, behavior: str, behaviors: int) -> str:
    """The name of `file` with one behaviour is itself, and with several like model-<behaviour>.onnx."""
    return file if behaviors == 1 else Path(file).with_stem(f"{Path(file).stem}-{file_name(behavior)}").name


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = CheckpointSeries(path / CHECKPOINTS)

    def check_unused(self) -> None:
        if self._contents():
            raise StorageError(
                f"{self.path} already holds a run. Go on with it (--resume), replace it (--force), "
                "or choose another folder (--out)."
            )

    def to_resume(self) -> Checkpoint | None:
        if (checkpoint := self.checkpoints.latest(set_aside=True)) is None:
            logger.warning("%s holds no checkpoint yet, so the run starts from the beginning.", self.path)
        return checkpoint

    def clear(self) -> None:
        """Delete the files of a run, and nothing else."""
        self.checkpoints.clear()
        if (self.path / BEST / MANIFEST).exists():
            shutil.rmtree(self.path / BEST)
        for path in self._contents():
            if path.is_file():
                path.unlink()

    def _contents(self) -> list[Path]:
        return [path for pattern in _CONTENTS for path in self.path.glob(pattern)]


class RunWriter(Observer):
    """`snapshot` gives the run as it stands."""

    def __init__(self, folder: RunFolder, snapshot: Callable[[Loop], Checkpoint]) -> None:
        self._folder, self._snapshot = folder, snapshot
        self._metrics = MetricsFile(folder.path / METRICS)
        self._events: EventFile | None = None
        self._earlier_seconds = 0.0
        self._first_steps: dict[str, int] = {}
        self._best: float | None = None
        if (folder.path / BEST / MANIFEST).exists():
            try:
                self._best = load_checkpoint(folder.path / BEST).run.get("return")
            except DamagedCheckpoint as error:
                logger.warning("%s It will be replaced.", error)

    def on_learner(self, loop: Loop, learner: Learner) -> None:
        self._first_steps[learner.name] = learner.steps
        self._earlier_seconds = self._metrics.rewind(learner.name, learner.steps)
        settings = yaml.safe_dump(learner.settings.model_dump(mode="json"), sort_keys=False)
        name = for_behavior(SETTINGS, learner.name, len(loop.env.behaviors))
        write_atomically(self._folder.path / name, settings.encode())

    def on_summary(self, loop: Loop, learner: Learner, summary: Summary) -> None:
        speed = {
            "seconds": self._earlier_seconds + loop.seconds,
            "steps_per_second": (learner.steps - self._first_steps[learner.name]) / loop.seconds,
            "env_share": loop.env_seconds / loop.seconds,
        }
        self._metrics.write(learner.name, summary.steps, speed | summary.scalars)
        self._events = self._events or EventFile(self._folder.path, min(self._first_steps.values()))
        prefix = f"{learner.name}/" if len(loop.learners) > 1 else ""
        self._events.scalars(summary.steps, {prefix + tag: x for tag, x in (speed | summary.scalars).items()})
        # Under self-play returns stay level however good the players get.
        returns = [each.statistics.settled_return if each.elo is None else each.elo for each in loop.learners.values()]
        if None not in returns:
            score = sum(filter(None, returns)) / len(returns)
            # A tie goes to the later policy, which explores less.
            if score >= (-math.inf if self._best is None else self._best):
                self._save_best(loop, score)

    def on_checkpoint(self, loop: Loop, learner: Learner) -> None:
        self._folder.checkpoints.add(self._snapshot(loop), loop.steps, learner.settings.keep_checkpoints)
        if self._best is None:  # too few episodes to judge by
            self._save_best(loop, None)

    def _save_best(self, loop: Loop, score: float | None) -> None:
        checkpoint = self._snapshot(loop).for_acting()
        checkpoint.run["return"] = self._best = score
        save_checkpoint(checkpoint, self._folder.path / BEST)
