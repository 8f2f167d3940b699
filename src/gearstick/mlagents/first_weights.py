"""What a behaviour of `learn` starts from: a checkpoint of ours, or one of mlagents-learn."""

import logging
import re
from pathlib import Path

from torch import Tensor

from gearstick.compiler import Isolation
from gearstick.core import ConfigError, StorageError
from gearstick.core.signatures import CHECKPOINT_JSON
from gearstick.mlagents.pt_import import read_mlagents_checkpoint
from gearstick.settings import RunSettings
from gearstick.storage.agents import find_checkpoint
from gearstick.storage.layouts import CHECKPOINTS, MLAGENTS_CHECKPOINT, LearnLayout
from gearstick.storage.series import numbered_checkpoints
from gearstick.training.learner import Learner
from gearstick.training.start import Weights

logger = logging.getLogger(__name__)


class FirstWeights:
    """`initialize_from` and `init_path`. What can be checked before Unity reports is checked at once."""

    def __init__(self, settings: RunSettings) -> None:
        self._listed = list(settings.behaviors)
        self.run: Path | None = None
        if (run_id := settings.checkpoint_settings.initialize_from) is not None:
            self.run = Path(settings.checkpoint_settings.results_dir, run_id)
            if not self.run.exists() and Path(run_id).is_dir():
                self.run = Path(run_id)
            if not self.run.is_dir():
                raise StorageError(f"Cannot initialise from {self.run}, which does not exist. Give a run's id.")
        if not settings.checkpoint_settings.resume:
            for name, behavior in settings.behaviors.items():
                if behavior.init_path:
                    self._named(behavior.init_path, name)

    def of(self, name: str, init_path: str | None) -> Weights | None:
        source = self._named(init_path, name) if init_path else self._of_run(name)
        if source is None:
            return None
        if source.suffix == ".pt":
            return weights_of_mlagents(source, keep_steps=False)
        checkpoint = find_checkpoint(source)
        if name not in checkpoint.behaviors and len(checkpoint.behaviors) > 1:
            raise StorageError(f"{source} has {', '.join(checkpoint.behaviors)}, but not {name}. Name one's folder.")
        return Weights.of(checkpoint, source)

    def _of_run(self, name: str) -> Path | None:
        if self.run is None:
            return None
        if source := _latest(self.run, name):
            return source
        problem = f"{self.run} has no checkpoint of {name!r}"
        if not any(_latest(self.run, other) for other in self._listed):
            raise StorageError(f"{problem}. Check the run's id, or give another behaviour's folder as init_path.")
        logger.warning("%s, which therefore starts fresh.", problem)
        return None

    def _named(self, init_path: str, name: str) -> Path:
        path = Path(init_path)
        if self.run is not None and path.name == init_path:
            path = LearnLayout(self.run).files(name).folder / init_path
        if path.is_dir():
            return _latest(path, name) or path
        if path.is_file() and path.suffix != ".onnx":
            return path
        # A config may name the .pt files that mlagents-learn would have written beside the models.
        numbered = re.fullmatch(r".*-(\d+)\.(pt|onnx)", path.name)
        ours = path.parent / CHECKPOINTS / (numbered[1] if numbered else "")
        if (numbered or path.name == MLAGENTS_CHECKPOINT) and ours.is_dir():
            return ours if numbered else path.parent
        raise ConfigError(f"{name}: init_path: there is no checkpoint at {path}. Give a .pt file or a run's folder.")


def _latest(folder: Path, name: str) -> Path | None:
    """Where a run, or one behaviour's part of it, keeps the newest weights for `name`."""
    run = LearnLayout(folder)
    for place in (run.continuation.files(name).folder, run.files(name).folder, folder):
        if (place / CHECKPOINT_JSON).exists() or numbered_checkpoints(place / CHECKPOINTS):
            return place
        if (place / MLAGENTS_CHECKPOINT).exists():
            return place / MLAGENTS_CHECKPOINT
    return None


def weights_of_mlagents(path: Path, *, keep_steps: bool) -> Weights:
    def read(learner: Learner) -> tuple[int, dict[str, Tensor]]:
        with Isolation():
            steps, tensors = read_mlagents_checkpoint(path, learner)
        return steps if keep_steps else 0, tensors

    return Weights(read, str(path))
