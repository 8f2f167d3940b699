"""Turning the bytes of a user's file into text."""

import logging
from pathlib import Path

import charset_normalizer

from gearstick.core.errors import ConfigError

logger = logging.getLogger(__name__)

_UNICODE = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
# A few names say little about their encoding, so each further one would make the others less sure.
_CODE_PAGES = ["cp1252", "cp1251", "gbk"]
_ENCODINGS = _UNICODE + _CODE_PAGES
_JUDGED_BYTES = 256 * 1024


def decode(data: bytes, path: str | Path) -> str:
    if (match := _read_as(data, _ENCODINGS)) is None:
        raise ConfigError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    if match.encoding in _CODE_PAGES:
        advice = "If a name in it comes out wrong, save it as UTF-8 with a byte-order mark (BOM)"
        logger.warning("%s was read as %s. %s.", path, match.encoding, advice)
    return str(match)


def decode_declared(data: bytes, path: str | Path, encoding: str | None) -> str:
    """With no `encoding` it is UTF-8, or what a byte-order mark says."""
    if (match := _read_as(data, [encoding] if encoding else ["utf_8", "utf_16", "utf_32"])) is None:
        raise ConfigError(
            f"{path} is not text in {encoding or 'UTF-8'}. Save it as UTF-8, or name its `encoding=`, "
            "such as cp1252 for a spreadsheet in a Western language."
        )
    return str(match)


def _read_as(data: bytes, encodings: list[str]) -> charset_normalizer.CharsetMatch | None:
    # One long stretch counts, and nothing is too messy: these files are no prose, and may hold a single foreign name.
    return charset_normalizer.from_bytes(
        data, steps=1, chunk_size=_JUDGED_BYTES, threshold=10.0, cp_isolation=encodings, preemptive_behaviour=False
    ).best()
