import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from gearstick.core import ActionSpec, BehaviorSpec, ConfigError, ObservationSpec, ObservationType
from gearstick.networks import Body, Inputs, Normaliser, ValueHead
from gearstick.networks.attention import SetAttention
from gearstick.networks.images import SMALLEST_SIDE, image_encoder
from gearstick.networks.layers import LSTM
from gearstick.settings import NetworkSettings


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_lstm_is_torchs_own_whether_it_reads_a_window_or_single_steps():
    ours, theirs = LSTM(3, memory_size=8), nn.LSTM(3, 4)
    weights = (ours.from_input.weight, ours.from_hidden.weight, ours.from_input.bias, torch.zeros(16))
    theirs.load_state_dict(dict(zip(theirs.state_dict(), weights, strict=True)))
    window, memory = torch.randn(5, 2, 3), torch.randn(2, 8)
    outputs, state = theirs(window, tuple(half[None].contiguous() for half in memory.chunk(2, -1)))
    assert_close(ours(window, memory), (outputs, torch.cat(state, -1)[0]))
    assert_close(ours(window[0], memory)[0], outputs[0])


def test_running_statistics_are_those_of_all_rows_even_for_small_moves_in_large_prices():
    rows = np.random.default_rng(0).normal([1e4, 0, 7], [0.5, 1e-4, 0], (1000, 3)).astype(np.float32)
    normaliser = Normaliser(3)
    for chunk in np.split(rows, [1, 10, 400]):
        normaliser.observe(chunk)
    np.testing.assert_allclose(normaliser.variance, rows.var(0, dtype=np.float64), rtol=1e-6, atol=1e-20)
    features = normaliser(torch.from_numpy(rows))
    assert_close(features.std(0), torch.tensor([1.0, 1.0, 0.0]), atol=0.01, rtol=0)
    assert_close(features.mean(0), torch.zeros(3), atol=0.01, rtol=0)


def test_rescaling_a_value_head_keeps_its_predictions():
    head, hidden = ValueHead(4, 1, normalize=True), torch.randn(6, 4)
    head.observe(np.array([[100.0], [300.0]]))
    assert head.targets(np.array([[100.0], [400.0]])).tolist() == [[-1], [2]]
    nn.init.normal_(head.output.weight)
    before = head.in_reward_units(hidden)
    head.observe(np.array([[5000.0], [9000.0]]))
    assert head.mean.item() == 3600
    assert_close(head.in_reward_units(hidden), before, atol=0.01, rtol=0)


def test_attention_ignores_order_and_padding():
    attention, members = SetAttention(8), torch.randn(1, 5, 8)
    expected = attention(members[:, :3], torch.ones(1, 3))
    assert_close(attention(members[:, [4, 2, 0, 3, 1]], torch.tensor([[0.0, 1, 1, 0, 1]])), expected)
    assert attention(members, torch.zeros(1, 5)).tolist() == [[0.0] * 8]


@pytest.mark.parametrize(("kind", "side"), SMALLEST_SIDE.items())
def test_an_image_encoder_takes_its_smallest_image_and_refuses_a_smaller(kind, side):
    encoder = image_encoder(ObservationSpec((3, side, side + 2)), kind, 7)
    assert encoder(torch.rand(2, 3, side, side + 2)).shape == (2, 7)
    if side > 1:
        with pytest.raises(ConfigError, match=f"'camera'.*at least {side}.*fully_connected"):
            image_encoder(ObservationSpec((3, side - 1, 99), name="camera"), kind, 7)


@pytest.mark.parametrize("kind", ["simple", "nature_cnn"])
def test_with_padding_every_pixel_is_seen(kind):
    image = torch.rand(1, 1, 43, 64, requires_grad=True)
    image_encoder(ObservationSpec((1, 43, 64)), kind, 7, pad=True)(image).sum().backward()
    assert image.grad.all()


@pytest.mark.parametrize("conditioning", ["hyper", "none"])
def test_a_body_reads_every_kind_of_sensor(conditioning):
    goal = ObservationSpec((2,), observation_type=ObservationType.GOAL_SIGNAL)
    specs = [ObservationSpec((3,)), goal, ObservationSpec((4, 2)), ObservationSpec((1, 20, 20))]
    settings = {"hidden_units": 8, "goal_conditioning_type": conditioning, "memory": {"memory_size": 6}}
    body = Body(specs, NetworkSettings.model_validate(settings))
    window = [torch.rand(5, 2, *spec.shape, requires_grad=True) for spec in specs]
    hidden, memory = body(window, torch.zeros(2, 6))
    assert (hidden.shape, memory.shape) == ((5, 2, 3), (2, 6))
    assert (body.conditioned is not None) == (conditioning == "hyper")
    for gradient in torch.autograd.grad(hidden[-1, 0].sum(), window):
        assert gradient[0, 0].any() and not gradient[:, 1].any()


def test_each_channel_of_a_stretched_image_is_divided_by_its_largest_value_so_far():
    spec = BehaviorSpec((ObservationSpec((3, 1, 2), dtype="uint8"),), ActionSpec(1, ()))
    inputs = Inputs(spec, NetworkSettings(stretch_images=True))
    for seen in ([[[4, 1]], [[0, 0]], [[2, 0]]], [[[2, 0]], [[0, 0]], [[10, 0]]]):
        inputs.observe({"obs.0": np.uint8([seen])})
    (features,) = inputs({"obs.0": torch.tensor([[[[1, 200]], [[51, 0]], [[5, 10]]]], dtype=torch.uint8)})
    torch.testing.assert_close(features.flatten(), torch.tensor([0.25, 5, 0.2, 0, 0.5, 1]))


@pytest.mark.parametrize(("magnify", "expected"), [(True, [1, 1]), (False, [0.25, 1])])
def test_a_small_spread_is_enlarged_only_with_magnify(magnify, expected):
    spec = BehaviorSpec((ObservationSpec((2,)),), ActionSpec(1, ()))
    inputs = Inputs(spec, NetworkSettings(normalize=True, magnify=magnify))
    inputs.observe({"obs.0": np.float32([[0, 10], [0.5, 30]])})
    assert inputs({"obs.0": torch.tensor([[0.5, 30]])})[0][0].tolist() == pytest.approx(expected)


def test_covered_rows_are_not_clipped_however_rare():
    inputs = Inputs(BehaviorSpec((ObservationSpec((1,)),), ActionSpec(1, ())), NetworkSettings(normalize=True))
    inputs.observe({"obs.0": np.float32([[0]] * 997 + [[-50], [-50], [100]])}, cover=True)
    torch.testing.assert_close(inputs({"obs.0": torch.tensor([[-50.0], [100]])})[0], torch.tensor([[-2.5], [5]]))
