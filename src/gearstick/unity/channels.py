"""The side channels that every Unity ML-Agents package has."""

import struct
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, IntEnum
from typing import Final, NamedTuple
from uuid import UUID

from gearstick.core import Stat
from gearstick.unity.errors import UnityCommunicationException, UnitySideChannelException
from gearstick.unity.side_channel import IncomingMessage, OutgoingMessage, SideChannel, split_frames

_ENGINE_ID = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
_STATS_ID = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
_STATS_FRAME_ID = _STATS_ID.bytes_le
_STAT_END = struct.Struct("<fI")
_AGGREGATIONS: Final = ("mean", "latest", "sum", "histogram")


class _WrongDirection(UnitySideChannelException, UnityCommunicationException):
    """Scripts written for ML-Agents catch this one as a UnityCommunicationException."""


class _OutgoingChannel(SideChannel):
    def on_message_received(self, msg: IncomingMessage) -> None:
        raise _WrongDirection(
            f"Unity wrote to {type(self).__name__}, which only sends. Give the game's channel its own id."
        )

    def _send(self, key: str | None, integers: Sequence[int], floats: Sequence[float] = ()) -> None:
        """Queue one message: the key if there is one, the int32s, and then the float32s."""
        message = OutgoingMessage()
        if key is not None:
            message.write_string(key)
        for integer in integers:
            message.write_int32(integer)
        for value in floats:
            message.write_float32(value)
        self.queue_message_to_send(message)


class EngineConfig(NamedTuple):
    """None leaves a setting as it is."""

    width: int | None
    height: int | None
    quality_level: int | None
    time_scale: float | None
    target_frame_rate: int | None
    capture_frame_rate: int | None

    @staticmethod
    def default_config() -> "EngineConfig":
        return EngineConfig(80, 80, 1, 20.0, -1, 60)


class EngineConfigurationChannel(_OutgoingChannel):
    """Sets the window, the quality and the speed of the game."""

    class ConfigurationType(IntEnum):
        SCREEN_RESOLUTION = 0
        QUALITY_LEVEL = 1
        TIME_SCALE = 2
        TARGET_FRAME_RATE = 3
        CAPTURE_FRAME_RATE = 4

    def __init__(self) -> None:
        super().__init__(_ENGINE_ID)

    def set_configuration_parameters(
        self,
        width: int | None = None,
        height: int | None = None,
        quality_level: int | None = None,
        time_scale: float | None = None,
        target_frame_rate: int | None = None,
        capture_frame_rate: int | None = None,
    ) -> None:
        if (width is None) != (height is None):
            raise UnitySideChannelException("Give width and height together, or neither.")
        kinds = self.ConfigurationType
        if width is not None and height is not None:
            self._send(None, [kinds.SCREEN_RESOLUTION, int(width), int(height)])
        if quality_level is not None:
            self._send(None, [kinds.QUALITY_LEVEL, int(quality_level)])
        if time_scale is not None:
            self._send(None, [kinds.TIME_SCALE], [time_scale])
        if target_frame_rate is not None:
            self._send(None, [kinds.TARGET_FRAME_RATE, int(target_frame_rate)])
        if capture_frame_rate is not None:
            self._send(None, [kinds.CAPTURE_FRAME_RATE, int(capture_frame_rate)])

    def set_configuration(self, config: EngineConfig) -> None:
        self.set_configuration_parameters(*config)


def read_time_scales(side_channel: bytes) -> list[float]:
    """Those that the frames on their way to Unity ask for."""
    messages = (IncomingMessage(data) for channel, data in split_frames(side_channel) if channel == _ENGINE_ID.bytes_le)
    kind = EngineConfigurationChannel.ConfigurationType.TIME_SCALE
    return [message.read_float32() for message in messages if message.read_int32() == kind]


class EnvironmentParametersChannel(_OutgoingChannel):
    """Sets what the game reads from `Academy.Instance.EnvironmentParameters`."""

    class EnvironmentDataTypes(IntEnum):
        FLOAT = 0
        SAMPLER = 1

    class SamplerTypes(IntEnum):
        UNIFORM = 0
        GAUSSIAN = 1
        MULTIRANGEUNIFORM = 2

    def __init__(self) -> None:
        super().__init__(UUID("534c891e-810f-11ea-a9d0-822485860400"))

    def set_float_parameter(self, key: str, value: float) -> None:
        self._send(key, [self.EnvironmentDataTypes.FLOAT], [value])

    def set_uniform_sampler_parameters(self, key: str, min_value: float, max_value: float, seed: int) -> None:
        self._send(key, [self.EnvironmentDataTypes.SAMPLER, seed, self.SamplerTypes.UNIFORM], [min_value, max_value])

    def set_gaussian_sampler_parameters(self, key: str, mean: float, st_dev: float, seed: int) -> None:
        self._send(key, [self.EnvironmentDataTypes.SAMPLER, seed, self.SamplerTypes.GAUSSIAN], [mean, st_dev])

    def set_multirangeuniform_sampler_parameters(
        self, key: str, intervals: Sequence[tuple[float, float]], seed: int
    ) -> None:
        edges = [edge for interval in intervals for edge in interval]
        kind = self.SamplerTypes.MULTIRANGEUNIFORM
        self._send(key, [self.EnvironmentDataTypes.SAMPLER, seed, kind, len(edges)], edges)


class StatsAggregationMethod(Enum):
    AVERAGE = 0
    MOST_RECENT = 1
    SUM = 2
    HISTOGRAM = 3


def read_stats(side_channel: bytes) -> list[Stat]:
    """The statistics among a message's frames."""
    return [_read_stat(payload) for channel, payload in split_frames(side_channel) if channel == _STATS_FRAME_ID]


def _read_stat(payload: bytes) -> Stat:
    """A string, a float32 and an int32. Read in one go, because a game may send one for every agent."""
    key_end = 4 + int.from_bytes(payload[:4], "little")
    try:
        value, aggregation = _STAT_END.unpack_from(payload, key_end)
        return Stat(payload[4:key_end].decode(errors="replace"), value, _AGGREGATIONS[aggregation])
    except (struct.error, IndexError):
        raise UnitySideChannelException(
            "Unity sent a malformed statistic. Check that no side channel of the game has the id of StatsSideChannel."
        ) from None


class StatsSideChannel(SideChannel):
    """Collects what the game gives to `Academy.Instance.StatsRecorder`."""

    def __init__(self) -> None:
        super().__init__(_STATS_ID)
        self.stats: dict[str, list[tuple[float, StatsAggregationMethod]]] = defaultdict(list)

    def on_message_received(self, msg: IncomingMessage) -> None:
        key, value, aggregation = _read_stat(msg.get_raw_bytes())
        self.stats[key].append((value, StatsAggregationMethod(_AGGREGATIONS.index(aggregation))))

    def get_and_reset_stats(self) -> dict[str, list[tuple[float, StatsAggregationMethod]]]:
        stats, self.stats = self.stats, defaultdict(list)
        return stats


class FloatPropertiesChannel(SideChannel):
    """Named numbers that both sides can set and read."""

    def __init__(self, channel_id: UUID | None = None) -> None:
        super().__init__(channel_id or UUID("60ccf7d0-4f7e-11ea-b238-784f4387d1f7"))
        self._properties: dict[str, float] = {}

    def on_message_received(self, msg: IncomingMessage) -> None:
        key = msg.read_string()
        self._properties[key] = msg.read_float32()

    def set_property(self, key: str, value: float) -> None:
        message = OutgoingMessage()
        message.write_string(key)
        message.write_float32(value)
        self.queue_message_to_send(message)
        self._properties[key] = value

    def get_property(self, key: str) -> float | None:
        return self._properties.get(key)

    def list_properties(self) -> list[str]:
        return list(self._properties)

    def get_property_dict_copy(self) -> dict[str, float]:
        return dict(self._properties)


class RawBytesChannel(SideChannel):
    """Bytes in both directions, with no meaning attached."""

    def __init__(self, channel_id: UUID) -> None:
        super().__init__(channel_id)
        self._received: list[bytes] = []

    def on_message_received(self, msg: IncomingMessage) -> None:
        self._received.append(msg.get_raw_bytes())

    def get_and_clear_received_messages(self) -> list[bytes]:
        received, self._received = self._received, []
        return received

    def send_raw_data(self, data: bytes | bytearray) -> None:
        message = OutgoingMessage()
        message.set_raw_bytes(data)
        self.queue_message_to_send(message)
