"""`save_replay_buffer`: one file for each behaviour, beside its checkpoints and not in them."""

import json
import logging

from gearstick.core import StorageError
from gearstick.experience.storage import load_table, save_table
from gearstick.storage.run_folder import RunFolder
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer

logger = logging.getLogger(__name__)


class SavedReplay(Observer):
    """Put this after the observer that writes checkpoints, which matter more."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def on_learner(self, loop: Loop, learner: Learner) -> None:
        if not (_is_wanted(learner) and learner.steps and learner.learning):
            return
        table, path = learner.algorithm.table, self._folder.layout.files(learner.name).replay
        try:
            load_table(table, path, _signature(learner))
        except StorageError as error:
            logger.warning("%s The replay buffer of %s starts empty.", error, learner.name)
            if path.exists():
                self._folder.manifest.keep_aside(path, "could not be used")
        else:
            logger.info("%s goes on with %s replayed steps.", learner.name, f"{table.transitions:,}")

    def on_checkpoint(self, loop: Loop, learner: Learner) -> None:
        if _is_wanted(learner) and learner.algorithm.table.transitions:
            path = self._folder.layout.files(learner.name).replay
            self._folder.manifest.claim(path)
            save_table(learner.algorithm.table, path, _signature(learner))


def _is_wanted(learner: Learner) -> bool:
    return learner.algorithm.experience.saved


def _signature(learner: Learner) -> str:
    return json.dumps([learner.spec.to_json(), learner.settings.trainer_type, learner.algorithm.actor.memory_size])
