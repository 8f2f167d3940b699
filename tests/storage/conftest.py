import shutil
from pathlib import Path

import pytest

from tests.storage.runs import train

RELEASED = Path(__file__).parents[1] / "released/folders"


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "run"
    train(folder)
    return folder


@pytest.fixture
def run(trained_run, tmp_path):
    """A finished run of 256 steps, with checkpoints at 128 and 256."""
    return shutil.copytree(trained_run, tmp_path / "run")


@pytest.fixture(params=["today's", "format 1", "manifest lost"])
def any_run(request, trained_run, tmp_path):
    source = RELEASED / "train" if request.param == "format 1" else trained_run
    unwanted = shutil.ignore_patterns(".*") if request.param == "manifest lost" else None
    return shutil.copytree(source, tmp_path / "run", ignore=unwanted)


@pytest.fixture
def released_results(tmp_path):
    """A run of `learn` in format 1, where a `Project` in `tmp_path` has its own."""
    return shutil.copytree(RELEASED / "learn", tmp_path / "results/ppo")
