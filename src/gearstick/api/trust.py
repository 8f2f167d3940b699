"""A run or a recording names its environment. Code that came with it must not run unasked."""

import logging
import sys
from pathlib import Path

from gearstick.core import ConfigError
from gearstick.envs.names import code_named, import_stored, names_a_place
from gearstick.godot.game import SCHEME, names_a_game

logger = logging.getLogger(__name__)

# A checkpoint's mark for an environment that came with an earlier run or a recording. Saving a copy keeps it.
NEEDS_TRUST = "env_needs_trust"


def came_with(env: str | None, folder: Path) -> bool:
    """Whether making `env` would run code that lies in `folder`. Installed packages do not count.

    A Godot game counts wherever it lies, since its path could be that of any program.
    """
    if names_a_game(env):
        return env != SCHEME  # For the editor we only listen.
    if not isinstance(env, str) or (code := code_named(env)) is None:
        return False
    folder = folder.resolve()
    installed = (Path(sys.prefix).resolve(), Path(__file__).resolve().parents[1])
    if any(code.is_relative_to(place) and not folder.is_relative_to(place) for place in installed):
        return False
    # A package that holds the folder could import from it. A link in the folder may lead anywhere.
    named = Path(env.rpartition(":")[0] or env).absolute()
    through_link = named.suffix == ".py" and any(parent.resolve() == folder for parent in named.parents)
    return code.is_relative_to(folder) or folder.is_relative_to(code) or through_link


def untrusted_game(name: str, argument: str) -> ConfigError:
    return ConfigError(
        f"A file names the game {name!r}, which has not been started. If you trust that program, say so "
        f"(`trust=True`). Or name it yourself (`{argument}=`), as {SCHEME} and its path."
    )


def check_named_env(env: str, *, needs_trust: bool) -> None:
    """Call it before making an environment whose name was read from a file."""
    if names_a_game(env):
        if needs_trust:
            raise untrusted_game(env, "env")
        return
    if needs_trust:
        raise ConfigError(
            f"The agent's environment, {env!r}, is code that came with its run or recording, and has not been run. "
            "If you trust that code, load the agent with `trust=True`. Or name the environment yourself (`env=`)."
        )
    if names_a_place(env):
        logger.warning("Importing %r, the environment that the run names.", env)
        import_stored(env)
