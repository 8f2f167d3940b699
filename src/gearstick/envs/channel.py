"""The link between the trainer and one worker: a pipe for messages, and shared memory for the worker's arrays.

The memory has no name in any file system, so it is freed with the last process that maps it, however that ends.
"""

import mmap
import os
import pickle
import subprocess
import sys
import tempfile
import uuid
from multiprocessing import Pipe, connection
from typing import Any, Self

_ALIGNMENT = 64


class Channel:
    """One end. Arrays that `receive_shared` returns stay valid until the other end's next `send_shared`."""

    def __init__(self, pipe: Any, memory: str) -> None:
        self.pipe = pipe
        self._memory = memory  # a descriptor, or on Windows the tag of a mapping
        self._view = memoryview(bytearray())

    def send(self, message: Any) -> None:
        self.pipe.send_bytes(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))

    def receive(self) -> Any:
        return pickle.loads(self.pipe.recv_bytes())

    def send_shared(self, message: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(message, pickle.HIGHEST_PROTOCOL, buffer_callback=buffers.append)
        arrays, spans, end = [buffer.raw() for buffer in buffers], [], 0
        for array in arrays:
            start = -(-end // _ALIGNMENT) * _ALIGNMENT
            spans.append((start, end := start + len(array)))
        if end > len(self._view):
            self._map(max(2 * end, mmap.PAGESIZE), grow=True)
        for array, (start, end) in zip(arrays, spans, strict=True):
            self._view[start:end] = array
        self.send((outline, spans, len(self._view)))

    def receive_shared(self) -> Any:
        outline, spans, size = self.receive()
        if size != len(self._view):
            self._map(size, grow=False)
        return pickle.loads(outline, buffers=[self._view[start:end] for start, end in spans])

    if sys.platform == "win32":

        @classmethod
        def create(cls) -> tuple[Self, Any, list[str], dict[str, Any]]:
            """Our end; the far pipe, to close once the child has it; arguments for `inherit`; options for `Popen`."""
            (near, far), memory = Pipe(), f"gearstick-{uuid.uuid4().hex}"
            os.set_handle_inheritable(far.fileno(), True)
            startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [far.fileno()]})
            return cls(near, memory), far, [str(far.fileno()), memory], {"startupinfo": startup}

        @classmethod
        def inherit(cls, pipe: str, memory: str) -> Self:
            os.set_handle_inheritable(int(pipe), False)
            return cls(connection.PipeConnection(int(pipe)), memory)

        def _map(self, size: int, *, grow: bool) -> None:
            self._view = memoryview(mmap.mmap(-1, size, tagname=f"{self._memory}-{size}"))

        def close(self) -> None:
            self.pipe.close()
            self._view = memoryview(bytearray())

    else:

        @classmethod
        def create(cls) -> tuple[Self, Any, list[str], dict[str, Any]]:
            """Our end; the far pipe, to close once the child has it; arguments for `inherit`; options for `Popen`."""
            if hasattr(os, "memfd_create"):
                memory = os.memfd_create("gearstick")
            else:
                with tempfile.TemporaryFile() as file:
                    memory = os.dup(file.fileno())
            near, far = Pipe()
            return cls(near, str(memory)), far, [str(far.fileno()), str(memory)], {"pass_fds": (far.fileno(), memory)}

        @classmethod
        def inherit(cls, pipe: str, memory: str) -> Self:
            for descriptor in (pipe, memory):  # or a simulator that the environment starts would keep them open
                os.set_inheritable(int(descriptor), False)
            return cls(connection.Connection(int(pipe)), memory)

        def _map(self, size: int, *, grow: bool) -> None:
            if grow:
                os.ftruncate(int(self._memory), size)
            self._view = memoryview(mmap.mmap(int(self._memory), size))

        def close(self) -> None:
            if not self.pipe.closed:
                self.pipe.close()
                os.close(int(self._memory))
                self._view = memoryview(bytearray())
