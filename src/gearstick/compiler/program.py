"""A trace, ready to replay with all its memory bound once."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import numpy as np
import torch

from gearstick.compiler.native import machine
from gearstick.compiler.native.executable import Executable
from gearstick.compiler.tracer import Trace
from gearstick.compiler.values import Value, contents, ordered

logger = logging.getLogger(__name__)

_MAX_THREADS = 8


class Program:
    """Its input buffers and random numbers start as the traced call had them."""

    def __init__(self, record: Trace) -> None:
        self.outputs = {
            name: contents(value).copy() if value.is_constant else np.empty(value.shape, value.dtype)
            for name, value in record.outputs.items()
        }
        results = [(self.outputs[name], value) for name, value in record.outputs.items() if not value.is_constant]
        results += record.updates
        self.compute = _back_end(results)
        used = set(ordered(value for _, value in results))
        self.inputs = {name: value.array for name, value in record.inputs.items() if value in used}
        self.draws = [
            (value.array, partial(getattr(torch.from_numpy(value.array), method), generator=generator))
            for value, method, generator in record.draws
        ]

    def __call__(self, inputs: Mapping[str, np.ndarray], rows: int | None) -> dict[str, np.ndarray]:
        """If `rows` is given, only so many leading rows of the inputs and outputs are real."""
        index = ... if rows is None else slice(rows)
        for name, buffer in self.inputs.items():
            buffer[index] = inputs[name]
        for _, refill in self.draws:
            refill()
        return self.run(rows)

    def run(self, rows: int | None) -> dict[str, np.ndarray]:
        try:
            self.compute()
        except IndexError:
            for buffer in self.inputs.values():
                buffer.fill(0)  # or the index could stay behind as padding
            raise
        if rows is None:
            return {name: buffer.copy() for name, buffer in self.outputs.items()}
        return {name: buffer[:rows].copy() for name, buffer in self.outputs.items()}


def _back_end(results: Sequence[tuple[np.ndarray, Value]]) -> Callable[[], None]:
    try:
        return Executable(results, machine.host(), available_threads())
    # llvmlite may be missing or fail to load, a system may forbid making code, or a graph may have an unforeseen form.
    except Exception as error:
        from gearstick.compiler.sessions import Session

        session = Session(results, available_threads())
        _say_once(str(error))
        return session


@cache
def _say_once(reason: str) -> None:
    logger.info("ONNX Runtime takes the place of native code, and is slower: %s.", reason.rstrip("."))


def available_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else _MAX_THREADS
    # PyTorch's count follows OMP_NUM_THREADS and the physical cores.
    return min(cores, torch.get_num_threads(), _MAX_THREADS)
