import sys
from pathlib import Path

import pytest

from gearstick.unity import UnityEnvironmentException
from gearstick.unity.launch import Player, find_executable
from tests.unity.builds import player_options


@pytest.mark.parametrize(
    ("platform", "given", "files"),
    [
        ("linux", "game", ["game.x86_64", "game.x86", "game"]),
        ("linux", " game.exe ", ["game.x86", "game"]),
        ("linux", "game.v1.2", ["game.v1.2"]),
        ("linux", "game.v1.2", ["game.v1.2.x86_64"]),
        ("darwin", "game.app", ["game.app/Contents/MacOS/game", "game.app/Contents/MacOS/aardvark"]),
        ("darwin", "game", ["game.app/Contents/MacOS/Product Name", "game.app/Contents/MacOS/.DS_Store"]),
        ("win32", "game", ["game.exe", "game/a.exe"]),
        ("win32", "game", ["game/Zoo.exe", "game/UnityCrashHandler64.exe"]),
    ],
)
def test_the_first_of_these_files_is_the_player(tmp_path, monkeypatch, platform, given, files):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    assert find_executable(given, platform).samefile(tmp_path / files[0])


def test_the_users_own_log_file_wins_in_any_letter_case():
    player = Player(Path("game"), 0, player_options(no_graphics=True, log_folder="logs", env_args=["-LOGFILE", "mine"]))
    assert player.command == ["game", "-nographics", "-batchmode", "--mlagents-port", "5005", "-LOGFILE", "mine"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no execute permission")
def test_a_player_that_may_not_be_executed_says_so(tmp_path):
    (tmp_path / "game").touch()
    with pytest.raises(UnityEnvironmentException, match=r"chmod \+x"):
        Player(tmp_path / "game", 0, player_options()).start()
