"""What a behaviour of `learn` starts from: a checkpoint of ours, or one of mlagents-learn."""

import logging
import re
from pathlib import Path

from gearstick.compiler import Isolation
from gearstick.core import ConfigError, StorageError
from gearstick.core.files import unused_name
from gearstick.core.signatures import CHECKPOINT_JSON
from gearstick.settings import RunSettings
from gearstick.storage.agents import find_checkpoint
from gearstick.storage.checkpoints import Checkpoint, save_checkpoint
from gearstick.storage.layouts import CHECKPOINTS, MLAGENTS_CHECKPOINT, LearnLayout
from gearstick.storage.series import numbered_checkpoints
from gearstick.training.learner import Learner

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

    def give_to(self, learner: Learner) -> bool:
        """Whether there were any."""
        if init_path := learner.settings.init_path:
            source: Path | None = self._named(init_path, learner.name)
        else:
            source = self._of_run(learner.name)
        if source is None:
            return False
        if source.suffix == ".pt":
            import_from_mlagents(source, learner)
        else:
            checkpoint = find_checkpoint(source)
            behaviors = checkpoint.behaviors
            if learner.name not in behaviors and len(behaviors) > 1:
                raise StorageError(f"{source} has {', '.join(behaviors)}, but not {learner.name}. Name one's folder.")
            learner.initialise(checkpoint.tensors_for(learner.name), str(source))
        return True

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


def import_from_mlagents(path: Path, learner: Learner) -> int:
    """Load what fits of a .pt file, and return its step count."""
    from gearstick.mlagents.pt_import import read_mlagents_checkpoint

    with Isolation():
        imported = read_mlagents_checkpoint(path, learner)
    learner.initialise(imported.tensors, str(path))
    return imported.steps


def resume(learner: Learner, checkpoint: Checkpoint, folder: Path) -> None:
    """Go on from a checkpoint in `folder`. If the settings have changed the networks, go on with those that fit."""
    saved = next(iter(checkpoint.behaviors.values()))
    try:
        learner.resume(saved)
    except ConfigError:
        # New checkpoints will push out the old ones, which may hold the only good weights.
        spare = unused_name(folder / f"before-change-{saved.steps}")
        save_checkpoint(checkpoint, spare)
        logger.warning("The networks of %s differ from its checkpoint's. A copy of that is in %s.", learner.name, spare)
        learner.initialise(saved.tensors, "Its checkpoint")
        learner.steps = saved.steps
