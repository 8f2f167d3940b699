"""What users have stored with a release opens in every later one."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest

import gearstick as gs
from gearstick.demos import load_recordings
from gearstick.storage.checkpoints import FORMAT_VERSION
from tests.learn.project import Project
from tests.saved_runs.make import ENVS, STEPS, first_actions

HERE = Path(__file__).parent
RUNS = sorted(file.parent for file in HERE.glob("format-*/*/actions.json"))
every_run = pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
every_format = pytest.mark.parametrize("fixtures", sorted(HERE.glob("format-*")), ids=lambda path: path.name)


def test_the_current_format_has_a_run_of_every_algorithm():
    assert {run.name for run in RUNS if run.parent.name == f"format-{FORMAT_VERSION}"} == set(ENVS)


@every_run
def test_a_saved_agent_acts_as_it_did(run):
    expected = json.loads((run / "actions.json").read_text())
    np.testing.assert_allclose(first_actions(gs.load(run), ENVS[run.name]), expected, rtol=1e-4, atol=1e-4)


@every_run
def test_a_saved_run_resumes_with_its_replay(run, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    out, reports = shutil.copytree(run, tmp_path / "run"), []
    options = {"out": out, "resume": True, "progress": False, "callback": reports.append}
    gs.train(ENVS[run.name], algorithm=run.name, steps=STEPS + 100, **options)
    assert reports[0].steps > STEPS
    assert ("replayed steps" in caplog.text) == (run / "replay.safetensors").exists()
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@every_format
def test_a_saved_run_of_learn_resumes_with_its_opponents(fixtures, tmp_path):
    project = Project(tmp_path)
    shutil.copytree(fixtures / "learn", project.run)
    before = project.saved("Duel").state["self_play"]["ratings"]
    project.configure(self_play={"save_steps": 200}, network_settings={"hidden_units": 4}, max_steps=900)
    assert project.learn("--resume", game="--scene duel") == 0
    assert len(project.saved("Duel").state["self_play"]["ratings"]) > len(before) > 1


@every_format
def test_a_saved_recording_holds_the_play_of_its_agent(fixtures):
    (recording,) = load_recordings(fixtures / "platform.demo")
    arm, parameter = gs.load(fixtures / "sac").act(recording.obs[0][0])
    assert recording.ended.sum() == 3 and recording.discrete[0, 0] == arm
    assert recording.continuous[0, arm] == pytest.approx(parameter[0], rel=1e-4)
