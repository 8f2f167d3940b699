"""Many steps in one call, and the threads that share them."""

import gc
import threading

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch import nn

from gearstick.compiler import bursts
from gearstick.compiler.bursts import Rows, run_in_turn
from gearstick.networks import Adam, flat_parameters
from tests.compiler.steps import assert_native, fenced, step, use_threads

CYCLE = (0, 0, 1) * 4


def learner(*, compile=True, width=19):
    """Two steps that share a network and a stream of noise, as a critic's and an actor's do."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(3, width), nn.Tanh(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1))
    optimiser, noise = Adam([network], max_grad_norm=0.5), torch.Generator().manual_seed(1)

    def fit(batch):
        x = batch["x"] + torch.randn(batch["x"].shape, generator=noise)
        loss = ((network(x)[:, 0] - batch["target"]) * batch["valid"]).square().mean()
        optimiser.minimise(loss, batch["rate"])
        return {"loss": loss, "seen": batch["x"]}

    def shrink(batch):
        loss = network(batch["next"] * torch.rand(3, generator=noise)).abs().mean() * torch.rand(())
        optimiser.minimise(loss, batch["rate"] * batch["scale"])
        return {"loss": loss, "positive": batch["next"] > 0}

    return [step(function, compile=compile) for function in (fit, shrink)], network


def replay(rows=7):
    rng = np.random.default_rng(2)
    x, index = fenced(rng.standard_normal((11, 3), np.float32), "end"), rng.integers(-30, 30, (len(CYCLE), rows))
    return {
        "x": Rows(x, index),
        "next": Rows(x, (index + 1).astype(np.int32)),
        "target": Rows(x[:, 1], index),  # not contiguous
        "valid": Rows(fenced(rng.random(5) < 0.8, "start"), index),  # shorter, with the same index
        "rate": Rows.stacked(np.linspace(0.01, 0.02, len(CYCLE), dtype=np.float32)),
        "scale": np.array(0.5, np.float32),
    }


def one_by_one(steps, inputs):
    given = []
    for i, each in enumerate(steps):
        arrays = {
            name: x.source[x.index[i] % len(x.source)] if isinstance(x, Rows) else x for name, x in inputs.items()
        }
        given.append(each({name: np.asarray(x) for name, x in arrays.items()}))
    return {name: np.stack([x[name] for x in given if name in x]) for name in {name for x in given for name in x}}


def trained(run, inputs, **options):
    """The outputs of a first burst, which compiles on its way, and of a second; and the weights."""
    steps, network = learner(**options)
    found = [run([steps[i] for i in CYCLE], inputs) for _ in range(2)]
    if options.get("compile", True):
        assert_native(*steps)
    return [*found, {"weights": flat_parameters(network).numpy()}]


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.keys() == theirs.keys()
        for name in theirs:
            assert_array_equal(ours[name], theirs[name], name, strict=True)


@pytest.mark.parametrize(("compile", "rows"), [(True, 1), (True, 7), (False, 7)])
def test_a_burst_equals_single_calls_bit_for_bit(compile, rows):
    actual, expected = (trained(run, replay(rows), compile=compile) for run in (run_in_turn, one_by_one))
    assert_same(actual, expected)
    assert [len(actual[1][name]) for name in ("loss", "seen", "positive")] == [12, 8, 4]


def test_a_burst_that_is_cut_into_short_calls_gives_the_same(monkeypatch):
    expected = trained(run_in_turn, replay())
    monkeypatch.setattr(bursts, "_CYCLES_PER_CALL", 1)
    assert_same(trained(run_in_turn, replay()), expected)


def test_a_burst_repeats_a_constant_output():
    compiled = step(lambda batch: {"ones": torch.ones(50), "table": torch.arange(6).view(2, 3).t(), "x": batch["x"]})
    outputs = run_in_turn([compiled] * 3, {"x": Rows.stacked(np.arange(3.0))})
    assert_array_equal(outputs["ones"], np.ones((3, 50)))
    assert outputs["table"].tolist() == [[[0, 3], [1, 4], [2, 5]]] * 3
    assert_native(compiled)


def helpers():
    return {thread for thread in threading.enumerate() if thread.name == "gearstick helper"}


def test_threads_do_not_change_a_bit_of_training(monkeypatch):
    def with_threads(threads, run):
        use_threads(monkeypatch, threads)
        return trained(run, replay(rows=200), width=70)

    alone = with_threads(1, one_by_one)
    assert_same(with_threads(2, one_by_one), alone)
    assert_same(with_threads(3, run_in_turn), alone)


def test_every_thread_flushes_denormals(monkeypatch):
    use_threads(monkeypatch, 2)
    square, x = step(lambda batch: {"y": batch["x"] * batch["x"]}), np.full(300_000, 1e-20, np.float32)
    assert not any(square({"x": x})["y"].any() for _ in range(30))
    assert_native(square)


@pytest.mark.parametrize("ending", ["closed", "dropped"])
def test_helper_threads_end_with_their_step(ending, monkeypatch):
    use_threads(monkeypatch, 3)
    before, double = helpers(), step(lambda batch: {"y": batch["x"] * 2})
    run_in_turn([double] * 3, {"x": np.ones(1000, np.float32)})
    started = helpers() - before
    assert len(started) == 2
    if ending == "closed":
        double.close()
    else:
        del double
        gc.collect()
    for thread in started:
        thread.join(10)
    assert not started & helpers()


def test_a_step_keeps_the_memory_that_its_code_uses():
    state = [torch.from_numpy(fenced(np.zeros(3, np.float32), "end"))]  # whose pages go when the last reference does
    add = step(lambda batch: {"total": state[0].add_(batch["x"]) * torch.arange(3)})
    add({"x": np.ones(3, np.float32)})
    state.clear()
    gc.collect()
    assert run_in_turn([add] * 2, {"x": np.ones(3, np.float32)})["total"].tolist() == [[0, 2, 4], [0, 3, 6]]
    assert_native(add)
