"""Products large enough to be cut into blocks, partial sums and shares. Whole numbers make them exact."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_array_equal

from gearstick.compiler.native.executable import Calls
from tests.compiler.steps import assert_native, fenced, step, use_fences, use_threads


def assert_exact(operator, shapes, monkeypatch):
    use_fences(monkeypatch, "end")
    use_threads(monkeypatch, 2)
    rng = np.random.default_rng(0)

    def draw(shape):
        return torch.from_numpy(fenced(rng.integers(-3, 4, shape).astype(np.float32), "end"))

    operands = [draw(shape).requires_grad_() for shape in shapes]
    weights = draw(operator(*operands).shape)

    def function(batch):
        result = operator(*operands)
        slopes = torch.autograd.grad(result, operands, weights)
        return {"result": result} | {f"slope {i}": slope for i, slope in enumerate(slopes)}

    compiled, expected = step(function), step(function, compile=False)({})
    compiled({})
    for name, array in compiled({}).items():  # The second call finds the first one's totals in its buffers.
        assert_array_equal(array, expected[name], name, strict=True)
    assert_native(compiled)


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"),
    [(1, 2101, 67), (7, 515, 129), (256, 256, 256), (263, 1031, 301), (2101, 3, 1), (1100, 70, 13)],
)
def test_a_layer_and_its_gradients_are_exact(rows, inputs, outputs, monkeypatch):
    assert_exact(F.linear, [(rows, inputs), (outputs, inputs), (outputs,)], monkeypatch)


@pytest.mark.parametrize(
    ("images", "filters", "form"),
    [
        ((3, 4, 84, 84), (32, 4, 8, 8), {"stride": 4}),
        ((5, 32, 20, 20), (64, 32, 4, 4), {"stride": 2}),
        ((1, 67, 9, 11), (35, 67, 3, 3), {"padding": 1}),
        ((2, 3, 17, 30), (5, 3, 2, 11), {"stride": (3, 1), "padding": (2, 0), "dilation": 2}),
    ],
)
def test_a_convolution_and_its_gradients_are_exact(images, filters, form, monkeypatch):
    assert_exact(lambda *operands: F.conv2d(*operands, **form), [images, filters, filters[:1]], monkeypatch)


def test_shares_of_a_loop_may_run_in_any_order(monkeypatch):
    """Where several numbers go to one place, as in a scatter, one thread has to take them all."""
    use_threads(monkeypatch, 3)
    monkeypatch.setattr(Calls, "together", lambda calls, team, shares: calls.in_turn(shares[::-1]))
    last = step(lambda batch: {"y": torch.zeros(4, 3).scatter(0, batch["index"], batch["x"])})
    x = np.arange(600, dtype=np.float32).reshape(200, 3)
    assert_array_equal(last({"index": np.arange(600).reshape(200, 3) // 3 % 4, "x": x})["y"], x[-4:])
    assert_native(last)
