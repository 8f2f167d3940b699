"""Finding and running a built player, so that it can never outlive the trainer."""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gearstick.unity.errors import UnityEnvironmentException

logger = logging.getLogger(__name__)

_EXTENSIONS = (".app", ".exe", ".x86_64", ".x86")


def find_executable(env_path: str | os.PathLike[str], platform: str = sys.platform) -> Path:
    """The program in a build, which may be named with any system's extension or with none."""
    given = Path(os.fspath(env_path).strip()).expanduser().absolute()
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

    def __init__(
        self,
        executable: Path,
        worker: int,
        port: int,
        *,
        no_graphics: bool,
        log_folder: str | os.PathLike[str] | None,
        arguments: Sequence[str],
    ) -> None:
        self.log_file: Path | None = None
        self.command = [str(executable), *(["-nographics", "-batchmode"] if no_graphics else [])]
        self.command += ["--mlagents-port", str(port)]
        if log_folder is not None and "-logfile" not in map(str.lower, arguments):
            self.log_file = Path(log_folder).absolute() / f"Player-{worker}.log"
            self.command += ["-logFile", str(self.log_file)]
        self.command += arguments
        self._running: _Group | None = None

    def start(self) -> None:
        self.stop()
        try:
            if self.log_file:
                self.log_file.parent.mkdir(parents=True, exist_ok=True)
                with suppress(OSError):  # Unity would overwrite the log that explains a crash
                    self.log_file.replace(self.log_file.with_stem(f"{self.log_file.stem}-prev"))
            output = None if logger.isEnabledFor(logging.DEBUG) else subprocess.DEVNULL
            self._running = _Group(self.command, output)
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


if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    class _JobLimits(ctypes.Structure):
        """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which we set only the flags."""

        _fields_ = (
            ("times", ctypes.c_int64 * 2),
            ("flags", wintypes.DWORD),
            ("working_set", ctypes.c_size_t * 2),
            ("process_limit", wintypes.DWORD),
            ("affinity", ctypes.c_size_t),
            ("classes", wintypes.DWORD * 2),
            ("io_counters", ctypes.c_uint64 * 6),
            ("memory", ctypes.c_size_t * 4),
        )

    _EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE, _SET_QUOTA_AND_TERMINATE = 9, 0x2000, 0x0101
    _kernel = ctypes.WinDLL("kernel32")
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE

    class _Group:
        """A process in a job, which Windows kills when our handle to it closes, however we end."""

        def __init__(self, command: list[str], output: int | None) -> None:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,  # so that Ctrl-C reaches only the trainer
            )
            self._job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
            limits = _JobLimits(flags=_KILL_ON_JOB_CLOSE)
            process = wintypes.HANDLE(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, self.process.pid))
            if not (
                _kernel.SetInformationJobObject(
                    self._job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
                )
                and _kernel.AssignProcessToJobObject(self._job, process)
            ):
                logger.warning("If the trainer is killed, player %d may keep running.", self.process.pid)
            _kernel.CloseHandle(process)

        def kill(self) -> None:
            _kernel.CloseHandle(self._job)
            self.process.kill()
            self.process.wait()

else:

    class _Group:
        """A process in a group of its own, out of reach of Ctrl-C.

        The group's leader is a shell that waits on a pipe from us. However we end, the pipe closes and the
        shell kills the group.
        """

        def __init__(self, command: list[str], output: int | None) -> None:
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", "trap '' HUP INT TERM; read line; kill -s KILL 0"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
            try:
                self.process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=self._guard.pid,
                )
            except OSError:
                self._guard.communicate()
                raise

        def kill(self) -> None:
            with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of a dead group
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
            self.process.kill()  # in case it left the group
            self.process.wait()
