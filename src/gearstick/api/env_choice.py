"""Which environments `train` opens, and with which arguments."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gearstick.api.env_arguments import (
    NOT_STORED,
    given_arguments,
    needing_trust,
    refuse_function,
    refuse_missing,
    refuse_untrusted,
)
from gearstick.api.trust import came_with, check_named_env, untrusted_game
from gearstick.core import ConfigError
from gearstick.godot.game import names_a_game
from gearstick.settings import BehaviorSettings, Overrides
from gearstick.storage.layouts import CHECKPOINTS


class EnvChoice:
    """The call's word comes first, then that of the settings, then that of the run that is resumed in `folder`.

    What a file says is checked unless the user has given their `trust`.
    """

    def __init__(self, overrides: Overrides, stored: BehaviorSettings | None, folder: Path, *, trust: bool) -> None:
        self._overrides, self._stored, self._folder, self._trust = overrides, stored, folder, trust

    def arguments(self, key: str, given: Any) -> dict[str, Any]:
        """`key` is env_kwargs or eval_env_kwargs."""
        given, written = given_arguments(key, given), self._overrides.get(key, {})
        # A null in the settings clears what the run has stored.
        stored = (getattr(self._stored, key, None) or {}) if written is not None else {}
        written = _without(written or {}, given)
        stored = _without(stored, written | given)
        refuse_missing(stored | written, key)
        if not self._trust:
            refuse_untrusted(needing_trust(stored, self._folder), key)
            for name, value in written.items():
                file = self._overrides.file_of(key, name)
                if file and (file.parent / CHECKPOINTS).exists():  # a run's own settings.yaml
                    refuse_untrusted(needing_trust({name: value}, file.parent), key)
        return stored | written | given

    def held_out(self, given: Any, given_kwargs: Any) -> tuple[Any, dict[str, Any]]:
        """The environment to evaluate in, or None for the one in training, and its own arguments."""
        kwargs = self.arguments("eval_env_kwargs", given_kwargs)
        if given is not None:
            return given, kwargs
        if "eval_env" in self._overrides.document.values:
            name, file = self._overrides.get("eval_env"), self._overrides.file_of("eval_env")
            folder = file and file.parent
        else:
            name, folder = self._stored and self._stored.eval_env, self._folder
        if name == NOT_STORED:
            raise ConfigError(
                "The run's held-out environment has no name by which to make it again. "
                "Pass it (`eval_env=`), or stop evaluating with `eval_every=` 0."
            )
        if name and folder and not self._trust:
            if came_with(name, folder):
                if names_a_game(name):
                    raise untrusted_game(name, "eval_env")
                raise ConfigError(
                    f"The held-out environment {name!r} is code that lies with the file that names it, and has not "
                    "been run. If you trust that code, say so (`trust=True`). Or name it yourself (`eval_env=`)."
                )
            check_named_env(name, needs_trust=False)
            refuse_function(name, _without(kwargs, given_kwargs or {}))
        return name, kwargs


def _without(kwargs: Mapping[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if name not in others}
