import numpy as np
import pytest
import torch

from gearstick.networks import Normaliser
from gearstick.networks.inputs import StretchedPixels

ROWS = 8192
in_batches = pytest.mark.parametrize("batches", [1, 16, 64])


def observed(rows, batches, layer=None):
    layer = layer or Normaliser(rows.shape[1], "'prices'")
    for batch in np.split(rows.astype(np.float32), batches):
        layer.observe(batch)
    return layer


@in_batches
@pytest.mark.parametrize("size", [1e4, -1e9, 3e38])
@pytest.mark.parametrize("where", [[0], range(3000, 3016), range(7, ROWS, 200)], ids=["first", "burst", "recurring"])
def test_a_glitch_leaves_the_statistics_alone_and_is_named_once(where, size, batches, caplog):
    rows = np.random.default_rng(0).normal([0, 5], 2, (ROWS, 2))
    rows[where, 1] = size
    normaliser = observed(rows, batches)
    np.testing.assert_allclose([normaliser.shift, normaliser.scale], [[0, 5], [2, 2]], atol=0.1)
    (message,) = caplog.messages
    assert message.startswith(f"Entry 1 of 'prices' reached a size of {abs(size):.3g}")


@in_batches
@pytest.mark.parametrize("where", [0, 5000])
def test_a_glitch_in_a_rare_flag_is_left_out_too(where, batches, caplog):
    rows = (np.arange(ROWS)[:, None] % 100 == 99) * 1.0
    rows[where] = 1e9
    assert observed(rows, batches).scale.item() == pytest.approx(0.1, rel=0.02)
    assert len(caplog.messages) == 1


def lawful_features():
    rng, row = np.random.default_rng(0), np.arange(ROWS)
    return {
        "one-hot": row % 3000 == 2999,
        "rare amounts": (row % 500 == 499) * rng.uniform(0, 50_000, ROWS),
        "jitter, then a jump": rng.normal(0, 1e-7, ROWS) + 20 * (row == 6000),
        "drift": row**2 + rng.normal(size=ROWS),
        "growth": np.exp(row / 400),
        "heavy tail": rng.lognormal(5, 1.5, ROWS),
    }


@in_batches
@pytest.mark.parametrize("feature", lawful_features())
def test_rare_and_drifting_features_count_in_full_with_no_warning(feature, batches, caplog):
    rows = lawful_features()[feature][:, None]
    assert observed(rows, batches).scale.item() == pytest.approx(rows.std(), rel=1e-3)
    assert not caplog.messages


@in_batches
@pytest.mark.parametrize("change", [lambda x: x * 1e6, lambda x: x + 1e6])
def test_a_change_of_scale_is_followed_with_no_warning(change, batches, caplog):
    rows = np.random.default_rng(0).normal(size=(ROWS, 1))
    rows[3000:] = change(rows[3000:])
    assert observed(rows, batches).scale.item() == pytest.approx(rows.std(), rel=0.15)
    assert not caplog.messages


def test_covering_leaves_a_glitch_out():
    rows, normaliser = np.linspace(-1, 1, 1000)[:, None], Normaliser(1)
    rows[500] = 1e9
    normaliser.observe(rows, cover=True)
    assert normaliser.scale.item() == pytest.approx(3**-0.5, rel=0.01)


@pytest.mark.parametrize("where", [0, 300])
def test_one_glitch_of_a_pixel_does_not_darken_its_channel(where, caplog):
    images = np.full((1024, 2, 3, 3), 4.0)
    images[where, 1, 0, 0] = 1e9
    assert torch.equal(observed(images, 8, StretchedPixels(2)).peak.flatten(), torch.tensor([4.0, 4.0]))
    assert len(caplog.messages) == 1
