"""`learn`: from the settings of a run to a results folder, with Unity as the environment."""

import logging
import secrets
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from gearstick.algorithms import Context, find_algorithm
from gearstick.api.arguments import as_path
from gearstick.core import BehaviorSpec, StorageError
from gearstick.mlagents.curriculum import Lessons, seed_samplers
from gearstick.mlagents.first_weights import FirstWeights, import_from_mlagents, resume
from gearstick.mlagents.reports import Reports
from gearstick.mlagents.status import Status, StatusWriter, is_from_mlagents, is_used, read_status
from gearstick.reporting.saved_replay import SavedReplay
from gearstick.reporting.setting_warnings import SettingWarnings
from gearstick.reporting.writer import RunWriter
from gearstick.settings import BehaviorSettings, RunSettings
from gearstick.storage.checkpoints import Checkpoint
from gearstick.storage.layouts import MLAGENTS_CHECKPOINT, LearnLayout
from gearstick.storage.run_folder import RunFolder
from gearstick.storage.series import latest_checkpoint
from gearstick.training.devices import find_device
from gearstick.training.interrupt import Interrupt
from gearstick.training.learner import Learner
from gearstick.training.loop import Loop, Observer
from gearstick.training.remote.relay import Relay
from gearstick.training.remote.remote_envs import ClusterPlayers
from gearstick.training.remote.thread import in_thread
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
    root = LearnLayout(as_path("--run-id", Path(start.results_dir, start.run_id)))
    if start.resume and not root.root.is_dir():
        raise StorageError(f"There is no run to resume in {root.root}. Check --run-id, or leave out --resume.")
    first_weights = FirstWeights(settings)
    layout = root.continuation if is_from_mlagents(root) else root
    with ExitStack() as stack:
        if layout is not root and not (start.resume or start.force):
            raise _in_use(root)
        folder = stack.enter_context(closing(RunFolder(layout, resume=start.resume, force=start.force)))
        folder.lock()
        if is_used(root) and not (start.resume or start.force):
            raise _in_use(root)
        if layout is not root:
            logger.warning("%s is a run of mlagents-learn. It stays as it is; ours go in %s.", root.root, layout.root)
        run = _Run(settings, root, folder, first_weights)
        options = PlayerOptions(**dict([*settings.env_settings, *settings.engine_settings]), log_folder=layout.logs)
        players = UnityPlayers(options) if ray is None else ClusterPlayers(ray, options)
        env: UnityPlayers | Relay = stack.enter_context(closing(players))
        interrupt = stack.enter_context(Interrupt())  # after joining Ray, which sets handlers of its own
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
        finally:
            for learner in loop.learners.values():
                learner.close()
    if loop.steps and not start.inference:
        unfinished = not all(learner.finished for learner in loop.learners.values())
        logger.info("The results are in %s.%s", folder.path, " Go on with --resume." if unfinished else "")
    return interrupt.signal


def _in_use(layout: LearnLayout) -> StorageError:
    return StorageError(
        f"{layout.root} already holds a run. Go on with it (--resume), replace it (--force), "
        "or choose another name (--run-id)."
    )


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

    def __init__(
        self, settings: RunSettings, root: LearnLayout, folder: RunFolder, first_weights: FirstWeights
    ) -> None:
        self._settings, self._start, self._first_weights = settings, settings.checkpoint_settings, first_weights
        self._device = find_device(settings.torch_settings.device or "cpu")
        self._root, self._folder, self._layout = root, folder, LearnLayout(folder.path)
        self._status: Status = defaultdict(dict)
        if self._start.resume:
            self._status = read_status(self._layout if self._layout.status.exists() else root)
        for behavior in settings.every_behavior():
            find_algorithm(behavior.trainer_type)  # imported now, while no player is kept waiting

    def observers(self, env: UnityPlayers | Relay, barracuda: Callable[[], bool]) -> list[Observer]:
        def snapshot(learners: Sequence[Learner]) -> Checkpoint:
            return Checkpoint({learner.name: learner.saved() for learner in learners}, {"barracuda": barracuda()})

        def export(learner: Learner, path: Path) -> None:
            from gearstick.export import export_for_unity

            export_for_unity(learner.algorithm.policy, path, barracuda=barracuda())

        def on_new_lesson(loop: Loop) -> None:
            env.set_parameters(lessons.values())
            if self._start.inference:
                return
            # A lesson that survives a crash is of use only with the policy that reached it.
            for learner in loop.learners.values():
                if learner.learning:
                    writer.save(loop, learner)
            writer.forget_best()
            status.note_lessons(lessons.numbers)
            status.write(loop)

        writer = RunWriter(self._folder, snapshot, export)
        status = StatusWriter(self._folder, self._settings, self._status)
        numbers = {name: entry.get("lesson_num") for name, entry in self._status.items()}
        reached = {name: number for name, number in numbers.items() if isinstance(number, int) and number > 0}
        lessons = Lessons(self._settings.environment_parameters, reached, on_new_lesson)
        env.set_parameters(lessons.values())
        status.note_lessons(lessons.numbers)
        reports = Reports(self._folder, lessons.numbers)
        if self._start.inference:
            return [lessons, reports]
        return [lessons, reports, writer, status, SavedReplay(self._folder), SettingWarnings()]

    def learner(self, name: str, spec: BehaviorSpec) -> Learner:
        files, earlier = self._layout.files(name), None
        if self._start.resume:
            earlier = latest_checkpoint(files.checkpoints) if self._start.inference else self._folder.to_resume(files)
        # A resumed run must not meet the same noise again, and no behaviour's depends on when it appears.
        done = earlier.steps if earlier else 0
        seed = np.random.SeedSequence([self._settings.env_settings.seed, zlib.crc32(name.encode()), done])
        context = Context(seed, self._device, compile=self._settings.torch_settings.compile)
        learner = Learner(name, spec, self._behavior(name), context)
        theirs = self._root.files(name).folder / MLAGENTS_CHECKPOINT
        if earlier:
            resume(learner, earlier, files.folder)
        elif self._start.resume and self._layout != self._root and theirs.exists():
            learner.steps = import_from_mlagents(theirs, learner)
        elif not self._first_weights.give_to(learner) and (self._start.resume or self._start.inference):
            advice = "" if self._start.resume else " Add --resume to watch a trained one."
            logger.warning("%s has no checkpoint, so it starts untrained.%s", name, advice)
        if not self._start.inference:
            # Behaviours that are yet to appear may start from the very run that this one replaces.
            source = self._first_weights.run
            self._folder.begin([name], only_these=source is not None and source.samefile(self._folder.path))
        self._announce(learner)
        return learner

    def _behavior(self, name: str) -> BehaviorSettings:
        settings = self._settings.behavior(name).model_copy(deep=True)
        if settings.self_play and isinstance(elo := self._status[name].get("elo"), int | float):
            settings.self_play.initial_elo = elo  # all that mlagents-learn keeps of self-play
        return settings

    def _announce(self, learner: Learner) -> None:
        steps, settings = learner.steps, learner.settings
        if self._start.inference:
            learner.stop_learning()
        elif learner.finished:
            logger.warning("%s has finished, at step %d. Raise max_steps to train it further.", learner.name, steps)
        else:
            plan = f"{settings.trainer_type}, from step {steps} to {settings.max_steps}"
            logger.info("Training %s with %s, on %s.", learner.name, plan, self._device)
