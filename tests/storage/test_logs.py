"""The table of figures keeps every row, and never costs a run its checkpoint."""

import csv
import errno
import io
import os
import signal
import sys
from pathlib import Path

import pytest

import gearstick as gs
from gearstick.reporting.metrics import MetricsFile, read_metrics
from gearstick.storage.manifest import Manifest
from gearstick.training.interrupt import Interrupt
from tests.storage.runs import train


def logged_steps(run):
    return [int(row["steps"]) for row in read_metrics(run / "metrics.csv")]


@pytest.fixture
def held(monkeypatch):
    """The starts of the names of files that another program has open, as Windows treats them."""
    names, open_file, replace = [], Path.open, os.replace

    def check(path):
        if Path(path).name.startswith(tuple(names)):
            raise PermissionError(errno.EACCES, "Permission denied")

    def opening(path, mode="r", *arguments, **options):
        if "r" not in mode:
            check(path)
        return open_file(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", opening)
    monkeypatch.setattr(os, "replace", lambda source, target: check(target) or replace(source, target))
    monkeypatch.setattr("gearstick.core.files.time.sleep", lambda _: None)
    return names


def test_rows_wait_while_a_spreadsheet_has_the_table(tmp_path, held, caplog):
    def open_then_close(report):
        held[:] = ["metrics.csv", "events."] if 128 <= report.steps < 320 else []

    train(tmp_path, 448, callback=open_then_close)
    assert logged_steps(tmp_path) == list(range(64, 449, 64))
    assert caplog.text.count("metrics.csv") == 1


def test_a_run_whose_files_are_all_held_is_saved_and_its_resume_takes_up_the_rows(run, held, caplog):
    held += ["metrics.csv", "events.", "model.onnx", "curve.png", "settings.yaml"]
    train(run, 384, resume=True)
    assert gs.load(run).trained_steps == 384 and "metrics-unwritten.csv" in caplog.text
    held.clear()
    train(run, 448, resume=True)
    assert logged_steps(run) == list(range(64, 449, 64))
    assert [path.name for path in run.glob("metrics*")] == ["metrics.csv"]


RESAVED = {
    "semicolons": lambda text: text.replace(",", ";").replace("0.", "0,"),
    "a mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "a sum below": lambda text: text + "mean,,=AVERAGE(C2:C5)\n",
}


@pytest.mark.parametrize("form", RESAVED)
def test_a_table_that_a_spreadsheet_saved_is_continued_and_also_kept(any_run, form):
    file = any_run / "metrics.csv"
    before = [row["return"] for row in read_metrics(file)]
    file.write_bytes(resaved := RESAVED[form](file.read_text()).encode())
    train(any_run, 320, resume=True)
    assert logged_steps(any_run) == list(range(64, 321, 64))
    assert [row["return"] for row in read_metrics(file)][:4] == before
    assert (any_run / "metrics-kept.csv").read_bytes() == resaved


def test_a_table_that_cannot_be_read_at_all_is_kept(run):
    (run / "metrics.csv").write_bytes(resaved := (run / "metrics.csv").read_text().encode("utf-16"))
    train(run, 320, resume=True)
    assert (run / "metrics-kept.csv").read_bytes() == resaved


def test_a_table_that_is_saved_again_in_mid_run_loses_no_row(tmp_path):
    def resave(report):
        if report.steps == 128:
            file = tmp_path / "metrics.csv"
            file.write_bytes(RESAVED["semicolons"](file.read_text()).encode())

    train(tmp_path, callback=resave)
    assert logged_steps(tmp_path) == [64, 128, 192, 256]


def test_a_row_that_a_crash_cut_off_is_dropped_without_ado(run):
    with (run / "metrics.csv").open("a") as file:
        file.write("agent,320,1.2\0\0")
    train(run, 320, resume=True)
    assert logged_steps(run) == list(range(64, 321, 64))
    assert not (run / "metrics-kept.csv").exists()


def test_a_name_stays_in_its_cell_and_is_never_a_formula(tmp_path):
    table = MetricsFile(Manifest(tmp_path, "train"), tmp_path / "metrics.csv")
    table.write('=cmd|"x",1', 5, {"@sum": -1.0, "a\r=b": 1.0})
    table.write(" =x", 6, {"@sum": 2.0, "c\n=d": 3.0})
    with (tmp_path / "metrics.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [
            ["behavior", "steps", "'@sum", "a\r=b", "c\n=d"],
            ['\'=cmd|"x",1', "5", "-1", "1", ""],
            ["' =x", "6", "2", "", "3"],
        ]


def test_a_closed_terminal_does_not_end_the_run(tmp_path, monkeypatch):
    class Closed(io.StringIO):
        def write(self, text):
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(sys, "stderr", Closed())
    gs.train("gearstick/Platform-v0", steps=128, out=tmp_path, compile=False)
    assert (tmp_path / "model.onnx").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="has no SIGHUP")
def test_a_second_hang_up_does_not_cut_the_save_short_and_nohup_holds():
    with Interrupt() as interrupt:
        signal.raise_signal(signal.SIGHUP)
        signal.raise_signal(signal.SIGHUP)
    assert interrupt.signal == signal.SIGHUP
    usual = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with Interrupt() as interrupt:
        signal.raise_signal(signal.SIGHUP)
    signal.signal(signal.SIGHUP, usual)
    assert not interrupt()
