"""What the user says of a game, and the command that starts it. Nothing here runs anything."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, TypeGuard

from gearstick.core import ConfigError, EnvError
from gearstick.core.files import as_path, expand_home

SCHEME = "godot://"  # Followed by a path, it names a game wherever an environment is named. Alone, it is the editor.
EDITOR_PORT = 11008
PROJECT_FILE = "project.godot"
_ARGUMENT_NAME = re.compile(r"\w[\w-]*")


def names_a_game(source: object) -> TypeGuard[str]:
    return isinstance(source, str) and source.startswith(SCHEME)


@dataclass(frozen=True)
class Game:
    """A Godot game, to be given wherever an environment is. Each entry of `env_kwargs` reaches it as `--name=value`.

    Args:
        path: An exported game, or a project's folder. With None, we wait for Play in the editor.
        engine: The program that runs a project. By default the environment variable GODOT, or else `godot`.
        port: Where we listen for the first process. By default any free port, and 11008 for the editor.
        viz: Show the game's window. Cameras need it.
        timeout: Seconds that a game which we launch may take to connect, or over one step.
    """

    path: str | os.PathLike[str] | None = None
    _: KW_ONLY
    engine: str | os.PathLike[str] | None = None
    port: int | None = None
    viz: bool = False
    timeout: float = 60.0

    def __post_init__(self) -> None:
        if self.path is not None:
            object.__setattr__(self, "path", as_path("path", self.path).resolve())
        if not (self.port is None or (isinstance(self.port, int) and 0 < self.port < 2**16)):
            raise ConfigError(f"port is {self.port!r:.60}. Give a whole number from 1 to 65,535.")
        if not (isinstance(self.timeout, int | float) and self.timeout > 0):
            raise ConfigError(f"timeout is {self.timeout!r:.60}. Give a number of seconds above 0.")
        if self.engine is not None and self.project is None:
            raise ConfigError(f"`engine=` runs a project: a folder with a {PROJECT_FILE}. Name one, or leave it out.")

    @classmethod
    def named(cls, name: str) -> "Game":
        return cls(name.removeprefix(SCHEME) or None)

    @property
    def name(self) -> str:
        """What a run stores. It leaves out the engine, which is always the choice of whoever runs it."""
        return f"{SCHEME}{self.path or ''}"

    @property
    def project(self) -> Path | None:
        """The folder, if the game is a project."""
        if self.path is None:
            return None
        path = Path(self.path)
        folder = path.parent if path.name == PROJECT_FILE else path
        return folder if (folder / PROJECT_FILE).is_file() else None

    def command(self, arguments: Mapping[str, Any], *, port: int, seed: int) -> list[str]:
        """It is to be run in the `project`, if there is one, because Godot changes some characters of an argument."""
        program = [self._engine(self.project), "--path", "."] if self.project else [self._exported()]
        window = [] if self.viz else ["--headless", "--disable-render-loop"]
        own = [_argument(name, value) for name, value in arguments.items()]
        # With a fixed frame rate the engine does not wait for the clock.
        return [*program, *window, "--fixed-fps", "60", *own, f"--port={port}", f"--env_seed={seed}"]

    def _engine(self, project: Path) -> str:
        name = expand_home(self.engine or os.environ.get("GODOT") or "godot")
        if not (found := shutil.which(_inside_bundle(Path(name)) or name)):
            raise EnvError(
                f"{project} is a Godot project, but there is no program {name!r} to run it. "
                "Name your Godot 4 in the environment variable GODOT, or with `engine=`."
            )
        # Until the editor has made its cache, the plugin's scripts fail and the game never connects.
        if (project / "addons").is_dir() and not any((project / cache).is_dir() for cache in (".godot", "godot")):
            raise EnvError(
                f"{project} has not been imported yet. Open it once in the editor, or in that folder run: "
                f"{name} --headless --import"
            )
        return str(Path(found).absolute())

    def _exported(self) -> str:
        path = Path(self.path or "")
        if program := _inside_bundle(path):
            return program
        if not path.is_file():
            problem = f"{path} holds no {PROJECT_FILE}" if path.is_dir() else f"There is no game {path}"
            raise EnvError(f"{problem}. Give a project's folder, or the program of an exported game.")
        return str(path)


def _inside_bundle(path: Path) -> str | None:
    """The program of a macOS application."""
    return next(map(str, sorted((path / "Contents" / "MacOS").glob("[!.]*"))), None)


def _argument(name: str, value: Any) -> str:
    if name in ("port", "env_seed"):
        raise ConfigError(f"{name} is among the game's arguments. Give it as `{name.removeprefix('env_')}=`.")
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    # The plugin cuts a value at its first "=".
    if not _ARGUMENT_NAME.fullmatch(name) or "=" in text or "\0" in text:
        raise ConfigError(
            f"The game cannot read the argument {name!r}: {text!r:.60}. Use one word, and a value with no =."
        )
    return f"--{name}={text}"
