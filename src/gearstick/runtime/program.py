"""A trace, ready to replay on ONNX Runtime with all its memory bound once."""

import math
import os
from collections.abc import Mapping

import numpy as np
import onnxruntime as ort
import torch

from gearstick.runtime.model import build_model
from gearstick.runtime.tracer import Trace
from gearstick.runtime.tuning import tuned
from gearstick.runtime.values import UntranslatableError, Value, contents, ordered

_PRODUCTS_PER_THREAD = 20_000_000  # multiplications, about a millisecond; waking a thread for less loses time
_MAX_THREADS = 8


class Program:
    """Its input buffers and random numbers start as the traced call had them."""

    def __init__(self, record: Trace) -> None:
        graph = tuned(record.outputs | dict(enumerate(value for _, value in record.updates)))
        results = {name: graph[name] for name in record.outputs}
        updates = [(state, graph[i]) for i, (state, _) in enumerate(record.updates)]
        computed = [value for value in results.values() if not value.is_constant]
        computed += [value for _, value in updates]
        outputs = {f"output_{i}": value for i, value in enumerate(dict.fromkeys(computed))}
        values = ordered(computed)
        inputs = {f"input_{i}": value for i, value in enumerate(values) if value.op == "Input"}
        buffers = {value: np.empty(value.shape, value.dtype) for value in outputs.values()}
        buffers |= {value: state for state, value in updates if _may_overwrite(state, value, values, computed)}

        self._inputs = [(name, value.array) for name, value in record.inputs.items() if value in values]
        self._draws = [
            (getattr(torch.from_numpy(value.array), method), generator) for value, method, generator in record.draws
        ]
        self._outputs = [
            (name, buffers[value] if value in buffers else contents(value)) for name, value in results.items()
        ]
        self._updates = [(state, buffers[value]) for state, value in updates if buffers[value] is not state]
        self._bound = [value.array for value in inputs.values()]  # ONNX Runtime holds only their addresses
        self._session = None
        if outputs:
            self._session = open_session(build_model(inputs, outputs), _threads(values))
            self._binding = self._session.io_binding()
            for name, array in zip(inputs, self._bound, strict=True):
                self._binding.bind_input(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
            for name, array in zip(outputs, buffers.values(), strict=True):
                self._binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)

    def __call__(self, inputs: Mapping[str, np.ndarray], rows: int | None) -> dict[str, np.ndarray]:
        """If `rows` is given, only so many leading rows of the inputs and outputs are real."""
        index = ... if rows is None else slice(rows)
        for name, buffer in self._inputs:
            buffer[index] = inputs[name]
        for refill, generator in self._draws:
            refill(generator=generator)
        return self.run(rows)

    def run(self, rows: int | None) -> dict[str, np.ndarray]:
        if self._session is not None:
            self._session.run_with_iobinding(self._binding)
        for state, buffer in self._updates:
            state[...] = buffer
        if rows is None:
            return {name: buffer.copy() for name, buffer in self._outputs}
        return {name: buffer[:rows].copy() for name, buffer in self._outputs}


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


def _may_overwrite(state: np.ndarray, update: Value, values: list[Value], results: list[Value]) -> bool:
    """Whether `update` can be computed straight into `state`: it has to depend on all that read the old values."""
    if update.op not in ("Add", "Sub"):
        return False
    old = {x for x in values if x.op == "Input" and np.may_share_memory(x.array, state)}
    readers = set()
    for value in values:
        if not old.isdisjoint(value.inputs):
            readers.add(value)
            if value.op == "Reshape":  # which shares its input's memory
                old.add(value)
    same_elements = all(
        x.op == "Input" and (x.array.ctypes.data, x.shape) == (state.ctypes.data, state.shape)
        for x in old.intersection(update.inputs)
    )
    return same_elements and old.isdisjoint(results) and readers.issubset(ordered([update]))


def _threads(values: list[Value]) -> int:
    products = 0
    for value in values:
        if value.op == "Conv":
            products += value.size * math.prod(value.inputs[1].shape[1:])
        elif value.op in ("Gemm", "MatMul"):
            products += value.inputs[0].size * value.shape[-1]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else _MAX_THREADS
    # PyTorch's count follows OMP_NUM_THREADS and the physical cores.
    return max(1, min(products // _PRODUCTS_PER_THREAD, cores, torch.get_num_threads(), _MAX_THREADS))
