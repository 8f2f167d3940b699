"""`learn`: from the settings of a run to a results folder, with Unity as the environment."""

import logging
import secrets
import zlib
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from gearstick.core import BehaviorSpec, StorageError
from gearstick.core.files import as_path
from gearstick.mlagents.curriculum import Lessons, seed_samplers
from gearstick.mlagents.editor import SaveOnStop
from gearstick.mlagents.first_weights import FirstWeights, weights_of_mlagents
from gearstick.mlagents.reports import Reports
from gearstick.mlagents.setting_warnings import SettingWarnings
from gearstick.mlagents.status import Status, StatusWriter, is_from_mlagents, is_used, read_status
from gearstick.run import run
from gearstick.settings import RunSettings
from gearstick.storage.layouts import MLAGENTS_CHECKPOINT, LearnLayout
from gearstick.storage.run_folder import RunFolder
from gearstick.storage.series import latest_checkpoint
from gearstick.training.devices import find_device
from gearstick.training.learner import Learner
from gearstick.training.remote.cluster_envs import ClusterPlayers
from gearstick.training.spec import BehaviorPlan, RunSpec
from gearstick.training.start import Fresh, Resume, Start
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
    with ExitStack() as stack:
        folder = stack.enter_context(closing(_open_folder(root, resume=start.resume, force=start.force)))
        spec = LearnSpec(settings, root, folder, first_weights)
        options = PlayerOptions(settings.env_settings, settings.engine_settings, log_folder=spec.layout.logs)
        spec.players = UnityPlayers(options) if ray is None else ClusterPlayers(ray, options)
        stack.callback(spec.players.close)

        lessons = Lessons(settings.environment_parameters, spec.status)
        spec.players.set_parameters(lessons.values())
        observers = [lessons, Reports(folder, lessons.numbers)]
        if not start.inference:
            observers += [StatusWriter(folder, spec.status, lessons.numbers), SettingWarnings(spec)]
        if isinstance(spec.players, UnityPlayers) and settings.env_settings.env_path is None:
            observers.append(SaveOnStop(spec.players))
        try:
            return run(spec, spec.players, folder, observers).signal
        except UnityCommunicatorStoppedException as stop:
            if settings.env_settings.env_path is not None:
                raise
            logger.info("%s", stop)  # leaving Play mode for good is how a run in the Editor is ended
            return None


class LearnSpec(RunSpec):
    """`root` is the run's folder. If mlagents-learn made that, `folder` is the one inside it where we write."""

    players: UnityPlayers | ClusterPlayers

    def __init__(
        self, settings: RunSettings, root: LearnLayout, folder: RunFolder, first_weights: FirstWeights
    ) -> None:
        self._settings, self._root, self._folder, self._first_weights = settings, root, folder, first_weights
        self._resume, self.inference = settings.checkpoint_settings.resume, settings.checkpoint_settings.inference
        self.device = find_device(settings.torch_settings.device or "cpu")
        self.compile, self.seed = settings.torch_settings.compile, settings.env_settings.seed
        self.threaded = any(behavior.threaded for behavior in settings.every_behavior())
        self.replaces_its_source = first_weights.run is not None and first_weights.run.samefile(folder.path)
        self.layout = LearnLayout(folder.path)
        self.status: Status = defaultdict(dict)
        if self._resume:
            self.status = read_status(self.layout if self.layout.status.exists() else root)

    def plan(self, name: str, spec: BehaviorSpec) -> BehaviorPlan:
        settings = self._settings.behavior(name).model_copy(deep=True)
        if settings.self_play and isinstance(elo := self.status[name].get("elo"), int | float):
            settings.self_play.initial_elo = elo  # all that mlagents-learn keeps of self-play
        start = self._earlier(name) or self._first_weights.of(name, settings.init_path)
        if start is None and (self._resume or self.inference):
            advice = "" if self._resume else " Add --resume to watch a trained one."
            logger.warning("%s has no checkpoint, so it starts untrained.%s", name, advice)
        # A resumed run must not meet the same noise again, and no behaviour's depends on when it appears.
        done = start.checkpoint.steps if isinstance(start, Resume) else 0
        seed = np.random.SeedSequence([self.seed, zlib.crc32(name.encode()), done])
        return BehaviorPlan(spec, settings, seed, start or Fresh())

    def description(self) -> dict[str, Any]:
        """Packages before 3.0 run models on Barracuda, which needs another graph for buffer sensors."""
        version = self.players.package_version
        return {"barracuda": version is not None and version_numbers(version) < (3,)}

    def settings_to_write(self, learner: Learner) -> RunSettings:
        """It lists every behaviour so far, also those that use `default_settings`."""
        self._settings.behaviors[learner.name] = self._settings.behavior(learner.name)
        return self._settings

    def _earlier(self, name: str) -> Start | None:
        if not self._resume:
            return None
        files = self.layout.files(name)
        if checkpoint := latest_checkpoint(files.checkpoints) if self.inference else self._folder.to_resume(files):
            return Resume(checkpoint, spare=files.folder)
        theirs = self._root.files(name).folder / MLAGENTS_CHECKPOINT
        return weights_of_mlagents(theirs, keep_steps=True) if self.layout != self._root and theirs.exists() else None


def _open_folder(root: LearnLayout, *, resume: bool, force: bool) -> RunFolder:
    if is_used(root) and not (resume or force):
        raise StorageError(
            f"{root.root} already holds a run. Go on with it (--resume), replace it (--force), "
            "or choose another name (--run-id)."
        )
    layout = root.continuation if is_from_mlagents(root) else root
    if layout != root:
        logger.warning("%s is a run of mlagents-learn. It stays as it is; ours go in %s.", root.root, layout.root)
    folder = RunFolder(layout, resume=resume, force=force)
    folder.lock()  # at once, because players write their logs there
    return folder


def _seeded(settings: RunSettings) -> RunSettings:
    settings = settings.model_copy(deep=True)
    if settings.env_settings.seed == -1:
        settings.env_settings.seed = secrets.randbelow(10_000)
    seed_samplers(settings.environment_parameters, settings.env_settings.seed)
    return settings
