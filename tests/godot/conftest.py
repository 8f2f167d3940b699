import json
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from gearstick.godot import Game


class Mock:
    """`path` is the stand-in as an exported game. It also serves as an engine."""

    def __init__(self, folder):
        folder.mkdir()
        self._log = folder / "log.jsonl"
        self.command = [sys.executable, "-S", str(Path(__file__).with_name("mock_game.py")), f"--log={self._log}"]
        if sys.platform == "win32":
            self.path = folder / "game.cmd"
            self.path.write_text(f"@chcp 65001 >nul\n@{subprocess.list2cmdline(self.command)} %*\n", encoding="utf-8")
        else:
            self.path = folder / "game.x86_64"
            self.path.write_text(f'#!/bin/sh\nexec {shlex.join(self.command)} "$@"\n', encoding="utf-8")
            self.path.chmod(0o755)
        self.game = Game(self.path)

    def heard(self, kind=None):
        lines = self._log.read_text(encoding="utf-8").splitlines() if self._log.exists() else []
        return [entry for entry in map(json.loads, lines) if kind in (None, entry["type"])]


@pytest.fixture
def mock(tmp_path):
    """Whatever the test does, it must leave no game running."""
    made = Mock(tmp_path / "-my gäme; $HOME")
    yield made
    assert not [launch for launch in made.heard("launch") if psutil.pid_exists(launch["pid"])]
