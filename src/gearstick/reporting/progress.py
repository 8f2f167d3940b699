"""Progress on standard error: a live bar on a terminal, and a plain line every few seconds elsewhere."""

from contextlib import suppress
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from gearstick.core import printable
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer

_BAR_SECONDS, _LINE_SECONDS = 0.2, 5.0


class ProgressDisplay(Observer):
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False)
        self._bar: Progress | None = None
        if self._console.is_terminal or self._console.is_jupyter:
            columns = (BarColumn(bar_width=14), TaskProgressColumn(), TextColumn("{task.description}", markup=False))
            self._bar = Progress(*columns, console=self._console, auto_refresh=False, redirect_stdout=False)
        self._due = 0.0 if self._bar else _LINE_SECONDS

    def on_learner(self, loop: Loop, learner: Learner) -> None:
        if self._bar:
            self._bar.add_task("", total=learner.settings.max_steps, completed=learner.steps)
            self._bar.start()

    def on_tick(self, loop: Loop) -> None:
        if loop.seconds >= self._due:
            self._due = loop.seconds + (_BAR_SECONDS if self._bar else _LINE_SECONDS)
            with suppress(OSError):  # A closed terminal or pipe must not end the run.
                self._show(loop)

    def on_close(self, loop: Loop) -> None:
        with suppress(OSError):
            self._show(loop)
            if self._bar:
                self._bar.stop()

    def _show(self, loop: Loop) -> None:
        for index, learner in enumerate(loop.learners.values()):
            if self._bar:
                task = self._bar.task_ids[index]
                self._bar.update(task, completed=learner.steps, description=self._describe(loop, learner), refresh=True)
            else:
                steps = f"{learner.steps:,} of {learner.settings.max_steps:,} steps"
                self._console.print(f"{steps}  {self._describe(loop, learner)}", soft_wrap=True)

    def _describe(self, loop: Loop, learner: Learner) -> str:
        rate = (learner.steps - loop.first_steps[learner.name]) / loop.seconds
        left = timedelta(seconds=round(max(learner.settings.max_steps - learner.steps, 0) / rate)) if rate else "?"
        recent, share = learner.statistics.recent_return, loop.env_seconds / loop.seconds
        return (
            (f"{printable(learner.name)}  " if len(loop.learners) > 1 else "")
            + f"return {'-' if recent is None else f'{recent:.4g}'}  {rate:,.0f} steps/s  {left} left  "
            + f"env {share:.0%} learner {1 - share:.0%}"
        )
