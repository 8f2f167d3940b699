"""What a run's folder holds of one behaviour's advice. It is written at once, so that a kill loses none."""

import json
import logging

from gearstick.core import ActionTuple, BehaviorSpec, Steps, StorageError
from gearstick.demos import Recording, load_recordings
from gearstick.demos.writer import StepWriter
from gearstick.envs import Codec
from gearstick.storage.manifest import Manifest
from gearstick.storage.run_folder import RunFolder

logger = logging.getLogger(__name__)


class SavedAnswers:
    """advice.demo has the actions, and advice.json the number of questions, which counts those that got none."""

    def __init__(self, folder: RunFolder, behavior: str, codec: Codec, env: str | None) -> None:
        model = folder.layout.files(behavior).model
        self._demo = model.with_name(model.name.replace("model", "advice", 1)).with_suffix(".demo")
        self._tally, self._folder = self._demo.with_suffix(".json"), folder
        self._writer = StepWriter(self._demo, behavior, codec, env)

    @property
    def _manifest(self) -> Manifest:
        return self._folder.manifest  # A new folder gets another as the run begins.

    def check_free(self) -> None:
        self._manifest.check_free(self._demo)
        self._manifest.check_free(self._tally)

    def read_asked(self) -> int:
        if self._tally not in self._manifest.files or not self._tally.exists():
            return 0
        try:
            return int(json.loads(self._tally.read_bytes())["asked"])
        except (OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError):
            logger.warning("%s cannot be read, so the checkpoint's count of questions is used.", self._tally)
            return 0

    def read(self, spec: BehaviorSpec) -> Recording | None:
        """What earlier sessions of the run were told. What is written next goes after it."""
        if self._demo not in self._manifest.files or not self._demo.exists():
            return None
        try:
            (recording,) = load_recordings(self._demo, spec)
            self._writer.go_on_after(int(recording.decided.sum()))
        except StorageError as error:
            logger.warning("%s", error)
            self._manifest.keep_aside(self._demo, "could not be used")
            return None
        return recording

    def write_asked(self, count: int) -> None:
        self._manifest.write(self._tally, json.dumps({"asked": count}).encode())

    def write(self, state: Steps, action: ActionTuple) -> None:
        if not self._writer.steps:
            self._manifest.claim(self._demo)
        self._writer.add(state, action)
