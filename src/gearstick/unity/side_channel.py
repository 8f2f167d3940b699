"""Side channels: small messages that travel beside the steps, each under its channel's UUID."""

import logging
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from uuid import UUID

from gearstick.unity.errors import UnitySideChannelException

logger = logging.getLogger(__name__)

_FRAME_START = struct.Struct("<16si")


class IncomingMessage:
    """Reads values in the order they were written. Past the end, each read gives its default."""

    def __init__(self, buffer: bytes, offset: int = 0) -> None:
        self.buffer, self.offset = buffer, offset

    def read_bool(self, default_value: bool = False) -> bool:
        return default_value if self._exhausted() else self._unpack("<?")[0]

    def read_int32(self, default_value: int = 0) -> int:
        return default_value if self._exhausted() else self._unpack("<i")[0]

    def read_float32(self, default_value: float = 0.0) -> float:
        return default_value if self._exhausted() else self._unpack("<f")[0]

    def read_float32_list(self, default_value: list[float] | None = None) -> list[float]:
        if self._exhausted():
            return [] if default_value is None else default_value
        return list(self._unpack(f"<{self.read_int32()}f"))

    def read_string(self, default_value: str = "") -> str:
        if self._exhausted():
            return default_value
        return self._unpack(f"<{self.read_int32()}s")[0].decode(errors="replace")

    def get_raw_bytes(self) -> bytes:
        """The whole message, however much of it has been read."""
        return bytes(self.buffer)

    def _exhausted(self) -> bool:
        return self.offset >= len(self.buffer)

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        try:
            values = struct.unpack_from(layout, self.buffer, self.offset)
        except struct.error:
            raise UnitySideChannelException(
                f"A side-channel message of {len(self.buffer)} bytes ends inside the value at byte "
                f"{self.offset}. Read the same types in the same order as the game writes them."
            ) from None
        self.offset += struct.calcsize(layout)
        return values


class OutgoingMessage:
    """Collects values for the game to read in the same order."""

    def __init__(self) -> None:
        self.buffer = bytearray()

    def write_bool(self, b: bool) -> None:
        self.buffer += struct.pack("<?", b)

    def write_int32(self, i: int) -> None:
        self._pack("<i", i)

    def write_float32(self, f: float) -> None:
        self._pack("<f", f)

    def write_float32_list(self, float_list: Sequence[float]) -> None:
        self.write_int32(len(float_list))
        for value in float_list:
            self.write_float32(value)

    def write_string(self, s: str) -> None:
        if not s.isascii():
            raise UnitySideChannelException(f"Unity reads only ASCII from a side channel, so reword {s!r}.")
        self.write_int32(len(s))
        self.buffer += s.encode()

    def set_raw_bytes(self, buffer: bytes | bytearray) -> None:
        """Replace whatever has been written."""
        if self.buffer:
            logger.warning("set_raw_bytes replaces the %d bytes already in this message.", len(self.buffer))
        self.buffer = bytearray(buffer)

    def _pack(self, layout: str, value: float) -> None:
        try:
            self.buffer += struct.pack(layout, value)
        except (struct.error, OverflowError) as error:
            raise UnitySideChannelException(f"Cannot send {value!r} to Unity in 32 bits: {error}.") from None


class SideChannel(ABC):
    """Subclass this to talk to the game's side channel with the same id."""

    def __init__(self, channel_id: UUID) -> None:
        self._channel_id = channel_id
        self.message_queue: list[bytes] = []

    @property
    def channel_id(self) -> UUID:
        return self._channel_id

    def queue_message_to_send(self, msg: OutgoingMessage) -> None:
        """It leaves with the next step or reset."""
        self.message_queue.append(bytes(msg.buffer))

    @abstractmethod
    def on_message_received(self, msg: IncomingMessage) -> None:
        """Called during a step or reset, once for each message from the game."""


def take_frames(channels: Iterable[SideChannel]) -> bytes:
    """Empty the channels' queues into bytes for the wire."""
    frames = []
    for channel in channels:
        for payload in channel.message_queue:
            frames += [_FRAME_START.pack(channel.channel_id.bytes_le, len(payload)), payload]
        channel.message_queue.clear()
    return b"".join(frames)


def split_frames(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each frame's channel, as `UUID.bytes_le`, and its payload."""
    offset = 0
    while (start := offset + _FRAME_START.size) <= len(data):
        channel, size = _FRAME_START.unpack_from(data, offset)
        if not 0 <= size <= len(data) - start:
            break
        offset = start + size
        yield channel, data[start:offset]
    if offset != len(data):
        raise UnitySideChannelException(f"Unity's side-channel data is malformed from byte {offset} of {len(data)}.")
