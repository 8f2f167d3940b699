import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from gearstick.networks import Adam, flat_parameters
from gearstick.networks.layers import LSTM
from tests.compiler.steps import assert_native, is_native, step


def floats(*values):
    return np.array(values, np.float32)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = LSTM(3, 8), nn.Linear(4, 1)

    def forward(self, x):
        return self.head(self.lstm(x, x.new_zeros(x.shape[1], 8))[0])


NETWORKS = {
    "dense": (
        lambda: nn.Sequential(nn.Linear(3, 64), nn.SiLU(), nn.Linear(64, 48), nn.Tanh(), nn.Linear(48, 1)),
        (96, 3),
    ),
    "recurrent": (Recurrent, (6, 5, 3)),
    "convolutional": (lambda: nn.Sequential(nn.Conv2d(2, 4, 4, 2), nn.LeakyReLU(), nn.Conv2d(4, 3, 2)), (8, 2, 9, 12)),
}


@pytest.mark.parametrize("kind", NETWORKS)
def test_compiled_training_follows_eager_training(kind):
    make, shape = NETWORKS[kind]

    def train(compile):
        torch.manual_seed(0)
        network, noise, rng = make(), torch.Generator().manual_seed(1), np.random.default_rng(2)
        optimiser = Adam([network], max_grad_norm=0.5)

        def learn(batch):
            output = network(batch["x"])
            loss = (output - 1 + 0.1 * torch.randn(output.shape, generator=noise)).square().mean()
            optimiser.minimise(loss, 0.01)
            return {"loss": loss}

        learner = step(learn, compile=compile)
        losses = [learner({"x": rng.standard_normal(shape, np.float32)})["loss"] for _ in range(8)]
        assert is_native(learner) == compile
        assert losses[-1] < losses[0]
        return losses, flat_parameters(network), optimiser.mean0, optimiser.square0

    for compiled, eager in zip(train(True), train(False), strict=True):
        assert_allclose(compiled, eager, rtol=1e-3, atol=1e-5)


def test_state_is_live_in_both_directions():
    total = torch.zeros(2)
    add = step(lambda batch: {"total": total.add_(batch["x"])})
    first = add({"x": floats(1, 2)})["total"]
    assert total.tolist() == [1, 2]  # once, though the first call both traces and replays
    total[0] = 10
    assert add({"x": floats(1, 2)})["total"].tolist() == total.tolist() == [11, 4]
    assert first.tolist() == [1, 2]
    assert_native(add)


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (lambda old: old.clone(), [2, 3, 4, 5]),
        (lambda old: old.view(2, 2).clone(), [[2, 3], [4, 5]]),
        (lambda old: old.view(2, 2).exp().log().sum(0), [6, 8]),
        (lambda old: old[1:3] * 2, [6, 8]),
    ],
)
def test_what_is_read_before_an_update_keeps_the_old_values(read, expected):
    state = torch.arange(4.0)

    def function(batch):
        before = read(state)
        state.add_(batch["x"])
        return {"after": state * 1.0, "before": before}

    update = step(function)
    for _ in range(3):
        result = update({"x": floats(1)})
    assert_allclose(result["before"], expected, rtol=1e-6)
    assert result["after"].tolist() == state.tolist() == [3, 4, 5, 6]
    assert_native(update)


def test_states_may_trade_values():
    a, b, line = torch.tensor([1.0]), torch.tensor([1.0]), torch.arange(40.0)

    def function(batch):
        old = a.clone()
        a.add_(b)
        b.copy_(old)
        line[1:] = line[:-1] + batch["x"]
        return {}

    advance = step(function)
    for _ in range(5):
        advance({"x": floats(1)})
    assert (a.item(), b.item()) == (13, 8)  # Fibonacci
    assert line.tolist() == list(range(40))
    assert_native(advance)


def test_any_number_of_rows_gets_its_own_results_and_the_same_noise_as_eager():
    def outputs(compile):
        noise = torch.Generator().manual_seed(0)
        act = step(
            lambda batch: {"y": 2 * batch["x"], "noise": torch.rand(len(batch["x"]), generator=noise)},
            compile=compile,
            batched=True,
        )
        for rows in (12, 1, 40, 33, 12, 0, 3, 100, 37):
            x = np.arange(rows * 2, dtype=np.float32).reshape(rows, 2) + rows
            result = act({"x": x})
            assert_array_equal(result["y"], 2 * x, strict=True)
            yield result["noise"]
        assert is_native(act) == compile

    compiled, eager = (np.concatenate(list(outputs(compile))) for compile in (True, False))
    assert_array_equal(compiled, eager)
    assert len(set(compiled)) == 238


def test_many_row_counts_share_few_traces():
    traces = []
    double = step(lambda batch: traces.append(1) or {"y": 2 * batch["x"]}, batched=True)
    for rows in range(1, 200):
        double({"x": np.ones(rows, np.float32)})
    assert len(traces) == 13  # 1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256


def test_inputs_may_change_shape_type_and_layout():
    total = step(lambda batch: {"y": batch["x"].sum(0)})
    for x in (np.ones((2, 3), np.float32), np.arange(6).reshape(2, 3), np.arange(6).reshape(3, 2).T, np.ones(5)):
        assert_array_equal(total({"x": x})["y"], x.sum(0), strict=True)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.sort().values, "sort"),
        (lambda x: x.flip(0) if x[0] > x[1] else x, "Python number"),
        (lambda x: torch.tensor(sorted(x.tolist())), "tolist"),
    ],
)
def test_what_cannot_compile_runs_eagerly_with_one_log_line(function, reason, caplog):
    calls = torch.zeros(())
    sort = step(lambda batch: {"calls": calls.add_(1), "y": function(batch["x"])})
    with caplog.at_level(logging.INFO, "gearstick.compiler"):
        results = [sort({"x": floats(*x)})["y"].tolist() for x in ([2, 1], [3, 4], [6, 5])]
    assert results == [[1, 2], [3, 4], [5, 6]]
    assert calls == 3
    assert not sort.compiled
    assert len(caplog.messages) == 1
    assert reason in caplog.messages[0]


def test_a_large_convolution_acts_and_trains_compiled():
    weight = torch.ones(32, 4, 8, 8, requires_grad=True)
    images = {"x": np.ones((12, 4, 84, 84), np.float32)}
    act = step(lambda batch: {"y": F.conv2d(batch["x"], weight.detach(), stride=4)})
    learn = step(lambda batch: {"slope": torch.autograd.grad(F.conv2d(batch["x"], weight, stride=4).sum(), weight)[0]})
    assert (act(images)["y"] == 4 * 8 * 8).all()
    assert (learn(images)["slope"] == 12 * 20 * 20).all()
    assert_native(act, learn)


def test_the_functions_own_error_reaches_the_caller():
    with pytest.raises(KeyError, match="missing"):
        step(lambda batch: {"y": batch["missing"]})({"x": floats(1)})


def test_denormals_are_flushed_only_inside_the_step():
    assert step(lambda batch: {"y": batch["x"] * batch["x"]})({"x": floats(1e-20)})["y"] == 0
    assert floats(1e-20) * floats(1e-20) > 0


@pytest.mark.parametrize("compile", [True, False])
def test_one_thread_may_act_while_another_learns(compile):
    count = torch.zeros(64)
    learn = step(lambda batch: {"total": count.add_(batch["x"]).sum()}, compile=compile)
    act = step(lambda batch: {"y": batch["x"] + count}, compile=compile, batched=True)
    with ThreadPoolExecutor() as pool:
        totals = pool.submit(lambda: [learn({"x": floats(1)})["total"] for _ in range(500)])
        # New row counts make this thread trace while the other runs.
        seen = np.array([act({"x": np.zeros((1 + i // 5, 1), np.float32)})["y"][0] for i in range(500)])
    assert totals.result() == [64 * (i + 1) for i in range(500)]
    assert (np.diff(seen, axis=0) >= 0).all()
    assert is_native(act) == is_native(learn) == compile


def test_compiling_imports_nothing_slow():
    code = """
import sys, numpy, torch
from gearstick.compiler import CompiledStep
step = CompiledStep(lambda batch: {"y": batch["x"].exp()}, compile=True, device=torch.device("cpu"), name="test")
step({"x": numpy.ones(2)})
print(step.compiled, {"onnx", "sympy", "torch._dynamo"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "True set()"


def test_whole_numbers_are_pooled_and_truths_add_up_to_any():
    x = np.array([[-7, -3, 2, 9], [-5, -4, 8, 1]])
    compiled = step(
        lambda batch: {
            "pooled": F.max_pool2d(batch["x"][None, None], 2),
            "any": (batch["x"] > 0).sum(0, dtype=torch.bool),
        }
    )
    result = compiled({"x": x})
    assert (result["pooled"].ravel().tolist(), result["any"].tolist()) == ([-3, 9], [False, False, True, True])
    assert_native(compiled)
