import subprocess
import sys
from pathlib import Path

import pytest

import gearstick as gs
from benchmarks.local_cluster import why_not_isolated


def test_training_on_a_real_cluster():
    pytest.importorskip("ray")
    if reason := why_not_isolated():
        pytest.skip(reason)
    command = [sys.executable, "-m", "benchmarks.local_cluster", "pytest", "-q", "tests/remote/on_cluster.py"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("address", ["", "local"])
def test_a_cluster_is_never_started(address):
    with pytest.raises(gs.GearstickError, match="ray start --head"):
        gs.train("CartPole-v1", steps=10, ray=address)
