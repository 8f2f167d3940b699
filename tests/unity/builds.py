"""Launching the project's own player from tests."""

import json
import random
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from gearstick.settings.run import EngineSettings, EnvSettings
from gearstick.unity.options import PlayerOptions

ROOT = Path(__file__).parents[2]


def free_ports(count=1):
    """The first of `count` free ports in a row, below those that the system hands to clients."""
    while True:
        first = random.SystemRandom().randrange(12_000, 30_000)
        try:
            with ExitStack() as sockets:
                for port in range(first, first + count):
                    sockets.enter_context(socket.create_server(("127.0.0.1", port)))
        except OSError:
            continue
        return first


def player_options(log_folder=None, first_worker=0, **settings):
    """From keys of `env_settings` and `engine_settings`, which are left unvalidated, as a script's are."""
    engine = EngineSettings(**{key: settings.pop(key) for key in settings.keys() & EngineSettings.model_fields})
    assert settings.keys() <= EnvSettings.model_fields.keys()
    return PlayerOptions(EnvSettings.model_construct(**{"seed": 0} | settings), engine, log_folder, first_worker)


class Build:
    """`path` is what `--env` takes. The options of `player.py` go in `--env-args`."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self._report = folder / "report.jsonl"
        self._command = [sys.executable, "-m", "tests.unity.player", "--report", str(self._report)]
        if sys.platform == "win32":
            self.path = folder / "game.cmd"
            self.path.write_text(f'@cd /d "{ROOT}"\n@{subprocess.list2cmdline(self._command)} %*\n')
        else:
            self.path = folder / "game.x86_64"
            self.path.write_text(f'#!/bin/sh\ncd {shlex.quote(str(ROOT))}\nexec {shlex.join(self._command)} "$@"\n')
            self.path.chmod(0o755)

    def press_play(self, port, *options):
        """Connect as the Editor does. The trainer must be listening already."""
        return subprocess.Popen([*self._command, "--mlagents-port", str(port), *options], cwd=ROOT)

    def reports(self):
        """One for each player that has exited, by port. Fails if any saw the contract broken."""
        lines = self._report.read_text().splitlines() if self._report.exists() else []
        reports = sorted(map(json.loads, lines), key=lambda report: report["port"])
        assert [report["error"] for report in reports if report["error"]] == []
        return reports
