"""Runs a graph on ONNX Runtime, for when there can be no native code."""

import math
from collections.abc import Sequence

import numpy as np
import onnxruntime as ort

from gearstick.compiler.model import build_model
from gearstick.compiler.values import UntranslatableError, Value, ordered

_PRODUCTS_PER_THREAD = 20_000_000  # multiplications, about a millisecond; waking a thread for less loses time
_LARGEST_CONVOLUTION = 32_000_000  # multiplications; beyond this PyTorch's gradients gain more than its overhead loses


def open_session(model: bytes, threads: int = 1) -> ort.InferenceSession:
    options = ort.SessionOptions()
    # Its optimiser gains nothing on live weights, and doubles the time to load.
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


class Session:
    """Calling it writes each value into its array, as if all at once."""

    def __init__(self, results: Sequence[tuple[np.ndarray, Value]], threads: int) -> None:
        self._results = results
        self._buffers = {value: np.empty(value.shape, value.dtype) for _, value in results}
        values = ordered(self._buffers)
        if any(_products(x) > _LARGEST_CONVOLUTION for x in values if x.op == "Conv" and "group" not in x.attributes):
            raise UntranslatableError("large convolutions train faster there")  # Only a gradient names no group.
        threads = max(1, min(threads, sum(map(_products, values)) // _PRODUCTS_PER_THREAD))
        inputs = {f"input_{i}": value for i, value in enumerate(values) if value.op == "Input"}
        outputs = {f"output_{i}": value for i, value in enumerate(self._buffers)}
        self._session = open_session(build_model(inputs, outputs), threads)
        self._binding = self._session.io_binding()
        for name, value in inputs.items():
            self._binding.bind_input(name, "cpu", 0, value.dtype, value.shape, value.array.ctypes.data)
        for name, value in outputs.items():
            self._binding.bind_output(name, "cpu", 0, value.dtype, value.shape, self._buffers[value].ctypes.data)

    def __call__(self) -> None:
        self._session.run_with_iobinding(self._binding)
        for array, value in self._results:
            array[...] = self._buffers[value]


def _products(value: Value) -> int:
    if value.op == "Conv":
        return value.size * math.prod(value.inputs[1].shape[1:])
    return value.inputs[0].size * value.shape[-1] if value.op in ("Gemm", "MatMul") else 0
