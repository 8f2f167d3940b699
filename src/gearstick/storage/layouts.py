"""Where a run's files are: the folder of `train`, and that of `learn`, which follows ML-Agents."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gearstick.core import file_name

CHECKPOINTS, BEST, METRICS, CURVE = "checkpoints", "best", "metrics.csv", "curve.png"
EVENT_FILES = "events.out.tfevents.*"
SEED_FOLDERS = "seed-*"  # the runs of `train --seeds`
CONTINUATION = "gearstick"
MLAGENTS_CHECKPOINT = "checkpoint.pt"


class BehaviorFiles(NamedTuple):
    folder: Path  # holds `checkpoints`, `metrics` and TensorBoard's files
    settings: Path
    model: Path
    replay: Path

    @property
    def checkpoints(self) -> Path:
        return self.folder / CHECKPOINTS

    @property
    def metrics(self) -> Path:
        return self.folder / METRICS


@dataclass
class TrainLayout:
    """All behaviours share one series of checkpoints and one table. With several, their own files carry their names."""

    root: Path
    behaviors: Collection[str] = ()
    command = "train"

    def files(self, behavior: str) -> BehaviorFiles:
        name = f"-{file_name(behavior)}" if len(self.behaviors) > 1 else ""
        own = (f"settings{name}.yaml", f"model{name}.onnx", f"replay{name}.safetensors")
        return BehaviorFiles(self.root, *(self.root / each for each in own))

    def numbered_model(self, behavior: str, steps: int) -> None:
        """Only the last model is written."""


@dataclass
class LearnLayout:
    """Each behaviour has a folder, with a model for each checkpoint."""

    root: Path
    command = "learn"

    @property
    def continuation(self) -> "LearnLayout":
        """Where we go on with a run of mlagents-learn, so that none of its files is replaced."""
        return LearnLayout(self.root / CONTINUATION)

    @property
    def logs(self) -> Path:
        return self.root / "run_logs"

    @property
    def status(self) -> Path:
        return self.logs / "training_status.json"

    @property
    def timers(self) -> Path:
        return self.logs / "timers.json"

    @property
    def configuration(self) -> Path:
        return self.root / "configuration.yaml"

    def files(self, behavior: str) -> BehaviorFiles:
        folder = self.root / file_name(behavior)
        model = self.root / f"{folder.name}.onnx"
        return BehaviorFiles(folder, self.configuration, model, folder / "replay.safetensors")

    def numbered_model(self, behavior: str, steps: int) -> Path:
        folder = self.files(behavior).folder
        return folder / f"{folder.name}-{steps}.onnx"


Layout = TrainLayout | LearnLayout
