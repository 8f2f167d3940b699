"""A run's folder, from the first look at it until the run ends."""

import logging
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import yaml
from filelock import FileLock, Timeout
from pydantic import BaseModel

from gearstick.core import StorageError
from gearstick.core.errors import only_warning
from gearstick.core.files import explaining
from gearstick.core.signatures import CHECKPOINT_JSON, is_ours
from gearstick.settings.env_values import Dumper
from gearstick.storage.checkpoints import Checkpoint, is_saved_agent, save_checkpoint
from gearstick.storage.layouts import BEST, CURVE, BehaviorFiles, Layout
from gearstick.storage.recognition import manifest_of, run_holding
from gearstick.storage.series import latest_checkpoint, numbered_checkpoints, numbered_folders

logger = logging.getLogger(__name__)


class RunFolder:
    """Refuses at once a folder that the run may not have. Nothing is made or deleted until `begin`.

    `resume` goes on with the run that is there, and `force` replaces it.
    """

    def __init__(self, layout: Layout, *, resume: bool = False, force: bool = False) -> None:
        self.layout, self.path = layout, layout.root
        self.best, self.curve = self.path / BEST, self.path / CURVE
        self._resume, self._force = resume, force
        self._lock: ExitStack | None = None
        self._begun = False
        with explaining("use", self.path):
            if run := run_holding(self.path):
                raise StorageError(f"{self.path} is part of the run in {run}. Choose another folder.")
            self.manifest = manifest_of(self.path)
            if self.path.exists():
                self.lock()

    def lock(self) -> None:
        """Make the folder and keep other trainers out of it. The system drops the lock of a killed process."""
        if self._lock:
            return
        with ExitStack() as stack, explaining("use", self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(acquire_lock(self.path / ".lock"))
            seen, self.manifest = self.manifest, manifest_of(self.path)
            if self.manifest.command and not seen.command:
                raise StorageError(f"Another trainer has meanwhile made a run in {self.path}. Choose another folder.")
            self._check_contents()
            self.manifest.command = self.layout.command
            self._lock = stack.pop_all()

    def close(self) -> None:
        if self._lock:
            self._lock.close()

    def to_resume(self, files: BehaviorFiles) -> Checkpoint | None:
        """The checkpoint to go on from. Without one a run may start again, but not over what it has trained."""
        if checkpoint := latest_checkpoint(files.checkpoints, set_aside=True):
            return checkpoint
        models = [path for path in self.manifest.files if path.suffix == ".onnx" and path.exists()]
        if self.layout.command == "learn":
            trained = files.model in models
        else:
            trained = bool(models) or is_ours(self.best / CHECKPOINT_JSON)
        if trained:
            start = f"Start a new run with init_path set to {self.best}" if self.best.exists() else "Restore them"
            raise StorageError(
                f"{files.checkpoints} holds no checkpoint to resume, and starting again would replace the trained "
                f"model. {start}, or replace the run (`force=True`)."
            )
        return None

    def begin(self, behaviors: list[str], *, only_these: bool = False) -> None:
        """Check that the files of these behaviours can be written. Under `force`, then delete the earlier run.

        With `only_these`, what the earlier run holds of other behaviours stays for now.
        """
        self.lock()
        files = [self.layout.files(behavior) for behavior in behaviors]
        for each in files:
            self._check_free(each)
        if self._force and not self._resume and (only_these or not self._begun):
            self._clear([each.folder for each in files] if only_these else None)
        self._begun = True

    def add_checkpoint(self, checkpoint: Checkpoint, series: Path, keep: int) -> None:
        """Save, and only then delete all of ours but the newest `keep`; 0 or less keeps all."""
        folder = series / str(checkpoint.steps)
        self.save(checkpoint, folder)
        ours = [each for each in numbered_folders(series) if each / CHECKPOINT_JSON in self.manifest.files]
        whole = [each for each in ours if (each / CHECKPOINT_JSON).exists()]
        kept = [folder, *(whole[-keep:] if keep > 0 else whole)]
        self.manifest.delete(each / CHECKPOINT_JSON for each in ours if each not in kept)

    def save(self, checkpoint: Checkpoint, folder: Path) -> None:
        self.manifest.claim(folder / CHECKPOINT_JSON)
        save_checkpoint(checkpoint, folder)

    def write_settings(self, path: Path, settings: BaseModel) -> None:
        text = yaml.dump(settings.model_dump(mode="json"), Dumper=Dumper, sort_keys=False, allow_unicode=True)
        with only_warning("The checkpoints hold the settings too."):
            self.manifest.write(path, text.encode())

    def _check_contents(self) -> None:
        """Refuse trained work that would be replaced, or hidden, unasked."""
        path, manifest = self.path, self.manifest
        if is_ours(path / CHECKPOINT_JSON):
            if not (self._force and is_saved_agent(path)):
                raise StorageError(f"{path} holds a saved agent. To start from it, give it as init_path of a new run.")
            manifest.files.add(path / CHECKPOINT_JSON)
        if self._resume and manifest.command not in (None, self.layout.command):
            raise StorageError(f"{path} holds a run of `gearstick {manifest.command}`. Resume it with that command.")
        # A start that failed before its first step leaves only its settings, and may simply be repeated.
        if not (self._resume or self._force) and any(
            each.exists() and each.suffix != ".yaml" for each in manifest.files
        ):
            raise StorageError(
                f"{path} already holds a run. Go on with it (`resume=True`), replace it (`force=True`), "
                "or choose another folder."
            )

    def _check_free(self, files: BehaviorFiles) -> None:
        is_new = files.folder != self.path and not self.manifest.has_files_in(files.folder)
        if is_new and manifest_of(files.folder).command:
            raise StorageError(f"The run needs the folder {files.folder}, which holds another run. Move that one.")
        # A resumed run may go on from a checkpoint that was copied in. A new one would be mistaken for it.
        restored = numbered_checkpoints(files.checkpoints) if self._resume else []
        numbered = [each for each in numbered_folders(files.checkpoints) if each not in restored]
        checkpoints = [folder / CHECKPOINT_JSON for folder in (*numbered, self.best)]
        for path in (files.settings, files.model, files.replay, files.metrics, self.curve, *checkpoints):
            self.manifest.check_free(path)

    def _clear(self, folders: list[Path] | None) -> None:
        files = self.manifest.files
        if folders is not None:
            folders = folders if self._begun else [*folders, self.best]
            files = {path for path in files if any(folder in path.parents for folder in folders)}
        if self.layout.command == "learn":  # as ML-Agents does, since a game may still use them
            files = {path for path in files if path.suffix != ".onnx"}
        self.manifest.delete(files)


def acquire_lock(lock: Path) -> AbstractContextManager:
    if lock.is_symlink() or (lock.exists() and lock.stat().st_size):  # locking would empty it
        raise StorageError(f"{lock} is another program's lock. Remove it, or choose another folder.")
    try:
        return FileLock(lock).acquire(blocking=False)
    except Timeout:
        raise StorageError(f"Another trainer is writing to {lock.parent}. Stop it, or choose another folder.") from None
