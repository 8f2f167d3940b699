"""What the tests of the compiler share."""

import ctypes
import mmap
import sys

import numpy as np
import torch

from gearstick.compiler import CompiledStep, program
from gearstick.compiler.native import executable, machine, placement, tiling


def step(function, *, compile=True, batched=False):
    return CompiledStep(function, compile=compile, device=torch.device("cpu"), name="test", batched=batched)


def back_ends(compiled):
    return [each.compute for each in compiled._programs.values()]


def is_native(compiled):
    return {type(x) for x in back_ends(compiled)} == {executable.Executable}


def assert_native(*steps):
    assert all(map(is_native, steps)), "A step fell back to ONNX Runtime or PyTorch."


def forbid_native_code(monkeypatch):
    """As on a system that does not let a process make code."""

    def refuse():
        raise OSError("cannot allocate executable memory")

    monkeypatch.setattr(machine, "host", refuse)


def use_machine(monkeypatch, **changes):
    """Write code as if this processor differed so. LLVM splits a vector that is wider than the real ones."""
    changed = machine.host()._replace(**changes)
    monkeypatch.setattr(machine, "host", lambda: changed)


def use_threads(monkeypatch, threads):
    """Share out every loop that can be, however small."""
    monkeypatch.setattr(program, "available_threads", lambda: threads)
    for module in (executable, tiling):
        monkeypatch.setattr(module, "_CYCLES_PER_THREAD", 1)


def fenced(array, side):
    """A copy whose "start" or "end" touches a page that ends the process if it is read or written."""
    if sys.platform == "win32":
        return array.copy()
    page = mmap.PAGESIZE
    room = array.nbytes + -array.nbytes % page
    block = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        assert _LIBC.mprotect(ctypes.c_void_p(block.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
    start = page if side == "start" else page + room - array.nbytes
    copy = block[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def use_fences(monkeypatch, side):
    """Fence the memory for intermediate values, and fill it with NaN, so that reading it too early shows."""
    monkeypatch.setattr(placement, "_aligned", lambda size: fenced(np.full(size, 255, np.uint8), side))


_LIBC = None if sys.platform == "win32" else ctypes.CDLL(None)
