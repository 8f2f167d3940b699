"""The recipes of docs/trackers.md, with the real trackers and no network."""

import re
import sqlite3
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest

import gearstick as gs

PAGE = (Path(__file__).parents[2] / "docs" / "trackers.md").read_text(encoding="utf-8")
RECIPES = dict(zip(("wandb", "mlflow"), re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S), strict=True))


@pytest.fixture
def follow(monkeypatch, tmp_path):
    """Runs a recipe briefly. Gives its variables, and the reports that its callback got."""
    train, reports = gs.train, []

    def briefly(*, callback, **options):
        short = {"steps": 400, "compile": False, "callback": lambda report: reports.append(report) or callback(report)}
        return train(**options | short)

    def follow(package):
        # Not imported here, because each recipe must first turn its telemetry off.
        if find_spec(package) is None:
            pytest.skip(f"{package} is not installed")
        exec(RECIPES[package], variables := {})
        assert reports[-1].steps >= 400
        return variables, reports

    monkeypatch.setattr(gs, "train", briefly, raising=False)
    monkeypatch.chdir(tmp_path)
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    return follow


def test_the_recipe_for_wandb_logs_every_metric_offline(follow, tmp_path):
    variables, reports = follow("wandb")
    variables["wandb"].teardown()
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    content = log.read_bytes()
    assert all(name.encode() in content for name in reports[-1].metrics)
    assert repr(reports[-1].metrics["eval/return"]).encode() in content


def test_the_recipe_for_mlflow_logs_every_metric_at_its_step(follow, tmp_path):
    _, reports = follow("mlflow")
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as store:
        rows = store.execute("SELECT key, step, value FROM metrics").fetchall()
    assert len({key for key, _, _ in rows}) == len(reports[-1].metrics)
    assert ("eval/return", reports[-1].steps, reports[-1].metrics["eval/return"]) in rows
    assert {step for _, step, _ in rows} == {report.steps for report in reports}
