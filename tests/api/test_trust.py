"""Code that came with a run or a recording runs only when the user says so."""

import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

import gearstick as gs
from gearstick.cli import main
from gearstick.storage.agents import find_checkpoint
from gearstick.storage.checkpoints import save_checkpoint

RELEASED = Path(__file__).parents[1] / "released/folders/train"
CODE = """
import gymnasium, gearstick

open("RAN", "w").close()


def make():
    return gymnasium.make("gearstick/Platform-v0")
"""


@pytest.fixture(autouse=True)
def downloads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("sent", "extra")]:
        del sys.modules[name]


def send(env, code="sent/extra.py"):
    """A run whose checkpoints name `env`."""
    shutil.copytree(RELEASED, "sent")
    for file in Path("sent").rglob("checkpoint.json"):
        checkpoint = find_checkpoint(file)
        checkpoint.run["env"] = env
        save_checkpoint(checkpoint, file.parent)
    Path(code).parent.mkdir(exist_ok=True)
    Path(code).write_text(CODE)


def ran():
    return Path("RAN").exists()


@pytest.mark.parametrize("folder", ["sent", "sent/best", "sent/checkpoints/128", "sent/best/checkpoint.json"])
@pytest.mark.parametrize("env", ["sent/extra.py:make", "sent.extra:make", "sent.extra", "sent/best/../extra.py:make"])
def test_code_inside_a_run_is_not_imported(folder, env):
    send(env)
    agent = gs.load(folder)
    for use in (agent.evaluate, lambda: agent.record_video("a.gif"), lambda: gs.record(None, agent, "a.demo")):
        with pytest.raises(gs.GearstickError, match="trust=True"):
            use()
    assert not ran()


def test_the_commands_run_it_only_with_trust_or_env(capsys):
    send("sent/extra.py:make")
    assert main(["eval", "sent"]) == main(["record", "sent", "a.demo"]) == 1
    assert "--trust" in capsys.readouterr().err
    assert main(["eval", "sent", "--episodes", "1", "--env", "gearstick/Platform-v0"]) == 0
    assert not ran()
    assert main(["eval", "sent", "--episodes", "1", "--trust"]) == 0
    assert ran()


def test_saving_a_copy_elsewhere_does_not_make_it_trusted():
    send("sent/extra.py:make")
    gs.load("sent").save("mine")
    with pytest.raises(gs.GearstickError, match="trust=True"):
        gs.load("mine").evaluate()
    assert gs.load("mine", trust=True).evaluate(episodes=1).episodes == 1


def test_code_elsewhere_is_named_as_it_is_imported(caplog):
    send("project/extra.py:make", "project/extra.py")
    assert gs.load("sent").evaluate(episodes=1).episodes == 1
    assert "Importing 'project/extra.py:make'" in caplog.text


def test_code_beside_a_recording_is_not_imported_by_its_clone():
    send("sent/extra.py:make")
    with patch("gearstick.api.recording.reference", return_value="sent/extra.py:make"):
        gs.record("gearstick/Platform-v0", gs.load("sent"), "sent/play.demo", episodes=2)
    for agent in (gs.clone("sent/play.demo", out="clone"), gs.load("clone")):
        with pytest.raises(gs.GearstickError, match="trust=True"):
            agent.evaluate()
    assert not ran()
    assert main(["eval", "clone", "--episodes", "1", "--trust"]) == 0
    assert ran()
