"""A run's best/ folder."""

import logging

from gearstick.core.errors import only_warning
from gearstick.core.signatures import CHECKPOINT_JSON
from gearstick.storage.checkpoints import Checkpoint, DamagedCheckpoint, load_checkpoint
from gearstick.storage.run_folder import RunFolder
from gearstick.training.evaluator import overall_return
from gearstick.training.learner import Learner
from gearstick.training.spec import RunSpec

logger = logging.getLogger(__name__)


class BestPolicy:
    """The policies that scored highest: in an evaluation, if the run has those, or else in training."""

    def __init__(self, folder: RunFolder, spec: RunSpec) -> None:
        self._folder, self._spec = folder, spec
        self.score: float | None = None
        self.unsaved: Checkpoint | None = None
        self._behaviors: set[str] = set()
        self._to_evaluate: Checkpoint | None = None  # the best of the run that is resumed
        if (folder.best / CHECKPOINT_JSON).exists():
            try:
                earlier = load_checkpoint(folder.best)
                self.score, self._behaviors = earlier.run.get("return"), set(earlier.behaviors)
                self._to_evaluate = earlier if spec.evaluator else None
            except DamagedCheckpoint as error:
                logger.warning("%s It will be replaced.", error)

    def consider(self, learners: list[Learner]) -> None:
        score, names = _training_score(learners), {learner.name for learner in learners}
        if score is None or not names >= self._behaviors:
            return
        # A tie goes to the later policy, which explores less.
        if self.score is None or score >= self.score or names != self._behaviors:
            self._hold(learners, score)

    def consider_evaluated(self, learners: list[Learner], score: float) -> None:
        # Its stored score may be from training, or from other episodes.
        if self._to_evaluate and self._spec.evaluator:
            self.score = overall_return(self._spec.evaluator.score(self._to_evaluate.behaviors))
            self._to_evaluate = None
        if self.score is None or score >= self.score:
            self._hold(learners, score).run["eval_return"] = score

    def consider_unscored(self, learners: list[Learner]) -> None:
        """While there are too few episodes to judge by, the latest policies stand in."""
        if self.score is None and not self._to_evaluate:
            self._hold(learners, None)

    def save(self) -> None:
        with only_warning("The next checkpoint tries again."):
            if self.unsaved:
                self._folder.save(self.unsaved, self._folder.best)
            self.unsaved = None

    def _hold(self, learners: list[Learner], score: float | None) -> Checkpoint:
        self.unsaved = self._spec.snapshot(learners).for_acting()
        self.unsaved.run["return"] = _training_score(learners)
        self.score, self._behaviors = score, set(self.unsaved.behaviors)
        return self.unsaved


def _training_score(learners: list[Learner]) -> float | None:
    # Under self-play returns stay level however good the players get.
    scores = [each.statistics.settled_return if each.elo is None else each.elo for each in learners]
    known = [score for score in scores if score is not None]
    return sum(known) / len(known) if len(known) == len(scores) else None
