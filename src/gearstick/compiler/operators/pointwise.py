"""Operators that treat each element alone."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from gearstick.compiler.values import (
    BOOL,
    Operand,
    UntranslatableError,
    Value,
    binary,
    cast,
    compare,
    concat,
    constant,
    elementwise,
    floating,
    narrow,
    promote,
    unary,
    where,
)

# GELU's approximation of the normal distribution (Hendrycks and Gimpel 2016), with its tanh written as a sigmoid.
_GELU_SLOPE, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


def real(op: str, x: Value) -> Value:
    return unary(op, floating(x))


exp, log, sqrt, sigmoid, tanh = (partial(real, op) for op in ("Exp", "Log", "Sqrt", "Sigmoid", "Tanh"))
absolute, equal = partial(unary, "Abs"), partial(compare, "Equal")


def clamp(x: Value, low: "Operand | None" = None, high: "Operand | None" = None) -> Value:
    if isinstance(low, Value) or isinstance(high, Value) or x.dtype.kind != "f":
        x = x if low is None else binary("Max", x, low)
        return x if high is None else binary("Min", x, high)
    # Infinite bounds are stated, since Clip's default ones are finite.
    return unary("Clip", x, min=-math.inf if low is None else float(low), max=math.inf if high is None else float(high))


def log1p(x: Value) -> Value:
    # The second term is what rounding took from 1 + x, which matters only near 0.
    small = clamp(floating(x), -0.5, 1.0)
    return log(x + 1) + (small - (small + 1 - 1)) / (small + 1)


def power(x: Operand, exponent: Operand) -> Value:
    if not isinstance(x, Value) or isinstance(exponent, Value):
        return binary("Pow", x, exponent)
    if exponent < 0 and -exponent in (0.5, 1, 2, 3):
        return real("Reciprocal", power(x, -exponent))
    if exponent in (0, 1, 2, 3, 4):
        return math.prod([x] * int(exponent), start=constant(1, x.dtype))
    return sqrt(x) if exponent == 0.5 else binary("Pow", x, exponent)


def _rounded(op: str, x: Value) -> Value:
    return unary(op, x) if x.dtype.kind == "f" else x


def _divide(left: Operand, right: Operand, rounding_mode: str | None = None) -> Value:
    a, b = promote(left, right)
    if rounding_mode is None:
        return a / b
    if rounding_mode == "floor" and a.dtype.kind != "f":
        return binary("Div", a - binary("Mod", a, b), b)
    raise UntranslatableError("it rounds a quotient")


def _logic(op: str, a: Operand, b: Operand) -> Value:
    return binary(op, *(cast(x, BOOL) for x in promote(a, b)))


def _bitwise(op: str, *operands: Operand) -> Value:
    values = promote(*operands)
    if values[0].dtype != BOOL:
        raise UntranslatableError("it works on the bits of integers")
    return ~values[0] if op == "Not" else binary(op, *values)


def _lerp(start: Value, end: Value, weight: Operand) -> Value:
    # As in PyTorch, start from the nearer end, so that a weight of 1 copies exactly.
    if isinstance(weight, Value) or weight < 0.5:
        return start + (end - start) * weight
    return end - (end - start) * (1 - weight)


def _softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    smooth = unary("Softplus", x * beta) / beta
    return smooth if threshold >= 20 else where(x * beta > threshold, x, smooth)  # equal in float32 beyond 20


def _softplus_backward(grad: Value, x: Value, beta: float, threshold: float) -> Value:
    smooth = grad * sigmoid(x * beta)
    return smooth if threshold >= 20 else where(x * beta > threshold, grad, smooth)


def _elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    return unary("Elu", x * input_scale, alpha=float(alpha * input_scale)) * (scale / input_scale)


def _elu_backward(grad: Value, alpha: float, scale: float, input_scale: float, is_result: bool, x: Value) -> Value:
    below = x + alpha * scale if is_result else exp(x * input_scale) * (alpha * scale)
    return grad * where(x > 0, scale, below * input_scale)


def _silu_backward(grad: Value, x: Value) -> Value:
    gate = sigmoid(x)
    return grad * (gate + x * gate * (1 - gate))


def _normal_cdf(x: Value, approximate: str) -> Value:
    if approximate == "tanh":
        return sigmoid((x + _GELU_CUBIC * x * x * x) * _GELU_SLOPE)
    return (real("Erf", x * 0.5**0.5) + 1) * 0.5


def _gelu_backward(grad: Value, x: Value, approximate: str = "none") -> Value:
    cdf = _normal_cdf(x, approximate)
    if approximate == "tanh":
        density = cdf * (1 - cdf) * (1 + 3 * _GELU_CUBIC * x * x) * _GELU_SLOPE
    else:
        density = exp(x * x * -0.5) * (2 * math.pi) ** -0.5
    return grad * (cdf + x * density)


def _mish_backward(grad: Value, x: Value) -> Value:
    gate = tanh(_softplus(x))
    return grad * (gate + x * sigmoid(x) * (1 - gate * gate))


def _halves(x: Value, dim: int) -> tuple[Value, Value]:
    return narrow(x, dim, 0, x.shape[dim] // 2), narrow(x, dim, x.shape[dim] // 2, x.shape[dim])


def _glu(x: Value, dim: int = -1) -> Value:
    value, gate = _halves(x, dim)
    return value * sigmoid(gate)


def _glu_backward(grad: Value, x: Value, dim: int) -> Value:
    value, gate = _halves(x, dim)
    gate = sigmoid(gate)
    return concat([grad * gate, grad * value * gate * (1 - gate)], dim)


def _hardsigmoid(x: Value) -> Value:
    return clamp(x + 3, 0, 6) / 6


def _between(x: Value, low: float, high: float, grad: Value) -> Value:
    return where((x > low) * (x < high), grad, 0.0)


def _nan_to_num(x: Value, nan: float | None = None, high: float | None = None, low: float | None = None) -> Value:
    largest = 3.4028234663852886e38
    x = where(equal(x, math.inf), largest if high is None else high, x)
    x = where(equal(x, -math.inf), -largest if low is None else low, x)
    return where(elementwise("IsNaN", [x], BOOL), nan or 0.0, x)


def _logaddexp(a: Value, b: Value) -> Value:
    gap = where(equal(a, b), 0.0, absolute(a - b))  # equal infinities have no gap
    return binary("Max", a, b) + unary("Softplus", -gap)


RULES: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, alpha=1: binary("Add", a, b if alpha == 1 else b * alpha),
    "sub": lambda a, b, alpha=1: binary("Sub", a, b if alpha == 1 else b * alpha),
    "rsub": lambda a, b, alpha=1: binary("Sub", b, a if alpha == 1 else a * alpha),
    "mul": partial(binary, "Mul"),
    "div": _divide,
    "floor_divide": partial(_divide, rounding_mode="floor"),
    "remainder": partial(binary, "Mod"),
    "neg": lambda x: -x,
    "abs": absolute,
    "sign": partial(unary, "Sign"),
    "sgn": partial(unary, "Sign"),
    "reciprocal": partial(real, "Reciprocal"),
    "pow": power,
    "sqrt": sqrt,
    "rsqrt": lambda x: power(x, -0.5),
    "exp": exp,
    "expm1": lambda x: tanh(x * 0.5) * (exp(x) + 1),
    "log": log,
    "log1p": log1p,
    "logaddexp": _logaddexp,
    "sin": partial(real, "Sin"),
    "cos": partial(real, "Cos"),
    "erf": partial(real, "Erf"),
    "atanh": partial(real, "Atanh"),
    "round": partial(_rounded, "Round"),
    "floor": partial(_rounded, "Floor"),
    "ceil": partial(_rounded, "Ceil"),
    "lerp": _lerp,
    "addcmul": lambda x, a, b, value=1: x + a * value * b,
    "addcdiv": lambda x, a, b, value=1: x + a * value / b,
    "minimum": partial(binary, "Min"),
    "maximum": partial(binary, "Max"),
    "clamp": clamp,
    "clamp_min": clamp,
    "clamp_max": lambda x, high: clamp(x, None, high),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "nan_to_num": _nan_to_num,
    "eq": equal,
    "ne": lambda a, b: ~equal(a, b),
    "lt": partial(compare, "Less"),
    "le": partial(compare, "LessOrEqual"),
    "gt": partial(compare, "Greater"),
    "ge": partial(compare, "GreaterOrEqual"),
    "isnan": lambda x: elementwise("IsNaN", [floating(x)], BOOL),
    "isinf": lambda x: equal(absolute(x), math.inf),
    "logical_not": lambda x: ~x,
    **{f"logical_{op.lower()}": partial(_logic, op) for op in ("And", "Or", "Xor")},
    **{f"bitwise_{op.lower()}": partial(_bitwise, op) for op in ("And", "Or", "Xor", "Not")},
    "tanh": tanh,
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "sigmoid": sigmoid,
    "sigmoid_backward": lambda grad, y: grad * (1 - y) * y,
    "silu": lambda x: x * sigmoid(x),
    "silu_backward": _silu_backward,
    "gelu": lambda x, approximate="none": x * _normal_cdf(x, approximate),
    "gelu_backward": _gelu_backward,
    "glu": _glu,
    "glu_backward": _glu_backward,
    "mish": lambda x: x * tanh(_softplus(x)),
    "mish_backward": _mish_backward,
    "hardtanh": lambda x, low=-1, high=1: clamp(x, low, high),
    "hardtanh_backward": lambda grad, x, low, high: _between(x, low, high, grad),
    "hardsigmoid": _hardsigmoid,
    "hardsigmoid_backward": lambda grad, x: _between(x, -3, 3, grad / 6),
    "hardswish": lambda x: x * _hardsigmoid(x),
    "hardswish_backward": lambda grad, x: grad * _hardsigmoid(x) + _between(x, -3, 3, grad * x / 6),
    "_prelu_kernel": lambda x, slope: where(x > 0, x, x * slope),
    "_prelu_kernel_backward": lambda grad, x, slope: (where(x > 0, grad, grad * slope), where(x > 0, 0.0, grad * x)),
    "relu": lambda x: unary("Relu", x) if x.dtype.kind == "f" else clamp(x, 0),
    "threshold_backward": lambda grad, x, threshold: where(compare("LessOrEqual", x, threshold), 0.0, grad),
    "leaky_relu": lambda x, slope=0.01: unary("LeakyRelu", x, alpha=float(slope)),
    "leaky_relu_backward": lambda grad, x, slope, is_result: where(x > 0, grad, grad * slope),
    "elu": _elu,
    "elu_backward": _elu_backward,
    "softplus": _softplus,
    "softplus_backward": _softplus_backward,
    "log_sigmoid_forward": lambda x: (-_softplus(-x), exp(-absolute(x))),
    "log_sigmoid_backward": lambda grad, x, buffer: grad * sigmoid(-x),
}
