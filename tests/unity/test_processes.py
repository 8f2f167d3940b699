import ctypes
import runpy
import subprocess
import sys
from unittest.mock import Mock

from gearstick.core import processes


def test_on_windows_a_job_is_closed_once_however_often_it_is_killed(monkeypatch):
    job, process = 11, 22
    kernel = Mock(**{"CreateJobObjectW.return_value": job, "OpenProcess.return_value": process})
    with monkeypatch.context() as windows:
        windows.setattr(ctypes, "WinDLL", Mock(return_value=kernel), raising=False)
        windows.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0x200, raising=False)
        windows.setattr(subprocess, "Popen", Mock())
        windows.setattr(sys, "platform", "win32")
        group = runpy.run_path(processes.__file__)["ProcessGroup"](["game.exe"])
        group.kill()
        group.kill()
    assert [call.args[0].value for call in kernel.CloseHandle.call_args_list] == [process, job]
