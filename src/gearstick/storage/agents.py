"""Finding the agent that a path stands for, and saving one by itself."""

from pathlib import Path

from gearstick.core import StorageError
from gearstick.core.signatures import CHECKPOINT_JSON, is_ours
from gearstick.storage.checkpoints import Checkpoint, is_saved_agent, load_checkpoint, save_checkpoint
from gearstick.storage.layouts import BEST, CHECKPOINTS, CONTINUATION
from gearstick.storage.recognition import manifest_of, run_holding
from gearstick.storage.series import latest_checkpoint

BANDIT = "bandit.safetensors"


def checkpoint_folder(path: Path) -> Path:
    """`path`, or its folder if it is one of a checkpoint's files."""
    is_part = path.is_file() and path.suffix in (".json", ".safetensors") and (path.parent / CHECKPOINT_JSON).exists()
    return path.parent if is_part else path


def find_checkpoint(path: Path) -> Checkpoint:
    """The checkpoint that `path` is, or the newest whole one of the run that it is."""
    path = checkpoint_folder(path)
    if is_ours(path / CHECKPOINT_JSON):
        return load_checkpoint(path)
    if checkpoint := latest_checkpoint(path / CHECKPOINTS):
        return checkpoint
    # `learn` keeps a series for each behaviour. A folder of `train` runs looks alike, but is not one run.
    series = [*sorted(path.glob(f"*/{CHECKPOINTS}")), *sorted(path.glob(f"{CONTINUATION}/*/{CHECKPOINTS}"))]
    if found := [each for each in map(latest_checkpoint, series) if each and "barracuda" in each.run]:
        return Checkpoint({name: saved for each in found for name, saved in each.behaviors.items()}, found[-1].run)
    if is_ours(path / BEST / CHECKPOINT_JSON):
        raise StorageError(f"{path} holds no checkpoint but its best policy. Give {path / BEST}.")
    if (path / BANDIT).exists():
        raise StorageError(
            f"{path} holds a bandit. Open it with gs.Bandit.load, or score it with `gearstick estimate`."
        )
    cause = "holds no checkpoint" if path.exists() else "does not exist"
    raise StorageError(f"{path} {cause}. Give the folder of a run, or one written by agent.save.")


def save_agent(checkpoint: Checkpoint, folder: Path) -> None:
    """It may replace an agent that was saved there before, and nothing else."""
    if run := run_holding(folder):
        raise StorageError(f"{folder} is part of the run in {run}. Save to another folder.")
    if (folder / CHECKPOINTS).exists() or manifest_of(folder).command:
        raise StorageError(f"{folder} is a run folder, whose checkpoints this would hide. Save to another folder.")
    if (folder / CHECKPOINT_JSON).exists() and not is_saved_agent(folder):
        raise StorageError(f"{folder / CHECKPOINT_JSON} was not written by agent.save. Save to another folder.")
    save_checkpoint(checkpoint, folder)
