"""Threads that take a share of the large loops during a session, and sleep between sessions."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Thread

import numpy as np
import torch

from gearstick.compiler.native.control import SESSION, TEAM_SIZE


class Team:
    """`assist` is the compiled `Assist`. The threads end when the team is dropped."""

    def __init__(self, helpers: int, assist: Callable[[int], None]) -> None:
        self._shared = np.zeros(TEAM_SIZE, np.int64)
        self.address = self._shared.ctypes.data
        self._sessions = [SimpleQueue[int | None]() for _ in range(helpers)]
        for sessions in self._sessions:
            Thread(target=_help, args=(self._shared, sessions, assist), name="gearstick helper", daemon=True).start()
            weakref.finalize(self, sessions.put, None)

    @contextmanager
    def session(self) -> Iterator[None]:
        """Nothing waits for the helpers: one that wakes late finds the session over."""
        try:
            for sessions in self._sessions:
                sessions.put(int(self._shared[SESSION]))
            yield
        finally:
            self._shared[SESSION] += 1


def _help(shared: np.ndarray, sessions: SimpleQueue[int | None], assist: Callable[[int], None]) -> None:
    torch.set_flush_denormal(True)  # as the calling thread does, or results would depend on who took which share
    while (session := sessions.get()) is not None:
        arguments = np.array([shared.ctypes.data, session], np.int64)
        assist(arguments.ctypes.data)
