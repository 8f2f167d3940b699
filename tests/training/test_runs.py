"""Run folders: what is written, what a resume restores, and what survives a crash."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gearstick as gs
from gearstick.reporting.metrics import read_metrics
from gearstick.storage.agents import find_checkpoint
from gearstick.storage.checkpoints import load_checkpoint, save_checkpoint
from gearstick.storage.layouts import TrainLayout
from gearstick.storage.run_folder import RunFolder
from gearstick.storage.series import numbered_checkpoints

TASK = "gearstick/Platform-v0"
SETTINGS = {
    "hyperparameters": {"buffer_size": 128, "batch_size": 64, "num_epoch": 1, "learning_rate": 0.001},
    "checkpoint_interval": 256,
    "summary_freq": 128,
}


def train(out=None, steps=1024, env=TASK, settings=None, **options):
    return gs.train(env, steps=steps, envs=8, out=out, settings=SETTINGS | (settings or {}), progress=False, **options)


def saved(path):
    (behavior,) = find_checkpoint(path).behaviors.values()
    return behavior


def checkpoints(run):
    return [int(path.name) for path in numbered_checkpoints(run / "checkpoints")]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_a_run_logs_each_named_part_to_a_csv_and_to_tensorboard(tmp_path):
    train(tmp_path, settings={"keep_checkpoints": 2})
    assert checkpoints(tmp_path) == [768, 1024]
    assert all((tmp_path / name).exists() for name in ("model.onnx", "curve.png", "best", "settings.yaml"))
    rows = read_metrics(tmp_path / "metrics.csv")
    assert [int(row["steps"]) for row in rows] == list(range(128, 1025, 128))
    assert sum(float(rows[-1][f"choice/action.index/{arm}"]) for arm in range(3)) == pytest.approx(1)
    assert 0 < float(rows[-1]["entropy/action.index"]) <= np.log(3)
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [event.value for event in events.Scalars("return")] == pytest.approx([float(r["return"]) for r in rows])


def test_one_seed_gives_one_result_and_leaves_the_users_generators_alone(tmp_path):
    before = torch.get_rng_state()
    for name, seed in (("first", 1), ("again", 1), ("other", 2)):
        train(steps=256, seed=seed).save(tmp_path / name)
    first, again, other = (saved(tmp_path / name).tensors for name in ("first", "again", "other"))
    torch.testing.assert_close(first, again, atol=0, rtol=0)
    assert not torch.equal(first["policy.logits.weight"], other["policy.logits.weight"])
    assert torch.equal(torch.get_rng_state(), before)


def test_a_resumed_run_goes_on_with_its_optimiser_normaliser_and_schedule(tmp_path):
    train(tmp_path, callback=lambda report: report.steps < 512)
    before, reports = saved(tmp_path), []
    train(tmp_path, resume=True, callback=reports.append)
    after = saved(tmp_path)
    assert (before.steps, reports[0].steps, after.steps) == (512, 640, 1024)
    assert reports[0].metrics["learning_rate"] == pytest.approx(0.001 * (1 - 640 / 1024))
    assert after.tensors["optimiser.decay"][0].item() == pytest.approx(0.9**16, rel=1e-4)  # 8 updates of 2 steps
    count = "policy.inputs.layers.0.count"
    assert 512 <= before.tensors[count] <= after.tensors[count] - 512
    assert [int(row["steps"]) for row in read_metrics(tmp_path / "metrics.csv")] == list(range(128, 1025, 128))


def test_the_entropy_bonus_is_gone_after_its_fraction_of_the_run(tmp_path):
    reports = []
    train(tmp_path, callback=reports.append)
    assert [report.metrics["beta"] for report in reports] == pytest.approx([0.075, 0.05, 0.025] + [0] * 5, abs=2e-5)


def test_counters_stay_exact_past_two_to_the_31(tmp_path):
    train(tmp_path, steps=256)
    checkpoint = find_checkpoint(tmp_path)
    checkpoint.behaviors["agent"].steps = 2**31 - 127
    save_checkpoint(checkpoint, tmp_path / "checkpoints/256")
    assert train(tmp_path, steps=2**31 + 129, resume=True).trained_steps == 2**31 + 129
    assert gs.load(tmp_path).trained_steps == 2**31 + 129


def test_a_used_folder_is_refused_and_force_deletes_only_the_run(tmp_path):
    train(tmp_path, steps=512)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(gs.GearstickError, match=r"resume=True.*force=True"):
        train(tmp_path)
    with pytest.raises(gs.GearstickError):
        train(tmp_path, force=True, env="NoSuchEnv-v0")
    with pytest.raises(gs.GearstickError, match="differ from the settings"):
        train(tmp_path, resume=True, settings={"network_settings": {"hidden_units": 7}})
    with (
        closing(RunFolder(TrainLayout(tmp_path), resume=True)),
        pytest.raises(gs.GearstickError, match="Another trainer"),
    ):
        train(tmp_path, force=True)
    assert contents(tmp_path) == before
    train(tmp_path, steps=256, force=True)
    assert (checkpoints(tmp_path), (tmp_path / "notes.txt").read_text()) == ([256], "mine")


@pytest.mark.parametrize("victim", ["*.safetensors", "*.json"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, caplog, victim):
    train(tmp_path, steps=512)
    (file,) = (tmp_path / "checkpoints/512").glob(victim)
    file.write_bytes(file.read_bytes()[:-9] + bytes(9))
    good, reports = contents(tmp_path / "checkpoints/256"), []
    train(tmp_path, steps=512, resume=True, callback=reports.append)
    assert "is damaged" in caplog.text
    assert [report.steps for report in reports] == [384, 512]
    assert contents(tmp_path / "checkpoints/256") == good


def test_a_run_with_no_whole_checkpoint_left_is_not_overwritten(tmp_path):
    train(tmp_path, steps=256)
    (tmp_path / "checkpoints/256/checkpoint.json").write_text("{")
    before = contents(tmp_path)
    with pytest.raises(gs.GearstickError, match="Every checkpoint"):
        train(tmp_path, resume=True)
    assert contents(tmp_path) == before


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    train(steps=8).save(tmp_path)
    manifest = json.loads((tmp_path / "checkpoint.json").read_text())
    (tmp_path / "checkpoint.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(gs.GearstickError, match=r"version 99.*Upgrade"):
        gs.load(tmp_path)


def test_a_full_disk_stops_the_run_and_it_resumes(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_the_disk(report):
        if report.steps == 384:
            monkeypatch.setattr(os, "fsync", full)

    with pytest.raises(gs.GearstickError, match="No space left"):
        train(tmp_path, callback=fill_the_disk)
    monkeypatch.undo()
    assert checkpoints(tmp_path) == [256]
    assert train(tmp_path, resume=True).trained_steps == 1024


def test_a_nan_is_named_and_the_weights_up_to_it_are_saved(tmp_path):
    def breaking():
        rewards = iter([0.0] * 40 + [np.nan])
        return gymnasium.wrappers.TransformReward(gymnasium.make(TASK), lambda _: next(rewards))

    with pytest.raises(gs.GearstickError, match=r"copy 0, step 41: The reward.*(NaN|nan)"):
        train(tmp_path, env=breaking)
    assert checkpoints(tmp_path) == [256, 320]
    assert all(tensor.isfinite().all() for tensor in saved(tmp_path).tensors.values())


def test_the_best_checkpoint_outlives_a_later_slump(tmp_path):
    def slumping():
        rewards = iter([1.0] * 48 + [-1.0] * 999)
        return gymnasium.wrappers.TransformReward(gymnasium.make(TASK), lambda _: next(rewards))

    train(tmp_path, env=slumping)
    assert load_checkpoint(tmp_path / "best").run["return"] >= 1
    assert gs.load(tmp_path / "best").trained_steps <= 384


def test_a_run_stops_at_its_target_return():
    assert train(steps=10**6, settings={"target_return": 0.01}).trained_steps < 1000


def test_a_new_run_can_start_from_the_weights_of_another(tmp_path):
    train(tmp_path / "old", steps=256)
    train(tmp_path / "new", steps=8, seed=5, settings={"init_path": str(tmp_path / "old")})
    old, new = saved(tmp_path / "old"), saved(tmp_path / "new")
    assert torch.equal(old.tensors["policy.logits.weight"], new.tensors["policy.logits.weight"])
    assert (new.steps, new.tensors["optimiser.decay"].tolist()) == (8, [1, 1])


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129), ("SIGKILL", -9)])
def test_a_signal_loses_nothing_that_was_saved(tmp_path, name, code):
    interval = 200 if name == "SIGKILL" else "1M"  # the kill should meet a save under way
    command = [sys.executable, "-m", "gearstick", "train", TASK, "--steps", "10M", "--out", str(tmp_path)]
    command += ["--set", f"checkpoint_interval={interval}", "--set", "summary_freq=500", "--envs", "8"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as trainer:
        while trainer.poll() is None and len(read_metrics(tmp_path / "metrics.csv")) < 3:
            time.sleep(0.02)
        trainer.send_signal(getattr(signal, name))
        assert "Traceback" not in trainer.communicate()[1]
    assert trainer.returncode == code
    steps = gs.load(tmp_path).trained_steps
    assert steps >= 1400
    assert train(tmp_path, steps=steps + 128, resume=True).trained_steps == steps + 128
