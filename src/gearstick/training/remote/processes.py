"""`workers=` for an algorithm that searches: hosts in processes of this machine, each beside its environments."""

import logging
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from time import monotonic
from typing import Any

from gearstick.core import EnvError
from gearstick.envs.workers.channel import inherit, readable
from gearstick.envs.workers.pool import CLOSING_SECONDS, MOST_RESTARTS, WorkerProcess
from gearstick.training.remote.cluster import TimedHost
from gearstick.training.remote.host import EnvOpener, PlayedTicks, PlayRequest

logger = logging.getLogger(__name__)


class Processes:
    """A host that dies or hangs is started again, and is sent its last request once more."""

    def __init__(self) -> None:
        self.count = 0
        self._workers: dict[int, WorkerProcess] = {}
        self._playing: dict[int, PlayRequest] = {}  # in the order of the requests

    def start(self, openers: Sequence[EnvOpener], timeout: float) -> None:
        self._openers, self._timeout, self.count = openers, timeout, len(openers)
        for host in range(self.count):
            self._workers[host] = WorkerProcess(host, 0, 0, __name__)
        for host, worker in self._workers.items():
            worker.request((openers[host], host, timeout))

    def request(self, host: int, request: PlayRequest) -> None:
        self._playing[host] = request
        self._workers[host].request(request)

    def collect(self, timeout: float) -> tuple[int, PlayedTicks] | None:
        hosts = {self._workers[host].channel.pipe: host for host in self._playing}
        ready = readable(hosts, timeout)
        if (host := next((host for pipe, host in hosts.items() if pipe in ready), None)) is None:
            return None
        request, worker = self._playing.pop(host), self._workers[host]
        try:
            played = worker.channel.receive()
        except (EOFError, OSError):
            self._replace(worker)
            self.request(host, request)
            return None
        if played.ticks:
            worker.failures = 0
        return host, played

    def close(self) -> None:
        for worker in self._workers.values():
            worker.channel.close()
        deadline = monotonic() + CLOSING_SECONDS
        while self._workers:
            self._workers.popitem()[1].stop(max(deadline - monotonic(), 0))

    def _replace(self, worker: WorkerProcess) -> None:
        host, cause = worker.number, worker.stop(1)
        if worker.failures == MOST_RESTARTS:
            raise EnvError(
                f"Worker {host} {cause}, after {MOST_RESTARTS} restarts in a row. Run it with no workers to find the "
                "cause. If one search takes very long, raise `worker_timeout=`."
            )
        logger.warning("Worker %d %s. A new one takes its place.", host, cause)
        self._workers[host] = WorkerProcess(host, worker.restarts + 1, worker.failures + 1, __name__)
        self._workers[host].request((self._openers[host], host, self._timeout))


def main(pipe: str, memory: str) -> None:
    """The program of a host. It answers each request with a rollout, until the trainer closes the pipe."""
    del sys.argv[1:]  # An environment may parse them.
    channel: Any = inherit(pipe, memory)
    with suppress(EOFError, ConnectionError), closing(TimedHost(*channel.receive())) as host:
        while True:
            channel.send(host.play(channel.receive()))
