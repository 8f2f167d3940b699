"""`gearstick godot`, and the other commands on its runs."""

import csv
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import gearstick as gs
from gearstick.cli import main
from gearstick.core import ConfigError
from gearstick.demos import load_recordings
from gearstick.godot.connection import Connection
from tests.export.policies import open_model
from tests.godot import decoders
from tests.training.quick import skip_slow_parts
from tests.unity.builds import free_ports

EXAMPLE = Path(__file__).parents[2] / "examples" / "godot"


def run(*arguments):
    return main(list(map(str, arguments)))


def rows_of(folder):
    with (folder / "metrics.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.skipif(not shutil.which(os.environ.get("GODOT", "godot")), reason="Godot 4 is not installed")
def test_the_example_learns_to_park_in_the_real_engine(tmp_path, monkeypatch):
    monkeypatch.setattr("gearstick.reporting.writer.plot_runs", lambda *_: None)
    for variable in ("XDG_DATA_HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    project, out = shutil.copytree(EXAMPLE, tmp_path / "-my pärking"), tmp_path / "run"
    assert run("godot", project, "--steps", "15k", "--out", out) == 0
    agent = gs.load(out, trust=True)
    assert agent.evaluate(episodes=36, progress=False).success_rate > 0.7  # Random play parks in one episode of ten.

    obs = np.float32([[1, 0, 0.5, 0]])
    output = open_model(out / "model.onnx")({"obs": obs, "state_ins": np.ones(1, np.float32)})["output"][0]
    action = decoders.newer(output, {"steer": ("continuous", 1), "gear": ("discrete", 4)})
    assert action["gear"] == agent.act({"obs": obs[0]})["gear"]


def test_a_run_of_several_policies_is_evaluated_resumed_recorded_and_exported(mock, tmp_path, monkeypatch, capsys):
    skip_slow_parts(monkeypatch)
    monkeypatch.chdir(tmp_path)
    out, game = tmp_path / "runs" / "game", ["godot", mock.path, "--no-compile"]
    teams = ["--env-arg", "scene=teams", "--env-arg", "gears=2"]
    assert run(*game, *teams, "--steps", 400, "--eval-every", 200, "--eval-episodes", 2) == 0
    assert run(*game, "--steps", 800, "--resume") == 0
    last = {row["behavior"]: row for row in rows_of(out)}
    assert (last["driver"]["steps"], last["gunner"]["steps"]) == ("600", "200")
    assert last["driver"]["eval/return"] and last["gunner"]["eval/return"]
    assert "\n  magnify: false" in (out / "settings-driver.yaml").read_text(encoding="utf-8")

    capsys.readouterr()
    assert run("eval", out, "--trust", "--episodes", 8, "--per-episode", "--json") == 0
    assert json.loads(capsys.readouterr().out)["lengths"] == [2, 5, 3, 4] * 2
    assert run("record", out, "gunner.demo", "--trust", "--name", "gunner", "--episodes", 2) == 0
    assert load_recordings("gunner.demo")[0].ended.nonzero()[0].tolist() == [5, 11]
    assert run("export", out, "old.onnx", "--name", "driver", "--form", "godot-old") == 0
    inputs = {"obs": np.zeros((1, 3), np.float32), "state_ins": np.ones(1, np.float32)}
    assert open_model(tmp_path / "old.onnx")(inputs)["output"].shape == (1, 5)


def test_nothing_stored_starts_a_game_without_trust(mock, tmp_path, monkeypatch):
    skip_slow_parts(monkeypatch)
    out, quick = tmp_path / "run", {"progress": False, "compile": False}
    agent = gs.train(mock.game, steps=80, out=out, eval_env=mock.game, eval_every=80, eval_episodes=1, **quick)
    gs.record(None, agent, tmp_path / "play.demo", episodes=2)
    gs.load(out).save(tmp_path / "copy")
    monkeypatch.setattr("gearstick.api.imitation._fit", lambda *_: None)
    launches = len(mock.heard("launch"))
    for attempt in [
        lambda: gs.load(out).evaluate(),
        lambda: gs.load(tmp_path / "copy").evaluate(),
        lambda: gs.record(None, gs.load(out), tmp_path / "more.demo"),
        lambda: gs.clone(tmp_path / "play.demo").evaluate(),
        lambda: gs.train(mock.game, out=out, resume=True),
        lambda: gs.train("CartPole-v1", settings=out / "settings.yaml"),
    ]:
        with pytest.raises(ConfigError, match="has not been started"):
            attempt()
    unity = tmp_path / "unity" / "settings.yaml"
    unity.parent.mkdir()
    held_out = {"eval_env": "gearstick.unity:UnityEnvironment", "eval_env_kwargs": {"file_name": str(mock.path)}}
    unity.write_text(json.dumps(held_out), encoding="utf-8")
    with pytest.raises(ConfigError, match="has not been called"):
        gs.train("CartPole-v1", settings=unity)
    assert len(mock.heard("launch")) == launches
    assert gs.load(out).evaluate(f"godot://{mock.path}", episodes=4).lengths == [2, 3, 4, 5]


def test_a_crash_ends_the_run_with_a_checkpoint_unless_a_worker_has_the_game(mock, tmp_path, monkeypatch, capsys):
    skip_slow_parts(monkeypatch)
    game = ["godot", mock.path, "--no-compile", "--env-arg", "fault=crash", "--env-arg", "at=30", "--steps", 200]
    assert run(*game, "--out", tmp_path / "alone") == 1
    assert "exited with code 7" in capsys.readouterr().err
    assert gs.load(tmp_path / "alone").trained_steps == 29 * 4

    assert run(*game, "--out", tmp_path / "worker", "--workers", 1) == 0
    assert "A new one takes its place" in capsys.readouterr().err
    assert gs.load(tmp_path / "worker").trained_steps == 200


@pytest.mark.parametrize(("fault", "code", "steps"), [("pause", 0, 200), ("hang", 130, 8), ("crash", 1, 8)])
def test_in_the_editor_a_pause_is_waited_out_and_ctrl_c_and_stop_save(mock, tmp_path, monkeypatch, fault, code, steps):
    skip_slow_parts(monkeypatch)
    port, editors, accept, is_paused = free_ports(), [], Connection.accept, Connection.is_paused

    def press_play(connection):
        editors.append(subprocess.Popen([*mock.command, f"--port={port}", f"--fault={fault}"]))
        accept(connection)

    def press_ctrl_c(connection):
        if (paused := is_paused(connection)) and mock.heard("fault"):
            signal.raise_signal(signal.SIGINT)
        return paused

    monkeypatch.setattr(Connection, "accept", press_play)
    if fault == "hang":
        monkeypatch.setattr(Connection, "is_paused", press_ctrl_c)
    flags = ["--port", port, "--worker-timeout", 0.1, "--steps", 200, "--no-compile", "--out", tmp_path / "run"]
    ended = run("godot", *flags)
    editors[0].kill()
    editors[0].wait()
    assert (ended, gs.load(tmp_path / "run").trained_steps) == (code, steps)


def test_workers_are_refused_where_they_would_share_a_port(mock, capsys):
    assert run("godot", mock.path, "--workers", 2, "--port", 12345) == 1
    assert "a port of its own" in capsys.readouterr().err


def test_a_game_keeps_its_defaults_where_the_agent_to_start_from_does_not_fit(mock, tmp_path, monkeypatch, caplog):
    skip_slow_parts(monkeypatch)
    options = {"steps": 16, "compile": False, "progress": False}
    gs.train(mock.game, init=gs.train("CartPole-v1", **options), out=tmp_path / "run", **options)
    assert "no fine-tuning" in caplog.text
    assert "\n  magnify: false" in (tmp_path / "run" / "settings.yaml").read_text(encoding="utf-8")
