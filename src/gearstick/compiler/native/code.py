"""Writes one function in LLVM's assembly language, with vectors that behave like arrays."""

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gearstick.compiler.values import BOOL, UntranslatableError

Operand: TypeAlias = "Vector | float"
_ELEMENTS = {"b1": "i1", "u1": "i8", "i1": "i8", "i2": "i16", "i4": "i32", "i8": "i64", "f4": "float", "f8": "double"}


def element_type(dtype: np.dtype) -> str:
    try:
        return _ELEMENTS[f"{dtype.kind}{dtype.itemsize}"]
    except KeyError:
        raise UntranslatableError(f"{dtype} has no native form") from None


class Register(NamedTuple):
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class Code:
    """A function of one argument: the address of a list of 64-bit numbers."""

    def __init__(self) -> None:
        self.declarations: set[str] = set()
        self._lines, self._block = ["start:"], "start"
        self._known: dict[str, str] = {}  # what this block has already computed
        self._arguments = 0

    def body(self) -> str:
        return "\n".join([*self._lines, "ret void"])

    def compute(self, instruction: str) -> str:
        """The name of its result. A block must not load from an address after storing to it."""
        if instruction not in self._known:
            self._known[instruction] = f"%t{len(self._lines)}"
            self._lines.append(f"{self._known[instruction]} = {instruction}")
        return self._known[instruction]

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def call(self, result: str, function: str, *arguments: Register) -> str:
        self.declarations.add(f"declare {result} @{function}({', '.join(x.type for x in arguments)})")
        return self.compute(f"call {result} @{function}({', '.join(map(str, arguments))})")

    def next_argument(self, kind: str) -> str:
        self._arguments += 1
        return self.compute(f"load {kind}, ptr {self.moved('%arguments', 8 * (self._arguments - 1))}")

    def moved(self, pointer: str, distance: int | str) -> str:
        """By so many bytes."""
        return self.compute(f"getelementptr i8, ptr {pointer}, i64 {distance}") if distance else pointer

    def times(self, number: int | str, factor: int | str) -> int | str:
        if isinstance(number, int) and isinstance(factor, int):
            return number * factor
        if 0 in (number, factor):
            return 0
        return number if factor == 1 else self.compute(f"mul i64 {number}, {factor}")

    def repeat(self, count: str, carried: Sequence[Register], body: Callable[[list[str]], list[str]]) -> list[str]:
        """Run `body` `count` times, and at least once. It maps the `carried` values to their next ones."""
        label, before = f"loop{len(self._lines)}", self._block
        self.do(f"br label %{label}")
        self._start(label)
        carried = [Register("i64", count), *carried]
        place, names = len(self._lines), [f"%{label}.{i}" for i in range(len(carried))]
        self._lines += [""] * len(carried)
        results = body(names[1:])
        left = self.compute(f"sub i64 {names[0]}, 1")
        for i, (first, later) in enumerate(zip(carried, [left, *results], strict=True)):
            sources = f"[{first.name}, %{before}], [{later}, %{self._block}]"
            self._lines[place + i] = f"{names[i]} = phi {first.type} {sources}"
        self.do(f"br i1 {self.compute(f'icmp ne i64 {left}, 0')}, label %{label}, label %{label}.end")
        self._start(f"{label}.end")
        return results

    def _start(self, label: str) -> None:
        self.do(f"{label}:")
        self._block, self._known = label, {}

    def constant(self, numbers: Sequence[float], dtype: np.dtype) -> "Vector":
        element = element_type(dtype)
        if dtype.kind == "f":  # LLVM takes the bits of the equal double
            texts = [f"0x{struct.pack('>d', dtype.type(number)).hex()}" for number in numbers]
        else:
            texts = [str(int(number)) for number in numbers]
        return Vector(self, f"<{', '.join(f'{element} {text}' for text in texts)}>", dtype, len(numbers))

    def load(self, pointer: str, dtype: np.dtype, lanes: int) -> "Vector":
        if dtype == BOOL:
            return ~self.load(pointer, np.dtype(np.uint8), lanes).equals(0)
        instruction = f"load <{lanes} x {element_type(dtype)}>, ptr {pointer}, align {dtype.itemsize}"
        return Vector(self, self.compute(instruction), dtype, lanes)

    def store(self, pointer: str, vector: "Vector") -> None:
        if vector.dtype == BOOL:
            vector = vector.converted("zext", np.dtype(np.uint8))
        self.do(f"store {vector}, ptr {pointer}, align {vector.dtype.itemsize}")


class Vector:
    """Its operators write instructions. They round exactly as NumPy's do."""

    __slots__ = ("code", "dtype", "lanes", "name", "type")

    def __init__(self, code: Code, name: str, dtype: np.dtype, lanes: int) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes
        self.type = f"<{lanes} x {element_type(dtype)}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def register(self) -> Register:
        return Register(self.type, self.name)

    def named(self, name: str) -> "Vector":
        return Vector(self.code, name, self.dtype, self.lanes)

    def like(self, x: Operand) -> "Vector":
        return x if isinstance(x, Vector) else self.code.constant([x] * self.lanes, self.dtype)

    def _result(self, instruction: str, dtype: np.dtype | None = None, lanes: int | None = None) -> "Vector":
        return Vector(self.code, self.code.compute(instruction), dtype or self.dtype, lanes or self.lanes)

    def instruction(self, op: str, other: Operand) -> "Vector":
        return self._result(f"{op} {self}, {self.like(other).name}")

    def intrinsic(self, name: str, *others: Operand) -> "Vector":
        """One of LLVM's own functions of floats."""
        function = f"llvm.{name}.v{self.lanes}f{8 * self.dtype.itemsize}"
        return self.named(self.code.call(self.type, function, *(self.like(x).register for x in (self, *others))))

    def converted(self, op: str, dtype: np.dtype) -> "Vector":
        return self._result(f"{op} {self} to <{self.lanes} x {element_type(dtype)}>", dtype)

    def frozen(self) -> "Vector":
        """Some fixed number, where LLVM would otherwise be free to assume anything of an undefined one."""
        return self._result(f"freeze {self}")

    def shuffled(self, lanes: Sequence[int], other: "Vector | None" = None) -> "Vector":
        """These lanes of this vector followed by `other`."""
        picks = self.code.constant(lanes, np.dtype(np.int32))
        return self._result(f"shufflevector {self}, {other or self}, {picks}", lanes=len(lanes))

    def lane(self, i: int) -> Register:
        return Register(element_type(self.dtype), self.code.compute(f"extractelement {self}, i32 {i}"))

    def with_lane(self, i: int, element: Register) -> "Vector":
        return self._result(f"insertelement {self}, {element}, i32 {i}")

    def where(self, chosen: "Vector", otherwise: Operand) -> "Vector":
        return chosen._result(f"select {self}, {chosen}, {chosen.like(otherwise)}")

    def times_plus(self, factor: Operand, term: Operand) -> "Vector":
        """Rounded once, on a processor that can."""
        return self.intrinsic("fmuladd", factor, term) if self.dtype.kind == "f" else self * factor + term

    def compare(self, relation: str, other: Operand) -> "Vector":
        if self.dtype.kind == "f":
            op = f"fcmp o{relation}"
        else:
            op = "icmp eq" if relation == "eq" else f"icmp {'s' if self.dtype.kind == 'i' else 'u'}{relation}"
        return self._result(f"{op} {self}, {self.like(other).name}", BOOL)

    def equals(self, other: Operand) -> "Vector":
        return self.compare("eq", other)

    def __lt__(self, other: Operand) -> "Vector":
        return self.compare("lt", other)

    def __gt__(self, other: Operand) -> "Vector":
        return self.compare("gt", other)

    def __add__(self, other: Operand) -> "Vector":
        return self.instruction({"f": "fadd", "b": "or"}.get(self.dtype.kind, "add"), other)

    def __sub__(self, other: Operand) -> "Vector":
        return self.instruction("fsub" if self.dtype.kind == "f" else "sub", other)

    def __mul__(self, other: Operand) -> "Vector":
        return self.instruction("fmul" if self.dtype.kind == "f" else "mul", other)

    def __truediv__(self, other: Operand) -> "Vector":
        return self.instruction("fdiv", other)

    def __and__(self, other: Operand) -> "Vector":
        return self.instruction("and", other)

    def __or__(self, other: Operand) -> "Vector":
        return self.instruction("or", other)

    def __xor__(self, other: Operand) -> "Vector":
        return self.instruction("xor", other)

    def __invert__(self) -> "Vector":
        return self ^ 1

    def __neg__(self) -> "Vector":
        return self._result(f"fneg {self}") if self.dtype.kind == "f" else self.like(0) - self

    def __abs__(self) -> "Vector":
        return self.intrinsic("fabs") if self.dtype.kind == "f" else (self < 0).where(-self, self)
