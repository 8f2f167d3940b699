"""Carrying out a study's runs, here or in processes of their own. Only this process samples, prunes and writes."""

import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any, NamedTuple

import torch

from gearstick.core import ConfigError, EnvError, GearstickError
from gearstick.core.processes import ProcessGroup
from gearstick.envs.workers.channel import create, inherit, readable
from gearstick.envs.workers.hosting import PickledEnv, pickled
from gearstick.settings.hyperparameters import ALGORITHMS, TRAINERS
from gearstick.tuning.task import KeepGoing, Outcome, Plan, Task

_PROGRAM = "import sys; sys.path[:] = sys.argv[3:]; from gearstick.tuning import runners; runners.serve(*sys.argv[1:3])"
_CHECK_SECONDS = 0.25  # Windows hears Ctrl-C only between two waits.

algorithm: Any = None  # In a job's process: the algorithm's class, which may have been defined in the user's script.


class Job(NamedTuple):
    plan: Plan
    keep_going: KeepGoing
    finish: Callable[[Outcome], None]


class InProcess:
    def __init__(self, task: Task) -> None:
        self._task = task

    def run(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            job.finish(self._task.run(job.plan, job.keep_going))

    def close(self) -> None:
        pass


class Processes:
    """Up to `count` of them. A job is drawn only when one is free, so that it profits from all that have ended."""

    def __init__(self, task: Task, count: int) -> None:
        self._count, self._setup = count, (*_packed(task), max(torch.get_num_threads() // count, 1))
        self._idle: list[_Process] = []
        self._busy: dict[Any, _Process] = {}  # by their pipes

    def run(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self._start(job)
            while len(self._busy) >= self._count:
                self._listen()
        while self._busy:
            self._listen()

    def close(self) -> None:
        """A run that is cut short has nothing to save."""
        for process in (*self._idle, *self._busy.values()):
            process.kill()

    def _start(self, job: Job) -> None:
        is_new = not self._idle
        process = _Process() if is_new else self._idle.pop()
        process.job, process.began = job, time.perf_counter()
        self._busy[process.channel.pipe] = process
        if is_new:
            process.send(self._setup)
        process.send(job.plan)

    def _listen(self) -> None:
        ended = [pipe for pipe, process in self._busy.items() if process.group.process.poll() is not None]
        ready = readable(self._busy, _CHECK_SECONDS)
        for pipe in ready:
            self._read(self._busy[pipe])
        for pipe in set(ended) - set(ready):  # Something that the environment forked holds the pipe open.
            self._bury(self._busy[pipe])

    def _read(self, process: "_Process") -> None:
        try:
            message = process.channel.receive()
        except (EOFError, OSError):
            self._bury(process)
            return
        if isinstance(message, GearstickError):
            raise message
        if isinstance(message, Outcome):
            self._idle.append(self._busy.pop(process.channel.pipe))
            process.job.finish(message)
        else:
            process.send(process.job.keep_going(message))

    def _bury(self, process: "_Process") -> None:
        del self._busy[process.channel.pipe]
        with suppress(subprocess.TimeoutExpired):  # Its pipe closes a moment before it has an exit code.
            process.group.process.wait(1)
        process.kill()
        error = f"a crash of its process (exit code {process.group.process.returncode})"
        process.job.finish(Outcome([], time.perf_counter() - process.began, error=error))


class _Process:
    """A fresh interpreter on every system. It never imports `__main__`, so a script needs no guard."""

    job: Job
    began: float

    def __init__(self) -> None:
        try:
            self.channel, child = create()
            with child.pipe:
                command = [sys.executable, "-c", _PROGRAM, *child.arguments, *map(str, sys.path)]
                self.group = ProcessGroup(command, **child.options)
        except OSError as error:
            raise EnvError(f"Cannot start a process: {error.strerror or error}. Ask for fewer (`jobs=`).") from error

    def send(self, message: Any) -> None:
        with suppress(OSError):  # Its death shows when the answer is read.
            self.channel.send(message)

    def kill(self) -> None:
        self.group.kill()
        self.channel.close()


def _packed(task: Task) -> tuple[PickledEnv, PickledEnv | None, bytes]:
    held_out, name = task.options.eval_env, task.default("trainer_type")
    envs = PickledEnv.of(task.source), None if held_out is None else PickledEnv.of(held_out)
    rest = replace(task, source=None, options=replace(task.options, eval_env=None))
    try:
        return *envs, pickled((rest, name, resolve_name(ALGORITHMS[name]), TRAINERS[name]))
    except Exception as error:
        raise ConfigError(f"Cannot send the study to another process: {error}. Leave out `jobs=`.") from error


def _unpacked(env: PickledEnv, held_out: PickledEnv | None, rest: bytes) -> Task:
    global algorithm
    task, name, algorithm, hyperparameters = pickle.loads(rest)
    ALGORITHMS[name], TRAINERS[name] = f"{__name__}:algorithm", hyperparameters
    env.register()
    options = replace(task.options, eval_env=held_out and pickle.loads(held_out.source))
    return replace(task, source=pickle.loads(env.source), options=options)


def serve(pipe: str, memory: str) -> None:
    """The program of a job's process. It answers each `Plan` with an `Outcome`, until it is killed."""
    del sys.argv[1:]  # An environment may parse them.
    channel = inherit(pipe, memory)

    def keep_going(returns: list[float]) -> bool:
        channel.send(returns)
        return channel.receive()

    with suppress(EOFError, ConnectionError):
        *packed, threads = channel.receive()
        torch.set_num_threads(threads)
        task = _unpacked(*packed)
        while True:
            try:
                channel.send(task.run(channel.receive(), keep_going))
            except ConfigError as error:
                channel.send(ConfigError(str(error)))
