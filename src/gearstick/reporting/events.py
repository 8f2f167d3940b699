"""A run's figures for TensorBoard."""

import io
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard.summary import histogram, text

from gearstick.reporting.log import Log
from gearstick.storage.layouts import EVENT_FILES
from gearstick.storage.manifest import Manifest


class EventFile:
    """PyTorch's summaries, in a file that we write ourselves.

    Its `SummaryWriter` would name the file before the manifest could list it, and end the run on a failed write.
    """

    def __init__(self, manifest: Manifest, folder: Path, first_step: int = 0) -> None:
        self._log = Log(manifest, folder / EVENT_FILES.replace("*", f"{time.time():.6f}.{os.getpid()}"))
        self._waiting = io.BytesIO()
        self._write(0, file_version="brain.Event:2")
        # This makes TensorBoard drop what an earlier attempt logged beyond the checkpoint.
        self._write(first_step + 1, session_log=SessionLog(status=SessionLog.START))

    def scalars(self, steps: int, scalars: Mapping[str, float]) -> None:
        self._write(steps, summary={"value": [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]})

    def histogram(self, steps: int, tag: str, values: np.ndarray) -> None:
        values = values[np.isfinite(values)].astype(np.float64)
        if len(values):
            margin = 1e-9 * max(abs(values).max(), 1)  # Equal values need a range too.
            edges = np.linspace(values.min() - margin, values.max() + margin, 31)
            self._write(steps, summary=histogram(tag, values, edges))

    def text(self, tag: str, content: str) -> None:
        self._write(0, summary=text(tag, content))

    def _write(self, steps: int, **fields: Any) -> None:
        RecordWriter(self._waiting).write(Event(wall_time=time.time(), step=steps, **fields).SerializeToString())
        with self._log.trying():
            self._log.append(self._waiting.getvalue())
            self._waiting = io.BytesIO()
