import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple

from gearstick import GearstickError
from gearstick.envs import Codec
from gearstick.spaces.warn_once import WarnOnce

VECTOR = Box(-np.inf, np.inf, (2,))


def observe(space, obs):
    return [array[0].tolist() for array in Codec.of(space, Discrete(2)).encode(obs).obs]


def specs(space):
    return Codec.of(space, Discrete(2)).spec.observation_specs


def test_each_leaf_of_a_nested_observation_is_one_named_input():
    space = Dict(at=Tuple([Discrete(4, start=1), Box(0, 9, (2, 2))]), keys=MultiBinary(2), dice=MultiDiscrete([6, 6]))
    obs = {"dice": [0, 5], "keys": [True, False], "at": [3, [[1, 2], [3, 4]]], "unlisted": "ignored"}
    assert [(spec.name, spec.shape, spec.categories) for spec in specs(space)] == [
        ("obs.at.0", (1,), (4,)),
        ("obs.at.1", (4,), ()),
        ("obs.keys", (2,), ()),
        ("obs.dice", (2,), (6, 6)),
    ]
    assert observe(space, obs) == [[2], [1, 2, 3, 4], [1, 0], [0, 5]]


def test_the_arms_that_are_not_observed_read_as_zero():
    space = OneOf([VECTOR, Tuple([VECTOR, Discrete(3)])])
    assert observe(space, (0, [5, 6])) == [[0], [5, 6], [0, 0], [0]]
    assert observe(space, (1, ([5, 6], 2))) == [[1], [0, 0], [5, 6], [2]]


@pytest.mark.parametrize("obs", [3, 3.0, [3], (3,), np.array(3), np.array([[3]], np.int8), np.float64(3)])
@pytest.mark.parametrize("space", [Box(0, 9, ()), Box(0, 9, (1,)), Discrete(9)])
def test_one_number_may_come_in_any_type_and_shape(space, obs):
    assert observe(space, obs) == [[3]]


def test_a_discrete_observation_too_large_for_one_hot_is_a_number():
    (spec,) = specs(Discrete(10**9))
    assert (spec.categories, observe(Discrete(10**9), 123_456)) == ((), [[123_456]])


def test_a_discrete_value_outside_its_space_is_clamped_with_one_warning(caplog):
    codec, warn = Codec.of(Discrete(3), Discrete(2)), WarnOnce()
    assert [codec.encode(value, None, warn).obs[0].item() for value in (3, -1)] == [2, 0]
    assert caplog.messages == ["obs has left its space, Discrete(3). The nearest value is used."]


def test_an_image_reads_the_same_in_either_channel_order():
    first = np.random.default_rng(0).integers(256, size=(3, 8, 12), dtype=np.uint8)
    for image in (first, first.transpose(1, 2, 0)):
        space = Box(0, 255, image.shape, np.uint8)
        assert [(spec.shape, spec.dtype) for spec in specs(space)] == [((3, 8, 12), "uint8")]
        assert observe(space, image) == [first.tolist()]


def test_stacked_frames_become_channels():
    frames = np.random.default_rng(0).integers(256, size=(2, 6, 8, 3), dtype=np.uint8)
    channels = [frame[..., colour].tolist() for frame in frames for colour in range(3)]
    assert observe(Box(0, 255, frames.shape, np.uint8), frames) == [channels]


@pytest.mark.parametrize(
    ("box", "shape"),
    [
        (Box(0, 255, (84, 84), np.uint8), (1, 84, 84)),
        (Box(0, 255, (84, 84, 1), np.uint8), (1, 84, 84)),
        (Box(0, 255, (4, 84, 84), np.uint8), (4, 84, 84)),
        (Box(0, 1, (28, 28)), (1, 28, 28)),
        (Box(0, 1, (40, 90)), (1, 40, 90)),
        (Box(0, 1, (210, 160)), (1, 210, 160)),
        (Box(0, 1, (20, 20, 111)), (111, 20, 20)),
        (Box(0, 1, (17, 9, 9), np.uint8), (17, 9, 9)),
        (Box(0, 1, (8, 8, 12)), (768,)),
        (Box(0, 1, (8, 6)), (48,)),  # windows of prices
        (Box(0, 1, (30, 24)), (720,)),
        (Box(0, 1, (50, 40)), (2000,)),
        (Box(0, 1, (10, 30, 6)), (1800,)),
        (Box(-np.inf, np.inf, (64, 64, 3)), (3, 64, 64)),
        (Box(0, 1, (3, 3, 2)), (18,)),
        (Box(-np.inf, np.inf, (30, 5)), (150,)),
        (Box(0, 1e4, (10, 10, 3)), (300,)),
    ],
)
def test_shape_and_bounds_tell_an_image_from_a_table(box, shape):
    assert specs(box)[0].shape == shape


@pytest.mark.parametrize(
    ("high", "dtype", "stored"),
    [(1, np.float32, 1), (255, np.float32, 1), (255, np.int64, 1), (255, np.uint8, 255), (4, np.uint8, 4)],
)
def test_brightness_is_scaled_but_the_codes_of_a_grid_are_not(high, dtype, stored):
    box = Box(0, high, (20, 20, 3), dtype)
    assert np.unique(observe(box, box.high)).tolist() == pytest.approx([stored])
    assert (specs(box)[0].dtype == "uint8") == (stored == 255)


def test_floats_up_to_one_in_a_uint8_image_are_warned_of(caplog):
    observe(Box(0, 255, (8, 8, 3), np.uint8), np.full((8, 8, 3), 0.5))
    assert "Declare it as Box(0.0, 1.0)" in caplog.text


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        ({"at": [0, np.nan], "kind": 0}, r"obs\.at\[1\] is nan\. It must be finite"),
        ({"at": [1e300, 0], "kind": 0}, r"obs\.at\[0\] is inf.*within float32's range"),
        ({"at": [0, 0], "kind": np.nan}, r"obs\.kind is nan"),
        ({"at": [0, 0, 0], "kind": 0}, r"obs\.at has shape \(3,\), but should be numbers of shape \(2,\)"),
        ({"at": [0, None], "kind": 0}, r"obs\.at is a sequence of 2, but should be numbers"),
        ({"at": [0, 0], "kind": "red"}, r"obs\.kind is a str"),
        ({"at": [0, 0]}, r"obs has the keys \['at'\], but its space has a part 'kind'"),
        (None, "obs is None"),
    ],
)
def test_a_wrong_observation_is_named_with_its_agent(obs, message):
    codec = Codec.of(Dict(at=VECTOR, kind=Discrete(2)), Discrete(2))
    with pytest.raises(GearstickError, match=message) as caught:
        codec.observations.encode([{"at": [0, 0], "kind": 0}, obs], 2, WarnOnce())
    assert caught.value.row == 1
