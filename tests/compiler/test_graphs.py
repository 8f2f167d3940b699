"""Random graphs against plain PyTorch, between pages that may not be touched."""

import pytest
from numpy.testing import assert_array_equal

from tests.compiler.graphs import Graph, assert_like_pytorch, results
from tests.compiler.steps import back_ends, use_fences, use_machine, use_threads


@pytest.mark.parametrize("seed", range(16))
def test_outputs_gradients_and_state_equal_pytorchs(seed, monkeypatch):
    side = "end" if seed % 4 else "start"
    use_fences(monkeypatch, side)
    assert_like_pytorch(seed, size=5, side=side)


@pytest.mark.parametrize("seed", range(100, 108))
def test_infinities_and_nan_spread_as_in_pytorch(seed, monkeypatch):
    use_fences(monkeypatch, "end")
    assert_like_pytorch(seed, wild=True)


@pytest.mark.parametrize("seed", range(200, 205))
@pytest.mark.parametrize("lanes", [4, 16])
def test_the_plans_for_neon_and_avx_512_give_pytorchs_results(lanes, seed, monkeypatch):
    use_machine(monkeypatch, lanes=lanes, registers=32)
    use_fences(monkeypatch, "end")
    assert_like_pytorch(seed + lanes, size=4)


@pytest.mark.parametrize("seed", range(300, 304))
def test_code_without_any_extension_gives_pytorchs_results(seed, monkeypatch):
    use_machine(monkeypatch, cpu="generic", features="", lanes=4, registers=16)
    use_fences(monkeypatch, "end")
    assert_like_pytorch(seed, size=4, wild=seed % 2 == 0)


@pytest.mark.parametrize("seed", range(6))
def test_threads_do_not_change_a_bit(seed, monkeypatch):
    def found(threads):
        use_threads(monkeypatch, threads)
        compiled, arrays = results(Graph(seed, size=5))
        return len(back_ends(compiled)[0].kernels), arrays

    (whole, alone), (shares, together) = found(1), found(3)
    assert shares > whole
    for name, array in alone.items():
        assert_array_equal(together[name], array, name)
