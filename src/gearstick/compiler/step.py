"""One PyTorch function, called with NumPy arrays, compiled where that works and pays."""

import logging
import sys
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from gearstick.compiler.isolation import Isolation
from gearstick.compiler.native.executable import Executable
from gearstick.compiler.program import Program
from gearstick.compiler.tracer import Function, trace
from gearstick.compiler.values import UntranslatableError

logger = logging.getLogger(__name__)

_MAX_PROGRAMS = 32
_SMALLEST_NORMAL = sys.float_info.min


class FlushingDenormals:
    """Decaying moments become denormal, which is many times slower. The flag belongs to this thread."""

    def __enter__(self) -> None:
        self._was_flushing = _SMALLEST_NORMAL / 2 == 0  # PyTorch has no way to ask
        torch.set_flush_denormal(True)

    def __exit__(self, *exception: object) -> None:
        torch.set_flush_denormal(self._was_flushing)


class CompiledStep:
    """Runs `function`, which maps named tensors to named tensors with fixed shapes and no branch on data.

    The tensors that it closes over are live state. Changes made to them in place, by the function or from
    outside, carry over; putting another tensor or Python value in their stead after the first call does not.
    It may differentiate with `torch.autograd.grad`, and draw with `torch.rand` and `torch.randn`.
    It runs in `Isolation`, so a draw without a generator follows `seed`.

    If `batched`, every input and output has a leading axis of independent rows, whose number may change.
    Steps that share the set `said` give each reason for not compiling once.
    One CompiledStep serves one thread at a time.
    """

    def __init__(
        self,
        function: Function,
        *,
        compile: bool,
        device: torch.device,
        name: str,
        batched: bool = False,
        seed: int = 0,
        said: set[str] | None = None,
    ) -> None:
        self._isolation = Isolation(seed)
        self._function, self._device, self._name, self._batched = function, device, name, batched
        self._compiling = compile and device.type == "cpu"
        self._programs: dict[tuple, Program] = {}
        self._usual_rows = 0
        self._said = set() if said is None else said

    @property
    def compiled(self) -> bool:
        """Whether the calls so far ran compiled."""
        return bool(self._programs)

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The function's results, as arrays that the caller may keep."""
        with FlushingDenormals():
            return self._call(inputs)

    def native_program(self, inputs: Mapping[str, Any]) -> Program | None:
        """The machine code for inputs of these shapes and types, once a call has made it."""
        program = None if self._batched else self._programs.get(_signature(inputs))
        return program if program and isinstance(program.compute, Executable) else None

    def close(self) -> None:
        """Free the programs, and let go of the function: its owner usually holds this step, which makes a cycle."""
        self._function = _closed
        self._programs.clear()

    def _call(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        rows, capacity = None, 0
        if self._batched:
            # The first number of rows gets a program of exactly its size. The others are padded, and share a few.
            rows = len(next(iter(inputs.values())))
            self._usual_rows = self._usual_rows or rows
            capacity = rows if rows == self._usual_rows else _bucket(rows)
            signature = (capacity, *[(name, x.shape[1:], x.dtype) for name, x in inputs.items()])
        else:
            signature = _signature(inputs)
        if program := self._programs.get(signature):
            return program(inputs, None if rows == capacity else rows)
        if rows is not None and rows != capacity:
            inputs = {name: _padded(array, capacity) for name, array in inputs.items()}
        with self._isolation:
            if self._compiling:
                return self._compile(signature, inputs, rows)
            tensors = {name: torch.from_numpy(np.array(x, order="C")).to(self._device) for name, x in inputs.items()}
            return _arrays(self._function(tensors), rows)

    def _compile(self, signature: tuple, inputs: Mapping[str, np.ndarray], rows: int | None) -> dict[str, np.ndarray]:
        record = trace(self._function, inputs)
        try:
            if record.failure:
                raise UntranslatableError(record.failure)
            program = Program(record)
        except UntranslatableError as error:
            level = logging.DEBUG if str(error) in self._said else logging.WARNING
            logger.log(level, "The %s step, and any like it, runs in PyTorch, uncompiled: %s.", self._name, error)
            self._said.add(str(error))
            self._compiling = False
            self._programs.clear()
            return _arrays(record.results, rows)
        if len(self._programs) == _MAX_PROGRAMS:
            del self._programs[next(iter(self._programs))]
        self._programs[signature] = program
        # Repeat the call as compiled, so that rounding does not depend on which call came first.
        record.undo()
        return program.run(rows)


def _signature(inputs: Mapping[str, Any]) -> tuple:
    return tuple((name, x.shape, x.dtype) for name, x in inputs.items())


def _closed(batch: dict[str, Tensor]) -> NoReturn:
    raise RuntimeError("This step has been closed.")


def _bucket(rows: int) -> int:
    """The next of 1, 2, 4, 8, 16, 24, 32, 48, 64, 96..."""
    power = 1 << max(rows - 1, 0).bit_length()
    return power * 3 // 4 if 16 < rows <= power * 3 // 4 else power


def _padded(array: np.ndarray, rows: int) -> np.ndarray:
    padded = np.zeros((rows, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def _arrays(tensors: Mapping[str, Tensor], rows: int | None) -> dict[str, np.ndarray]:
    index = ... if rows is None else slice(rows)
    return {name: tensor.numpy(force=True)[index].copy() for name, tensor in tensors.items()}
