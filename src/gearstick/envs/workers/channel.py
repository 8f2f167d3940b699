"""The link between the trainer and one worker: a pipe for messages, and shared memory for the worker's arrays.

The memory has no name in any file system, so it is freed with the last process that maps it, however that ends.
"""

import math
import mmap
import os
import pickle
import select
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Collection, Hashable, Mapping
from multiprocessing import Pipe, connection
from typing import Any, NamedTuple

import numpy as np

_ALIGNMENT = 64
_MOST_HANDLES = 60  # in one wait on Windows, whose limit is 63 with some to spare for Python
_PAUSE_SECONDS = 0.001

# Labelled batches, each of named columns with equally many rows.
Batches = Mapping[Any, Mapping[str, np.ndarray]]


class _Column(NamedTuple):
    shape: tuple[int, ...]  # with as many rows as there is room for
    dtype: str


class Channel:
    """One end. Each kind of batch has its own place in the memory, so a message need only count its rows."""

    def __init__(self, pipe: Any, memory: str) -> None:
        self.pipe = pipe
        self._memory = memory  # a descriptor, or on Windows the tag of a mapping
        self._layout: dict[Hashable, dict[str, _Column]] = {}
        self._views: dict[Hashable, dict[str, np.ndarray]] = {}

    def send(self, message: Any) -> None:
        self.pipe.send_bytes(pickle.dumps(message))

    def receive(self) -> Any:
        return pickle.loads(self.pipe.recv_bytes())

    def send_batches(self, note: Any, batches: Batches) -> None:
        """A column must keep its dtype and the shape of its rows."""
        counts = {(label, *columns): len(next(iter(columns.values()))) for label, columns in batches.items()}
        grown = False
        for (kind, rows), columns in zip(counts.items(), batches.values(), strict=True):
            if kind not in self._layout or rows > next(iter(self._layout[kind].values())).shape[0]:
                self._layout[kind] = {n: _Column((2 * rows, *x.shape[1:]), x.dtype.str) for n, x in columns.items()}
                grown = True
        if grown:
            self._lay_out(grow=True)
        for (kind, rows), columns in zip(counts.items(), batches.values(), strict=True):
            for name, view in self._views[kind].items():
                view[:rows] = columns[name]
        self.send((note, counts, self._layout if grown else None))

    def receive_batches(self) -> tuple[Any, Batches]:
        """The arrays are valid until the other end sends again."""
        note, counts, layout = self.receive()
        if layout:
            self._layout = layout
            self._lay_out(grow=False)
        views = self._views
        return note, {kind[0]: {n: view[:rows] for n, view in views[kind].items()} for kind, rows in counts.items()}

    def close(self) -> None:
        if not self.pipe.closed:
            self.pipe.close()
            self._views = {}
            if sys.platform != "win32":
                os.close(int(self._memory))

    def _lay_out(self, *, grow: bool) -> None:
        offsets, size = {}, 0
        for kind, columns in self._layout.items():
            for name, (shape, dtype) in columns.items():
                offsets[kind, name] = size
                size += (math.prod(shape) * np.dtype(dtype).itemsize // _ALIGNMENT + 1) * _ALIGNMENT
        block = _map(self._memory, size, grow)
        self._views = {
            kind: {name: np.ndarray(*column, block, offsets[kind, name]) for name, column in columns.items()}
            for kind, columns in self._layout.items()
        }


class FarEnd(NamedTuple):
    """What a child needs. Close `pipe` once it has started."""

    pipe: Any
    arguments: list[str]  # for `inherit`
    options: dict[str, Any]  # for `Popen`


def wait_in_groups(pipes: Collection[Any], seconds: float) -> list[Any]:
    """`connection.wait` for any number of pipes. A closed one counts as readable, where its `poll` would raise."""
    listed = list(pipes)
    if len(listed) <= _MOST_HANDLES:
        return connection.wait(listed, seconds)
    groups = [listed[first : first + _MOST_HANDLES] for first in range(0, len(listed), _MOST_HANDLES)]
    deadline = time.monotonic() + seconds
    while True:
        ready = [pipe for group in groups for pipe in connection.wait(group, 0)]
        if ready or time.monotonic() >= deadline:
            return ready
        time.sleep(_PAUSE_SECONDS)


if sys.platform == "win32":

    def create() -> tuple[Channel, FarEnd]:
        (near, far), memory = Pipe(), f"gearstick-{uuid.uuid4().hex}"
        os.set_handle_inheritable(far.fileno(), True)
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [far.fileno()]})
        return Channel(near, memory), FarEnd(far, [str(far.fileno()), memory], {"startupinfo": startup})

    def inherit(pipe: str, memory: str) -> Channel:
        os.set_handle_inheritable(int(pipe), False)
        return Channel(connection.PipeConnection(int(pipe)), memory)

    def readable(pipes: Collection[Any], seconds: float) -> list[Any]:
        return wait_in_groups(pipes, seconds)

    def _map(memory: str, size: int, grow: bool) -> mmap.mmap:
        return mmap.mmap(-1, size, tagname=f"{memory}-{size}")

else:

    def create() -> tuple[Channel, FarEnd]:
        if hasattr(os, "memfd_create"):
            memory = os.memfd_create("gearstick")
        else:
            with tempfile.TemporaryFile() as file:
                memory = os.dup(file.fileno())
        near, far = Pipe()
        descriptors = (far.fileno(), memory)
        return Channel(near, str(memory)), FarEnd(far, list(map(str, descriptors)), {"pass_fds": descriptors})

    def inherit(pipe: str, memory: str) -> Channel:
        for descriptor in (pipe, memory):  # or a simulator that the environment starts would keep them open
            os.set_inheritable(int(descriptor), False)
        return Channel(connection.Connection(int(pipe)), memory)

    def readable(pipes: Collection[Any], seconds: float) -> list[Any]:
        """As `connection.wait`, which spends longer on each pipe than a worker's answer takes to read."""
        poll, by_descriptor = select.poll(), {pipe.fileno(): pipe for pipe in pipes}
        for descriptor in by_descriptor:
            poll.register(descriptor, select.POLLIN)
        return [by_descriptor[descriptor] for descriptor, _ in poll.poll(seconds * 1000)]

    def _map(memory: str, size: int, grow: bool) -> mmap.mmap:
        if grow:
            os.ftruncate(int(memory), size)
        return mmap.mmap(int(memory), size)
