"""Splitting a .demo file into its messages, with the oldest generation's records put in today's form."""

import logging
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError

from gearstick.core import StorageError
from gearstick.demos.schema import BRAIN_OFFSET, messages

logger = logging.getLogger(__name__)

_LONGEST_VARINT = 5


class DemoFile:
    """`place` opens every message. Records are numbered from 0."""

    def __init__(self, data: bytes, place: str) -> None:
        self.place, self.size, self._data = place, len(data), data
        meta, after_meta = self._delimited(0)
        brain, self._first_record = self._delimited(BRAIN_OFFSET)
        try:
            if meta is None or brain is None or after_meta > BRAIN_OFFSET:
                raise DecodeError
            self._meta, self.brain = messages.Meta.FromString(meta), messages.Brain.FromString(brain)
        except DecodeError:
            problem = "is not a .demo file, or its start is damaged" if data else "is empty"
            raise StorageError(f"{place} {problem}. Record it again.") from None
        if self._meta.api_version not in (0, 1):
            raise StorageError(f"{place} has format version {self._meta.api_version}, but 1 is the newest known.")
        self._has_trailer = bool(meta) and data.endswith(meta)
        self.size -= len(meta) * self._has_trailer
        self._is_old = self._detect_old()

    @property
    def action_lag(self) -> int:
        """Unity writes a record before the agent decides. Its converter of old files moved the actions back."""
        has_old_brain = self.brain.old_vector_size or self.brain.old_stacked
        return 0 if has_old_brain and not (self._is_old or self._has_trailer) else 1

    def records(self) -> Iterator[tuple[bytes, Any]]:
        """Each record's serialised AgentInfo, and its AgentAction."""
        # The counts are written last, so a recorder that crashed has left none.
        promised = self._meta.records if self._meta.episodes > 0 or self._meta.records > 0 else None
        offset, count = self._first_record, 0
        while count != promised:
            record, offset = self._delimited(offset)
            # A file system may leave zeros where the last writes should have gone.
            if not record:
                if count:
                    of = "" if promised is None else f" of {promised:,}"
                    logger.warning(
                        "%s was cut off, or never closed. Its first %s records%s are used.",
                        self.place,
                        f"{count:,}",
                        of,
                    )
                return
            try:
                parsed = self._modernised(record) if self._is_old else messages.RawRecord.FromString(record)
            except DecodeError:
                if any(self._data[offset : self.size]) or not count:
                    raise StorageError(f"{self.place}, record {count} is damaged. Record it again.") from None
                continue
            yield parsed.info, parsed.action
            count += 1

    def _delimited(self, offset: int) -> tuple[bytes | None, int]:
        """The message at `offset` and where it ends. None if the file ends first."""
        length = 0
        for i, byte in enumerate(self._data[offset : min(offset + _LONGEST_VARINT, self.size)]):
            length |= (byte & 0x7F) << 7 * i
            if byte < 0x80:
                end = offset + i + 1 + length
                return (self._data[end - length : end] if end <= self.size else None), end
        return None, self.size

    def _detect_old(self) -> bool:
        try:
            return bool(messages.OldFields.FromString(self._delimited(self._first_record)[0] or b"").ListFields())
        except DecodeError:
            return False

    def _modernised(self, record: bytes) -> Any:
        old = messages.OldRecord.FromString(record)
        if old.images and len(old.images) != len(self.brain.cameras):
            raise DecodeError
        info = messages.AgentInfo(
            reward=old.reward,
            done=old.done,
            max_step_reached=old.max_step_reached,
            id=old.id,
            action_mask=old.action_mask,
            observations=old.observations,
        )
        for png, camera in zip(old.images, self.brain.cameras, strict=False):
            info.observations.add(shape=[camera.height, camera.width, 1 if camera.grey else 3], compression=1, png=png)
        if old.vector:
            info.observations.add(shape=[len(old.vector)], floats={"data": old.vector})
        return messages.RawRecord(info=info.SerializeToString(), action={"deprecated": old.action})
