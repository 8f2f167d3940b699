"""A trace, ready to replay with all its memory bound once. Only `tuned` and `runner` know of ONNX Runtime."""

from collections.abc import Mapping

import numpy as np
import torch

from gearstick.compiler.sessions import runner
from gearstick.compiler.tracer import Trace
from gearstick.compiler.tuning import tuned
from gearstick.compiler.values import Value, contents, ordered


class Program:
    """Its input buffers and random numbers start as the traced call had them."""

    def __init__(self, record: Trace) -> None:
        graph = tuned(record.outputs | dict(enumerate(value for _, value in record.updates)))
        results = {name: graph[name] for name in record.outputs}
        updates = [(state, graph[i]) for i, (state, _) in enumerate(record.updates)]
        computed = [value for value in results.values() if not value.is_constant]
        computed += [value for _, value in updates]
        values = ordered(computed)
        # Where each computed value is written: straight into the state that it updates, if that is safe.
        buffers = {value: np.empty(value.shape, value.dtype) for value in computed}
        buffers |= {value: state for state, value in updates if _may_overwrite(state, value, values, computed)}

        self._compute = runner(buffers) if buffers else lambda: None
        # The back end holds only their addresses.
        self._read = [value.array for value in values if value.op == "Input"]
        self._inputs = [(name, value.array) for name, value in record.inputs.items() if value in values]
        self._draws = [
            (getattr(torch.from_numpy(value.array), method), generator) for value, method, generator in record.draws
        ]
        self._outputs = [
            (name, buffers[value] if value in buffers else contents(value)) for name, value in results.items()
        ]
        self._updates = [(state, buffers[value]) for state, value in updates if buffers[value] is not state]

    def __call__(self, inputs: Mapping[str, np.ndarray], rows: int | None) -> dict[str, np.ndarray]:
        """If `rows` is given, only so many leading rows of the inputs and outputs are real."""
        index = ... if rows is None else slice(rows)
        for name, buffer in self._inputs:
            buffer[index] = inputs[name]
        for refill, generator in self._draws:
            refill(generator=generator)
        return self.run(rows)

    def run(self, rows: int | None) -> dict[str, np.ndarray]:
        self._compute()
        for state, buffer in self._updates:
            state[...] = buffer
        if rows is None:
            return {name: buffer.copy() for name, buffer in self._outputs}
        return {name: buffer[:rows].copy() for name, buffer in self._outputs}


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
