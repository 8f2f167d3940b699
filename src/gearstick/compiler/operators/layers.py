"""Matrix products, network layers and losses."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from gearstick.compiler.operators.pointwise import absolute, clamp, power
from gearstick.compiler.operators.structure import scatter, swap
from gearstick.compiler.values import (
    INT,
    UntranslatableError,
    Value,
    constant,
    contents,
    leaf,
    narrow,
    reduce,
    reshape,
    unary,
    zeros,
)

_MEAN = 1  # ATen's code for a loss's reduction: none, mean, sum


def gemm(a: Value, b: Value, bias: Value | None = None) -> Value:
    shape = (a.shape[0], b.shape[1])
    if a.dtype.kind != "f":
        product = Value("MatMul", [a, b], shape, a.dtype)
        return product if bias is None else product + bias
    flip_a, flip_b = a.op == "Transpose", b.op == "Transpose"
    inputs = [swap(a) if flip_a else a, swap(b) if flip_b else b, *([bias.compact] if bias else [])]
    if b.is_constant:  # stored as nn.Linear does, which is the form that every importer knows
        inputs[1], flip_b = leaf("Constant", contents(b).T), True
    return Value("Gemm", inputs, shape, a.dtype, transA=int(flip_a), transB=int(flip_b))


def _addmm(bias: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> Value:
    bias = bias * beta if beta else constant(0, bias.dtype)
    return gemm(a * alpha, b, bias) if a.size else bias


def bmm(a: Value, b: Value) -> Value:
    if a.op == b.op == "Reshape":  # PyTorch merges the batch axes of a product; ONNX has no need to
        (left,), (right,) = a.inputs, b.inputs
        if left.shape[-2:] == a.shape[-2:] and right.shape == (*left.shape[:-2], *b.shape[-2:]):
            a, b = left, right
    return Value("MatMul", [a, b], (*a.shape[:-1], b.shape[-1]), a.dtype)


def layer_norm(
    x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, eps: float
) -> tuple[Value, Value, Value]:
    axes = range(-len(shape), 0)
    mean = reduce("ReduceMean", x, axes)
    centred = x - mean
    scale = power(reduce("ReduceMean", centred * centred, axes) + eps, -0.5)
    return centred * scale * (weight or 1) + (bias or 0), mean, scale


def _layer_norm_backward(
    grad: Value, x: Value, shape: Sequence[int], mean: Value, scale: Value, weight: Value | None, *_: Any
) -> tuple[Value, Value, Value]:
    def over_rows(terms: Value) -> Value:
        return reduce("ReduceSum", reshape(terms, (x.size // math.prod(shape), *shape)), 0, keep=False)

    axes = range(-len(shape), 0)
    y, grad_y = (x - mean) * scale, grad * (weight or 1)
    through_statistics = reduce("ReduceMean", grad_y, axes) + y * reduce("ReduceMean", grad_y * y, axes)
    return (grad_y - through_statistics) * scale, over_rows(grad * y), over_rows(grad)


def _windows(
    x: Value, kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]
) -> tuple[list[int], dict[str, tuple[int, ...]]]:
    """The output's spatial shape, and the attributes that Conv and MaxPool share."""
    kernel, stride, padding, dilation = (
        tuple(sizes) * ((x.rank - 2) // len(sizes)) for sizes in (kernel, stride, padding, dilation)
    )
    shape = [
        (size + 2 * pad - gap * (width - 1) - 1) // step + 1
        for size, width, step, pad, gap in zip(x.shape[2:], kernel, stride, padding, dilation, strict=True)
    ]
    attributes = {"kernel_shape": kernel, "strides": stride, "pads": padding * 2}
    return shape, attributes | ({"dilations": dilation} if max(dilation) > 1 else {})


def _convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Value:
    if transposed:
        raise UntranslatableError("it has a transposed convolution")
    shape, attributes = _windows(x, weight.shape[2:], stride, padding, dilation)
    inputs = [x, weight, *([bias] if bias else [])]
    return Value("Conv", inputs, (x.shape[0], weight.shape[0], *shape), x.dtype, group=groups, **attributes)


def _convolution_backward(
    grad: Value,
    x: Value,
    weight: Value,
    bias_shape: Sequence[int] | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Value, Value, Value]:
    if transposed or groups != 1:
        raise UntranslatableError("it trains a transposed or grouped convolution")
    kernel = weight.shape[2:]
    _, attributes = _windows(x, kernel, stride, padding, dilation)
    # What lies beyond the last window has no gradient.
    covered = zip(x.shape[2:], grad.shape[2:], kernel, stride, padding, dilation, strict=True)
    rest = tuple(size + 2 * pad - (n - 1) * step - gap * (width - 1) - 1 for size, n, width, step, pad, gap in covered)
    grad_x = Value("ConvTranspose", [grad, weight], x.shape, x.dtype, output_padding=rest, **attributes)
    # With images and channels exchanged, the weights' gradient is a convolution of the input with `grad`.
    shape, attributes = _windows(x, grad.shape[2:], dilation, padding, stride)
    operands = [swap(x, 0, 1), swap(grad, 0, 1)]
    grad_weight = Value("Conv", operands, (x.shape[1], weight.shape[0], *shape), x.dtype, **attributes)
    for axis, width in enumerate(kernel, start=2):
        grad_weight = narrow(grad_weight, axis, 0, width)
    grad_bias = reduce("ReduceSum", grad, [0, *range(2, grad.rank)])
    return grad_x, swap(grad_weight, 0, 1), grad_bias


def max_pool(
    x: Value,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    if ceil_mode or x.rank != 4:
        raise UntranslatableError("it pools without a batch axis, or with ceil_mode")
    shape, attributes = _windows(x, kernel, stride or kernel, padding, dilation)
    pooled = Value("MaxPool", [x], (*x.shape[:2], *shape), x.dtype, **attributes)
    # The positions serve the backward pass. Only the native back end knows their name.
    return pooled, Value("MaxPoolPositions", [x], pooled.shape, INT, **attributes)


def max_pool_backward(grad: Value, x: Value, *form_and_positions: Any) -> Value:
    positions, grad = (reshape(y, (*y.shape[:2], math.prod(y.shape[2:]))) for y in (form_and_positions[-1], grad))
    return scatter(zeros((*x.shape[:2], math.prod(x.shape[2:])), x.dtype), 2, positions, grad, "add")


def _loss(terms: Value, reduction: int = _MEAN) -> Value:
    return reduce("ReduceMean" if reduction == _MEAN else "ReduceSum", terms, None, False) if reduction else terms


def _loss_backward(grad: Value, derivative: Value, reduction: int, factor: float = 1) -> Value:
    return derivative * (grad * (factor / derivative.size if reduction == _MEAN else factor))


def _huber(x: Value, target: Value, reduction: int = _MEAN, delta: float = 1.0) -> Value:
    error = absolute(x - target)
    inner = clamp(error, None, delta)
    return _loss(inner * (error - inner * 0.5), reduction)


def _cross_entropy(x: Value, target: Value, weight: None = None, positive: None = None, how: int = _MEAN) -> Value:
    if weight or positive:
        raise UntranslatableError("it weights a cross-entropy")
    return _loss((1 - target) * x + unary("Softplus", -x), how)


RULES: dict[str, Callable[..., Any]] = {
    "mm": gemm,
    "addmm": _addmm,
    "bmm": bmm,
    "mv": lambda a, b: gemm(a, reshape(b, (b.size, 1))),
    "dot": lambda a, b: reduce("ReduceSum", a * b, None, keep=False),
    "native_layer_norm": layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "max_pool2d_with_indices": max_pool,
    "max_pool2d_with_indices_backward": max_pool_backward,
    "mse_loss": lambda x, target, reduction=_MEAN: _loss(power(x - target, 2), reduction),
    "mse_loss_backward": lambda grad, x, target, reduction: _loss_backward(grad, x - target, reduction, 2),
    "huber_loss": _huber,
    "huber_loss_backward": lambda grad, x, target, reduction, delta: _loss_backward(
        grad, clamp(x - target, -delta, delta), reduction
    ),
    "binary_cross_entropy_with_logits": _cross_entropy,
}
