"""Layers that only users' encoders have: embeddings, batch and group norm, average pooling and attention."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from gearstick.compiler.operators.layers import bmm, gemm, layer_norm, max_pool, max_pool_backward
from gearstick.compiler.operators.pointwise import equal, power
from gearstick.compiler.operators.reductions import softmax
from gearstick.compiler.operators.structure import index_add, swap
from gearstick.compiler.values import (
    UntranslatableError,
    Value,
    constant,
    reduce,
    reshape,
    take,
    where,
    zeros,
)


def _embedding_backward(grad: Value, index: Value, count: int, padding: int, by_frequency: bool) -> Value:
    if by_frequency:
        raise UntranslatableError("it has an embedding with scale_grad_by_freq")
    rows = reshape(grad, (index.size, grad.shape[-1]))
    if padding >= 0:
        rows = where(equal(reshape(index, (index.size, 1)), padding), 0.0, rows)
    return index_add(zeros((count, grad.shape[-1]), grad.dtype), 0, index, rows)


def _by_channel(values: Value, x: Value) -> Value:
    """`values` (C,), to go with `x` (B, C, ...)."""
    return reshape(values, (values.size, *[1] * (x.rank - 2)))


def _over_channel(terms: Value) -> Value:
    return reduce("ReduceSum", terms, [0, *range(2, terms.rank)], keep=False)


def _scaled(y: Value, weight: Value | None, bias: Value | None = None) -> Value:
    y = y * _by_channel(weight, y) if weight else y
    return y + _by_channel(bias, y) if bias else y


def _batch_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Value, Value, Value]:
    if training:
        raise UntranslatableError("it normalises by the statistics of a batch or an instance")
    scale = power(variance + eps, -0.5)
    return _scaled(x - _by_channel(mean, x), scale * (weight or 1), bias), mean, scale


def _batch_norm_backward(
    grad: Value, x: Value, weight: Value | None, mean: Value, variance: Value, *others: Any
) -> tuple[Value, Value, Value]:
    *_, eps, _ = others
    scale = power(variance + eps, -0.5)
    grad_weight = _over_channel(grad * (x - _by_channel(mean, x))) * scale
    return _scaled(grad, scale * (weight or 1)), grad_weight, _over_channel(grad)


def _group_norm(
    x: Value, weight: Value | None, bias: Value | None, rows: int, channels: int, area: int, groups: int, eps: float
) -> tuple[Value, Value, Value]:
    size = channels // groups * area
    y, mean, scale = layer_norm(reshape(x, (rows, groups, size)), [size], None, None, eps)
    return _scaled(reshape(y, x.shape), weight, bias), mean, scale


def _group_norm_backward(
    grad: Value, x: Value, mean: Value, scale: Value, weight: Value | None, *_: Any
) -> tuple[Value, Value, Value]:
    grouped = (*mean.shape, x.size // mean.size)
    mean, scale = (reshape(each, (*each.shape, 1)) for each in (mean, scale))
    y, grad_y = (reshape(x, grouped) - mean) * scale, reshape(_scaled(grad, weight), grouped)
    through_statistics = reduce("ReduceMean", grad_y, -1) + y * reduce("ReduceMean", grad_y * y, -1)
    return (grad_y - through_statistics) * scale, _over_channel(grad * reshape(y, x.shape)), _over_channel(grad)


def _along_both_sides(x: Value, matrices: Sequence[np.ndarray]) -> Value:
    """An average over a rectangle is one over its rows and then one over its columns, and each is a product."""
    for matrix in reversed(matrices):
        product = gemm(reshape(x, (x.size // x.shape[-1], x.shape[-1])), constant(matrix, x.dtype))
        x = swap(reshape(product, (*x.shape[:-1], matrix.shape[1])), -2, -1)
    return x


def _averages(
    x: Value,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> list[np.ndarray]:
    """For the height and the width, the share (inputs, outputs) that each input has in each output."""
    if divisor:
        raise UntranslatableError("it pools with divisor_override")
    forms = zip(
        x.shape[-2:], *(np.broadcast_to(each, 2).tolist() for each in (kernel, stride or kernel, padding)), strict=True
    )
    return [
        F.avg_pool1d(_identity(side), size, step, pad, ceil_mode, count_padding).numpy()
        for side, size, step, pad in forms
    ]


def _adaptive_averages(x: Value, sides: Sequence[int]) -> list[np.ndarray]:
    return [F.adaptive_avg_pool1d(_identity(old), new).numpy() for old, new in zip(x.shape[-2:], sides, strict=True)]


def _identity(size: int) -> torch.Tensor:
    return torch.from_numpy(np.eye(size))


def _adaptive_max_pool(x: Value, sides: Sequence[int]) -> tuple[Value, Value]:
    kernel, rest = np.divmod(x.shape[-2:], sides)
    if rest.any():
        raise UntranslatableError("it takes the maximum over windows of unequal sizes")
    return max_pool(x, kernel.tolist())


def _safe_softmax(x: Value, dim: int, dtype: None = None) -> Value:
    """A row that is all masked gives zeros, not NaN."""
    is_masked = equal(reduce("ReduceMax", x, dim), -math.inf)
    return where(is_masked, 0.0, softmax("Softmax", x, dim))


def _attention_weights(query: Value, key: Value, is_causal: bool, mask: Value | None, scale: float) -> Value:
    if query.shape[:-2] != key.shape[:-2]:
        raise UntranslatableError("its attention shares keys between heads")
    scores = bmm(query, swap(key, -2, -1)) * scale
    if is_causal:
        scores = where(constant(np.tri(*scores.shape[-2:], dtype=bool)), scores, -math.inf)
    return _safe_softmax(scores + mask, -1) if mask else softmax("Softmax", scores, -1)


def _attention(
    query: Value,
    key: Value,
    value: Value,
    dropout: float = 0.0,
    is_causal: bool = False,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> tuple[Value, Value]:
    """The second result serves only PyTorch's own backward pass."""
    weights = _attention_weights(query, key, is_causal, attn_mask, scale or query.shape[-1] ** -0.5)
    return bmm(weights, value), constant(0)


def _attention_backward(
    grad: Value,
    query: Value,
    key: Value,
    value: Value,
    output: Value,
    unused: Value,
    dropout: float,
    is_causal: bool,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> tuple[Value, Value, Value]:
    scale = scale or query.shape[-1] ** -0.5
    weights = _attention_weights(query, key, is_causal, attn_mask, scale)
    grad_scores = weights * (bmm(grad, swap(value, -2, -1)) - reduce("ReduceSum", grad * output, -1)) * scale
    return bmm(grad_scores, key), bmm(swap(grad_scores, -2, -1), query), bmm(swap(weights, -2, -1), grad)


RULES: dict[str, Callable[..., Any]] = {
    "embedding": lambda table, index, *_: take(table, 0, index),
    "embedding_dense_backward": _embedding_backward,
    "native_batch_norm": _batch_norm,
    "native_batch_norm_backward": _batch_norm_backward,
    "native_group_norm": _group_norm,
    "native_group_norm_backward": _group_norm_backward,
    "avg_pool2d": lambda x, *form: _along_both_sides(x, _averages(x, *form)),
    "avg_pool2d_backward": lambda grad, x, *form: _along_both_sides(grad, [each.T for each in _averages(x, *form)]),
    "_adaptive_avg_pool2d": lambda x, sides: _along_both_sides(x, _adaptive_averages(x, sides)),
    "_adaptive_avg_pool2d_backward": lambda grad, x: _along_both_sides(
        grad, [each.T for each in _adaptive_averages(x, grad.shape[-2:])]
    ),
    "adaptive_max_pool2d": _adaptive_max_pool,
    "adaptive_max_pool2d_backward": max_pool_backward,
    "_safe_softmax": _safe_softmax,
    "baddbmm": lambda bias, a, b, beta=1, alpha=1: bmm(a, b) * alpha + (bias * beta if beta else 0),
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention_backward,
}
