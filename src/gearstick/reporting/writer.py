"""The observer that keeps a run's folder up to date, in either layout."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import yaml
from pydantic import BaseModel

from gearstick.core import GearstickError
from gearstick.core.files import explaining
from gearstick.core.signatures import CHECKPOINT_JSON
from gearstick.reporting.curves import plot_runs, read_curves
from gearstick.reporting.metrics import MetricsFile
from gearstick.storage.checkpoints import Checkpoint, DamagedCheckpoint, load_checkpoint
from gearstick.storage.run_folder import RunFolder
from gearstick.storage.series import numbered_checkpoints
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer
from gearstick.training.statistics import Summary

logger = logging.getLogger(__name__)

Snapshot = Callable[[Sequence[Learner]], Checkpoint]
Export = Callable[[Learner, Path], None]


class RunWriter(Observer):
    """Writes checkpoints, best/, the table of figures, the models and the curve.

    Only a checkpoint that cannot be written ends the run. All else can be made again, so it only gets a warning.
    """

    def __init__(self, folder: RunFolder, snapshot: Snapshot, export: Export) -> None:
        self._folder, self._layout = folder, folder.layout
        self._snapshot, self._export = snapshot, export
        self._tables: dict[Path, MetricsFile] = {}
        self._earlier_seconds: dict[str, float] = {}
        self._exported_at: dict[str, int] = {}
        self._best: BestPolicy | None = None

    def save(self, loop: Loop, learner: Learner) -> Path:
        """A checkpoint of `learner` and of all that share its series."""
        series = self._layout.files(learner.name).checkpoints
        together = [each for each in loop.learners.values() if self._layout.files(each.name).checkpoints == series]
        return self._folder.add_checkpoint(self._snapshot(together), series, learner.settings.keep_checkpoints)

    def has_saved(self, learner: Learner) -> bool:
        return bool(numbered_checkpoints(self._layout.files(learner.name).checkpoints))

    def timings(self, loop: Loop, learner: Learner) -> dict[str, float]:
        return {
            "seconds": self._earlier_seconds[learner.name] + loop.seconds,
            "steps_per_second": (learner.steps - loop.first_steps[learner.name]) / loop.seconds,
            "env_share": loop.env_seconds / loop.seconds,
        }

    def forget_best(self) -> None:
        """The task has changed, so the returns to come cannot be compared with those so far."""
        if self._best:
            self._best.score = None

    def on_learner(self, loop: Loop, learner: Learner) -> None:
        self._best = self._best or BestPolicy(self._folder)
        path = self._layout.files(learner.name).metrics
        if path not in self._tables:
            self._tables[path] = MetricsFile(self._folder.manifest, path)
        self._earlier_seconds[learner.name] = self._tables[path].rewind(learner.name, learner.steps)

    def on_summary(self, loop: Loop, learner: Learner, summary: Summary) -> None:
        table = self._tables[self._layout.files(learner.name).metrics]
        table.write(learner.name, summary.steps, self.timings(loop, learner) | summary.scalars)
        assert self._best is not None
        self._best.consider(list(loop.learners.values()), self._snapshot)
        # A folder with a best policy but no checkpoint could be neither resumed nor started again.
        if self._best.unsaved and self.has_saved(learner):
            self._best.save()

    def on_checkpoint(self, loop: Loop, learner: Learner) -> None:
        self.save(loop, learner)
        assert self._best is not None
        self._best.consider_unscored(list(loop.learners.values()), self._snapshot)
        self._best.save()
        if numbered := self._layout.numbered_model(learner.name, learner.steps):
            self._write_model(learner, numbered)

    def on_close(self, loop: Loop) -> None:
        for table in self._tables.values():
            table.close()
        saved = list(filter(self.has_saved, loop.learners.values()))
        for learner in saved:
            if self._exported_at.get(learner.name) != learner.steps:
                self._write_model(learner, self._layout.files(learner.name).model)
        with only_warning("Try `gearstick plot` on the run."):
            if saved and read_curves(self._folder.path):
                self._folder.manifest.claim(self._folder.curve)
                plot_runs([self._folder.path], self._folder.curve)

    def _write_model(self, learner: Learner, path: Path) -> None:
        """The latest model is a copy of it, if `path` is a numbered one."""
        manifest, latest = self._folder.manifest, self._layout.files(learner.name).model
        with only_warning("The checkpoint is saved; try `gearstick export` on it."), explaining("write", latest):
            manifest.claim(path)
            self._export(learner, path)
            if path != latest:
                logger.info("Exported %s", path)
                manifest.write(latest, path.read_bytes())
            self._exported_at[learner.name] = learner.steps


class BestPolicy:
    """The policies that had the highest mean return, or under self-play the highest rating."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.score: float | None = None
        self.unsaved: Checkpoint | None = None
        self._behaviors: set[str] = set()
        if (folder.best / CHECKPOINT_JSON).exists():
            try:
                earlier = load_checkpoint(folder.best)
                self.score, self._behaviors = earlier.run.get("return"), set(earlier.behaviors)
            except DamagedCheckpoint as error:
                logger.warning("%s It will be replaced.", error)

    def consider(self, learners: list[Learner], snapshot: Snapshot) -> None:
        # Under self-play returns stay level however good the players get.
        scores = [each.statistics.settled_return if each.elo is None else each.elo for each in learners]
        known = [score for score in scores if score is not None]
        names = {learner.name for learner in learners}
        if len(known) < len(scores) or not names >= self._behaviors:
            return
        score = sum(known) / len(known)
        # A tie goes to the later policy, which explores less.
        if self.score is None or score >= self.score or names != self._behaviors:
            self._hold(snapshot(learners), score)

    def consider_unscored(self, learners: list[Learner], snapshot: Snapshot) -> None:
        """While there are too few episodes to judge by, the latest policies stand in."""
        if self.score is None:
            self._hold(snapshot(learners), None)

    def save(self) -> None:
        with only_warning("The next checkpoint tries again."):
            if self.unsaved:
                self._folder.save(self.unsaved, self._folder.best)
            self.unsaved = None

    def _hold(self, checkpoint: Checkpoint, score: float | None) -> None:
        self.unsaved, self.score, self._behaviors = checkpoint.for_acting(), score, set(checkpoint.behaviors)
        self.unsaved.run["return"] = score


def write_settings(folder: RunFolder, path: Path, settings: BaseModel) -> None:
    text = yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
    with only_warning("The checkpoints hold the settings too."):
        folder.manifest.write(path, text.encode())


@contextmanager
def only_warning(advice: str) -> Iterator[None]:
    try:
        yield
    except GearstickError as error:
        logger.warning("%s %s", error, advice)
