"""The copies of an environment in worker processes. A tick holds whichever workers have answered."""

import logging
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import Any

from gearstick.core import ActionTuple, EnvError, GearstickError, Stat, Stream, Tick
from gearstick.core.processes import ProcessGroup
from gearstick.envs.adapter import Original
from gearstick.envs.config import EnvConfig
from gearstick.envs.workers.channel import Batches, create, readable
from gearstick.envs.workers.hosting import EnvSummary, HostedEnv, PickledEnv
from gearstick.envs.workers.packing import deciding_count, join_ticks, split_actions

logger = logging.getLogger(__name__)

TIMEOUT = 60.0  # seconds for one step of a worker's copies
MOST_RESTARTS = 5  # of one worker, unless it works for `_STEADY_SECONDS` in between
_STEADY_SECONDS = 60.0
_LEAST_START_SECONDS = 120.0
CLOSING_SECONDS = 5.0
# `receive` returns at least this often, so that Ctrl-C is heard while every worker is busy.
_CHECK_SECONDS = 0.25
# The search path goes in the arguments, since PYTHONPATH would also reach any simulator that the worker starts.
_PROGRAM = "import sys; sys.path[:] = sys.argv[3:]; from {} import main; main(*sys.argv[1:3])"
_WORKER = "gearstick.envs.workers.worker"
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class WorkerProcess:
    """Runs the `main` of `module`: a fresh interpreter on every system, so that it inherits no threads and no torch."""

    def __init__(self, number: int, restarts: int, failures: int, module: str = _WORKER) -> None:
        self.number, self.restarts = number, restarts
        self.failures = failures  # the restarts since it last worked steadily
        self.asked_at = monotonic()
        self.ready_at: float | None = None
        self.stale = False  # its answer will be to a request from before a reset
        self.channel, child = create()
        limits = {} if any(name in os.environ for name in _THREAD_LIMITS) else dict.fromkeys(_THREAD_LIMITS, "1")
        command = [sys.executable, "-c", _PROGRAM.format(module), *child.arguments, *map(str, sys.path)]
        with child.pipe:
            self.group = ProcessGroup(command, env=os.environ | limits, **child.options)

    def request(self, message: Any) -> None:
        self.asked_at = monotonic()
        with suppress(OSError):  # Its death shows when the answer is read.
            self.channel.send(message)

    def original(self, stream: Stream, row: int) -> Original | None:
        """Ask while it waits for its actions."""
        try:
            self.channel.send((stream, row))
            answer, _ = self.channel.receive_batches()
        except (EOFError, OSError):  # It is replaced at its next step.
            return None
        if isinstance(answer, GearstickError):
            raise answer
        return pickle.loads(answer)

    def stop(self, seconds: float) -> str:
        """Let it close its environments for that long, then kill it. Says how it ended."""
        self.channel.close()
        try:
            code = self.group.process.wait(seconds)
        except subprocess.TimeoutExpired:
            return "stopped answering"
        finally:
            self.group.kill()
        return f"exited with code {code}" if code >= 0 else f"was killed ({signal.strsignal(-code)})"


class Workers(HostedEnv):
    """A worker that dies, or takes more than `timeout` seconds over a step, is replaced."""

    def __init__(self, config: EnvConfig, count: int, timeout: float = TIMEOUT) -> None:
        self._config, self._count, self._timeout = replace(config, source=None), count, timeout
        self._config.share(0, count)  # Too few copies are refused before anything starts.
        self._pickled = PickledEnv.of(config.source)
        self._workers: list[WorkerProcess] = []
        self._busy: dict[Any, WorkerProcess] = {}  # by their pipes
        self._answered: dict[WorkerProcess, Batches] = {}
        self._summaries: dict[int, EnvSummary] = {}
        self._lost: list[int] = []
        self._stats: list[Stat] = []
        self._checked_at = monotonic()
        self._running = False
        try:
            for number in range(count):
                self._workers.append(self._launch(number, 0, 0))
            for worker in self._workers:
                self._assign(worker)
            while self._busy:
                self._listen()
            super().__init__([self._summaries[number] for number in range(count)])
        except BaseException:
            self.close()
            raise
        self._running = True

    def receive(self) -> Tick:
        if not self._answered:
            self._listen()
        lost, self._lost = self._lost, []
        stats, self._stats = self._stats, []
        reports = join_ticks(self._answered.values(), self.codecs)
        for stream, report in reports.items():
            for steps in filter(None, report):
                self.codecs[stream.behavior] = self.codecs[stream.behavior].having_seen(steps)
        return Tick(reports, lost, stats)

    def send(self, actions: Mapping[Stream, ActionTuple]) -> None:
        for worker, own in zip(self._answered, split_actions(actions, self._answered.values()), strict=True):
            self._request(worker, own)
        self._answered.clear()

    def original(self, stream: Stream, row: int) -> Original | None:
        for worker, batches in self._answered.items():
            if row < (count := deciding_count(batches, stream)):
                return worker.original(stream, row)
            row -= count
        return None

    def reset(self) -> None:
        for worker in self._busy.values():
            worker.stale = True
        for worker in self._answered:
            self._request(worker, None)
        self._answered.clear()

    def close(self) -> None:
        for worker in self._workers:
            worker.channel.close()
        deadline = monotonic() + CLOSING_SECONDS
        while self._workers:
            self._workers.pop().stop(max(deadline - monotonic(), 0))

    def _launch(self, number: int, restarts: int, failures: int) -> WorkerProcess:
        try:
            return WorkerProcess(number, restarts, failures)
        except OSError as error:
            raise EnvError(f"Cannot start worker {number}: {error.strerror or error}. Ask for fewer.") from error

    def _assign(self, worker: WorkerProcess) -> None:
        config = self._config.share(worker.number, self._count, worker.restarts)
        self._request(worker, (worker.number, self._pickled, config))

    def _request(self, worker: WorkerProcess, message: Any) -> None:
        self._busy[worker.channel.pipe] = worker
        worker.request(message)

    def _listen(self) -> None:
        """Read the answers that are there, or else the next to come."""
        began = monotonic()
        for pipe in readable(self._busy, _CHECK_SECONDS):
            self._read(self._busy.pop(pipe))
        if began - self._checked_at < _CHECK_SECONDS:
            return
        self._checked_at = began
        for pipe, worker in list(self._busy.items()):
            limit = self._timeout if worker.ready_at else max(self._timeout, _LEAST_START_SECONDS)
            # A process that the environment has forked can hold a dead worker's pipe open.
            if worker.group.process.poll() is not None and not readable([pipe], 0):
                self._replace(self._busy.pop(pipe), worker.stop(0))
            elif began - worker.asked_at > limit:
                worker.stop(0)
                self._replace(self._busy.pop(pipe), f"gave no answer for {limit:g} seconds (see `worker_timeout=`)")

    def _read(self, worker: WorkerProcess) -> None:
        try:
            header, batches = worker.channel.receive_batches()
        except (EOFError, OSError):
            self._replace(worker, worker.stop(1))
            return
        if isinstance(header, GearstickError):
            raise header
        if isinstance(header, EnvSummary):  # which comes with its first tick
            worker.ready_at, self._summaries[worker.number] = monotonic(), header
            if self._running:
                self.admit(worker.number, header)
        else:
            self._stats += header
        if worker.stale:
            worker.stale = False
            self._request(worker, None)
        else:
            self._answered[worker] = batches

    def _replace(self, worker: WorkerProcess, cause: str) -> None:
        advice = "Run it with no workers to find the cause."
        if worker.restarts and not self._running:
            raise EnvError(f"Worker {worker.number} {cause} while it opened the environment. {advice}")
        steady = worker.ready_at is not None and worker.asked_at - worker.ready_at >= _STEADY_SECONDS
        failures = 1 if steady else worker.failures + 1
        if failures > MOST_RESTARTS:
            raise EnvError(f"Worker {worker.number} {cause}, after {MOST_RESTARTS} restarts in a row. {advice}")
        logger.warning("Worker %d %s. A new one takes its place.", worker.number, cause)
        self._lost.append(worker.number)
        self._workers.remove(worker)
        self._workers.append(self._launch(worker.number, worker.restarts + 1, failures))
        self._assign(self._workers[-1])
