"""`learn`: from the settings of a run to a results folder, with Unity as the environment."""

import logging
import secrets
import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gearstick.algorithms import Context, find_algorithm
from gearstick.core import BehaviorSpec, StorageError
from gearstick.runs.advice import Advice
from gearstick.runs.first_weights import FirstWeights, import_from_mlagents, resume
from gearstick.runs.mlagents_reports import Reports
from gearstick.runs.results_folder import MLAGENTS_CHECKPOINT, ResultsFolder, ResultsWriter
from gearstick.runs.run_folder import locked
from gearstick.runs.saved_replay import REPLAY, SavedReplay
from gearstick.settings import BehaviorSettings, RunSettings
from gearstick.training.curriculum import Lessons, seed_samplers
from gearstick.training.devices import find_device
from gearstick.training.hosts.relay import Relay
from gearstick.training.hosts.remote_envs import ClusterPlayers
from gearstick.training.hosts.thread import in_thread
from gearstick.training.interrupt import Interrupt
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer
from gearstick.unity import UnityCommunicatorStoppedException
from gearstick.unity.options import PlayerOptions
from gearstick.unity.players import UnityPlayers
from gearstick.unity.sensors import version_numbers

logger = logging.getLogger(__name__)


def learn(settings: RunSettings, ray: str | None = None) -> int | None:
    """Train until every behaviour has finished. Returns the number of the signal, if one stopped it sooner.

    With `ray`, the address of a cluster, the players run there.
    """
    settings = _seeded(settings)
    start = settings.checkpoint_settings
    root = ResultsFolder(Path(start.results_dir, start.run_id).expanduser())
    if start.resume and not root.path.is_dir():
        raise StorageError(f"There is no run to resume in {root.path}. Check --run-id, or leave out --resume.")
    first_weights = FirstWeights(settings)
    with ExitStack() as stack:
        stack.enter_context(locked(root.path))
        if root.is_used() and not (start.resume or start.force):
            raise StorageError(
                f"{root.path} already holds a run. Go on with it (--resume), replace it (--force), "
                "or choose another name (--run-id)."
            )
        run = _Run(settings, root, first_weights)
        interrupt = stack.enter_context(Interrupt())
        options = PlayerOptions(**dict([*settings.env_settings, *settings.engine_settings]), log_folder=run.folder.logs)
        players = UnityPlayers(options) if ray is None else ClusterPlayers(ray, options)
        env: UnityPlayers | Relay = stack.enter_context(closing(players))
        if ray is None and not start.inference and any(behavior.threaded for behavior in settings.every_behavior()):
            env = stack.enter_context(closing(in_thread(players, options.seed)))
        loop = Loop(env, run.learner, run.observers(env, lambda: _uses_barracuda(players.package_version)), interrupt)
        loop.endless = start.inference
        try:
            loop.run()
        except UnityCommunicatorStoppedException as stop:
            if settings.env_settings.env_path is not None:
                raise
            logger.info("%s", stop)  # leaving Play mode is how a run in the Editor is ended
    if loop.learners and not start.inference:
        unfinished = not all(learner.finished for learner in loop.learners.values())
        logger.info("The results are in %s.%s", run.folder.path, " Go on with --resume." if unfinished else "")
    return interrupt.signal


def _uses_barracuda(package_version: str | None) -> bool:
    """Packages before 3.0 run models on Barracuda, which needs another graph for buffer sensors."""
    return package_version is not None and version_numbers(package_version) < (3,)


def _seeded(settings: RunSettings) -> RunSettings:
    settings = settings.model_copy(deep=True)
    if settings.env_settings.seed == -1:
        settings.env_settings.seed = secrets.randbelow(10_000)
    seed_samplers(settings.environment_parameters, settings.env_settings.seed)
    return settings


class _Run:
    """Makes each behaviour's learner when Unity first reports it. Until then nothing is written or deleted."""

    def __init__(self, settings: RunSettings, root: ResultsFolder, first_weights: FirstWeights) -> None:
        self._settings, self._start, self._first_weights = settings, settings.checkpoint_settings, first_weights
        self._device = find_device(settings.torch_settings.device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._root = self.folder = root
        if self._start.resume and root.is_from_mlagents():
            self.folder = root.continuation
            logger.info("%s is a run of mlagents-learn. It stays as it is; ours go in %s.", root.path, self.folder.path)
        self._status: dict[str, dict[str, Any]] = defaultdict(dict)
        if self._start.resume:
            self._status = (self.folder if self.folder.status_file.exists() else root).read_status()
        self._replacing = self._start.force and not (self._start.resume or self._start.inference)
        self._begun = False
        for behavior in settings.every_behavior():
            find_algorithm(behavior.trainer_type)  # imported now, while no player is kept waiting

    def observers(self, env: UnityPlayers | Relay, barracuda: Callable[[], bool]) -> list[Observer]:
        writer = ResultsWriter(self.folder, self._settings, self._status, barracuda)

        def on_new_lesson(loop: Loop) -> None:
            env.set_parameters(lessons.values())
            if not self._start.inference:
                writer.note_lessons(lessons.numbers)
                writer.save_progress(loop)

        numbers = {name: entry.get("lesson_num") for name, entry in self._status.items()}
        reached = {name: number for name, number in numbers.items() if isinstance(number, int) and number > 0}
        lessons = Lessons(self._settings.environment_parameters, reached, on_new_lesson)
        env.set_parameters(lessons.values())
        writer.note_lessons(lessons.numbers)
        reports = Reports(self.folder, lessons.numbers)
        replay = SavedReplay(lambda name: self.folder.behavior(name) / REPLAY)
        return [lessons, reports] if self._start.inference else [lessons, reports, writer, replay, Advice()]

    def learner(self, name: str, spec: BehaviorSpec) -> Learner:
        earlier = self.folder.checkpoints(name).latest(set_aside=True) if self._start.resume else None
        # A resumed run must not meet the same noise again, and no behaviour's depends on when it appears.
        done = sum(saved.steps for saved in earlier.behaviors.values()) if earlier else 0
        seed = np.random.SeedSequence([self._settings.env_settings.seed, zlib.crc32(name.encode()), done])
        context = Context(seed, self._device, compile=self._settings.torch_settings.compile)
        learner = Learner(name, spec, self._behavior(name), context)
        theirs = self._root.behavior(name) / MLAGENTS_CHECKPOINT
        if earlier:
            resume(learner, earlier, self.folder.behavior(name))
        elif self.folder is not self._root and theirs.exists():
            learner.steps = import_from_mlagents(theirs, learner)
        elif not self._first_weights.give_to(learner) and (self._start.resume or self._start.inference):
            advice = "" if self._start.resume else " Add --resume to watch a trained one."
            logger.warning("%s has no checkpoint, so it starts untrained.%s", name, advice)
        if self._replacing:
            self._replace(name)
        self._begun = True
        self._announce(learner)
        return learner

    def _behavior(self, name: str) -> BehaviorSettings:
        settings = self._settings.behavior(name).model_copy(deep=True)
        if settings.self_play and isinstance(elo := self._status[name].get("elo"), int | float):
            settings.self_play.initial_elo = elo  # all that mlagents-learn keeps of self-play
        return settings

    def _replace(self, name: str) -> None:
        """Clear the whole run at once, unless behaviours that are yet to appear may start from it."""
        source = self._first_weights.run
        its_own_source = source is not None and source.samefile(self.folder.path)
        if its_own_source or not self._begun:
            for folder in (self.folder, self.folder.continuation):
                folder.clear(name if its_own_source else None)

    def _announce(self, learner: Learner) -> None:
        steps, settings = learner.steps, learner.settings
        if self._start.inference:
            learner.stop_learning()
        elif learner.finished:
            logger.warning("%s has finished, at step %d. Raise max_steps to train it further.", learner.name, steps)
        else:
            plan = f"{settings.trainer_type}, from step {steps} to {settings.max_steps}"
            logger.info("Training %s with %s, on %s.", learner.name, plan, self._device)
