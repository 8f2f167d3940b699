"""Checkpoints that are damaged, edited or too large, and paths that cannot be used."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import gearstick as gs
from gearstick.storage.checkpoints import load_checkpoint
from tests.storage.runs import put, train

RELEASED = Path(__file__).parents[1] / "released/folders/train"


def test_no_changed_character_of_the_json_gives_another_checkpoint(run):
    file = run / "checkpoints/256/checkpoint.json"
    text = file.read_text()
    letters = [place for place, character in enumerate(text) if character.isalnum()]
    for place in np.random.default_rng(0).choice(letters, 60):
        file.write_text(text[:place] + ("1" if text[place] != "1" else "2") + text[place + 1 :])
        try:
            load_checkpoint(file.parent)
        except gs.GearstickError:
            continue
        assert json.loads(file.read_text()) == json.loads(text)  # a float's 17th digit


def test_other_line_endings_are_no_damage(run):
    file = run / "checkpoints/256/checkpoint.json"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert gs.load(run).trained_steps == 256


@pytest.mark.parametrize("key", ["masked", "recent_returns", "envs", "branches"])
def test_a_damaged_key_falls_back_to_the_checkpoint_before(any_run, key, caplog):
    file = any_run / "checkpoints/256/checkpoint.json"
    file.write_text(file.read_text().replace(f'"{key}"', '"oops"'))
    assert gs.load(any_run).trained_steps == 128
    assert "Trying the one before" in caplog.text


def test_each_damaged_checkpoint_is_kept_and_notes_stay_where_they_are(run):
    put(run / "checkpoints/256/notes.txt")
    for text in (b"first", b"second"):
        put(run / "checkpoints/256/checkpoint.json", text)
        train(run, resume=True)
    assert sorted(path.read_bytes() for path in run.glob("checkpoints/*.damaged/*.json")) == [b"first", b"second"]
    assert (run / "checkpoints/256/notes.txt").exists()


def test_a_checkpoint_that_claims_a_vast_network_is_refused(tmp_path):
    run = shutil.copytree(RELEASED, tmp_path / "run")
    file = run / "checkpoints/256/checkpoint.json"
    file.write_text(file.read_text().replace('"hidden_units": 4', '"hidden_units": 9000'))
    for use in (gs.load, lambda out: train(out, resume=True)):
        with pytest.raises(gs.GearstickError, match="far larger network"):
            use(run)


def test_replay_that_cannot_be_read_is_kept(tmp_path):
    run = shutil.copytree(RELEASED, tmp_path / "run")
    put(run / "replay.safetensors", cut := (run / "replay.safetensors").read_bytes()[:-8])
    train(run, 320, resume=True)
    assert (run / "replay-kept.safetensors").read_bytes() == cut


@pytest.mark.parametrize("name", ["x" * 300, "a\0b", "file/below"])
def test_a_path_that_cannot_be_used_gets_our_own_error(run, tmp_path, name):
    agent = gs.load(run)
    put(tmp_path / "file")
    for use in (agent.save, agent.export, gs.load, train):
        with pytest.raises(gs.GearstickError):
            use(tmp_path / name)
    with pytest.raises(gs.GearstickError, match="is a folder"):
        agent.export(".")


def test_a_tilde_is_the_home_folder(run, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    gs.load("~/run").save("~/saved")
    train("~/next", 8)
    assert (tmp_path / "saved/checkpoint.json").exists() and (tmp_path / "next/checkpoints").exists()
