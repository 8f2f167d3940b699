"""The link between the trainer and one worker: a pipe for messages, and shared memory for the worker's arrays.

The memory has no name in any file system, so it is freed with the last process that maps it, however that ends.
"""

import mmap
import os
import pickle
import select
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Collection, Mapping
from multiprocessing import Pipe, connection
from typing import Any, NamedTuple

import numpy as np

_ALIGNMENT = 64
_MOST_HANDLES = 60  # in one wait on Windows, whose limit is 63 with some to spare for Python
_PAUSE_SECONDS = 0.001

# Labelled batches, each of named columns with equally many rows.
Batches = Mapping[Any, Mapping[str, np.ndarray]]
_Places = dict[Any, dict[str, tuple[tuple[int, ...], str, int]]]  # each column's shape, dtype and offset


class Channel:
    """One end. A message says only where in the memory its arrays lie."""

    def __init__(self, pipe: Any, memory: str) -> None:
        self.pipe = pipe
        self._memory = memory  # a descriptor, or on Windows the tag of a mapping
        self._block: mmap.mmap | bytes = b""

    def send(self, message: Any) -> None:
        self.pipe.send_bytes(pickle.dumps(message))

    def receive(self) -> Any:
        return pickle.loads(self.pipe.recv_bytes())

    def send_batches(self, header: Any, batches: Batches) -> None:
        places: _Places = {label: {} for label in batches}
        size = 0
        for label, columns in batches.items():
            for name, column in columns.items():
                places[label][name] = column.shape, column.dtype.str, size
                size += (column.nbytes // _ALIGNMENT + 1) * _ALIGNMENT
        if size > len(self._block):
            self._block = _map(self._memory, 2 * size, grow=True)
        for label, views in self._views(places).items():
            for name, view in views.items():
                view[...] = batches[label][name]
        self.send((header, places, len(self._block)))

    def receive_batches(self) -> tuple[Any, Batches]:
        """The arrays are valid until the other end sends again."""
        header, places, size = self.receive()
        if size != len(self._block):
            self._block = _map(self._memory, size, grow=False)
        return header, self._views(places)

    def close(self) -> None:
        if not self.pipe.closed:
            self.pipe.close()
            self._block = b""
            if sys.platform != "win32":
                os.close(int(self._memory))

    def _views(self, places: _Places) -> Batches:
        return {
            label: {name: np.ndarray(shape, dtype, self._block, at) for name, (shape, dtype, at) in columns.items()}
            for label, columns in places.items()
        }


class ChildEnd(NamedTuple):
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

    def create() -> tuple[Channel, ChildEnd]:
        (parent, child), memory = Pipe(), f"gearstick-{uuid.uuid4().hex}"
        os.set_handle_inheritable(child.fileno(), True)
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [child.fileno()]})
        return Channel(parent, memory), ChildEnd(child, [str(child.fileno()), memory], {"startupinfo": startup})

    def inherit(pipe: str, memory: str) -> Channel:
        os.set_handle_inheritable(int(pipe), False)
        return Channel(connection.PipeConnection(int(pipe)), memory)

    readable = wait_in_groups

    def _map(memory: str, size: int, grow: bool) -> mmap.mmap:
        return mmap.mmap(-1, size, tagname=f"{memory}-{size}")

else:

    def create() -> tuple[Channel, ChildEnd]:
        if hasattr(os, "memfd_create"):
            memory = os.memfd_create("gearstick")
        else:
            with tempfile.TemporaryFile() as file:
                memory = os.dup(file.fileno())
        parent, child = Pipe()
        descriptors = (child.fileno(), memory)
        return Channel(parent, str(memory)), ChildEnd(child, list(map(str, descriptors)), {"pass_fds": descriptors})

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
