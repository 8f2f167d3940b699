"""Progress: a live bar on a terminal or in a notebook, and elsewhere a plain line every few seconds."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from gearstick.core import printable
from gearstick.reporting.wording import short_count
from gearstick.training.evaluator import EVAL_RETURN
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer

_BAR_WIDTH = 14


def progress_display(*, plain: bool = False) -> Observer:
    """`plain` leaves the terminal free for questions."""
    console = Console(stderr=True, markup=False, highlight=False)
    if console.is_jupyter:
        return _Notebook(console)
    return _Bar(console) if console.is_terminal and not plain else _Lines(console)


class _Display(Observer):
    period: float  # in seconds

    def __init__(self, console: Console) -> None:
        self._console, self._due = console, self.period

    def show(self, loop: Loop) -> None:
        raise NotImplementedError

    def on_tick(self, loop: Loop) -> None:
        if loop.seconds >= self._due:
            self._due = loop.seconds + self.period
            with suppress(OSError):  # A closed terminal or pipe must not end the run.
                self.show(loop)

    def on_close(self, loop: Loop) -> None:
        with suppress(OSError):
            self.show(loop)


class _Lines(_Display):
    period = 5.0

    def show(self, loop: Loop) -> None:
        for learner in loop.learners.values():
            steps = f"{learner.steps:,} of {learner.settings.max_steps:,} steps"
            self._console.print(f"{steps}  {_describe(loop, learner)}", soft_wrap=True)


class _Bar(_Display):
    period = 0.2

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        columns = (BarColumn(_BAR_WIDTH), TaskProgressColumn(), TextColumn("{task.description}", markup=False))
        self._bar = Progress(*columns, console=console, auto_refresh=False, redirect_stdout=False)

    def on_learner(self, loop: Loop, learner: Learner) -> None:
        self._bar.add_task("", total=learner.settings.max_steps, completed=learner.steps)
        self._bar.start()

    def show(self, loop: Loop) -> None:
        for task, learner in zip(self._bar.task_ids, loop.learners.values(), strict=False):
            self._bar.update(task, completed=learner.steps, description=_describe(loop, learner), refresh=True)

    def on_close(self, loop: Loop) -> None:
        super().on_close(loop)
        with suppress(OSError):
            self._bar.stop()


class _Notebook(_Display):
    """One output of plain text, which is replaced as the run goes. Rich's live bar would need ipywidgets."""

    period = 0.5
    _output: Any = None

    def show(self, loop: Loop) -> None:
        from IPython.display import display

        lines = []
        for learner in loop.learners.values():
            share = min(learner.steps / learner.settings.max_steps, 1)
            bar = ("█" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "░")
            lines.append(f"{bar} {share:4.0%} {_describe(loop, learner)}")
        content = {"text/plain": "\n".join(lines)}
        if self._output is None:
            self._output = display(content, raw=True, display_id=True)
        else:
            self._output.update(content, raw=True)


def _describe(loop: Loop, learner: Learner) -> str:
    rate = (learner.steps - loop.first_steps[learner.name]) / loop.seconds
    left = timedelta(seconds=round(max(learner.settings.max_steps - learner.steps, 0) / rate)) if rate else "?"
    in_env, in_evaluation = loop.env_seconds / loop.seconds, loop.evaluation_seconds / loop.seconds
    parts = [printable(learner.name)] if len(loop.learners) > 1 else []
    parts.append(f"return {_figure(learner.statistics.recent_return)}")
    if simulated := learner.algorithm.totals().get("simulated_steps"):
        parts.append(f"{short_count(simulated)} simulated")
    shares = f"env {in_env:.0%} learner {1 - in_env - in_evaluation:.0%}"
    if loop.evaluator:
        parts.append(f"eval {_figure(learner.statistics.latest.get(EVAL_RETURN))}")
        if (success := learner.statistics.latest.get("eval/success_rate")) is not None:
            parts[-1] += f" ({success:.0%} success)"
        shares += f" eval {in_evaluation:.0%}"
    return "  ".join([*parts, f"{rate:,.0f} steps/s", f"{left} left", shares])


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"
