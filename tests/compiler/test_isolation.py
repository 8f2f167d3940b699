from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch import nn

from gearstick.compiler import Isolation
from gearstick.compiler.context import Context


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


STATES = {
    "float64": lambda: default_dtype(torch.float64),
    "float16": lambda: default_dtype(torch.float16),
    "device": lambda: torch.device("meta"),
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
}


def global_state():
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")
    defaults = torch.get_default_dtype(), torch.get_default_device(), torch.get_num_threads()
    return modes, defaults, torch.get_rng_state().numpy().tobytes()


def slopes(compile, seed=0):
    """Two calls of a step that leans on every one of PyTorch's defaults."""
    with Isolation(seed):
        layer = nn.Linear(3, 2)

    def slope(batch):
        x = batch["x"] * torch.tensor([0.1, 0.2, 0.3]) + torch.randn(3) + torch.rand_like(batch["x"])
        loss = (layer(x) * torch.ones(2) * (batch["count"] / 4)).square().sum()
        return {"slope": torch.autograd.grad(loss, layer.weight)[0], "loss": loss}

    step = Context(seed, torch.device("cpu"), compile=compile).step(slope, "slope")
    results = [step({"x": np.ones((4, 3), np.float32), "count": np.array([1, 3])}) for _ in range(2)]
    assert step.compiled == compile
    return [(x.dtype, x.tolist()) for result in results for x in result.values()]


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize("state", STATES)
def test_a_step_neither_reads_nor_changes_the_global_state(state, compile):
    expected = slopes(compile)
    with STATES[state]():
        before = global_state()
        assert slopes(compile) == expected
        assert global_state() == before


def test_draws_follow_the_seed_and_carry_on():
    assert slopes(True, seed=1) != slopes(True, seed=2)
    isolation, draws = Isolation(5), []
    for _ in range(2):
        with isolation:
            draws.append(torch.rand(1).item())
    assert draws == torch.rand(2, generator=torch.Generator().manual_seed(5)).tolist()


def test_a_dtype_that_was_asked_for_is_kept():
    with default_dtype(torch.float64), Isolation():
        asked = [torch.zeros(1, dtype=torch.float64), torch.ones(1).double() * 2, torch.tensor(np.zeros(1))]
        assert [x.dtype for x in asked] == [torch.float64] * 3
        assert torch.arange(2).dtype == torch.int64


def test_numpy_has_its_usual_answer_to_errors_inside_and_the_user_s_again_after_an_exception():
    isolation = Isolation()
    with np.errstate(all="raise"):
        with isolation, isolation:
            assert np.geterr() == {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
        with pytest.raises(KeyError), isolation:
            raise KeyError
        assert set(np.geterr().values()) == {"raise"}


def test_threads_do_not_disturb_each_other():
    expected, before = [slopes(True, seed) for seed in range(8)], global_state()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(slopes, [True] * 8, range(8))) == expected
    assert global_state() == before


def test_a_thread_that_starts_while_another_compiles_gets_the_process_s_thread_count():
    def probing(batch):
        with ThreadPoolExecutor(1) as pool:
            return {"threads": batch["x"] * pool.submit(torch.get_num_threads).result()}

    step, threads = Context(0, torch.device("cpu"), compile=True).step(probing, "probe"), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(step, {"x": np.ones(1, np.float32)}).result()["threads"] == 2
    finally:
        torch.set_num_threads(threads)


def test_a_layer_can_be_built_on_the_meta_device():
    with Isolation():
        assert torch.nn.Linear(2, 3, device="meta").weight.is_meta
