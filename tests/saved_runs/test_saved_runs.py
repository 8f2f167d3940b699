"""What users have stored with a release opens in every later one."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest

import gearstick as gs
from gearstick.bandits import saving
from gearstick.demos import load_recordings
from gearstick.storage.checkpoints import FORMAT_VERSION
from tests.learn.project import Project
from tests.saved_runs.make import ENVS, RAID, STEPS, STUDY, contexts_of, first_actions

HERE = Path(__file__).parent
RUNS = sorted(file.parent for file in HERE.glob("format-*/*/actions.json"))


def every(name, paths):
    return pytest.mark.parametrize(name, sorted(paths), ids=lambda path: path.relative_to(HERE).as_posix())


every_run, every_format = every("run", RUNS), every("fixtures", HERE.glob("format-*"))


def test_the_current_formats_have_a_run_of_every_algorithm_and_bandits():
    assert (HERE / f"bandits-{saving.FORMAT_VERSION}").is_dir()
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


@every("saved", HERE.glob("format-*/advised"))
def test_a_saved_run_keeps_its_rules_and_its_advice(saved, tmp_path):
    expected = json.loads((saved / "raid.json").read_text())
    np.testing.assert_allclose(first_actions(gs.load(saved), RAID), expected, rtol=1e-4, atol=1e-4)
    out, reports = shutil.copytree(saved, tmp_path / "run"), []

    def spent(obs, info, proposal):
        pytest.fail("It has had all the answers of its budget.")

    gs.train(RAID, steps=STEPS + 100, out=out, resume=True, adviser=spent, progress=False, callback=reports.append)
    assert reports[0].steps > STEPS
    assert load_recordings(out / "advice.demo")[0].decided.sum() == 9


@every("saved", HERE.glob("study-*"))
def test_a_saved_study_goes_on(saved, tmp_path):
    out = shutil.copytree(saved, tmp_path / "study")
    assert len(gs.tune(ENVS["ppo"], out=out, trials=3, **STUDY).trials) == 3
    before, now = ((folder / "trials.csv").read_text().splitlines() for folder in (saved, out))
    assert now[:3] == before


@every("saved", HERE.glob("bandits-*/*"))
def test_a_saved_bandit_chooses_as_it_did_and_takes_a_late_reward(saved):
    bandit, answers = gs.Bandit.load(saved), json.loads((saved / "answers.json").read_text())
    contexts = contexts_of(bandit)
    assert [bandit.best(context) for context in contexts] == pytest.approx(answers["best"], rel=1e-4)
    assert bandit.density(contexts[0], answers["action"]) == pytest.approx(answers["density"], rel=1e-3)
    bandit.learn(answers["id"], 1.0)
    assert (bandit.pending, bandit.rewards) == (0, answers["rewards"] + 1)
