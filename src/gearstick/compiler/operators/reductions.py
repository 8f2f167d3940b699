"""Operators that combine the elements along some axes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch

from gearstick.compiler.operators.pointwise import absolute, clamp, exp, log, power, sqrt
from gearstick.compiler.values import (
    BOOL,
    FLOAT,
    INT,
    UntranslatableError,
    Value,
    binary,
    cast,
    concat,
    constant,
    expand,
    narrow,
    reduce,
    resized,
)

Axes: TypeAlias = int | Sequence[int] | None


def _accumulator(x: Value, dtype: torch.dtype | None) -> Value:
    if dtype is not None:
        return cast(x, torch.empty(0, dtype=dtype).numpy().dtype)
    return x if x.dtype.kind == "f" else cast(x, INT)


def _fold(op: str, x: Value, dim: Axes = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Value:
    return reduce(op, _accumulator(x, dtype), dim, keepdim)


def _truth(op: str, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return reduce(op, cast(cast(x, BOOL), FLOAT), dim, keepdim) > 0


def _position(op: str, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    if dim is None:
        return _position(op, Value("Reshape", [x], [x.size], x.dtype), 0)
    axis = dim % x.rank
    shape = resized(x.shape, axis, 1) if keepdim else x.shape[:axis] + x.shape[axis + 1 :]
    return Value(op, [_accumulator(x, None)], shape, INT, axis=axis, keepdims=int(keepdim))


def _extreme(which: str, x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    values = _fold(f"Reduce{which}", x, dim, keepdim)
    return values if dim is None else (values, _position(f"Arg{which}", x, dim, keepdim))


def _variance(x: Value, dim: Axes = None, correction: float | None = None, keepdim: bool = False) -> Value:
    centred = x - reduce("ReduceMean", x, dim)
    squares = reduce("ReduceSum", centred * centred, dim, keepdim)
    return squares / (x.size // squares.size - (1 if correction is None else correction))


def _norm(x: Value, order: float = 2, dim: Axes = None, keepdim: bool = False, dtype: None = None) -> Value:
    if order == math.inf:
        return reduce("ReduceMax", absolute(x), dim, keepdim)
    if order <= 0:
        raise UntranslatableError(f"it takes a norm of order {order}")
    return power(reduce("ReduceSum", power(x if order == 2 else absolute(x), order), dim, keepdim), 1 / order)


def _logsumexp(x: Value, dim: Axes, keepdim: bool = False) -> Value:
    def peak(keep: bool) -> Value:
        return clamp(reduce("ReduceMax", x, dim, keep), -3e38, 3e38)  # finite, even for a row of infinities

    return log(reduce("ReduceSum", exp(x - peak(True)), dim, keepdim)) + peak(keepdim)


def softmax(op: str, x: Value, dim: int, half_to_float: bool = False) -> Value:
    return Value(op, [x], x.shape, x.dtype, axis=dim % x.rank)


def _cumsum(x: Value, dim: int, dtype: torch.dtype | None = None) -> Value:
    x = _accumulator(x, dtype)
    return Value("CumSum", [x, constant(dim % x.rank, INT)], x.shape, x.dtype)


def scan(op: str, neutral: int, x: Value, dim: int, dtype: torch.dtype | None = None) -> Value:
    """Running sums or products, by doubling the reach at each round."""
    x, length, reach = _accumulator(x, dtype), x.shape[dim], 1
    while reach < length:
        padding = expand(constant(neutral, x.dtype), resized(x.shape, dim, reach))
        x = binary(op, x, concat([padding, narrow(x, dim, 0, length - reach)], dim))
        reach *= 2
    return x


RULES: dict[str, Callable[..., Any]] = {
    "sum": partial(_fold, "ReduceSum"),
    "mean": partial(_fold, "ReduceMean"),
    "prod": partial(_fold, "ReduceProd"),
    "amax": partial(_fold, "ReduceMax"),
    "amin": partial(_fold, "ReduceMin"),
    "any": partial(_truth, "ReduceMax"),
    "all": partial(_truth, "ReduceMin"),
    "max": partial(_extreme, "Max"),
    "min": partial(_extreme, "Min"),
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "var": _variance,
    "std": lambda *args, **options: sqrt(_variance(*args, **options)),
    "linalg_vector_norm": _norm,
    "logsumexp": _logsumexp,
    "cumsum": _cumsum,
    "cumprod": partial(scan, "Mul", 1),
    "_softmax": partial(softmax, "Softmax"),
    "_softmax_backward_data": lambda grad, y, dim, dtype: y * (grad - reduce("ReduceSum", grad * y, dim)),
    "_log_softmax": partial(softmax, "LogSoftmax"),
    "_log_softmax_backward_data": lambda grad, y, dim, dtype: grad - exp(y) * reduce("ReduceSum", grad, dim),
}
