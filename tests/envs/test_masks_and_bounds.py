from dataclasses import FrozenInstanceError

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple

from gearstick import ActionTuple, GearstickError
from gearstick.envs import Codec
from gearstick.spaces.warn_once import WarnOnce

POINT = Box(0, 1, (1,))
HYBRID = Tuple([Discrete(2), Box(0, 10, (2,)), Discrete(3)])
ORDER = Dict(side=Discrete(3), size=Box(0, 10, (1,)))
SKILLS = OneOf([Discrete(2), Box(0, 10, (1,)), Discrete(3)])


def encode(space, *, masks=None, bounds=None, final=False):
    count = len(masks or bounds)
    batch = np.arange(count), np.zeros((count, 1)), np.zeros(count)
    return Codec.of(POINT, space).encode_batch(*batch, masks, bounds, WarnOnce(), final=final)[0]


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float32])
def test_every_form_and_dtype_of_a_mask_reads_the_same(dtype):
    first, second = np.array([0, 1], dtype), np.array([1, 0, 1], dtype)
    flat = np.concatenate([first, second])
    forms = [(first, None, second), (first, second), [first.tolist(), second.tolist()], {0: first, 2: second}]
    forms += [flat, flat.tolist(), flat[None], torch.from_numpy(flat)]
    for masks in [*([form] for form in forms), forms]:
        assert encode(HYBRID, masks=masks).mask.tolist() == [[0, 1, 1, 0, 1]] * len(masks)


@pytest.mark.parametrize(
    ("space", "mask", "flat"),
    [
        (ORDER, {"side": [1, 0, 1]}, [1, 0, 1]),
        (ORDER, {"side": None, "size": None}, [1, 1, 1]),
        (HYBRID, (None, None, [0, 0, 1]), [1, 1, 0, 0, 1]),
        (MultiDiscrete([2, 2]), np.array([[1, 0], [0, 1]]), [1, 0, 0, 1]),
        (MultiDiscrete([[1, 2], [2, 2]]), (([1], [0, 1]), (None, [1, 0])), [1, 0, 1, 1, 1, 1, 0]),
        (MultiBinary(3), [0, 1, 2], [1, 0, 0, 1, 1, 1]),
        (MultiBinary(2), [1, 1, 1, 0], [1, 1, 1, 0]),
        (SKILLS, [0, 1, 1], [0, 1, 1, 1, 1, 1, 1, 1]),
        (SKILLS, ([0, 1], None, None), [1, 1, 1, 0, 1, 1, 1, 1]),
        (Dict(skill=SKILLS, fast=Discrete(2)), {"skill": [0, 1, 0]}, [0, 1, 0, *[1] * 7]),
        (OneOf([Discrete(2), Discrete(2)]), ([1, 0], [0, 1]), [1, 1, 1, 0, 0, 1]),
    ],
)
def test_a_mask_means_what_it_means_to_gymnasium(space, mask, flat):
    assert encode(space, masks=[mask]).mask.tolist() == [flat]


def test_an_agent_without_a_mask_is_free():
    assert encode(Discrete(2), masks=[None, [0, 1]]).mask.tolist() == [[1, 1], [0, 1]]


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (Discrete(4), [1, 1, 1], r"for action has shape \(3,\), but should be of shape \(4,\)"),
        (ORDER, {"side": [1, 1]}, r"for action\.side has shape \(2,\), but should be of shape \(3,\)"),
        (ORDER, {"sied": [1, 1, 1]}, r"has the keys \['sied'\].*parts \['side', 'size'\]"),
        (ORDER, {"size": [1]}, r"action\.size .* should be None"),
        (SKILLS, [1, 1], r"of shape \(8,\), or of shape \(3,\) for the arms"),
        (MultiBinary(2), [1, 1, 1], r"of shape \(4,\), or of shape \(2,\) with 0, 1 or 2"),
        (Discrete(3), [0, 1, 2], "holds 2. Use only 1 for a legal choice and 0 for an illegal one"),
        (Discrete(2), [0, -np.inf], "holds -inf"),
        (Discrete(2), [np.nan, 1], "holds nan"),
        (Discrete(2), {0, 1}, "is a set"),
        (Discrete(2), "10", "is a str"),
        (Discrete(2), [], r"has shape \(0,\)"),
        (HYBRID, ([1, 0], None, [0, 0, 0]), r"nothing legal for action\.2\. Allow at least one"),
        (SKILLS, [0, 0, 0], r"nothing legal for action\.index"),
        (SKILLS, [1, 1, 0, 0, 0, 1, 1, 1], r"nothing legal for action\.0"),
    ],
)
def test_a_wrong_mask_is_named_with_its_agent(space, mask, message):
    with pytest.raises(GearstickError, match=message) as caught:
        encode(space, masks=[None, mask])
    assert caught.value.row == 1


def test_nothing_need_be_legal_at_the_end_or_under_an_illegal_arm():
    assert encode(Discrete(2), masks=[[0, 0]], final=True).mask.tolist() == [[1, 1]]
    assert encode(SKILLS, masks=[[0, 1, 0, 0, 0, 0, 0, 0]]).mask.tolist() == [[0, 1, 0, 1, 1, 1, 1, 1]]


def test_the_mask_in_info_comes_before_the_one_in_the_observation():
    codec = Codec.of(Dict(state=POINT, action_mask=MultiBinary(2)), Discrete(2))
    obs = {"state": [0], "action_mask": [1, 0]}
    assert codec.encode(obs).mask.tolist() == [[1, 0]]
    assert codec.encode(obs, {"action_mask": [0, 1]}).mask.tolist() == [[0, 1]]


def test_an_observed_mask_may_be_nested():
    codec = Codec.of(Dict(state=POINT, action_mask=Dict(side=MultiBinary(3))), ORDER)
    assert codec.encode({"state": [0], "action_mask": {"side": [0, 1, 0]}}).mask.tolist() == [[0, 1, 0]]


@pytest.mark.parametrize(
    ("bounds", "low", "high"),
    [
        ((1, 4), [1, 1], [4, 4]),
        ([[1, 2], [3, 4]], [1, 2], [3, 4]),
        (np.array([[1, 2], [3, 4]]), [1, 2], [3, 4]),
        ((1, np.array([3, 4])), [1, 1], [3, 4]),
        ((None, [3, 4]), [0, 0], [3, 4]),
        ((-np.inf, 99), [0, 0], [10, 10]),
        ((5, 5), [5, 5], [5, 5]),
    ],
)
def test_bounds_broadcast_and_stay_inside_the_box(bounds, low, high):
    for nested in ((None, bounds, None), (None, bounds), {1: bounds}):
        steps = encode(HYBRID, bounds=[nested, None, (None, (2, 3), None)])
        assert (steps.low.tolist(), steps.high.tolist()) == ([low, [0, 0], [2, 2]], [high, [10, 10], [3, 3]])


def test_the_bounds_of_an_integer_box_round_inward():
    steps = encode(Box(0, 10, (1,), np.int32), bounds=[(1.2, 4.8)])
    assert (steps.low.item(), steps.high.item()) == (2, 4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_action_on_a_bound_does_not_cross_it_by_rounding(dtype):
    codec, info = Codec.of(POINT, Box(0, 1, (1,), dtype)), {"action_bounds": (0.7, 0.8)}  # float32 widens both
    steps = codec.encode([0], info)
    lowest, highest = (codec.decode(ActionTuple(side), info)[0].item() for side in (steps.low, steps.high))
    assert 0.7 <= lowest < 0.70001 and 0.79999 < highest <= 0.8


@pytest.mark.parametrize(
    ("space", "bounds", "message"),
    [
        (ORDER, {"size": (5, 2)}, r"for action\.size are \(5, 2\): low > high"),
        (ORDER, {"size": (0, np.nan)}, "NaN is no bound"),
        (ORDER, {"size": (11, 12)}, r"no value of its Box \[0, 10\] fits"),
        (Box(0, 9, (1,), int), (0.2, 0.8), "no integer of its Box"),
        (ORDER, {"size": 5}, r"for action\.size has shape \(\), but should be \(low, high\)"),
        (ORDER, {"side": (0, 1)}, r"action\.side .* is no Box"),
        (ORDER, (0, 5), r"one entry for each of the parts \['side', 'size'\]"),
        (Box(0, 1, (3,)), ([0, 0], [1, 1]), r"each a number or of shape \(3,\)"),
        (POINT, {"low": 0, "high": 1}, r"has the keys \['low', 'high'\], but should be \(low, high\)"),
    ],
)
def test_wrong_bounds_are_named_with_their_agent(space, bounds, message):
    with pytest.raises(GearstickError, match=message) as caught:
        encode(space, bounds=[None, bounds])
    assert caught.value.row == 1


def test_a_range_may_be_empty_at_the_end_or_under_an_illegal_arm():
    assert encode(POINT, bounds=[(1, 0)], final=True).high.item() == 1
    assert encode(SKILLS, masks=[[1, 0, 1]], bounds=[{1: (1, 0)}]).high.item() == 10


def test_leaving_out_the_info_of_a_restricted_environment_is_warned_of(caplog):
    codec = Codec.of(POINT, ORDER)
    for info in (None, {"action_mask": [1, 0, 0]}, {}):
        codec = codec.having_seen(codec.encode([0], info))
    assert not caplog.messages
    codec.encode([0])
    assert "agent.act(obs, info)" in caplog.text


def test_a_mask_or_bounds_seen_once_are_remembered_for_the_export():
    codec = Codec.of(POINT, ORDER)
    steps = codec.encode([0], {"action_mask": [1, 0, 0], "action_bounds": {"size": (0, 1)}})
    loaded = Codec.from_json(codec.having_seen(steps).to_json())
    assert (loaded.masked, loaded.bounded, loaded.spec.bounded) == (True, True, False)
    assert (codec.masked, codec.bounded) == (False, False)
    with pytest.raises(FrozenInstanceError):
        codec.masked = True
