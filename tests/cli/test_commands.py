import json
import subprocess
import sys

import onnx
import pytest
from PIL import Image

from gearstick.cli import main

USER_FILE = """
import gymnasium as gym
import numpy as np

print("importing")


class Shop(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Dict(item=gym.spaces.Discrete(3), price=gym.spaces.Box(5, 9, (1,)))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1), {"action_mask": {"item": np.array([0, 1, 0])}}

    def step(self, action):
        print("selling")
        return np.zeros(1), float(action["item"]), True, False, {"is_success": True}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "platform"
    assert main(["train", "gearstick/Platform-v0", "--steps", "1k", "--envs", "4", "--out", str(folder)]) == 0
    return folder


def printed_json(capsys, *arguments):
    capsys.readouterr()
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_users_file_is_checked_trained_and_scored_from_anywhere(tmp_path, monkeypatch, capsys):
    (tmp_path / "shop.py").write_text(USER_FILE)
    monkeypatch.chdir(tmp_path)
    findings = printed_json(capsys, "check", "shop.py:Shop")
    assert (findings["discrete_branches"], findings["continuous_size"], findings["action_mask"]) == ([3], 1, True)
    assert main(["train", "shop.py:Shop", "--steps", "200", "--set", "network_settings.hidden_units=8"]) == 0
    progress = capsys.readouterr().err
    assert "200 of 200 steps  return 1 " in progress and "\x1b" not in progress
    assert "hidden_units: 8" in (tmp_path / "runs/Shop/settings.yaml").read_text()
    monkeypatch.chdir(tmp_path / "runs")
    scores = printed_json(capsys, "eval", "Shop", "--episodes", 7)
    assert scores == {"mean_return": 1, "std_return": 0, "success_rate": 1, "episodes": 7, "trained_steps": 200}


def test_a_run_is_filmed_exported_and_plotted(run, tmp_path):
    assert main(["eval", str(run), "--episodes", "3", "--video", str(tmp_path / "play.gif")]) == 0
    assert main(["export", str(run), str(tmp_path / "agent.onnx")]) == 0
    assert main(["plot", str(run), "--out", str(tmp_path / "curve.png")]) == 0
    with Image.open(tmp_path / "play.gif") as video, Image.open(tmp_path / "curve.png") as curve:
        assert video.n_frames > 1 and curve.format == "PNG"
    outputs = [output.name for output in onnx.load(tmp_path / "agent.onnx").graph.output]
    assert outputs == ["action.index", "action.0", "action.1", "action.2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train gearstick/Platfrom-v0", "Platform"),
        ("train CartPole-v1 --steps many", "whole number"),
        ("train CartPole-v1 --algorithm a2c", "pdqn"),
        ("train CartPole-v1 --device cuda:99", "CUDA"),
        ("train CartPole-v1 --set hyperparameters.bacth_size=8", "batch_size"),
        ("train CartPole-v1 --config nothing.yaml", "nothing.yaml"),
        ("train CartPole-v1 --resume --force", "leave out force"),
        ("train nothing.py:Env", "nothing.py"),
        ("eval nowhere", "does not exist"),
        ("export . x.onnx", "no checkpoint"),
        ("plot .", "metrics.csv"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_file(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ") and message in line
    assert not list(tmp_path.iterdir())


def test_help_does_not_wait_for_torch():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "gearstick", "-h"], capture_output=True, text=True)
    assert "train" in done.stdout
    assert "gearstick.cli" in done.stderr and "torch" not in done.stderr
