import struct
from uuid import UUID

import pytest

from gearstick.unity import (
    EngineConfigurationChannel,
    EnvironmentParametersChannel,
    IncomingMessage,
    OutgoingMessage,
    UnitySideChannelException,
)
from gearstick.unity.channels import read_stats
from gearstick.unity.side_channel import take_frames
from tests.unity.player import STATS, frame, stat_frame


def test_the_time_scale_frame_is_the_one_that_unity_reads():
    channel = EngineConfigurationChannel()
    channel.set_configuration_parameters(time_scale=20)
    assert take_frames([channel]).hex() == "2c3451e97e4fea11b238784f4387d1f708000000020000000000a041"
    assert take_frames([channel]) == b""


@pytest.mark.parametrize(
    ("method", "arguments", "payload"),
    [
        ("set_float_parameter", [1.5], struct.pack("<if", 0, 1.5)),
        ("set_uniform_sampler_parameters", [1, 2, 9], struct.pack("<3i2f", 1, 9, 0, 1, 2)),
        ("set_gaussian_sampler_parameters", [1, 2, 9], struct.pack("<3i2f", 1, 9, 1, 1, 2)),
        (
            "set_multirangeuniform_sampler_parameters",
            [[(1, 2), (5, 6)], 9],
            struct.pack("<4i4f", 1, 9, 2, 4, 1, 2, 5, 6),
        ),
    ],
)
def test_parameter_frames(method, arguments, payload):
    channel = EnvironmentParametersChannel()
    getattr(channel, method)("mass", *arguments)
    expected = frame(UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le, b"\4\0\0\0mass" + payload)
    assert take_frames([channel]) == expected


def test_values_are_read_as_written_and_then_come_the_defaults():
    out = OutgoingMessage()
    out.write_bool(True)
    out.write_int32(-2)
    out.write_string("ab")
    out.write_float32_list([0.5])
    assert out.buffer == b"\1\xfe\xff\xff\xff\2\0\0\0ab\1\0\0\0\0\0\0\x3f"
    read = IncomingMessage(out.buffer)
    assert [read.read_bool(), read.read_int32(), read.read_string(), read.read_float32_list()] == [
        True,
        -2,
        "ab",
        [0.5],
    ]
    assert [read.read_int32(7), read.read_float32(), read.read_string("x"), read.read_float32_list()] == [7, 0, "x", []]


def test_statistics_are_picked_from_among_other_channels():
    data = frame(bytes(16), b"other") + b"".join(stat_frame("a/b", n, n) for n in range(4))
    kinds = ["mean", "latest", "sum", "histogram"]
    assert read_stats(data) == [("a/b", n, kind) for n, kind in enumerate(kinds)]


@pytest.mark.parametrize(
    "data",
    [stat_frame("a", 1)[:-1], STATS + struct.pack("<i", -20), frame(STATS, b"\xff" * 12), stat_frame("a", 1, -1)],
    ids=["cut short", "negative size", "key too long", "aggregation"],
)
def test_malformed_frames_are_refused(data):
    with pytest.raises(UnitySideChannelException, match="malformed"):
        read_stats(data)


@pytest.mark.parametrize(
    ("misuse", "expected"),
    [
        (lambda: OutgoingMessage().write_string("größe"), "only ASCII"),
        (lambda: OutgoingMessage().write_int32(2**31), "32 bits"),
        (lambda: IncomingMessage(b"\1\0").read_int32(), "ends inside the value"),
        (lambda: IncomingMessage(b"\xff\xff\xff\xff").read_string(), "ends inside the value"),
        (lambda: EngineConfigurationChannel().set_configuration_parameters(width=84), "width and height together"),
    ],
)
def test_misuse_is_explained(misuse, expected):
    with pytest.raises(UnitySideChannelException, match=expected):
        misuse()
