"""A run's figures for TensorBoard."""

import io
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gearstick.reporting.log import Log
from gearstick.storage.layouts import EVENT_FILES
from gearstick.storage.manifest import Manifest
from gearstick.storage.run_folder import RunFolder
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer
from gearstick.training.statistics import Summary


class EventFile:
    """TensorBoard's format, written as it comes so that a killed run loses none of it."""

    def __init__(self, manifest: Manifest, folder: Path, first_step: int = 0) -> None:
        from tensorboard.compat.proto.event_pb2 import SessionLog

        self._log = Log(manifest, folder / EVENT_FILES.replace("*", f"{time.time():.6f}.{os.getpid()}"))
        self._waiting = io.BytesIO()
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

        RecordWriter(self._waiting).write(Event(wall_time=time.time(), step=steps, **fields).SerializeToString())
        with self._log.trying():
            self._log.append(self._waiting.getvalue())
            self._waiting = io.BytesIO()


class Events(Observer):
    """The figures of `train`, under the names that its table gives them."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._file: EventFile | None = None

    def on_summary(self, loop: Loop, learner: Learner, summary: Summary) -> None:
        self._file = self._file or EventFile(self._folder.manifest, self._folder.path, min(loop.first_steps.values()))
        prefix = f"{learner.name}/" if len(loop.learners) > 1 else ""
        self._file.scalars(summary.steps, {prefix + tag: value for tag, value in summary.scalars.items()})
