"""Finding and running a built player, so that it can never outlive the trainer."""

import logging
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from gearstick.core.files import expand_home
from gearstick.core.processes import ProcessGroup
from gearstick.unity.errors import UnityEnvironmentException
from gearstick.unity.options import PlayerOptions

logger = logging.getLogger(__name__)

_EXTENSIONS = (".app", ".exe", ".x86_64", ".x86")


def find_executable(env_path: str | os.PathLike[str], platform: str = sys.platform) -> Path:
    """The program in a build, which may be named with any system's extension or with none."""
    given = Path(expand_home(os.fspath(env_path).strip())).absolute()
    base = given.with_suffix("") if given.suffix in _EXTENSIONS else given
    if platform == "darwin":
        folder = Path(f"{base}.app/Contents/MacOS")
        candidates = [folder / base.name, *sorted(folder.glob("[!.]*"))]
    elif platform == "win32":
        inside = (path for path in base.glob("*.exe") if not path.name.startswith("UnityCrashHandler"))
        candidates = [Path(f"{base}.exe"), *sorted(inside)]
    else:
        candidates = [Path(f"{base}.x86_64"), Path(f"{base}.x86"), base]
    for candidate in (*candidates, given):
        if candidate.is_file():
            return candidate
    raise UnityEnvironmentException(
        f"There is no Unity player at {given} (looked first for {candidates[0]}). "
        "Give the path of a build for this system, or none to use the Editor."
    )


class Player:
    """One worker's process, which can be started again after it is stopped."""

    def __init__(self, executable: Path, worker: int, options: PlayerOptions) -> None:
        self.port = options.env.base_port + worker
        self.log_file: Path | None = None
        self.command = [str(executable)]
        if options.engine.no_graphics or (options.engine.no_graphics_monitor and worker != 0):
            self.command += ["-nographics", "-batchmode"]
        self.command += ["--mlagents-port", str(self.port)]
        arguments = [str(argument) for argument in options.env.env_args or ()]
        if options.log_folder is not None and "-logfile" not in map(str.lower, arguments):
            self.log_file = Path(options.log_folder).absolute() / f"Player-{worker}.log"
            self.command += ["-logFile", str(self.log_file)]
        self.command += arguments
        self._running: ProcessGroup | None = None

    def start(self) -> None:
        self.stop()
        try:
            if self.log_file:
                self.log_file.parent.mkdir(parents=True, exist_ok=True)
                with suppress(OSError):  # Unity would overwrite the log that explains a crash
                    self.log_file.replace(self.log_file.with_stem(f"{self.log_file.stem}-prev"))
            output = None if logger.isEnabledFor(logging.DEBUG) else subprocess.DEVNULL
            self._running = ProcessGroup(self.command, stdout=output, stderr=output)
        except OSError as error:
            raise UnityEnvironmentException(
                f"Cannot launch {self.command[0]}: {error}. Check that it is built for this system "
                "and may be executed (chmod +x)."
            ) from error

    def exit_code(self) -> int | None:
        """None while it runs."""
        return self._running.process.poll() if self._running else 0

    def stop(self) -> None:
        """Kill it and whatever it started."""
        if self._running:
            self._running.kill()
            self._running = None
