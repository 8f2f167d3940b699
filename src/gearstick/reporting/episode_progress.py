"""An evaluation's progress on standard error: a bar on a terminal, and a plain line every few seconds elsewhere."""

from contextlib import suppress
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_QUIET_SECONDS, _BAR_SECONDS, _LINE_SECONDS = 1.0, 0.2, 5.0


class EpisodeProgress:
    """A short evaluation shows nothing, and the bar goes away at the end."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, force_jupyter=False)
        self._bar: Progress | None = None
        self._due = monotonic() + (_QUIET_SECONDS if self._console.is_terminal else _LINE_SECONDS)

    def __call__(self, played: int, episodes: int) -> None:
        if (now := monotonic()) < self._due:
            return
        self._due = now + (_BAR_SECONDS if self._console.is_terminal else _LINE_SECONDS)
        with suppress(OSError):  # A closed terminal or pipe must not lose the result.
            if self._console.is_terminal:
                self._draw(played, episodes)
            else:
                self._console.print(f"{played:,} of {episodes:,} episodes")

    def close(self) -> None:
        if self._bar:
            with suppress(OSError):
                self._bar.stop()

    def _draw(self, played: int, episodes: int) -> None:
        if self._bar is None:
            columns = (BarColumn(bar_width=14), MofNCompleteColumn(), TextColumn("episodes"), TimeRemainingColumn())
            self._bar = Progress(
                *columns, console=self._console, auto_refresh=False, redirect_stdout=False, transient=True
            )
            self._bar.add_task("", total=episodes, completed=played)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=played, refresh=True)
