"""What a command tells `run` about the run that it wants."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel

from gearstick.core import BehaviorSpec
from gearstick.envs import Codec
from gearstick.settings import BehaviorSettings
from gearstick.storage.checkpoints import Checkpoint
from gearstick.training.advice.adviser import Adviser
from gearstick.training.evaluator import Evaluator
from gearstick.training.learner import Learner
from gearstick.training.start import Start


class BehaviorPlan(NamedTuple):
    spec: BehaviorSpec
    settings: BehaviorSettings
    seed: np.random.SeedSequence
    start: Start


class RunSpec(ABC):
    device: torch.device
    compile: bool
    seed: int  # of a collecting thread
    threaded = False  # some behaviour that is yet to appear asks for a collecting thread
    inference = False  # only act, until stopped
    replaces_its_source = False  # behaviours start from the very run that this one replaces
    evaluator: Evaluator | None = None
    adviser: Adviser | None = None

    @abstractmethod
    def plan(self, name: str, spec: BehaviorSpec) -> BehaviorPlan:
        """Asked once for each behaviour, when it first appears."""

    @abstractmethod
    def description(self) -> dict[str, Any]:
        """JSON about the run as a whole, for its checkpoints."""

    def codec(self, name: str) -> Codec | None:
        """The behaviour's Gymnasium spaces, if it has any."""
        return None

    def settings_to_write(self, learner: Learner) -> BaseModel:
        return learner.settings

    def snapshot(self, learners: Sequence[Learner]) -> Checkpoint:
        behaviors = {learner.name: learner.saved() for learner in learners}
        for name, saved in behaviors.items():
            if codec := self.codec(name):
                saved.state["codec"] = codec.to_json()
        return Checkpoint(behaviors, self.description())

    def export(self, learner: Learner, path: Path) -> None:
        from gearstick.export import export_model

        barracuda, env = self.description().get("barracuda", False), self.description().get("env")
        export_model(learner.algorithm.policy, self.codec(learner.name), path, barracuda=barracuda, env=env)
