"""An environment that is defined in the script that trains in it."""

import runpy
import sys
from pathlib import Path

import pytest

from gearstick.cli import main

SCRIPT = """
import gymnasium as gym
import gearstick as gs

class Coin(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 3, True, False, {}

def work():
    agent = gs.train(Coin, steps=10, out="run", force=True, progress=False, compile=False)
    assert agent.evaluate(episodes=1).mean_return == 3

"""


@pytest.fixture
def run_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(last_line):
        (script := tmp_path / "toss.py").write_text(SCRIPT + last_line)
        runpy.run_path(str(script), run_name="__main__")

    yield run
    sys.modules.pop("toss", None)


def files():
    return {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")}


def test_the_run_of_a_guarded_script_is_evaluated_later(run_script):
    run_script("if __name__ == '__main__': work()")
    assert main(["eval", "run", "--episodes", "1"]) == 0


def test_a_script_with_no_guard_is_never_imported(run_script, capsys):
    run_script("import shutil; shutil.rmtree('run', ignore_errors=True); work()")
    before = files()
    assert main(["eval", "run", "--episodes", "1"]) == 1
    assert "--env" in capsys.readouterr().err and files() == before


@pytest.mark.parametrize("first", ["", "gs.record(Coin, lambda obs: 0, 'run/a.demo', episodes=1, force=True); "])
def test_a_script_that_has_lost_its_guard_is_stopped_before_it_works_again(run_script, capsys, first):
    run_script("if __name__ == '__main__': work()")
    Path("toss.py").write_text(f"{SCRIPT}{first}work()")
    before = files()
    assert main(["eval", "run", "--episodes", "1"]) == 1
    assert "__main__" in capsys.readouterr().err and files() == before
