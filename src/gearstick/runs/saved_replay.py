"""`save_replay_buffer`: one file for each behaviour, beside its checkpoints and not in them."""

import json
import logging
from collections.abc import Callable
from pathlib import Path

from gearstick.core import StorageError
from gearstick.experience.storage import load_table, save_table
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer

logger = logging.getLogger(__name__)

REPLAY = "replay.safetensors"


class SavedReplay(Observer):
    """`path_of` gives a behaviour's file. Put this after the observer that writes checkpoints, which matter more."""

    def __init__(self, path_of: Callable[[str], Path]) -> None:
        self._path_of = path_of

    def on_learner(self, loop: Loop, learner: Learner) -> None:
        if not (_is_wanted(learner) and learner.steps and learner.learning):
            return
        table = learner.algorithm.table
        try:
            load_table(table, self._path_of(learner.name), _signature(learner))
        except StorageError as error:
            logger.warning("%s The replay buffer of %s starts empty.", error, learner.name)
        else:
            logger.info("%s goes on with %s replayed steps.", learner.name, f"{table.transitions:,}")

    def on_checkpoint(self, loop: Loop, learner: Learner) -> None:
        if _is_wanted(learner) and learner.algorithm.table.transitions:
            save_table(learner.algorithm.table, self._path_of(learner.name), _signature(learner))


def _is_wanted(learner: Learner) -> bool:
    return getattr(learner.settings.hyperparameters, "save_replay_buffer", False)


def _signature(learner: Learner) -> str:
    return json.dumps([learner.spec.to_json(), learner.settings.trainer_type, learner.algorithm.memory_size])
