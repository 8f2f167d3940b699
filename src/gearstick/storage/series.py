"""A run's checkpoints, in folders named by their step count."""

import logging
from pathlib import Path

from gearstick.core import StorageError
from gearstick.core.files import explaining, rename, unused_name
from gearstick.core.signatures import CHECKPOINT_JSON, is_ours, weight_files
from gearstick.storage.checkpoints import Checkpoint, DamagedCheckpoint, load_checkpoint

logger = logging.getLogger(__name__)


def numbered_folders(series: Path) -> list[Path]:
    """Oldest first, whoever made them."""
    folders = [path for path in series.glob("*") if path.name.isdecimal() and path.is_dir()]
    return sorted(folders, key=lambda path: int(path.name))


def numbered_checkpoints(series: Path) -> list[Path]:
    """Oldest first. A folder without the JSON is someone else's, or a save that never finished."""
    return [folder for folder in numbered_folders(series) if is_ours(folder / CHECKPOINT_JSON)]


def latest_checkpoint(series: Path, *, set_aside: bool = False) -> Checkpoint | None:
    """The newest whole checkpoint, or None if none was ever finished.

    With `set_aside`, damaged ones that are newer are moved, so that they never push out whole ones.
    """
    damaged = []
    for folder in reversed(numbered_checkpoints(series)):
        try:
            checkpoint = load_checkpoint(folder)
        except DamagedCheckpoint as error:
            logger.warning("%s Trying the one before.", error)
            damaged.append(folder)
            continue
        if set_aside:
            for each in damaged:
                _set_aside(each)
        return checkpoint
    if damaged:
        raise StorageError(f"Every checkpoint in {series} is damaged. Restore one, or start a new run.")
    return None


def _set_aside(folder: Path) -> None:
    aside = unused_name(folder.with_name(f"{folder.name}.damaged"))
    with explaining("move", folder):
        aside.mkdir()
        for path in (folder / CHECKPOINT_JSON, *weight_files(folder)):
            rename(path, aside / path.name)
        if not any(folder.iterdir()):
            folder.rmdir()
