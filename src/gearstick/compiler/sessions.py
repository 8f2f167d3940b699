"""ONNX Runtime sessions, and how many threads they get."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import perf_counter

import numpy as np
import onnxruntime as ort
import torch

from gearstick.compiler.values import UntranslatableError, Value

_PRODUCTS_PER_THREAD = 20_000_000  # multiplications, about a millisecond; waking a thread for less loses time
_MAX_THREADS = 8
_CALLS_PER_TRIAL = 16

Arrays = Mapping[str, np.ndarray]


def open_session(model: bytes, threads: int = 1) -> ort.InferenceSession:
    options = ort.SessionOptions()
    # Its optimiser gains nothing on live weights, doubles the time to load, and would reorder what reads them.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # errors are raised as well
    # Threads may spin between the operators of a step, but afterwards the cores belong to the environments.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if threads > 1:  # for the pool's threads; Step sees to the calling one
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
    try:
        return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise UntranslatableError(f"ONNX Runtime refuses it ({error})") from error


def runner(model: bytes, values: Sequence[Value], inputs: Arrays, outputs: Arrays) -> Callable[[], None]:
    """A function that runs `model`, whose graph is `values`, on these arrays. The caller keeps them alive."""
    alone, threads = _bound(open_session(model), inputs, outputs), _useful_threads(values)
    return alone if threads == 1 else Faster(alone, _bound(open_session(model, threads), inputs, outputs))


class Faster:
    """Calls whichever of two equal functions has lately been faster, and now and then the other.

    Threads pay while cores are idle, but can take twice as long as one while a game or a second run is using them.
    """

    def __init__(self, *functions: Callable[[], None]) -> None:
        self._functions, self._seconds, self._calls = functions, [0.0, 0.0], 0

    def __call__(self) -> None:
        self._calls += 1
        index = (self._seconds[1] < self._seconds[0]) ^ (self._calls % _CALLS_PER_TRIAL == 0)
        began = perf_counter()
        self._functions[index]()
        self._seconds[index] += 0.25 * (perf_counter() - began - self._seconds[index])


def _bound(session: ort.InferenceSession, inputs: Arrays, outputs: Arrays) -> Callable[[], None]:
    binding = session.io_binding()
    for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
        for name, array in arrays.items():
            bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return partial(session.run_with_iobinding, binding)


def _useful_threads(values: Sequence[Value]) -> int:
    products = 0
    for value in values:
        if value.op == "Conv":
            products += value.size * math.prod(value.inputs[1].shape[1:])
        elif value.op in ("Gemm", "MatMul"):
            products += value.inputs[0].size * value.shape[-1]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else _MAX_THREADS
    # PyTorch's count follows OMP_NUM_THREADS and the physical cores.
    return max(1, min(products // _PRODUCTS_PER_THREAD, cores, torch.get_num_threads(), _MAX_THREADS))
