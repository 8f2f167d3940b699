"""Scripts find a run's files where a release put them. `folders/` holds whole runs that a881625 wrote."""

import re
from pathlib import Path

import gearstick as gs
from tests.learn.project import Project

FOLDERS = Path(__file__).with_name("folders")
SETTINGS = {
    "hyperparameters": {"batch_size": 16, "buffer_size": 64, "steps_per_update": 16, "save_replay_buffer": True},
    "network_settings": {"hidden_units": 4},
    "checkpoint_interval": 128,
    "summary_freq": 64,
}


def train(out, **options):
    return gs.train("gearstick/Platform-v0", algorithm="sac", envs=4, out=out, progress=False, **options)


def learn(project, *flags, max_steps=256):
    project.configure(trainer_type="sac", max_steps=max_steps, **SETTINGS)
    return project.learn(*flags)


def listing(folder):
    """Without the parts of names that differ from run to run."""
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if path.is_file())
    return {re.sub(r"(?<=weights-)\w+|(?<=tfevents\.).*", "*", name) for name in names}


def columns(file):
    return set(file.read_text().splitlines()[0].split(","))


def test_train_leaves_the_files_and_the_columns_that_it_did(tmp_path):
    train(tmp_path, steps=256, settings=SETTINGS)
    assert listing(tmp_path) == listing(FOLDERS / "train")
    assert columns(tmp_path / "metrics.csv") >= columns(FOLDERS / "train/metrics.csv")


def test_learn_leaves_the_files_and_the_columns_that_it_did(tmp_path):
    project = Project(tmp_path)
    assert learn(project) == 0
    assert listing(project.run) >= listing(FOLDERS / "learn")
    assert columns(project.run / "Quiz/metrics.csv") >= columns(FOLDERS / "learn/Quiz/metrics.csv")
    before, now = project.status(FOLDERS / "learn"), project.status()
    assert now["Quiz"]["final_checkpoint"].keys() == before["Quiz"]["final_checkpoint"].keys()
    assert now["metadata"].keys() >= before["metadata"].keys()
