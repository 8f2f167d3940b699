"""Ctrl-C, SIGTERM and a closed terminal as a request to stop at the next safe point."""

import signal
import threading
from types import FrameType
from typing import Any, Self

_HANG_UP = getattr(signal, "SIGHUP", None)


class Interrupt:
    """While entered, the first signal only sets `signal`. A second raises, in case the environment hangs."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._previous: dict[int, Any] = {}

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

    def _handle(self, number: int, _: FrameType | None) -> None:
        if self.signal is None:
            self.signal = number
        elif number != _HANG_UP:  # A closing terminal sends two: the shell's and the kernel's.
            raise KeyboardInterrupt
