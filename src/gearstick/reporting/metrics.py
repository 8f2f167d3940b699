"""A run's figures as a CSV table."""

import csv
import io
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

from gearstick.core import StorageError
from gearstick.core.files import PATIENCE, explaining
from gearstick.reporting.log import Log
from gearstick.storage.manifest import Manifest

logger = logging.getLogger(__name__)

Row = dict[str, str]


def read_metrics(path: Path) -> list[Row]:
    """The whole rows of a metrics file. A crash may have cut off the last one."""
    return _parse(_read(path))


def read_rows(path: Path) -> list[Row]:
    """Also those whose steps are no plain number, as when a spreadsheet has formatted them."""
    return _whole_rows(_read(path))


def number(cell: str | None) -> float | None:
    try:
        return float(cell or "")
    except ValueError:
        return None


def as_written(name: str) -> str:
    """A name from the table, without the apostrophe that kept a spreadsheet from reading it as a formula."""
    return name[1:] if _as_text(name[1:]) == name else name


class MetricsFile:
    """One row for each summary. Rows that cannot be written wait, at the end of a run in a file beside it."""

    def __init__(self, manifest: Manifest, path: Path) -> None:
        self._log = Log(manifest, path)
        self._unwritten = path.with_stem(f"{path.stem}-unwritten")
        self._waiting = read_metrics(self._unwritten) if self._unwritten in manifest.files else []
        self._last_kept: dict[str, int] = {}  # for each behaviour that has been rewound
        self._columns: list[str] = []
        self._size = -1  # as we left the file

    def rewind(self, behavior: str, steps: int) -> float:
        """Drop the rows that a resumed run is about to produce again. Returns the seconds spent up to there."""
        self._last_kept[_as_text(behavior)] = steps
        rows = self._waiting = self._kept(self._waiting)
        with self._log.trying():
            rows = self._kept(read_metrics(self._log.path)) + rows
        return (number(rows[-1].get("seconds")) or 0.0) if rows else 0.0

    def write(self, behavior: str, steps: int, scalars: Mapping[str, float]) -> None:
        row = {"behavior": _as_text(behavior), "steps": str(steps)}
        self._waiting.append(row | {_as_text(name): f"{value:.7g}" for name, value in scalars.items()})
        self._flush(patience=0)

    def close(self) -> None:
        if self._waiting:
            self._flush(PATIENCE)
        if self._waiting:
            try:
                self._log.manifest.write(self._unwritten, _table(self._waiting))
            except StorageError as error:
                logger.warning("%s The last %d rows of figures are lost.", error, len(self._waiting))
            else:
                logger.warning("The last rows of figures are in %s. A resume takes them up.", self._unwritten)

    def _flush(self, patience: float) -> None:
        path = self._log.path
        with self._log.trying(), explaining("write", path):
            if self._is_as_left() and not self._last_kept and set(_columns(self._waiting)) <= set(self._columns):
                self._log.append(_encode([row.get(name, "") for name in self._columns] for row in self._waiting))
            else:
                self._rewrite(patience)
            self._waiting, self._size = [], path.stat().st_size
            self._log.manifest.delete([self._unwritten])

    def _is_as_left(self) -> bool:
        path = self._log.path
        if not path.exists() or path.stat().st_size != self._size:
            return False
        header = _encode([self._columns])
        with path.open("rb") as file:
            return file.read(len(header)) == header

    def _rewrite(self, patience: float) -> None:
        path, manifest = self._log.path, self._log.manifest
        manifest.check_free(path)
        content = _read(path)
        earlier = _parse(content)
        rows = self._kept(earlier) + self._waiting
        if _was_edited(content, earlier):
            manifest.keep_aside(path)
            self._waiting = rows
        manifest.write(path, _table(rows), patience=patience)
        self._columns, self._last_kept = _columns(rows), {}

    def _kept(self, rows: list[Row]) -> list[Row]:
        return [row for row in rows if int(row["steps"]) <= self._last_kept.get(row["behavior"], int(row["steps"]))]


def _read(path: Path) -> bytes:
    with explaining("read", path):
        return path.read_bytes().replace(b"\0", b"") if path.is_file() else b""  # a power cut can leave zeros


def _parse(content: bytes) -> list[Row]:
    return [row for row in _whole_rows(content) if row.get("steps", "").isdecimal()]


def _whole_rows(content: bytes) -> list[Row]:
    text = content.decode("utf-8-sig", errors="replace")
    # Where the decimal mark is a comma, a spreadsheet separates cells by semicolons.
    semicolons = text.replace('"', "", 2).startswith("behavior;")
    try:
        rows = list(csv.DictReader(io.StringIO(text, newline=""), delimiter=";" if semicolons else ","))
    except csv.Error:
        return []
    whole = [row for row in rows if None not in row and None not in row.values() and "behavior" in row]
    if semicolons:
        whole = [
            {name: cell.replace(",", ".") for name, cell in row.items()} | {"behavior": row["behavior"]}
            for row in whole
        ]
    return whole


def _was_edited(content: bytes, rows: list[Row]) -> bool:
    """Whether `content` holds more than these rows as we write them, and perhaps one that was cut off."""
    table = _table(rows).removesuffix(b"\n")
    return bool(content) and not (content.startswith(table) and content[len(table) :].count(b"\n") <= 1)


def _columns(rows: list[Row]) -> list[str]:
    names = list(dict.fromkeys(["behavior", "steps", *(name for row in rows for name in row)]))
    return [*(name for name in names if "/" not in name), *sorted(name for name in names if "/" in name)]


def _table(rows: list[Row]) -> bytes:
    columns = _columns(rows)
    return _encode([columns, *([row.get(name, "") for name in columns] for row in rows)])


def _encode(lines: Iterable[list[str]]) -> bytes:
    encoded = []
    for cells in lines:
        # Only with its own line ending does the writer put quotes around a cell that holds a carriage return.
        csv.writer(line := io.StringIO()).writerow(cells)
        encoded.append(line.getvalue().removesuffix("\r\n") + "\n")
    return "".join(encoded).encode(errors="backslashreplace")


def _as_text(name: str) -> str:
    """Keep a spreadsheet from reading a name as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) or name.startswith(("\t", "\r")) else name
