"""Ctrl-C, SIGTERM and a closed terminal as a request to stop at the next safe point."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

_HANG_UP = getattr(signal, "SIGHUP", None)


class _BrokenIn(KeyboardInterrupt):
    pass


class Interrupt:
    """While entered, the first signal only sets `signal`. A second raises, in case the environment hangs."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._previous: dict[int, Any] = {}
        self._breaks_in = False

    def __call__(self) -> bool:
        return self.signal is not None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            names = ("SIGINT", "SIGTERM", "SIGBREAK")
            numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
            if _HANG_UP and signal.getsignal(_HANG_UP) is signal.SIG_DFL:  # under nohup it is ignored
                numbers.append(_HANG_UP)
            self._previous = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler if handler is not None else signal.SIG_DFL)

    @contextmanager
    def breaking_in(self) -> Iterator[None]:
        """For a wait that may never end, such as for a person. The first signal also leaves this block."""
        self._breaks_in = True
        try:
            yield
        except _BrokenIn:
            pass
        finally:
            self._breaks_in = False

    def _handle(self, number: int, _: FrameType | None) -> None:
        if self.signal is None:
            self.signal = number
            if self._breaks_in:
                raise _BrokenIn
        elif number != _HANG_UP:  # A closing terminal sends two: the shell's and the kernel's.
            raise KeyboardInterrupt
