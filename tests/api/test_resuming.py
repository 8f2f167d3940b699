"""A resume and a settings.yaml need nothing repeated, and a run says what it has and has not done."""

import signal

import gymnasium
import pytest
import torch
import yaml

import gearstick as gs
from gearstick.cli import main
from gearstick.storage.agents import find_checkpoint
from gearstick.training.interrupt import Interrupt

TASK = "gearstick/Platform-v0"
QUICK = {"progress": False, "compile": False}
SMALL = {
    "hyperparameters": {"steps_per_update": 32, "batch_size": 16},
    "network_settings": {"hidden_units": 4},
    "summary_freq": 100,
    "checkpoint_interval": 100,
}


def weights(run):
    return find_checkpoint(run).behaviors["agent"].tensors


def test_a_resume_keeps_the_algorithm_the_seed_the_copies_and_the_budget(tmp_path):
    options = {"algorithm": "sac", "steps": 300, "seed": 7, "envs": 3, "settings": SMALL}
    for name, repeated in (("silent", {}), ("repeated", options)):
        gs.train(TASK, out=tmp_path / name, callback=lambda _: False, **options, **QUICK)
        assert gs.train(TASK, out=tmp_path / name, resume=True, **repeated, **QUICK).trained_steps == 300
    torch.testing.assert_close(weights(tmp_path / "silent"), weights(tmp_path / "repeated"), atol=0, rtol=0)
    with pytest.raises(gs.GearstickError, match="uses sac"):
        gs.train(TASK, algorithm="ppo", out=tmp_path / "silent", resume=True)


def test_a_runs_settings_file_repeats_the_run(tmp_path, caplog):
    gs.train(TASK, algorithm="sac", steps=150, seed=7, envs=3, settings=SMALL, out=tmp_path / "first", **QUICK)
    gs.train(TASK, settings=tmp_path / "first/settings.yaml", out=tmp_path / "again", **QUICK)
    torch.testing.assert_close(weights(tmp_path / "first"), weights(tmp_path / "again"), atol=0, rtol=0)
    assert not caplog.text


def test_an_argument_that_overrules_a_setting_says_so(caplog):
    assert gs.train(TASK, steps=64, settings={"max_steps": 500}, **QUICK).trained_steps == 64
    assert "max_steps (500) is ignored" in caplog.text


def test_a_run_with_no_update_says_so(caplog):
    gs.train(TASK, steps=64, settings={"hyperparameters": {"buffer_size": 1000}}, **QUICK)
    assert "made no update in 64 steps" in caplog.text


def test_ctrl_c_before_the_first_step_claims_nothing_and_can_be_repeated(tmp_path, monkeypatch, capsys):
    enter = Interrupt.__enter__
    command = ["train", TASK, "--steps", "64", "--out", str(tmp_path), "--seed", "3"]
    with monkeypatch.context() as patch:
        patch.setattr(Interrupt, "__enter__", lambda self: (enter(self), signal.raise_signal(signal.SIGINT))[0])
        assert main(command) == 130
    printed = capsys.readouterr()
    assert printed.out == "" and "nothing to save" in printed.err and "--resume" not in printed.err
    assert main(command) == 0
    assert yaml.safe_load((tmp_path / "settings.yaml").read_text())["seed"] == 3


def test_evaluate_opens_no_more_copies_than_the_run_had(tmp_path):
    def counted():
        made.append(gymnasium.make(TASK))
        return made[-1]

    made = []
    gs.train(TASK, steps=8, envs=2, out=tmp_path, **QUICK)
    gs.load(tmp_path).evaluate(counted, episodes=9)
    assert len(made) == 2


def test_mps_is_taken_and_the_run_says_that_it_uses_the_cpu(caplog):
    assert gs.train(TASK, steps=8, device="mps", **QUICK).trained_steps == 8
    assert "uses the CPU" in caplog.text
