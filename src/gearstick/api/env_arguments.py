"""An environment's arguments as a run stores them. Those that came with someone's run may name files or code."""

import inspect
import json
import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gearstick.api.trust import came_with
from gearstick.core import ConfigError
from gearstick.core.files import expand_home
from gearstick.envs.names import resolve
from gearstick.storage.checkpoints import Checkpoint

logger = logging.getLogger(__name__)

NOT_STORED = "<not stored>"  # Stands for a value that is not plain data, so that its absence is noticed.
# Together these keep a settings.yaml within the limits of its reader.
_MOST_CHARACTERS, _MOST_LEVELS = 10_000, 8
_WORD = re.compile(r"(\w[\w-]*)?")
# In the checkpoint of an agent that was loaded without trust: the arguments that need it. Saving a copy keeps it.
_UNTRUSTED = "untrusted_env_kwargs"


def given_arguments(name: str, value: object) -> dict[str, Any]:
    if value is None:
        return {}
    if not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
        raise ConfigError(f"{name} is {value!r:.60}. Give a dict from the names of arguments to their values.")
    return dict(value)


def storable(kwargs: Mapping[str, Any]) -> dict[str, Any] | None:
    """A copy as JSON holds it, with `NOT_STORED` for each value that it cannot."""
    stored: dict[str, Any] = {}
    room = _MOST_CHARACTERS
    for name, value in kwargs.items():
        try:
            text = json.dumps(_plain(value, _MOST_LEVELS), allow_nan=False)
        except ValueError:
            text = None
        if text is None or len(text) > room:
            stored[name] = NOT_STORED
        else:
            stored[name] = json.loads(text)
            room -= len(text)
    return stored or None


def _plain(value: Any, levels: int) -> Any:
    """Types are compared exactly, since an enum or a named tuple would come back as something else."""
    if isinstance(value, np.bool_ | np.integer | np.floating):
        value = value.item()
    if type(value) in (bool, int, float, str, type(None)):
        return value
    if levels and type(value) in (list, tuple):
        return [_plain(each, levels - 1) for each in value]
    if levels and type(value) is dict and all(type(key) is str for key in value):
        return {key: _plain(each, levels - 1) for key, each in value.items()}
    raise ValueError("not plain data")


def refuse_missing(kwargs: Mapping[str, Any], argument: str) -> None:
    if missing := [name for name, value in kwargs.items() if isinstance(value, str) and value == NOT_STORED]:
        raise ConfigError(
            f"The run could not store these arguments of its environment, which were too large or not plain data: "
            f"{', '.join(missing)}. Give them again (`{argument}=`)."
        )


def needing_trust(kwargs: Mapping[str, Any], folder: Path) -> list[str]:
    """Those of the arguments, which were read from `folder`, that hold text that could do harm."""
    folder = folder.resolve()
    return [name for name, value in kwargs.items() if not all(_is_harmless(text, folder) for text in _texts(value))]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(each)


def _is_harmless(text: str, folder: Path) -> bool:
    """A single word, or a file or folder that is already here. Neither may lead to what came with the run."""
    if text == NOT_STORED:
        return True
    if text.replace("\\", "/").startswith("//"):  # On Windows, merely looking for it would call another machine.
        return False
    if text and os.path.exists(path := Path(expand_home(text))):  # noqa: PTH110  (it never raises)
        # A link in the folder may lead anywhere.
        is_inside = any(each.resolve().is_relative_to(folder) for each in (path, *path.absolute().parents))
        if is_inside or folder.is_relative_to(path.resolve()):
            return False
    elif not _WORD.fullmatch(text):
        return False
    return not (text.isidentifier() and came_with(text, folder))


def refuse_untrusted(names: list[str], argument: str) -> None:
    if names:
        raise ConfigError(
            f"These stored arguments of the environment could name files or code, and have not been used: "
            f"{', '.join(names)}. If you trust the run, say so (`trust=True`). Or give them yourself (`{argument}=`)."
        )


def refuse_function(env: str, kwargs: Mapping[str, Any]) -> None:
    """With both its name and its arguments from a file, any function on this machine could be made to do anything."""
    place, _, name = env.rpartition(":")
    is_attribute = place and name.replace(".", "").isidentifier() and not name.lower().endswith(".py")
    if not (kwargs and is_attribute) or name in ("env", "parallel_env", "raw_env"):  # PettingZoo's factories
        return
    found = resolve(env)
    is_env_class = inspect.isclass(found) and hasattr(found, "reset") and hasattr(found, "step")
    # Unity's class has those methods too, but launches whatever program it is given.
    if callable(found) and (not is_env_class or hasattr(found, "behavior_specs")):
        raise ConfigError(
            f"{env!r} is neither a registered id nor an environment class, so it has not been called with the stored "
            f"arguments {', '.join(kwargs)}. If you trust the run, say so (`trust=True`)."
        )


def mark_arguments(checkpoint: Checkpoint, folder: Path, *, trust: bool) -> None:
    """Call it on loading an agent, while the folder that it came from is known."""
    earlier = checkpoint.run.pop(_UNTRUSTED, [])
    if not trust and (stored := _stored(checkpoint)):
        risky = needing_trust(stored, folder)
        checkpoint.run[_UNTRUSTED] = [name for name in stored if name in risky or name in earlier]


def agent_arguments(checkpoint: Checkpoint, *, held: Mapping[str, Any] | None, given: Any, env: Any) -> dict[str, Any]:
    """Those that are `given`, over the run's own unless the caller names an `env`.

    An agent that has just been trained has `held` on to the run's arguments, plain or not.
    """
    given = given_arguments("env_kwargs", given)
    own = _stored(checkpoint) if held is None else held
    own = {name: value for name, value in own.items() if name not in given}
    if env is not None:
        if own and not given and isinstance(env, str):
            logger.warning("The run's arguments (%s) do not go to `env=`. Give any in `env_kwargs=`.", ", ".join(own))
        return given
    refuse_missing(own, "env_kwargs")
    if own and (untrusted := checkpoint.run.get(_UNTRUSTED)) is not None:
        refuse_untrusted([name for name in untrusted if name in own], "env_kwargs")
        refuse_function(checkpoint.run["env"], own)
        logger.info("The environment gets the run's arguments: %.200s", json.dumps(own, ensure_ascii=False))
    return own | given


def _stored(checkpoint: Checkpoint) -> dict[str, Any]:
    return next(iter(checkpoint.behaviors.values())).settings.env_kwargs or {}
