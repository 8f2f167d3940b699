"""Settings that are typed on the command line: the flags of `learn`, `--set` and `--env-arg`."""

from collections.abc import Sequence
from typing import Any

from gearstick.core import ConfigError
from gearstick.settings.behavior import AgentSettings, BehaviorSettings
from gearstick.settings.document import Document, shortened
from gearstick.settings.env_values import ARGUMENT_KEYS, typed
from gearstick.settings.lookup import types_at
from gearstick.settings.run import RunSettings
from gearstick.settings.yaml_file import read_value

# Any other key's flag is its own name, with hyphens.
_ODD_FLAGS = {
    "env_path": "--env",
    "device": "--torch-device",
    "load_model": "--load",
    "train_model": "--train",
    "compile": "--no-compile",
}


def flag_keys() -> dict[str, tuple[str, ...]]:
    """The path of the key that each flag sets."""
    paths: dict[str, tuple[str, ...]] = {"--debug": ("debug",)}
    for heading in ("checkpoint_settings", "env_settings", "engine_settings", "torch_settings"):
        (kind,) = types_at(RunSettings, (heading,))
        for key in kind.model_fields:
            paths[_ODD_FLAGS.get(key, "--" + key.replace("_", "-"))] = (heading, key)
    return paths


def read_assignment(assignment: str) -> Document:
    """One `dotted.key=value` of a behaviour."""
    key, equals, text = assignment.partition("=")
    if key.endswith(" "):  # key = value
        text = text.lstrip()
    place, path = f"--set {shortened(assignment)}", _split_key(key.strip())
    types = types_at(BehaviorSettings, path)
    if equals and text in ("", "null") and str in types and type(None) in types:
        return Document.of_path(path, None, place)
    if not (equals and key.strip() and text.strip()):
        raise ConfigError(f"{place}: expected dotted.key=value, such as hyperparameters.batch_size=64.")
    if any(key in ARGUMENT_KEYS for key in path):
        return Document.of_path(path, _argument_value(text, place), place)
    # YAML would misread a path or a name that holds `#`, `: ` or `[`.
    is_text = not types or str in types
    return Document.of_path(path, text if is_text else read_value(text, place), place)


def read_env_args(assignments: Sequence[str], flag: str = "--env-arg") -> dict[str, Any]:
    """An environment's arguments, from a `key=value` for each."""
    kwargs = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        place = f"{flag} {shortened(assignment)}"
        if not (equals and key.isidentifier()):
            raise ConfigError(f"{place}: expected the name of an argument, = and its value, such as size=8.")
        kwargs[key] = _argument_value(text, place)
    return kwargs


def _argument_value(text: str, place: str) -> Any:
    """Only a list, a block or quoted text is read as YAML, which would misread a path that holds `#` or `: `."""
    return read_value(text, place, ARGUMENT_KEYS[:1]) if text.startswith(("[", "{", "'", '"')) else typed(text)


def _split_key(dotted_key: str) -> tuple[str, ...]:
    """The name of an observation or of an agent may itself hold dots."""
    heading, _, rest = dotted_key.partition(".")
    if heading not in ("observations", "agents") or not rest:
        return tuple(dotted_key.split("."))
    name, _, last = rest.rpartition(".")
    if heading == "agents" and name and last in AgentSettings.model_fields:
        return heading, name, last
    return heading, rest
