"""The back end that runs a traced graph on ONNX Runtime, and how many threads it gets."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import perf_counter

import numpy as np
import onnxruntime as ort
import torch

from gearstick.compiler.model import build_model
from gearstick.compiler.values import UntranslatableError, Value, ordered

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
    if threads > 1:  # for the pool's threads; CompiledStep sees to the calling one
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
    try:
        return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise UntranslatableError(f"ONNX Runtime refuses it ({error})") from error


def runner(buffers: Mapping[Value, np.ndarray]) -> Callable[[], None]:
    """A function that computes each value into its buffer. The caller keeps those and the inputs' arrays alive."""
    values = ordered(buffers)
    inputs = {f"input_{i}": value for i, value in enumerate(values) if value.op == "Input"}
    outputs = {f"output_{i}": value for i, value in enumerate(buffers)}
    read = {name: value.array for name, value in inputs.items()}
    written = {name: buffers[value] for name, value in outputs.items()}
    model, threads = build_model(inputs, outputs), _useful_threads(values)
    alone = _bound(open_session(model), read, written)
    return alone if threads == 1 else Faster(alone, _bound(open_session(model, threads), read, written))


class Faster:
    """Calls whichever of two equal functions has lately been faster, and now and then the other.

    Threads pay while cores are idle, but can take twice as long as one while a game or a second run is using them.
    """

    def __init__(self, *functions: Callable[[], None]) -> None:
        self._functions, self._seconds, self._calls = functions, [0.0, 0.0], 0

    def __call__(self) -> None:
        self._calls += 1
        faster = int(self._seconds[1] < self._seconds[0])
        index = 1 - faster if self._calls % _CALLS_PER_TRIAL == 0 else faster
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
