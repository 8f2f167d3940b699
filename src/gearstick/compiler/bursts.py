"""Many steps in one call, each gathering its own rows."""

import ctypes
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np
import torch

from gearstick.compiler.native.control import CopyRows
from gearstick.compiler.native.executable import Call, Calls, Executable, bound, run_with
from gearstick.compiler.native.machine import Machine, host, library
from gearstick.compiler.program import Program
from gearstick.compiler.step import CompiledStep, FlushingDenormals

# Python cannot answer Ctrl-C during a call, so one lasts no more than about a third of a second.
_CYCLES_PER_CALL = 1e9


@dataclass(frozen=True)
class Rows:
    """An input that differs from step to step: step i gets `source[index[i]]`. The index wraps round, as in a ring."""

    source: np.ndarray
    index: np.ndarray

    @classmethod
    def stacked(cls, arrays: np.ndarray) -> "Rows":
        """Step i gets `arrays[i]`."""
        return cls(arrays, np.arange(len(arrays)))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.index.shape[1:] + self.source.shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    def at(self, step: int) -> np.ndarray:
        return np.asarray(self.source.take(self.index[step] % len(self.source), axis=0))


Inputs: TypeAlias = Mapping[str, np.ndarray | Rows]


def run_in_turn(steps: Sequence[CompiledStep], inputs: Inputs) -> dict[str, np.ndarray]:
    """The same as calling each of the `steps`. Each output is stacked, in order, over the steps that gave it."""
    parts: dict[str, list[np.ndarray]] = defaultdict(list)
    distinct = set(steps)
    for i, step in enumerate(steps):
        ready = {other: program for other in distinct if (program := other.native_program(inputs))}
        if len(ready) == len(distinct):
            for name, outputs in _Burst([ready[other] for other in steps[i:]], inputs, first=i).run().items():
                parts[name].append(outputs)
            break
        # One at a time, until each has been compiled.
        for name, output in step({name: x.at(i) if isinstance(x, Rows) else x for name, x in inputs.items()}).items():
            parts[name].append(output[None])
    return {name: np.concatenate(outputs) for name, outputs in parts.items()}


class _Burst:
    """Wraps each program in calls that copy its inputs in and its outputs out, and then move on to the next step's."""

    def __init__(self, turns: Sequence[Program], inputs: Inputs, first: int) -> None:
        self._turns, self._calls = turns, Calls(host())
        self._arrays: list[np.ndarray] = []  # The calls hold only their addresses.
        self._outputs: dict[str, np.ndarray] = {}  # with a row for every turn
        self._given: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(turns), bool))
        self._wrapped: dict[Program, Call] = {}
        for program, noise in _noise(turns).items():
            own = np.flatnonzero([other is program for other in turns])
            calls = self._feeding(program, inputs, first + own)
            for (buffer, _), drawn in zip(program.draws, noise, strict=True):
                calls.append(self._copying(buffer, drawn, np.arange(len(own))))
            calls += [_native(program).call, *(self._keeping(name, x, own) for name, x in program.outputs.items())]
            self._wrapped[program] = self._calls.in_turn(calls)

    def run(self) -> dict[str, np.ndarray]:
        executables = [_native(program) for program in self._wrapped]
        length = max(int(_CYCLES_PER_CALL / max(1, *(executable.cycles for executable in executables))), 1)
        with FlushingDenormals():
            for first in range(0, len(self._turns), length):
                call = self._calls.in_turn([self._wrapped[program] for program in self._turns[first : first + length]])
                run_with(executables, bound(call))
        return {name: outputs[self._given[name]] for name, outputs in self._outputs.items()}

    def _feeding(self, program: Program, inputs: Inputs, steps: np.ndarray) -> list[Call]:
        calls, wrapped = [], {}  # Most columns share their index.
        for name, buffer in program.inputs.items():
            if not isinstance(rows := inputs[name], Rows):
                buffer[...] = rows
                continue
            if (key := (id(rows.index), len(rows.source))) not in wrapped:
                wrapped[key] = np.remainder(rows.index[steps], len(rows.source), dtype=np.int64, order="C")
            calls.append(self._copying(buffer, np.ascontiguousarray(rows.source), wrapped[key]))
        return calls

    def _copying(self, buffer: np.ndarray, source: np.ndarray, index: np.ndarray) -> Call:
        """Its call number i fills `buffer` with `source[index[i]]`."""
        return self._rows(_copier(host(), source.nbytes // len(source), gathers=True), buffer, source, index)

    def _keeping(self, name: str, buffer: np.ndarray, turns: np.ndarray) -> Call:
        """Its call number i puts `buffer` into row `turns[i]` of the output."""
        if name not in self._outputs:
            self._outputs[name] = np.empty((len(self._turns), *buffer.shape), buffer.dtype)
        if (self._outputs[name].shape[1:], self._outputs[name].dtype) != (buffer.shape, buffer.dtype):
            raise ValueError(f"The steps disagree on the shape or type of their output {name!r}.")
        self._given[name][turns] = True
        return self._rows(_copier(host(), buffer.nbytes, gathers=False), buffer, self._outputs[name], turns)

    def _rows(self, function: int, buffer: np.ndarray, table: np.ndarray, index: np.ndarray) -> Call:
        self._arrays += [table, index]
        arguments = [index.size // len(index), *map(_address, (buffer, table, index))]
        return self._calls.call(function, arguments)


@cache
def _copier(machine: Machine, size: int, *, gathers: bool) -> int:
    return library(machine).addresses([CopyRows(size, gathers)])[0]


def _address(array: np.ndarray) -> int:
    if array.flags.writeable and array.size:  # Several times quicker than `array.ctypes`.
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    return array.ctypes.data


def _native(program: Program) -> Executable:
    assert isinstance(program.compute, Executable)
    return program.compute


def _noise(turns: Sequence[Program]) -> dict[Program, list[np.ndarray]]:
    """For each program and each of its draws, the numbers of all its turns: the same that single calls would draw."""
    counts, taken = Counter(turns), Counter[Program]()
    noise = {x: [np.empty((counts[x], *buffer.shape), buffer.dtype) for buffer, _ in x.draws] for x in counts}
    with torch._C.DisableTorchFunction():  # Each has its generator, so `Isolation` would only slow it down.
        for program in turns:
            for (buffer, refill), drawn in zip(program.draws, noise[program], strict=True):
                refill()
                drawn[taken[program]] = buffer
            taken[program] += 1
    return noise
