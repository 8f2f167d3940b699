import contextlib
import math
import random
import struct

import numpy as np
import pytest

from gearstick.core import ActionSpec, DimensionProperty, ObservationType, SpaceError
from gearstick.unity import UnityException, UnityObservationException
from gearstick.unity.messages import wire
from gearstick.unity.records import RecordDecoder, read_action_spec
from tests.unity.client import record
from tests.unity.encoding import delimited
from tests.unity.scenes import png, vector

HYBRID = ActionSpec(1, (2, 3))


def decode(*records):
    return RecordDecoder("Walker", HYBRID, records[0]).decode(records)


@pytest.mark.parametrize("count", [1, 2, 12, 300])
def test_bulk_decoding_gives_back_what_each_agent_sent(count):
    source = random.Random(count)

    def sometimes(value):  # zeros are left off the wire
        return source.choice([type(value)(), value])

    sent = [
        {
            "id": sometimes(source.randrange(-(2**31), 2**31)),
            "reward": sometimes(source.randrange(-99, 99) / 4),
            "done": sometimes(True),
            "max_step_reached": sometimes(True),
            "group_id": sometimes(source.randrange(1000)),
            "group_reward": sometimes(source.randrange(-99, 99) / 4),
            "action_mask": [sometimes(True) for _ in range(source.choice([0, 4, 5, 5, 6]))],
        }
        for _ in range(count)
    ]
    sent[0]["action_mask"] = [True, False, False, True, False]
    floats = np.random.default_rng(0).normal(size=(count, 9)).astype(np.float32)
    records = [
        wire.AgentInfo(
            observations=[vector(row[:3]), vector([]), {"shape": [3, 2], "floats": {"data": row[3:]}}], **fields
        ).SerializeToString()
        for fields, row in zip(sent, floats.tolist(), strict=True)
    ]
    decoded = decode(*records)
    assert decoded.agent_id.tolist() == [fields["id"] for fields in sent]
    for name in ("reward", "done", "max_step_reached", "group_id", "group_reward"):
        assert getattr(decoded, name).tolist() == [fields[name] for fields in sent]
    masks = [fields["action_mask"] for fields in sent]
    assert decoded.forbidden.tolist() == [mask if len(mask) == 5 else [False] * 5 for mask in masks]
    np.testing.assert_array_equal(decoded.obs[0], floats[:, :3])
    assert decoded.obs[1].shape == (count, 0)
    np.testing.assert_array_equal(decoded.obs[2], floats[:, 3:].reshape(count, 3, 2))
    assert all(sensor.flags.writeable and sensor.flags.c_contiguous for sensor in decoded.obs)


def test_fields_may_be_unpacked_reordered_or_unknown():
    unknown = b"\xf8\x01\x05" + delimited(40, b"new")
    floats = b"\x0d" + struct.pack("<f", 1.5) + unknown + b"\x0d" + struct.pack("<f", -2)
    observation = delimited(4, floats) + unknown + b"\x08\x02"
    mask = b"\x58\x01" + b"\x58\x00" * 4
    odd = delimited(13, observation) + unknown + mask + b"\x50\x09" + b"\x3d" + struct.pack("<f", 0.25)
    decoded = decode(odd, record(4, vector([3, 4])))
    assert decoded.agent_id.tolist() == [9, 4]
    assert decoded.reward.tolist() == [0.25, 0]
    assert decoded.obs[0].tolist() == [[1.5, -2], [3, 4]]
    assert decoded.forbidden.tolist() == [[True, False, False, False, False], [False] * 5]


def test_specs_keep_the_wire_order_and_what_each_sensor_is():
    entities = {"shape": [2, 1], "floats": {"data": [0, 0]}, "dimension_properties": [4, 1], "name": "z"}
    first = record(0, entities, vector([1], "a", goal=True))
    buffer, goal = RecordDecoder("Walker", HYBRID, first).spec.observation_specs
    assert (buffer.name, buffer.shape) == ("z", (2, 1))
    assert buffer.dimension_property == (DimensionProperty.VARIABLE_SIZE, DimensionProperty.NONE)
    assert (goal.name, goal.observation_type) == ("a", ObservationType.GOAL_SIGNAL)


@pytest.mark.parametrize(
    ("brain", "expected"),
    [
        ({"action_spec": {"continuous_size": 2, "discrete_size": 1, "branch_sizes": [4]}}, ActionSpec(2, (4,))),
        ({"deprecated_sizes": [3], "deprecated_is_continuous": 1}, ActionSpec(3, ())),
        ({"deprecated_sizes": [3, 2], "action_spec": {}}, ActionSpec(0, (3, 2))),
    ],
)
def test_action_specs_come_from_the_new_or_the_deprecated_fields(brain, expected):
    assert read_action_spec(wire.Brain(**brain)) == expected


def test_an_enormous_action_is_refused():
    with pytest.raises(SpaceError, match="limit of 1,048,576"):
        read_action_spec(wire.Brain(action_spec={"continuous_size": 2**31 - 1}))


@pytest.mark.parametrize(
    ("last", "fields", "expected"),
    [
        (math.nan, {}, r"Walker, sensor 1 \('rays'\): agent 5 sent NaN at index 1"),
        (-math.inf, {"done": True}, r"Walker, sensor 1 \('rays'\): agent 5 sent infinity"),
        (0, {"reward": math.nan}, "Walker, reward: agent 5 sent NaN"),
        (0, {"group_reward": math.inf}, "Walker, group reward: agent 5 sent infinity"),
    ],
)
def test_a_nan_names_its_behaviour_agent_and_sensor(last, fields, expected):
    with pytest.raises(UnityObservationException, match=expected):
        decode(record(3, vector([0]), vector([0, 0], "rays")), record(5, vector([0]), vector([0, last]), **fields))


@pytest.mark.parametrize(
    "sensors",
    [
        [vector([1, 2]), vector([3])],
        [vector([1])],
        [vector([1]), {"shape": [2], "floats": {"data": [1, 2, 3]}}],
    ],
)
def test_an_agent_with_other_sensors_is_named(sensors):
    with pytest.raises(UnityObservationException, match=r"agent 8 sent .* the behaviour has \[\(1,\) as 1 floats"):
        decode(record(1, vector([1]), vector([2, 3])), record(8, *sensors))


@pytest.mark.parametrize(
    ("shape", "expected"), [([1, 1, 1, 1], "only vectors"), ([-1], "only vectors"), ([9999] * 3, "limit of 67,108,864")]
)
def test_an_impossible_shape_is_refused(shape, expected):
    with pytest.raises(UnityObservationException, match=expected):
        decode(record(0, {"shape": shape}))


def test_damaged_records_raise_only_our_own_errors():
    camera = {"shape": [3, 2, 2], "compression": 1, "png": png([bytes(6)] * 2), "dimension_properties": [1, 2, 2]}
    good = record(3, vector([1, 2], "a"), camera | {"channel_mapping": [0, 1, 2]}, reward=1, action_mask=[True] * 5)
    source, survivors = random.Random(0), 0
    for _ in range(3000):
        bad = bytearray(good)
        start = source.randrange(len(bad))
        bad[start : start + source.randrange(3)] = source.randbytes(source.randrange(3))
        with contextlib.suppress(UnityException):
            decoded = decode(*source.sample([good, bytes(bad)], 2))
            assert all(len(sensor) == 2 and np.isfinite(sensor).all() for sensor in decoded.obs)
            survivors += 1
    assert 0 < survivors < 1500


def test_too_many_sensors_are_refused():
    with pytest.raises(UnityObservationException, match="4,097 sensors, over the limit of 4,096"):
        RecordDecoder("Walker", HYBRID, record(0, *[vector([0])] * 4097))


def test_one_short_mask_cannot_ask_for_a_vast_one_for_every_agent():
    records = [record(0, action_mask=[True]), *[record(1)] * 128]
    with pytest.raises(UnityObservationException, match="the masks of 129 agents have more than the limit"):
        RecordDecoder("Walker", ActionSpec(0, (1 << 20,)), records[0]).decode(records)
