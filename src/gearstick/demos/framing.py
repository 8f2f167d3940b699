"""Splitting a .demo file into its messages, with the first generation's records put in today's form."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from google.protobuf.message import DecodeError

from gearstick.core import StorageError
from gearstick.demos import limits
from gearstick.demos.schema import BRAIN_OFFSET, messages
from gearstick.unity.errors import UnityException

logger = logging.getLogger(__name__)

_LONGEST_VARINT = 5
_BLOCK = 1 << 20


@contextmanager
def open_demo(path: Path) -> Iterator["DemoFile"]:
    """While it is open, whatever goes wrong with the file or its records is raised as a `StorageError`."""
    try:
        with path.open("rb") as file:
            yield DemoFile(file, str(path))
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror or error}.") from error
    except UnityException as error:
        raise StorageError(str(error)) from error


def is_demo(path: Path) -> bool:
    """Whether it starts as a recording does. Zeros would parse, but name no behaviour and no actions."""
    if not path.is_file():  # opening a pipe would wait for ever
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
            meta = self._read_message(self._span(0), BRAIN_OFFSET - 1)
            brain_span = self._span(BRAIN_OFFSET)
            self.brain = messages.Brain.FromString(self._read_message(brain_span, limits.MAX_DESCRIPTION_BYTES))
            header = messages.Meta.FromString(meta)
        except (DecodeError, StorageError):
            problem = "is not a .demo file, or its start is damaged" if self.size else "is empty"
            raise StorageError(f"{place} {problem}. Record it again.") from None
        if header.api_version not in (0, 1):
            raise StorageError(f"{place} has format version {header.api_version}, but 1 is the newest known.")
        self._records_start = brain_span.stop
        has_trailer = bool(meta) and self._read(self.size - len(meta), len(meta)) == meta
        if has_trailer:
            self.size -= len(meta)
        # The counts are written last, so a recorder that crashed has left none.
        self._declared_count = header.records if header.episodes > 0 or header.records > 0 else None
        self._first_generation = self._is_first_generation()
        # Package 1.7 gave the Brain an action spec.
        self.before_package_1_7 = not self.brain.HasField("action_spec")
        # Unity writes a record before the agent decides, so an action is in the record after its observation.
        # But Unity's converter of first-generation files moved the actions back.
        has_old_brain = self.brain.old_vector_size or self.brain.old_stacked
        was_converted = has_old_brain and not (self._first_generation or has_trailer)
        self.action_lag = 0 if was_converted else 1

    def count_records(self) -> int:
        """By their lengths alone, and no further than just past the limit."""
        return sum(1 for _ in islice(self._record_spans(), limits.MAX_RECORDS + 1))

    def records(self) -> Iterator[tuple[bytes, Any]]:
        """Each record's serialised AgentInfo, and its AgentAction."""
        count, parse = 0, self._modernised if self._first_generation else messages.RawRecord.FromString
        for span in self._record_spans():
            try:
                record = parse(self._read_message(span, limits.MAX_RECORD_BYTES))
            except DecodeError:
                if count and self._only_zeros_from(span.stop):  # the last write was cut off
                    break
                raise StorageError(f"{self.place}, record {count} is damaged. Record it again.") from None
            yield record.info, record.action
            count += 1
        if count and count != self._declared_count:
            used = f"{count:,} records" + ("" if self._declared_count is None else f" of {self._declared_count:,}")
            logger.warning("%s was cut off, or never closed. Its first %s are used.", self.place, used)

    def _record_spans(self) -> Iterator[range]:
        """Up to the file's end, or to the zeros that a file system may leave in place of the last writes."""
        count, span = 0, self._span(self._records_start)
        while count != self._declared_count and span.start < span.stop <= self.size:
            yield span
            count, span = count + 1, self._span(span.stop)

    def _span(self, offset: int) -> range:
        """The bytes of the message whose length, a varint, is at `offset`. They may reach beyond the file's end.

        Protobuf's own reader would read the message before its length could be checked.
        """
        length = 0
        for i, byte in enumerate(self._read(offset, _LONGEST_VARINT)):
            length |= (byte & 0x7F) << 7 * i
            if byte < 0x80:
                return range(offset + i + 1, offset + i + 1 + length)
        return range(offset, self.size + 1)

    def _read_message(self, span: range, limit: int) -> bytes:
        if span.stop > self.size:
            raise DecodeError
        fix = "Record it again, with smaller or compressed images."
        limits.check(len(span), limit, f"{self.place} has a record of {len(span):,} bytes", fix)
        return self._read(span.start, len(span))

    def _read(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)

    def _only_zeros_from(self, offset: int) -> bool:
        blocks = (self._read(start, min(_BLOCK, self.size - start)) for start in range(offset, self.size, _BLOCK))
        return not any(block.strip(b"\0") for block in blocks)

    def _is_first_generation(self) -> bool:
        try:
            first = self._read_message(self._span(self._records_start), limits.MAX_RECORD_BYTES)
            return bool(messages.OldFields.FromString(first).ListFields())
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
