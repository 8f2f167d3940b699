"""`threaded: true`: one host in a thread, so that the environment keeps stepping during updates."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import Event
from typing import NamedTuple

from gearstick.core import Env
from gearstick.training.remote.host import Host, PlayedTicks, PlayRequest
from gearstick.training.remote.remote_env import RemoteEnv


def in_thread(env: Env, seed: int) -> RemoteEnv:
    """`env` stays the caller's to close, after the one that this returns."""
    remote = RemoteEnv(_Thread(env), seed)
    remote.specs |= env.behaviors
    return remote


class _Here(NamedTuple):
    env: Env

    def open(self, life: int) -> Env:
        return self.env

    def describe(self, env: Env) -> None:
        """The trainer has the environment itself."""


class _Thread:
    """Rollouts end by their quota and never by the clock, so one seed still gives one result."""

    count = 1
    _playing: Future[PlayedTicks]

    def __init__(self, env: Env) -> None:
        self._host, self._closing = Host(_Here(env)), Event()
        self._pool = ThreadPoolExecutor(1, "collector")

    def request(self, host: int, request: PlayRequest) -> None:
        self._playing = self._pool.submit(self._host.play, request, self._closing.is_set)

    def collect(self, timeout: float) -> tuple[int, PlayedTicks] | None:
        return (0, self._playing.result()) if wait([self._playing], timeout).done else None

    def close(self) -> None:
        self._closing.set()
        self._pool.shutdown()
