"""Splitting a .demo file into its messages, with the oldest generation's records put in today's form."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from google.protobuf.message import DecodeError

from gearstick.core import StorageError
from gearstick.demos import limits
from gearstick.demos.schema import BRAIN_OFFSET, messages

logger = logging.getLogger(__name__)

_LONGEST_VARINT = 5
_BLOCK = 1 << 20


@contextmanager
def open_demo(path: Path) -> Iterator["DemoFile"]:
    try:
        with path.open("rb") as file:
            yield DemoFile(file, str(path))
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror or error}.") from error


def is_demo(path: Path) -> bool:
    """Whether it starts as a recording does. Zeros would parse, but name no behaviour and no actions."""
    if not path.is_file():
        return False
    try:
        with open_demo(path) as file:
            return bool(file.brain.name or file.brain.deprecated_sizes or file.brain.HasField("action_spec"))
    except StorageError:
        return False


class DemoFile:
    """Reads one message at a time. `place` opens every error. Records are numbered from 0."""

    def __init__(self, file: BinaryIO, place: str) -> None:
        self.place, self.size, self._file = place, file.seek(0, os.SEEK_END), file
        try:
            meta, _ = self._delimited(0, BRAIN_OFFSET - 1)
            brain, self._first_record = self._delimited(BRAIN_OFFSET, limits.MAX_DESCRIPTION_BYTES)
            if meta is None or brain is None:
                raise DecodeError
            self._meta, self.brain = messages.Meta.FromString(meta), messages.Brain.FromString(brain)
        except (DecodeError, StorageError):
            problem = "is not a .demo file, or its start is damaged" if self.size else "is empty"
            raise StorageError(f"{place} {problem}. Record it again.") from None
        if self._meta.api_version not in (0, 1):
            raise StorageError(f"{place} has format version {self._meta.api_version}, but 1 is the newest known.")
        self._has_trailer = bool(meta) and self._read(self.size - len(meta), len(meta)) == meta
        self.size -= len(meta) * self._has_trailer
        # The counts are written last, so a recorder that crashed has left none.
        self._promised = self._meta.records if self._meta.episodes > 0 or self._meta.records > 0 else None
        self._is_old = self._detect_old()

    @property
    def is_early(self) -> bool:
        """Whether it is from before package 1.7, which gave the Brain an action spec."""
        return not self.brain.HasField("action_spec")

    @property
    def action_lag(self) -> int:
        """Unity writes a record before the agent decides. Its converter of old files moved the actions back."""
        has_old_brain = self.brain.old_vector_size or self.brain.old_stacked
        return 0 if has_old_brain and not (self._is_old or self._has_trailer) else 1

    def count_records(self) -> int:
        """By their lengths alone, and no further than just past the limit."""
        offset, count = self._first_record, 0
        while count != self._promised and count <= limits.MAX_RECORDS:
            start, offset = self._span(offset)
            if not start < offset <= self.size:
                break
            count += 1
        return count

    def records(self) -> Iterator[tuple[bytes, Any]]:
        """Each record's serialised AgentInfo, and its AgentAction."""
        offset, count = self._first_record, 0
        while count != self._promised:
            record, offset = self._delimited(offset, limits.MAX_RECORD_BYTES)
            # A file system may leave zeros where the last writes should have gone.
            if not record:
                if count:
                    of = "" if self._promised is None else f" of {self._promised:,}"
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
                if not (count and self._only_zeros_from(offset)):
                    raise StorageError(f"{self.place}, record {count} is damaged. Record it again.") from None
                continue
            yield parsed.info, parsed.action
            count += 1

    def _read(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)

    def _span(self, offset: int) -> tuple[int, int]:
        """Where the message whose length is at `offset` starts and ends. The end may lie beyond the file's."""
        length = 0
        for i, byte in enumerate(self._read(offset, _LONGEST_VARINT)):
            length |= (byte & 0x7F) << 7 * i
            if byte < 0x80:
                return offset + i + 1, offset + i + 1 + length
        return offset, self.size + 1

    def _delimited(self, offset: int, limit: int) -> tuple[bytes | None, int]:
        """The message at `offset` and where it ends. None if the file ends first."""
        start, end = self._span(offset)
        if end > self.size:
            return None, end
        if end - start > limit:
            raise StorageError(
                f"{self.place} has a record of {end - start:,} bytes, over the limit of {limit:,}. "
                "Record it again, with smaller or compressed images."
            )
        return self._read(start, end - start), end

    def _only_zeros_from(self, offset: int) -> bool:
        blocks = (self._read(start, min(_BLOCK, self.size - start)) for start in range(offset, self.size, _BLOCK))
        return not any(block.strip(b"\0") for block in blocks)

    def _detect_old(self) -> bool:
        first, _ = self._delimited(self._first_record, limits.MAX_RECORD_BYTES)
        try:
            return bool(messages.OldFields.FromString(first or b"").ListFields())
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
