"""The one place where a learner is made, and the four things that it can start from."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from torch import Tensor

from gearstick.algorithms import Context
from gearstick.algorithms.sizes import check_saved_size
from gearstick.core import BehaviorSpec, ConfigError
from gearstick.core.files import unused_name
from gearstick.settings import BehaviorSettings
from gearstick.storage.checkpoints import Checkpoint, SavedBehavior, save_checkpoint
from gearstick.training.carrying import carry_over
from gearstick.training.learner import Learner

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fresh:
    """Random weights."""


@dataclass(frozen=True)
class Resume:
    """All that `checkpoint` holds. Changed networks are refused, unless there is a folder to keep a `spare` in."""

    checkpoint: Checkpoint
    spare: Path | None = None


@dataclass(frozen=True)
class Weights:
    """The networks that fit, of those that `read` gives along with the step to go on from."""

    read: Callable[[Learner], tuple[int, Mapping[str, Tensor]]]
    source: str

    @classmethod
    def of(cls, checkpoint: Checkpoint, source: object) -> Self:
        return cls(lambda learner: (0, checkpoint.saved_for(learner.name).tensors), str(source))


@dataclass(frozen=True)
class FineTune:
    """A `policy` that acts as the one in `saved` does, and what else of that helps to keep it so."""

    saved: SavedBehavior
    policy: Mapping[str, Tensor]
    source: str


Start = Fresh | Resume | Weights | FineTune


def make_learner(name: str, spec: BehaviorSpec, settings: BehaviorSettings, context: Context, start: Start) -> Learner:
    if isinstance(start, Resume):
        saved = start.checkpoint.saved_for(name)
        check_saved_size(saved.spec, saved.settings, saved.tensors)
    learner = Learner(name, spec, settings, context)
    if isinstance(start, Resume):
        _resume(learner, start)
    elif isinstance(start, Weights):
        learner.steps, tensors = start.read(learner)
        learner.initialise(tensors, start.source)
    elif isinstance(start, FineTune):
        carry_over(learner, start.saved, start.policy, start.source)
    return learner


def _resume(learner: Learner, start: Resume) -> None:
    saved = start.checkpoint.saved_for(learner.name)
    try:
        learner.resume(saved)
    except ConfigError:
        if start.spare is None:
            raise
        # New checkpoints will push out the old ones, which may hold the only good weights.
        spare = unused_name(start.spare / f"before-change-{saved.steps}")
        save_checkpoint(start.checkpoint, spare)
        logger.warning("The networks of %s differ from its checkpoint's. A copy of that is in %s.", learner.name, spare)
        learner.initialise(saved.tensors, "Its checkpoint")
        learner.steps = saved.steps
