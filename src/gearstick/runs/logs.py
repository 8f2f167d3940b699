"""A run's figures on disk: a CSV table and TensorBoard events."""

import csv
import io
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gearstick.core import StorageError, write_atomically

EVENT_FILES = "events.out.tfevents.*"


def _append(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(content)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}.") from error


def read_metrics(path: Path) -> list[dict[str, str]]:
    """The whole rows of a metrics file. A crash may have cut off the last one."""
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
    rows = csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1].replace("\0", "")))
    return [row for row in rows if None not in row and None not in row.values() and row.get("steps", "").isdecimal()]


class MetricsFile:
    """One row for each summary. The file is rewritten when a figure appears for the first time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._columns: list[str] = []

    def rewind(self, behavior: str, steps: int) -> float:
        """Drop the rows that a resumed run is about to produce again. Returns the seconds spent up to there."""
        rows = read_metrics(self.path)
        rows = [row for row in rows if row.get("behavior") != _as_text(behavior) or int(row["steps"]) <= steps]
        self._rewrite(rows)
        return float(rows[-1].get("seconds") or 0) if rows else 0.0

    def write(self, behavior: str, steps: int, scalars: Mapping[str, float]) -> None:
        row = {"behavior": _as_text(behavior), "steps": str(steps)}
        row |= {_as_text(name): f"{value:.7g}" for name, value in scalars.items()}
        if row.keys() <= set(self._columns):
            _append(self.path, self._encode([row], header=False))
        else:
            self._rewrite([*read_metrics(self.path), row])

    def _rewrite(self, rows: list[dict[str, str]]) -> None:
        names = list(dict.fromkeys(["behavior", "steps", *(name for row in rows for name in row)]))
        self._columns = [*(name for name in names if "/" not in name), *sorted(name for name in names if "/" in name)]
        write_atomically(self.path, self._encode(rows, header=True))

    def _encode(self, rows: list[dict[str, str]], *, header: bool) -> bytes:
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        if header:
            writer.writeheader()
        writer.writerows(rows)
        return text.getvalue().encode()


def _as_text(name: str) -> str:
    """Keep a spreadsheet from reading a name as a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name


class EventFile:
    """TensorBoard's format, written as it comes so that a killed run loses none of it."""

    def __init__(self, folder: Path, first_step: int = 0) -> None:
        from tensorboard.compat.proto.event_pb2 import SessionLog

        self.path = folder / EVENT_FILES.replace("*", f"{time.time():.6f}.{os.getpid()}")
        self._write(0, file_version="brain.Event:2")
        # This makes TensorBoard drop what an earlier attempt logged beyond the checkpoint.
        self._write(first_step + 1, session_log=SessionLog(status=SessionLog.START))

    def scalars(self, steps: int, scalars: Mapping[str, float]) -> None:
        self._write(steps, summary={"value": [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]})

    def histogram(self, steps: int, tag: str, values: np.ndarray) -> None:
        values = values[np.isfinite(values)].astype(np.float64)
        if not len(values):
            return
        low, high = values.min(), values.max()
        margin = max(1e-9 * max(abs(low), abs(high)), 1e-9)
        counts, edges = np.histogram(values, bins=30, range=(low - margin, high + margin))
        totals = {"min": low, "max": high, "num": len(values), "sum": values.sum(), "sum_squares": values @ values}
        histogram = totals | {"bucket_limit": edges[1:].tolist(), "bucket": counts.tolist()}
        self._write(steps, summary={"value": [{"tag": tag, "histo": histogram}]})

    def text(self, tag: str, text: str) -> None:
        tensor = {"dtype": "DT_STRING", "string_val": [text.encode()], "tensor_shape": {"dim": [{"size": 1}]}}
        value = {"tag": f"{tag}/text_summary", "metadata": {"plugin_data": {"plugin_name": "text"}}, "tensor": tensor}
        self._write(0, summary={"value": [value]})

    def _write(self, steps: int, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        record = io.BytesIO()
        RecordWriter(record).write(Event(wall_time=time.time(), step=steps, **fields).SerializeToString())
        _append(self.path, record.getvalue())
