"""The observer that keeps a run's folder up to date, in either layout."""

import logging
from functools import cached_property
from pathlib import Path

from gearstick.core.errors import only_warning
from gearstick.core.files import explaining
from gearstick.reporting.best import BestPolicy
from gearstick.reporting.curves import has_curve, plot_runs
from gearstick.reporting.metrics import MetricsFile
from gearstick.storage.run_folder import RunFolder
from gearstick.storage.series import numbered_checkpoints
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer
from gearstick.training.spec import RunSpec
from gearstick.training.statistics import Summary

logger = logging.getLogger(__name__)


class RunWriter(Observer):
    """Writes settings, checkpoints, best/, the table of figures, the models and the curve.

    Only a checkpoint that cannot be written ends the run. All else can be made again, so it only gets a warning.
    """

    def __init__(self, folder: RunFolder, spec: RunSpec) -> None:
        self._folder, self._layout, self._spec = folder, folder.layout, spec
        self._tables: dict[Path, MetricsFile] = {}
        self._exported_at: dict[str, int] = {}

    @cached_property
    def _best(self) -> BestPolicy:
        """Read late, once an earlier run that is being replaced has been deleted."""
        return BestPolicy(self._folder, self._spec)

    def on_learner(self, loop: Loop, learner: Learner) -> None:
        files = self._layout.files(learner.name)
        self._folder.write_settings(files.settings, self._spec.settings_to_write(learner))
        if files.metrics not in self._tables:
            self._tables[files.metrics] = MetricsFile(self._folder.manifest, files.metrics)
        loop.earlier_seconds[learner.name] = self._tables[files.metrics].rewind(learner.name, learner.steps)

    def on_summary(self, loop: Loop, learner: Learner, summary: Summary) -> None:
        self._tables[self._layout.files(learner.name).metrics].write(learner.name, summary.steps, summary.scalars)
        if not loop.evaluator:
            self._best.consider(list(loop.learners.values()))

    def on_evaluation(self, loop: Loop, score: float) -> None:
        self._best.consider_evaluated(list(loop.learners.values()), score)

    def on_checkpoint(self, loop: Loop, learner: Learner) -> None:
        self._save(loop, learner)
        self._best.consider_unscored(list(loop.learners.values()))
        self._best.save()
        if numbered := self._layout.numbered_model(learner.name, learner.steps):
            self._write_model(learner, numbered)

    def on_new_task(self, loop: Loop) -> None:
        # A lesson that survives a crash is of use only with the policy that reached it.
        for learner in loop.learners.values():
            if learner.learning:
                self._save(loop, learner)
        self._best.score = None  # The returns to come cannot be compared with those so far.

    def on_close(self, loop: Loop) -> None:
        for table in self._tables.values():
            table.close()
        saved = list(filter(self._has_saved, loop.learners.values()))
        if saved:  # A folder with a best policy but no checkpoint could be neither resumed nor started again.
            self._best.save()
        for learner in saved:
            if self._exported_at.get(learner.name) != learner.steps:
                self._write_model(learner, self._layout.files(learner.name).model)
        with only_warning("Try `gearstick plot` on the run."):
            if saved and has_curve(self._folder.path):
                self._folder.manifest.claim(self._folder.curve)
                plot_runs([self._folder.path], self._folder.curve)

    def write_untrained(self, learner: Learner) -> None:
        """The checkpoint, settings and model of a learner that no loop has run, such as a clone."""
        files = self._layout.files(learner.name)
        checkpoint = self._spec.snapshot([learner])
        self._folder.add_checkpoint(checkpoint, files.checkpoints, learner.settings.keep_checkpoints)
        self._folder.write_settings(files.settings, self._spec.settings_to_write(learner))
        self._write_model(learner, files.model)

    def _save(self, loop: Loop, learner: Learner) -> None:
        """A checkpoint of `learner` and of all that share its series."""
        series = self._layout.files(learner.name).checkpoints
        together = [each for each in loop.learners.values() if self._layout.files(each.name).checkpoints == series]
        self._folder.add_checkpoint(self._spec.snapshot(together), series, learner.settings.keep_checkpoints)

    def _has_saved(self, learner: Learner) -> bool:
        return bool(numbered_checkpoints(self._layout.files(learner.name).checkpoints))

    def _write_model(self, learner: Learner, path: Path) -> None:
        """The latest model is a copy of it, if `path` is a numbered one."""
        manifest, latest = self._folder.manifest, self._layout.files(learner.name).model
        with only_warning("The checkpoint is saved; try `gearstick export` on it."), explaining("write", latest):
            manifest.claim(path)
            self._spec.export(learner, path)
            if path != latest:
                logger.info("Exported %s", path)
                manifest.write(latest, path.read_bytes())
            self._exported_at[learner.name] = learner.steps
