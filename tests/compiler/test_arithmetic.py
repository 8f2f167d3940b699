"""The elementwise operators of native code, over their whole range."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal

from tests.compiler.steps import assert_native, step, use_machine

TINY, HUGE = np.finfo(np.float32).tiny, np.finfo(np.float32).max
EDGES = [0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 7, 2**23 - 0.5, 2**23 + 1, -1e30, HUGE, np.inf, -np.inf, np.nan]
INTEGERS = [np.uint8, np.int8, np.int16, np.int32, np.int64]

# Each with its largest error, in units in the last place.
SERIES = {torch.exp: 2, torch.log: 3, torch.tanh: 4, torch.sigmoid: 4, F.softplus: 5, F.elu: 3, torch.erf: 3}


def native_and_plain(function, **inputs):
    compiled, plain = (step(lambda batch: function(**batch), compile=flag) for flag in (True, False))
    actual = compiled(inputs)
    assert_native(compiled)
    return actual, plain(inputs)


def pairs(values, dtype):
    return dict(zip("ab", np.array(list(itertools.product(values, values)), dtype).T, strict=True))


@pytest.fixture(scope="module")
def everywhere():
    """Floats of every exponent and both signs, and many more where the functions bend."""
    spread = np.arange(TINY.view(np.int32), HUGE.view(np.int32), 20_011, np.int32).view(np.float32)
    near_one = 1 + np.arange(-500, 500) * 2.0**-24
    return np.concatenate([spread, -spread, np.linspace(-105, 105, 100_001), near_one, EDGES], dtype=np.float32)


@pytest.mark.parametrize("fused", [True, False], ids=["this processor", "no extensions"])
@pytest.mark.parametrize("function", SERIES, ids=lambda function: function.__name__)
def test_a_series_is_within_a_few_units_in_the_last_place(function, fused, everywhere, monkeypatch):
    if not fused:
        use_machine(monkeypatch, cpu="generic", features="", lanes=4)
    actual = native_and_plain(lambda x: {"y": function(x)}, x=everywhere)[0]["y"]
    exact = function(torch.from_numpy(everywhere).double())
    rounded = exact.float().numpy()
    finite = np.isfinite(rounded)
    assert_array_equal(actual[~finite], rounded[~finite])
    # Results next to the denormals may be flushed to 0.
    allowed = SERIES[function] * 2.0 ** (np.frexp(rounded[finite])[1] - 24) * (rounded[finite] != 0)
    excess = abs(actual[finite] - exact.numpy()[finite]) / np.maximum(allowed, 2 * TINY)
    assert excess.max() <= 1, f"at {everywhere[finite][excess.argmax()]}"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_operators_equal_pytorchs_at_the_edges(dtype):
    unary = [torch.round, torch.floor, torch.ceil, torch.sign, torch.abs, torch.neg, F.relu, torch.isnan, torch.isinf]
    binary = [torch.add, torch.sub, torch.mul, torch.div, torch.minimum, torch.maximum]
    binary += [torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge]

    def function(a, b):
        others = {"clamp": a.clamp(-1, 2), "floor at b": a.clamp(min=b), "bool": a.bool(), "double": a.double()}
        others |= {f.__name__: f(torch.stack([a, b]), 0) for f in (torch.amax, torch.amin, torch.argmax, torch.argmin)}
        return {f.__name__: f(a) for f in unary} | {f.__name__: f(a, b) for f in binary} | others

    edges = [x for x in EDGES if x != HUGE]  # whose reciprocal is denormal
    actual, expected = native_and_plain(function, **pairs(edges, dtype))
    for name in expected:
        assert_array_equal(actual[name], expected[name], name, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_operators_equal_pytorchs_at_the_edges(dtype):
    unary = [*SERIES, torch.sqrt, torch.rsqrt, torch.log1p, torch.expm1, torch.sin, torch.cos, torch.erf, torch.atanh]
    unary += [F.silu, F.leaky_relu, F.logsigmoid]
    binary = [torch.pow, torch.logaddexp, torch.remainder]

    def function(a, b):
        return {f.__name__: f(a) for f in unary} | {f.__name__: f(a, b) for f in binary}

    actual, expected = native_and_plain(function, **pairs([x for x in EDGES if x != HUGE], dtype))
    for name in expected:
        assert_allclose(actual[name], expected[name], 8 * np.finfo(dtype).eps, err_msg=name, strict=True)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_whole_numbers_wrap_round_and_convert_as_in_pytorch(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    binary = [torch.add, torch.sub, torch.mul, torch.minimum, torch.maximum, torch.lt, torch.ge, torch.eq]
    types = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.float32, torch.float64]

    def function(a, b):
        others = {"abs": a.abs(), "neg": -a, "sign": a.sign(), "sum": a.sum(), "max": a.max(), "argmin": a.argmin()}
        return {f.__name__: f(a, b) for f in binary} | {str(to): a.to(to) for to in types} | others

    values = [low, low + 1, 0, 1, 7, high - 1, high] + [-1, -7] * (low < 0)
    actual, expected = native_and_plain(function, **pairs(values, dtype))
    for name in expected:
        assert_array_equal(actual[name], expected[name], name, strict=True)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_whole_quotients_round_down_and_remainders_take_the_divisors_sign(dtype):
    high = int(np.iinfo(dtype).max)
    values = [1, 2, 3, 7, high // 2] + ([-1, -2, -7, -(high // 2)] if dtype != np.uint8 else [200, 255])
    inputs = pairs(values, dtype)
    actual, _ = native_and_plain(lambda a, b: {"quotient": a // b, "rest": a % b}, **inputs)
    expected = [divmod(int(a), int(b)) for a, b in zip(*inputs.values(), strict=True)]
    assert list(zip(actual["quotient"].tolist(), actual["rest"].tolist(), strict=True)) == expected


@pytest.mark.parametrize("fill", [-np.inf, -1e8])
def test_masked_logits_get_no_probability_and_no_gradient(fill):
    def function(logits, legal, choice):
        log_probs = logits.requires_grad_().masked_fill(~legal, fill).log_softmax(1)
        entropy = -(log_probs.exp() * log_probs.masked_fill(~legal, 0)).sum()
        (slope,) = torch.autograd.grad(log_probs.gather(1, choice).sum() + entropy, logits)
        return {"probs": log_probs.exp(), "best": log_probs.argmax(1), "entropy": entropy, "slope": slope}

    rng = np.random.default_rng(0)
    logits, choice = 30 * rng.standard_normal((19, 5), np.float32), rng.integers(5, size=(19, 1))
    legal = (rng.random((19, 5)) < 0.4) | (np.arange(5) == choice)
    actual, expected = native_and_plain(function, logits=logits, legal=legal, choice=choice)
    assert not actual["probs"][~legal].any() and not actual["slope"][~legal].any()
    for name in expected:
        assert_allclose(actual[name], expected[name], rtol=1e-5, atol=1e-6, equal_nan=False, err_msg=name)


@pytest.mark.parametrize("shape", [(1_000_000,), (100_000, 8)])
def test_a_long_sum_keeps_its_accuracy(shape):
    x = np.random.default_rng(0).normal(5, 1, shape).astype(np.float32)
    actual, _ = native_and_plain(lambda x: {"mean": x.mean(0), "squares": (x * x).sum(0)}, x=x)
    assert_allclose(actual["mean"], x.mean(0, np.float64), rtol=3e-5)
    assert_allclose(actual["squares"], np.square(x, dtype=np.float64).sum(0), rtol=3e-5)
