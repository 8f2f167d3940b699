"""A run's best/ folder."""

import logging

from gearstick.core.errors import only_warning
from gearstick.core.signatures import CHECKPOINT_JSON
from gearstick.storage.checkpoints import Checkpoint, DamagedCheckpoint, load_checkpoint
from gearstick.storage.run_folder import RunFolder
from gearstick.training.learner import Learner
from gearstick.training.spec import RunSpec

logger = logging.getLogger(__name__)


class BestPolicy:
    """The policies that had the highest mean return, or under self-play the highest rating."""

    def __init__(self, folder: RunFolder, spec: RunSpec) -> None:
        self._folder, self._spec = folder, spec
        self.score: float | None = None
        self.unsaved: Checkpoint | None = None
        self._behaviors: set[str] = set()
        if (folder.best / CHECKPOINT_JSON).exists():
            try:
                earlier = load_checkpoint(folder.best)
                self.score, self._behaviors = earlier.run.get("return"), set(earlier.behaviors)
            except DamagedCheckpoint as error:
                logger.warning("%s It will be replaced.", error)

    def consider(self, learners: list[Learner]) -> None:
        # Under self-play returns stay level however good the players get.
        scores = [each.statistics.settled_return if each.elo is None else each.elo for each in learners]
        known = [score for score in scores if score is not None]
        names = {learner.name for learner in learners}
        if len(known) < len(scores) or not names >= self._behaviors:
            return
        score = sum(known) / len(known)
        # A tie goes to the later policy, which explores less.
        if self.score is None or score >= self.score or names != self._behaviors:
            self._hold(learners, score)

    def consider_unscored(self, learners: list[Learner]) -> None:
        """While there are too few episodes to judge by, the latest policies stand in."""
        if self.score is None:
            self._hold(learners, None)

    def save(self) -> None:
        with only_warning("The next checkpoint tries again."):
            if self.unsaved:
                self._folder.save(self.unsaved, self._folder.best)
            self.unsaved = None

    def _hold(self, learners: list[Learner], score: float | None) -> None:
        self.unsaved = self._spec.snapshot(learners).for_acting()
        self.unsaved.run["return"] = self.score = score
        self._behaviors = set(self.unsaved.behaviors)
