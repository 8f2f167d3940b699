"""`learn` with no build: a stand-in Editor is played, stopped and played again."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from gearstick.cli import main
from tests.learn.project import wait_until
from tests.unity.builds import free_ports


class Editor:
    def __init__(self, project):
        self.project, self.port = project, free_ports()

    def play(self, *options):
        """Returns when it has left Play mode."""
        wait_until(self._listening)
        return self.project.build.press_play(self.port, "--scene", "quiz", *options).wait()

    def play_and_stop(self, *options):
        """After 9 steps of 8 agents, 64 of which are complete."""
        assert self.play("--fault", "quit", "--fault-tick", "9", *options) == 0

    def learn(self, user, *flags):
        """The command's exit code. Meanwhile `user` works the Editor."""
        place = ["--results-dir", self.project.results, "--editor-port", self.port]
        with ThreadPoolExecutor() as pool:
            working = pool.submit(user)
            code = main(list(map(str, ["learn", self.project.config, *place, *flags])))
        working.result()
        return code

    def _listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture
def editor(project):
    return Editor(project)


def test_stop_saves_and_exports_and_after_a_crash_too_the_run_goes_on(project, editor):
    def user():
        editor.play_and_stop()
        wait_until((project.run / "Quiz.onnx").exists)
        assert project.saved().steps == 64
        assert editor.play("--fault", "crash", "--fault-tick", "9") == 9
        assert editor.play() == 0

    assert editor.learn(user, "--restarts-rate-limit-n", 2) == 0
    assert project.saved().steps == 640
    assert [report["ended"] for report in project.build.reports()] == ["closed"] * 2


@pytest.mark.parametrize("threaded", [False, True])
def test_ctrl_c_ends_the_wait_for_play_with_everything_saved(project, editor, threaded):
    project.configure(threaded=threaded, max_steps=10_000)

    def user():
        try:
            editor.play_and_stop("--agents", "32")
            wait_until((project.run / "Quiz.onnx").exists, 30)
        finally:
            signal.raise_signal(signal.SIGINT)

    assert editor.learn(user) == 130
    assert project.saved().steps >= 128
    assert project.status()["Quiz"]["final_checkpoint"]["steps"] == project.saved().steps


def test_with_no_restart_left_stop_ends_the_run_well_and_an_old_runtime_is_warned_of(project, editor, capsys):
    project.configure(network_settings={"condition_on_choice": True})

    def user():
        editor.play_and_stop("--scene", "hybrid", "--package-version", "2.3.0")

    assert editor.learn(user, "--max-lifetime-restarts", 0) == 0
    assert project.saved("Hybrid").steps == 64
    assert (project.run / "Hybrid.onnx").exists()
    said = capsys.readouterr().err
    assert said.count("condition_on_choice") == 1
    assert said.index("condition_on_choice") < said.index("has stopped playing")
