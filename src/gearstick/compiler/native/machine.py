"""The processor that code is written for, and LLVM, which compiles it and keeps it for the life of the process."""

import threading
from collections.abc import Hashable, Iterable
from functools import cache
from typing import Any, NamedTuple, Protocol

from gearstick.compiler.native.code import Code
from gearstick.compiler.values import UntranslatableError


class Function(Hashable, Protocol):
    def code(self) -> Code: ...


class Machine(NamedTuple):
    """In LLVM's names."""

    triple: str
    cpu: str
    features: str
    lanes: int  # float32s in a vector
    registers: int  # for vectors

    @classmethod
    def described(cls, triple: str, cpu: str, features: str) -> "Machine":
        has = set(features.split(","))
        if "+avx512f" in has:
            return cls(triple, cpu, features, lanes=16, registers=32)
        if triple.startswith("x86"):
            return cls(triple, cpu, features, lanes=8 if "+avx" in has else 4, registers=16)
        return cls(triple, cpu, features, lanes=4, registers=32)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    def target(self) -> Any:
        return _llvm().Target.from_triple(self.triple).create_target_machine(self.cpu, self.features, opt=2, jit=True)


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm  # Only a process that computes pays for it.

    llvm.check_jit_execution()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@cache
def host() -> Machine:
    llvm = _llvm()
    features = llvm.get_host_cpu_features().flatten()
    return Machine.described(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def module(functions: dict[str, Function]) -> Any:
    """The kernels come as vectors and loops already, so LLVM's slow optimiser is never run."""
    declarations, definitions = set(), []
    for name, function in functions.items():
        code = function.code()
        declarations |= code.declarations
        definitions.append(f"define void @{name}(ptr %arguments) nounwind {{\n{code.body()}\n}}")
    parsed = _llvm().parse_assembly("\n".join([*sorted(declarations), *definitions]))
    parsed.verify()
    return parsed


class Library:
    """The functions that have been compiled for one machine."""

    def __init__(self, machine: Machine) -> None:
        llvm = _llvm()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine.target())
        self._addresses: dict[Function, int] = {}
        self._lock = threading.Lock()

    def addresses(self, functions: Iterable[Function]) -> list[int]:
        functions = list(functions)
        with self._lock:
            missing = dict.fromkeys(function for function in functions if function not in self._addresses)
            if missing:
                self._compile({f"f{i}": function for i, function in enumerate(missing, len(self._addresses))})
            return [self._addresses[function] for function in functions]

    def _compile(self, functions: dict[str, Function]) -> None:
        parsed = module(functions)
        for function in parsed.functions:
            # LLVM would end the process for one that it cannot find.
            is_foreign = function.is_declaration and not function.name.startswith("llvm.")
            if is_foreign and not _llvm().address_of_symbol(function.name):
                raise UntranslatableError(f"the C library's {function.name} cannot be found")
        self._engine.add_module(parsed)
        self._engine.finalize_object()
        self._addresses |= {function: self._engine.get_function_address(name) for name, function in functions.items()}
        self._engine.remove_module(parsed)  # The code stays.


@cache
def library(machine: Machine) -> Library:
    return Library(machine)
