"""The elementwise operators, on vectors. Infinities and NaN give what they give in PyTorch.

The common functions of float32 are series, good to a few units in the last place, because the C library's take one
number at a time. Everything else calls that library.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from gearstick.compiler.native.code import Operand, Register, Vector, element_type
from gearstick.compiler.values import BOOL, FLOAT, UntranslatableError

_INT32 = np.dtype(np.int32)
_MANTISSA_BITS = 23
# Adding this to a small float32 rounds it to a whole number, which its lowest bits then hold.
_ROUNDER = 1.5 * 2**_MANTISSA_BITS
# ln 2 in two parts, of which the first times a small whole number is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH


def lowest(dtype: np.dtype) -> float:
    return -math.inf if dtype.kind == "f" else np.iinfo(dtype).min


def highest(dtype: np.dtype) -> float:
    return math.inf if dtype.kind == "f" else np.iinfo(dtype).max


def cast(x: Vector, dtype: np.dtype) -> Vector:
    kinds, widens = x.dtype.kind + dtype.kind, dtype.itemsize > x.dtype.itemsize
    if element_type(x.dtype) == element_type(dtype):
        return Vector(x.code, x.name, dtype, x.lanes)
    if dtype == BOOL:
        return ~x.equals(0)
    if x.dtype == BOOL:
        return x.where(x.code.constant([1] * x.lanes, dtype), 0)
    if kinds == "ff":
        return x.converted("fpext" if widens else "fptrunc", dtype)
    if dtype.kind == "f":
        return x.converted("sitofp" if x.dtype.kind == "i" else "uitofp", dtype)
    if x.dtype.kind == "f":
        return cast(x.converted("fptosi", np.dtype(np.int64)).frozen(), dtype)
    return x.converted(("sext" if x.dtype.kind == "i" else "zext") if widens else "trunc", dtype)


def _at_least(x: Vector, bound: Operand) -> Vector:
    return (x < bound).where(x.like(bound), x)


def _at_most(x: Vector, bound: Operand) -> Vector:
    return (x > bound).where(x.like(bound), x)


def _maximum(a: Vector, b: Vector) -> Vector:
    return b.equals(b).where(_at_least(a, b), b) if a.dtype.kind == "f" else _at_least(a, b)


def _minimum(a: Vector, b: Vector) -> Vector:
    return b.equals(b).where(_at_most(a, b), b) if a.dtype.kind == "f" else _at_most(a, b)


def _offset(index: Vector, length: Vector, stride: Vector) -> Vector:
    """Of an index that may count from the end. Whatever it is, the result lies within the axis."""
    index = (index < 0).where(index + length, index)
    return _at_most(_at_least(index, 0), length - 1) * stride


def _divide(a: Vector, b: Vector) -> Vector:
    if a.dtype.kind == "f":
        return a / b
    # The processor would end the process for a divisor of 0, and may for -1.
    if a.dtype.kind != "i":
        return a.instruction("udiv", _at_least(b, 1))
    quotient = a.instruction("sdiv", (b.equals(0) | b.equals(-1)).where(b.like(1), b))
    return b.equals(-1).where(-a, quotient)


def _remainder(a: Vector, b: Vector) -> Vector:
    """With the sign of `b`, as in Python."""
    rest = _from_c("fmod", a, b) if a.dtype.kind == "f" else a - _divide(a, b) * b
    return (~rest.equals(0) & ((rest < 0) ^ (b < 0))).where(rest + b, rest)


def _round(x: Vector) -> Vector:
    whole = 2.0 ** np.finfo(x.dtype).nmant  # from which on every float is a whole number
    return (abs(x) < whole).where((abs(x) + whole - whole).intrinsic("copysign", x), x)


def _floor(x: Vector) -> Vector:
    return _round(x) - cast(_round(x) > x, x.dtype)


def _from_c(function: str, *inputs: Vector) -> Vector:
    result = inputs[0]
    if result.dtype.kind != "f":
        raise UntranslatableError(f"{function} of whole numbers has no native form")
    element, name = element_type(result.dtype), function + "f" * (result.dtype == FLOAT)
    for i in range(result.lanes):
        result = result.with_lane(i, Register(element, result.code.call(element, name, *(x.lane(i) for x in inputs))))
    return result


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """The constant term comes first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.times_plus(x, coefficient)
    return result


def _split_exp(x: Vector, power: int = 0) -> tuple[Vector, Vector]:
    """(s, q) for which exp(x) · 2^power = s (1 + q), where s is a power of two and q is small."""
    rounded = x.times_plus(1 / math.log(2), _ROUNDER)
    k = rounded - _ROUNDER
    rest = k.times_plus(-_LN2_LOW, k.times_plus(-_LN2_HIGH, x))
    exponent = (rounded.converted("bitcast", _INT32) + (127 + power)).instruction("shl", _MANTISSA_BITS)
    return exponent.converted("bitcast", FLOAT), rest * _polynomial(rest, [1 / math.factorial(n) for n in range(1, 8)])


def _exp(x: Vector) -> Vector:
    if x.dtype != FLOAT:
        return _from_c("exp", x)
    # At these bounds half of the scale is 0, and the largest power of two; doubling that overflows as it should.
    half, small = _split_exp(_at_most(_at_least(x, -87.5), 88.9), power=-1)
    return half * small.times_plus(2, 2)


def _expm1_within_range(x: Vector) -> Vector:
    scale, small = _split_exp(x)
    return scale.times_plus(small, scale - 1)


def _expm1(x: Vector) -> Vector:
    """Only for Elu, which uses it below 0."""
    return _expm1_within_range(_at_most(_at_least(x, -20), 0)) if x.dtype == FLOAT else _from_c("expm1", x)


def _tanh(x: Vector) -> Vector:
    if x.dtype != FLOAT:
        return _from_c("tanh", x)
    growth = _expm1_within_range(_at_most(_at_least(x + x, -20), 20))
    return growth / (growth + 2)


def _log_of_ratio(z: Vector, terms: int) -> Vector:
    """log((1 + z) / (1 - z)), for a small z."""
    return z * _polynomial(z * z, [2 / (2 * n + 1) for n in range(terms)])


def _log(x: Vector) -> Vector:
    if x.dtype != FLOAT:
        return _from_c("log", x)
    # x = m · 2^e, with m between √½ and √2.
    bits = x.converted("bitcast", _INT32)
    e = (bits - int(np.float32(0.5**0.5).view(np.int32))).instruction("ashr", _MANTISSA_BITS)
    m = (bits - e.instruction("shl", _MANTISSA_BITS)).converted("bitcast", FLOAT)
    result = cast(e, FLOAT).times_plus(math.log(2), _log_of_ratio((m - 1) / (m + 1), terms=5))
    result = (x > 0).where(result, x.equals(0).where(x.like(-math.inf), math.nan))
    return x.equals(math.inf).where(x, result)


def _softplus(x: Vector) -> Vector:
    small = _exp(-abs(x))
    log1p = _log_of_ratio(small / (small + 2), terms=7) if x.dtype == FLOAT else _from_c("log1p", small)
    return _at_least(x, 0) + log1p


@cache
def _log_erfc_series() -> list[float]:
    """log(1 - erf(1 + u)) for u from 0 to 3, fitted best where an error would matter most to erf."""
    u = np.linspace(0, 3, 200)
    tail = np.array([math.erfc(1 + each) for each in u])
    return np.polynomial.polynomial.polyfit(u, np.log(tail), 6, w=tail).tolist()


def _erf(x: Vector) -> Vector:
    if x.dtype != FLOAT:
        return _from_c("erf", x)
    taylor = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(11)]
    tail = _exp(_polynomial(_at_most(abs(x), 4) - 1, _log_erfc_series()))  # From 4 on, erf rounds to 1.
    return (abs(x) < 1).where(x * _polynomial(x * x, taylor), (x.like(1) - tail).intrinsic("copysign", x))


_RELATIONS = {"Equal": "eq", "Less": "lt", "Greater": "gt", "LessOrEqual": "le", "GreaterOrEqual": "ge"}
_DEAR: dict[str, Callable[..., Vector]] = {
    "Div": _divide,
    "Mod": _remainder,
    "Reciprocal": lambda x: x.like(1) / x,
    "Sqrt": lambda x: x.intrinsic("sqrt"),
    "Exp": _exp,
    "Expm1": _expm1,
    "Log": _log,
    "Tanh": _tanh,
    "Sigmoid": lambda x: x.like(1) / (_exp(-x) + 1),
    "Softplus": _softplus,
    "Erf": _erf,
    "Offset": _offset,
    **{op: partial(_from_c, op.lower()) for op in ("Pow", "Sin", "Cos", "Atanh")},
}
OPERATORS: dict[str, Callable[..., Vector]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Abs": abs,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "Not": operator.invert,
    "Max": _maximum,
    "Min": _minimum,
    "AtLeast": _at_least,
    "AtMost": _at_most,
    "Relu": lambda x: _at_least(x, 0),
    "Leak": lambda x, slope: (x > 0).where(x, x * slope),
    "Sign": lambda x: cast(x > 0, x.dtype) - cast(x < 0, x.dtype),
    "Round": _round,
    "Floor": _floor,
    "Ceil": lambda x: -_floor(-x),
    "IsNaN": lambda x: ~x.equals(x),
    "Where": Vector.where,
    "Cast": cast,
    **{op: partial(lambda relation, a, b: a.compare(relation, b), relation) for op, relation in _RELATIONS.items()},
    **_DEAR,
}
# Worth storing rather than computing twice.
DEAR = frozenset([*_DEAR, "At"])
