"""What a run shows as it goes, and runs in series: the callback, progress, Ctrl-C in a sweep, seeds and plots."""

import builtins
import dataclasses
import pickle
import signal
import sys
from types import SimpleNamespace

import pytest
import yaml
from matplotlib.figure import Figure

import gearstick as gs
from gearstick.cli import main
from gearstick.reporting.metrics import read_metrics
from gearstick.training.loop import Loop
from tests.training.quick import skip_slow_parts
from tests.training.test_evaluation import Till, train

SEEDS = ["train", "gearstick/Platform-v0", "--steps", "64", "--envs", "4", "--no-compile", "--eval-every", "32"]
SEEDS += ["--eval-episodes", "4", "--set", "summary_freq=32", "--set", "checkpoint_interval=64"]


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    skip_slow_parts(monkeypatch)


def test_a_callback_sees_every_column_of_the_table(tmp_path):
    class Accounting(Till):
        def step(self, action):
            *step, info = super().step(action)
            return *step, info | {"metrics": {"profit": self.age}}

    reports = []
    train(Accounting, out=tmp_path, eval_every=64, eval_episodes=2, callback=reports.append)
    row = read_metrics(tmp_path / "metrics.csv")[-1]
    assert [report.steps for report in reports] == [32, 64, 96, 128]
    assert reports[-1].metrics.keys() == row.keys() - {"behavior", "steps"}
    assert reports[-1].metrics["env/profit"] == float(row["env/profit"]) == 2.5


def test_a_reports_agent_is_a_copy_that_is_made_only_when_asked_for():
    def watch(report):
        reports.append(report)
        assert pickle.loads(pickle.dumps(report)) == report
        if report.steps in (32, 128):
            assert report.agent is report.agent

    reports = []
    final = train(callback=watch)
    assert dataclasses.asdict(reports[0]).keys() == {"steps", "metrics", "behavior"}
    early, late = reports[0].agent, reports[-1].agent
    assert (early.trained_steps, late.trained_steps) == (32, 128)
    assert early.evaluate(episodes=2) != late.evaluate(episodes=2) == final.evaluate(episodes=2)
    with pytest.raises(gs.GearstickError, match="inside the callback"):
        reports[1].agent  # noqa: B018


def test_a_notebook_gets_one_output_of_plain_text_that_is_updated(monkeypatch, capsys):
    def display(content, **_):
        shown.append([content])
        return SimpleNamespace(update=lambda content, **_: shown[-1].append(content))

    shown = []
    monkeypatch.setattr(builtins, "get_ipython", type("ZMQInteractiveShell", (), {}), raising=False)
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    monkeypatch.setattr("gearstick.reporting.progress._Notebook.period", 0)
    train(steps=64, progress=True)
    (versions,) = shown
    assert versions[16]["text/plain"].startswith("███████░░░░░░░  50% return ")
    assert "100%" in versions[-1]["text/plain"] and capsys.readouterr().err == ""


def test_an_agent_says_whether_ctrl_c_cut_its_training_short():
    stopped = train(callback=lambda _: signal.raise_signal(signal.SIGINT))
    assert (stopped.interrupted, stopped.trained_steps) == (True, 32)
    assert not train(callback=lambda _: False).interrupted


def test_seeds_are_trained_in_turn_stopped_by_one_ctrl_c_resumed_and_plotted(tmp_path, monkeypatch, capsys):
    def drawn(*flags):
        with monkeypatch.context() as patch:
            patch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
            assert main(["plot", str(tmp_path), "--out", str(tmp_path / f"{len(figures)}.png"), *flags]) == 0
        return figures[-1].axes[0]

    command, figures, after_tick = [*SEEDS, "--out", str(tmp_path), "--seeds", "3,4"], [], Loop._after_tick
    with monkeypatch.context() as patch:
        patch.setattr(Loop, "_after_tick", lambda loop: (after_tick(loop), loop.steps and signal.raise_signal(2)))
        assert main(command) == 130
    assert [path.name for path in tmp_path.iterdir()] == ["seed-3"]
    assert main([*command[:-1], "4,3"]) == 1 and not (tmp_path / "seed-4").exists()
    assert main([*command, "--resume"]) == 0
    for seed in (3, 4):
        assert yaml.safe_load((tmp_path / f"seed-{seed}/settings.yaml").read_text())["seed"] == seed
        assert gs.load(tmp_path / f"seed-{seed}").trained_steps == 64

    labels = [text.get_text() for text in drawn().get_legend().get_texts()]
    assert labels == [f"seed-{seed}, in {part}" for seed in (3, 4) for part in ("training", "evaluation")]
    axes = drawn("--metric", "eval/return")
    assert (axes.get_ylabel(), axes.lines[0].get_xdata().tolist()) == ("eval/return", [32, 64])
    assert main(["plot", str(tmp_path), "--metric", "eval_return"]) == 1
    assert "The nearest in its metrics.csv are eval/return" in capsys.readouterr().err


@pytest.mark.parametrize(("seeds", "message"), [("1,1", "twice"), ("1,,2", "whole number"), ("0-4", "whole number")])
def test_a_wrong_list_of_seeds_is_refused(seeds, message, tmp_path, capsys):
    assert main([*SEEDS, "--out", str(tmp_path), "--seeds", seeds]) == 1
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())
