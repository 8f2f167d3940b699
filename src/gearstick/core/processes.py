"""Child processes that never outlive this one, and nor does anything that they start."""

import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

logger = logging.getLogger(__name__)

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

    class ProcessGroup:
        """A process in a job, which Windows kills when our handle to it closes, however we end."""

        def __init__(self, command: list[str], **options: Any) -> None:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,  # so that Ctrl-C reaches only the trainer
                **options,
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
                logger.warning("If the trainer is killed, process %d may keep running.", self.process.pid)
            _kernel.CloseHandle(process)

        def kill(self) -> None:
            # Only once: Windows soon gives a closed handle's number to something else.
            if self._job:
                _kernel.CloseHandle(self._job)
                self._job = wintypes.HANDLE()
            self.process.kill()
            self.process.wait()

else:

    class ProcessGroup:
        """A process in a group of its own, out of reach of Ctrl-C.

        The group's leader is a shell that waits on a pipe from us. However we end, the pipe closes and the
        shell kills the group.
        """

        def __init__(self, command: list[str], **options: Any) -> None:
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", "trap '' HUP INT TERM; read line; kill -s KILL 0"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
            try:
                self.process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, process_group=self._guard.pid, **options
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
