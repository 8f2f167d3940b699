"""Expressions in ONNX operators, with known shapes. Building one simplifies it.

Attributes are named as in opset 9. A broadcast stays an `Expand` at the top of its expression, so that
elementwise operators can look through it and it is computed only where something needs every element.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32)
Operand: TypeAlias = "Value | float"
Key = TypeVar("Key")
_serials = itertools.count()  # A value is made after its inputs, so sorting by serial gives an order to compute in.


class UntranslatableError(Exception):
    """The function does something that a fixed ONNX graph cannot, or should not, do."""


class Value:
    """The result of operator `op`. The leaves are "Input" and "Constant", which hold an `array`."""

    __slots__ = ("array", "attributes", "dtype", "inputs", "op", "serial", "shape")
    array: np.ndarray

    def __init__(
        self, op: str, inputs: Iterable["Value"], shape: Iterable[int], dtype: DTypeLike, **attributes: Any
    ) -> None:
        self.op, self.inputs, self.attributes = op, tuple(inputs), attributes
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self.serial = next(_serials)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def compact(self) -> "Value":
        """This value before broadcasting."""
        return self.inputs[0] if self.op == "Expand" else self

    @property
    def is_constant(self) -> bool:
        return self.compact.op == "Constant"

    def is_all(self, number: float) -> bool:
        return self.is_constant and bool((self.compact.array == number).all())

    def __add__(self, other: Operand) -> "Value":
        return binary("Add", self, other)

    def __sub__(self, other: Operand) -> "Value":
        return binary("Sub", self, other)

    def __rsub__(self, other: Operand) -> "Value":
        return binary("Sub", other, self)

    def __mul__(self, other: Operand) -> "Value":
        return binary("Mul", self, other)

    def __truediv__(self, other: Operand) -> "Value":
        return binary("Div", floating(self), other)

    def __neg__(self) -> "Value":
        return self.inputs[0] if self.op == "Neg" else unary("Neg", self)

    def __invert__(self) -> "Value":
        return self.inputs[0] if self.op == "Not" else unary("Not", cast(self, BOOL))

    def __lt__(self, other: Operand) -> "Value":
        return compare("Less", self, other)

    def __gt__(self, other: Operand) -> "Value":
        return compare("Greater", self, other)

    __radd__, __rmul__ = __add__, __mul__


def leaf(op: str, array: np.ndarray) -> Value:
    value = Value(op if array.size else "Constant", (), array.shape, array.dtype)
    value.array = array
    return value


def constant(data: Any, dtype: DTypeLike | None = None) -> Value:
    """A copy of `data`, stored without the axes along which it repeats."""
    array = compact = np.asarray(data, dtype)
    for axis in range(array.ndim if array.size else 0):
        first, second = (compact[(slice(None),) * axis + (slice(i, i + 1),)] for i in (0, 1))
        if (first == second).all() and (first == compact).all():  # the first test is quick, and most fail it
            compact = first
    while compact.shape[:1] == (1,):
        compact = compact[0]
    return expand(leaf("Constant", np.array(compact)), array.shape)


def contents(value: Value) -> np.ndarray:
    """The elements of a constant."""
    return np.broadcast_to(value.compact.array, value.shape)


def zeros(shape: Sequence[int], dtype: DTypeLike) -> Value:
    return expand(constant(0, dtype), shape)


def expand(x: Value, shape: Sequence[int]) -> Value:
    if x.shape == tuple(shape):
        return x
    if 0 in shape:
        return leaf("Constant", np.empty(shape, x.dtype))
    return Value("Expand", [x.compact], shape, x.dtype)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    if x.shape == tuple(shape):
        return x
    if x.is_constant:
        return constant(contents(x).reshape(shape))
    if x.op == "Reshape" or (x.op == "Expand" and x.compact.size == x.size):
        return reshape(x.inputs[0], shape)
    if x.op == "Expand" and x.compact.size == 1:
        return expand(reshape(x.compact, ()), shape)
    if x.op == "Expand" and [n for n in x.shape if n != 1] == [n for n in shape if n != 1]:
        # Only axes of length 1 come or go, so the broadcast can stay on top.
        padded = (1,) * (x.rank - x.compact.rank) + x.compact.shape
        sizes = (size for size, full in zip(padded, x.shape, strict=True) if full != 1)
        return expand(reshape(x.compact, [1 if full == 1 else next(sizes) for full in shape]), shape)
    return Value("Reshape", [x], shape, x.dtype)


def fit(x: Value, shape: Sequence[int], dtype: DTypeLike) -> Value:
    """`x` converted, and reshaped or broadcast, as the number of elements demands."""
    x = cast(x, dtype)
    return reshape(x, shape) if x.size == math.prod(shape) else expand(x, shape)


def resized(shape: Sequence[int], axis: int, length: int) -> tuple[int, ...]:
    return tuple(length if i == axis % len(shape) else size for i, size in enumerate(shape))


def transpose(x: Value, order: Iterable[int]) -> Value:
    perm = tuple(axis % x.rank for axis in order)
    shape = [x.shape[axis] for axis in perm]
    moved = [axis for axis in perm if x.shape[axis] != 1]
    if moved == sorted(moved):
        return reshape(x, shape)
    if x.is_constant:
        return constant(contents(x).transpose(perm))
    if x.op == "Transpose":
        return transpose(x.inputs[0], [x.attributes["perm"][axis] for axis in perm])
    return Value("Transpose", [x], shape, x.dtype, perm=perm)


def narrow(x: Value, axis: int, start: int, stop: int) -> Value:
    """A slice along `axis`. It looks through a Concat or a Reshape where it can."""
    axis %= x.rank
    shape = resized(x.shape, axis, stop - start)
    if shape == x.shape:
        return x
    if x.is_constant:
        return constant(contents(x).take(range(start, stop), axis))
    if stop == start:
        return zeros(shape, x.dtype)
    if x.op == "Concat" and x.attributes["axis"] == axis:
        offset = 0
        for part in x.inputs:
            if offset <= start and stop <= offset + part.shape[axis]:
                return narrow(part, axis, start - offset, stop - offset)
            offset += part.shape[axis]
    if x.op == "Reshape" and (source := x.inputs[0]).rank > axis and source.shape[:axis] == x.shape[:axis]:
        stride, remainder = divmod(source.shape[axis], x.shape[axis])
        if not remainder:
            return reshape(narrow(source, axis, start * stride, stop * stride), shape)
    return Value("Slice", [x], shape, x.dtype, starts=(start,), ends=(stop,), axes=(axis,))


def concat(parts: Sequence[Value], axis: int = 0) -> Value:
    parts = promote(*([part for part in parts if part.size] or parts[:1]))
    if len(parts) == 1:
        return parts[0]
    axis %= parts[0].rank
    shape = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return Value("Concat", parts, shape, parts[0].dtype, axis=axis)


def take(x: Value, axis: int, index: Value) -> Value:
    """`numpy.take`."""
    axis %= x.rank
    shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
    if index.is_constant:
        chosen = contents(index).ravel() % x.shape[axis]
        if (np.diff(chosen) == 1).all():
            return reshape(narrow(x, axis, int(chosen[0]), int(chosen[-1]) + 1), shape)
    return Value("Gather", [x, cast(index, INT)], shape, x.dtype, axis=axis)


def cast(x: Value, dtype: DTypeLike) -> Value:
    if x.dtype == dtype:
        return x
    if x.is_constant:
        return expand(constant(x.compact.array.astype(dtype)), x.shape)
    if x.op == "Cast" and x.inputs[0].dtype == BOOL:
        return cast(x.inputs[0], dtype)
    return elementwise("Cast", [x], dtype)


def floating(x: Value) -> Value:
    return x if x.dtype.kind == "f" else cast(x, FLOAT)


def promote(*operands: Operand) -> list[Value]:
    """The operands in one type, chosen as PyTorch does: a Python number never widens a tensor."""
    types = [x.dtype for x in operands if isinstance(x, Value)]
    floats = [dtype for dtype in types if dtype.kind == "f"]
    dtype = np.result_type(*(floats or types))
    if not floats and any(isinstance(x, float) for x in operands):
        dtype = FLOAT
    elif dtype == BOOL and any(type(x) is int for x in operands):
        dtype = INT
    return [cast(x, dtype) if isinstance(x, Value) else constant(x, dtype) for x in operands]


def elementwise(op: str, operands: Sequence[Value], dtype: DTypeLike, **attributes: Any) -> Value:
    inputs = [x.compact for x in operands]
    result = Value(op, inputs, np.broadcast_shapes(*(x.shape for x in inputs)), dtype, **attributes)
    return expand(result, np.broadcast_shapes(*(x.shape for x in operands)))


def unary(op: str, x: Value, **attributes: Any) -> Value:
    return elementwise(op, [x], x.dtype, **attributes)


_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "And": 1, "Or": 0, "Min": math.inf, "Max": -math.inf}
_ON_BOOLS = {"Add": "Or", "Max": "Or", "Mul": "And", "Min": "And"}


def binary(op: str, left: Operand, right: Operand) -> Value:
    a, b = promote(left, right)
    if a.dtype == BOOL:
        op = _ON_BOOLS.get(op, op)
    shape = np.broadcast_shapes(a.shape, b.shape)
    if op in _NEUTRAL and b.is_all(_NEUTRAL[op]):
        return expand(a, shape)
    if op in _NEUTRAL and op not in ("Sub", "Div") and a.is_all(_NEUTRAL[op]):
        return expand(b, shape)
    if op in ("Add", "Sub") and b.op == "Neg":
        return binary("Sub" if op == "Add" else "Add", a, b.inputs[0])
    return elementwise(op, [a, b], a.dtype)


def compare(op: str, left: Operand, right: Operand) -> Value:
    operands = [cast(x, INT) if x.dtype.itemsize == 1 else x for x in promote(left, right)]
    return elementwise(op, operands, BOOL)


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    a, b = promote(chosen, otherwise)
    if condition.is_all(True) or condition.is_all(False):
        shape = np.broadcast_shapes(condition.shape, a.shape, b.shape)
        return expand(a if condition.is_all(True) else b, shape)
    if a.dtype == BOOL:
        return condition * a + ~condition * b
    if condition.op == "Not":
        condition, a, b = ~condition, b, a
    return elementwise("Where", [condition, a, b], a.dtype)


def reduce(op: str, x: Value, axes: int | Sequence[int] | None, keep: bool = True) -> Value:
    """Reduce over `axes`, or over all axes if none is given."""
    listed = [axes] if isinstance(axes, int) else axes or range(x.rank)
    reduced = tuple(sorted(axis % x.rank for axis in listed)) if x.rank else ()
    shape = [1 if i in reduced else size for i, size in enumerate(x.shape) if keep or i not in reduced]
    if math.prod(shape) == x.size:
        return reshape(x, shape)
    return Value(op, [x], shape, x.dtype, axes=reduced, keepdims=int(keep))


def ordered(results: Iterable[Value]) -> list[Value]:
    """Everything that `results` depend on, each value after its inputs."""
    seen, waiting = set(), list(results)
    while waiting:
        if (value := waiting.pop()) not in seen:
            seen.add(value)
            waiting += value.inputs
    return sorted(seen, key=lambda value: value.serial)


def rewrite(results: Mapping[Key, Value], replace: Callable[[Value], Value]) -> dict[Key, Value]:
    """The same expressions with `replace` applied to every value, inputs first."""
    new: dict[Value, Value] = {}
    for old in ordered(results.values()):
        inputs = tuple(new[x] for x in old.inputs)
        same = inputs == old.inputs
        new[old] = replace(old if same else Value(old.op, inputs, old.shape, old.dtype, **old.attributes))
    return {name: new[value] for name, value in results.items()}
