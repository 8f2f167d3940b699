"""Gives each learner of a run its advice."""

import logging

from gearstick.core import ConfigError, Env
from gearstick.envs import CodecEnv
from gearstick.storage.run_folder import RunFolder
from gearstick.training.advice.advice import Advice
from gearstick.training.advice.answers import SavedAnswers
from gearstick.training.advice.questions import Questions
from gearstick.training.interrupt import Interrupt
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer
from gearstick.training.remote.remote_env import RemoteEnv
from gearstick.training.spec import RunSpec

logger = logging.getLogger(__name__)


class Advising(Observer):
    """Put this after the observer that loads a saved replay."""

    def __init__(self, spec: RunSpec, env: Env, folder: RunFolder | None, interrupt: Interrupt) -> None:
        self._spec, self._folder, self._questions = spec, folder, None
        if spec.adviser:
            if not isinstance(env, CodecEnv) or isinstance(env, RemoteEnv):
                raise ConfigError("These workers choose their own actions, so no adviser can be asked. Use no workers.")
            self._questions = Questions(spec.adviser, env, interrupt)

    def set_up(self, learner: Learner) -> None:
        """Refuses what cannot work, before anything is written."""
        if (codec := self._spec.codec(learner.name)) is None:
            return
        if self._questions and learner.settings.threaded:
            raise ConfigError("With threaded, actions are chosen ahead, where no adviser is asked. Turn threaded off.")
        settings = learner.settings
        env = None if settings.env_kwargs else settings.env  # A recording cannot hold the arguments.
        saved = SavedAnswers(self._folder, learner.name, codec, env) if self._folder else None
        learner.advice = Advice(learner.name, learner.algorithm, learner.context, codec, self._questions, saved)

    def on_learner(self, loop: Loop, learner: Learner) -> None:
        if learner.advice:
            learner.advice.begin(learner.steps, learner.advice_state)
        if self._questions:
            self._questions.on_wait = loop.leave_out

    def on_close(self, loop: Loop) -> None:
        advised = [each.advice for each in loop.learners.values() if each.advice and each.settings.advice]
        if advised and not (self._questions or any(advice.given or advice.asked for advice in advised)):
            logger.warning("advice: ignored, because there was no `adviser=`, and nobody took over. Remove it.")
