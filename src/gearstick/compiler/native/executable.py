"""A graph as machine code, with all its memory bound."""

import ctypes
from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from gearstick.compiler.native.control import Assist, InTurn, Together
from gearstick.compiler.native.fusion import fused
from gearstick.compiler.native.lowering import faults, lowered
from gearstick.compiler.native.machine import Function, Machine, library
from gearstick.compiler.native.placement import placed
from gearstick.compiler.native.team import Team
from gearstick.compiler.native.tiling import cycles, tasks
from gearstick.compiler.values import Value, binary, leaf

Call: TypeAlias = tuple[int, int]  # the addresses of a function and of its arguments

_CYCLES_PER_THREAD = 400_000  # in one step; waking a thread for less loses time
_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # Python's other threads run meanwhile.


class Calls:
    """Makes calls, and keeps their arguments alive."""

    def __init__(self, machine: Machine) -> None:
        self._library, self._arguments = library(machine), list[array]()
        self._in_turn, self._together, self.assist = self.addresses(
            [InTurn(), Together(machine.is_x86), Assist(machine.is_x86)]
        )

    def addresses(self, functions: Iterable[Function]) -> list[int]:
        return self._library.addresses(functions)

    def call(self, function: int, arguments: Iterable[int]) -> Call:
        self._arguments.append(array("q", arguments))
        return function, self._arguments[-1].buffer_info()[0]

    def in_turn(self, calls: Sequence[Call]) -> Call:
        return self.call(self._in_turn, [len(calls), *(number for call in calls for number in call)])

    def together(self, team_at: int, calls: Sequence[Call]) -> Call:
        # They are claimed from the end, and the calling thread is the first to claim.
        return self.call(self._together, [team_at, len(calls), *(n for call in reversed(calls) for n in call)])


def bound(call: Call) -> Callable[[], None]:
    function, arguments = call
    return partial(_FUNCTION(function), ctypes.c_void_p(arguments))


class Executable:
    """Calling it writes each value into its array, as if all at once. It uses up to `threads`."""

    def __init__(self, results: Sequence[tuple[np.ndarray, Value]], machine: Machine, threads: int) -> None:
        self._fault = np.zeros((), np.int32)
        if found := faults([value for _, value in results]):
            any_fault = reduce(partial(binary, "Max"), found, leaf("Input", self._fault))
            results = [*results, (self._fault, any_fault)]
        self._can_fault = bool(found)
        loops, buffers = fused(lowered([value for _, value in results]), machine.lanes)
        self.loops = placed(loops, [(target, buffer) for (target, _), buffer in zip(results, buffers, strict=True)])
        self.cycles = sum(cycles(loop, machine) for loop in self.loops)
        threads = max(1, min(threads, int(self.cycles // _CYCLES_PER_THREAD)))
        stages = [tasks(loop, machine, threads) for loop in self.loops]
        self.kernels = [kernel for stage in stages for task in stage for kernel, _ in task]

        self._calls = calls = Calls(machine)
        self._team_in_use = np.zeros((), np.int64)  # its address
        addresses, sequence = iter(calls.addresses(self.kernels)), []
        for stage in stages:
            shares = [[calls.call(next(addresses), arguments) for _, arguments in task] for task in stage]
            if len(shares) > 1:
                sequence.append(calls.together(self._team_in_use.ctypes.data, list(map(calls.in_turn, shares))))
            else:
                sequence += shares[0]
        self.call = calls.in_turn(sequence)
        self._once = bound(self.call)
        self._team = Team(threads - 1, _FUNCTION(calls.assist)) if threads > 1 else None

    def __call__(self) -> None:
        if self._team or self._can_fault:
            run_with([self], self._once)
        else:
            self._once()


def run_with(executables: Sequence[Executable], work: Callable[[], None]) -> None:
    """Do some `work` that makes the `call` of these executables. They share the threads of the largest."""
    if threaded := [executable for executable in executables if executable._team]:
        team = max(threaded, key=lambda executable: executable.cycles)._team
        assert team is not None
        for executable in threaded:
            executable._team_in_use.fill(team.address)
        with team.session():
            work()
    else:
        work()
    if any(executable._fault for executable in executables):
        for executable in executables:
            executable._fault.fill(0)
        raise IndexError("A compiled step used an index that is out of range, or divided a whole number by 0.")
