"""The settings of `learn`: typed flags over the file, over ML-Agents' defaults."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from gearstick.core import ConfigError
from gearstick.settings.behavior import BehaviorSettings
from gearstick.settings.document import Document, KeyPath, merge
from gearstick.settings.fields import block_type
from gearstick.settings.flat_format import refuse_flat_format
from gearstick.settings.hyperparameters import TRAINERS
from gearstick.settings.ignored import drop_ignored_keys, warn, warn_of_blanks, warn_of_idle_settings, written_algorithm
from gearstick.settings.parameters import Curriculum
from gearstick.settings.problems import explain
from gearstick.settings.reader import read_document
from gearstick.settings.run import RunSettings

T = TypeVar("T")

# Each gets a copy of default_settings, so a small file could otherwise stand for a huge one.
MAX_BEHAVIORS = 1000

# Any other key's flag is its own name, with hyphens.
_ODD_FLAGS = {
    "env_path": "--env",
    "device": "--torch-device",
    "load_model": "--load",
    "train_model": "--train",
    "compile": "--no-compile",
}


def flag_keys() -> dict[str, str]:
    """The dotted key that each flag sets."""
    keys = {"--debug": "debug"}
    for heading in ("env_settings", "engine_settings", "checkpoint_settings", "torch_settings"):
        kind = block_type(RunSettings.model_fields[heading])
        assert kind is not None
        keys |= {_ODD_FLAGS.get(key, "--" + key.replace("_", "-")): f"{heading}.{key}" for key in kind.model_fields}
    return keys


def read_run_settings(path: str | Path | None, flags: Mapping[str, Any]) -> RunSettings:
    """`flags` holds only those that were typed, such as {"--seed": "3", "--resume": True}."""
    document = Document({"default_settings": {}}) if path is None else read_document(path)
    refuse_flat_format(document)
    if len(document.block("behaviors")) > MAX_BEHAVIORS:
        raise document.error(("behaviors",), f"more than {MAX_BEHAVIORS:,} behaviours. Let default_settings serve them")
    warn_of_blanks(document, RunSettings)
    drop_ignored_keys(document)
    keys = flag_keys()
    for flag in flags.keys() & keys.keys():
        document.block(*keys[flag].split(".")[:-1])  # A flag must not hide that its block is malformed.
        document = Document.of_key(keys[flag], flags[flag], flag).over(document)

    default = None
    if document.at("default_settings") is not None:
        default = _checked(BehaviorSettings.model_validate, document, ("default_settings",))
    resolved = {
        "default_settings": default,
        "behaviors": {name: _behavior(document, name, default) for name in document.block("behaviors")},
        "environment_parameters": {
            name: _checked(partial(Curriculum.of, name), document, ("environment_parameters", name))
            for name in document.block("environment_parameters")
        },
    }
    settings = _checked(lambda values: RunSettings.model_validate(values | resolved), document, ())
    if flags.get("--deterministic"):
        for behavior in settings.every_behavior():
            behavior.network_settings.deterministic = True
    _choose_start(document, settings, flags)
    _check_criteria(document, settings)
    warn_of_idle_settings(document, settings)
    return settings


def _checked(validate: Callable[[Any], T], document: Document, path: KeyPath) -> T:
    try:
        return validate(document.at(*path))
    except ValidationError as error:
        root = BehaviorSettings if path else RunSettings
        raise explain(error, document, path, root, written_algorithm(document, path)) from None
    except ConfigError as error:
        raise document.error(path, str(error)) from None


def _behavior(document: Document, name: str, default: BehaviorSettings | None) -> BehaviorSettings:
    path = ("behaviors", name)
    if "?team=" in name:
        raise document.error(path, "all teams of a behaviour share its settings. Leave out `?team=`")
    fields = BehaviorSettings.model_fields
    # A heading with nothing beneath it changes nothing.
    own = {
        key: value
        for key, value in document.block(*path).items()
        if value is not None or key not in fields or not fields[key].default_factory
    }
    if default is None and "hyperparameters" in own and "trainer_type" not in own:
        raise document.error((*path, "hyperparameters"), "these need a trainer_type beside them, such as ppo. Add it")
    inherited = {} if default is None else _inherited(default, str(own.get("trainer_type", default.trainer_type)))
    return _checked(lambda _: BehaviorSettings.model_validate(merge(inherited, own)), document, path)


def _inherited(default: BehaviorSettings, trainer: str) -> dict[str, Any]:
    """All of the completed default block; for another algorithm, of its hyperparameters only those that apply."""
    values, trainer = default.model_dump(mode="json"), trainer.strip().lower()
    if trainer != default.trainer_type and trainer in TRAINERS:
        written = default.model_dump(mode="json", exclude_unset=True).get("hyperparameters", {})
        values["hyperparameters"] = {k: v for k, v in written.items() if k in TRAINERS[trainer].model_fields}
        if default.network_settings.continuous_head == default.hyperparameters.default_head:
            del values["network_settings"]["continuous_head"]
    return values


def _choose_start(document: Document, settings: RunSettings, flags: Mapping[str, Any]) -> None:
    """Of resume and initialize_from, the one that was typed wins, and otherwise resume."""
    start = settings.checkpoint_settings
    if start.resume and start.initialize_from is not None:
        if "--initialize-from" in flags and "--resume" not in flags:
            warn(document, ("checkpoint_settings", "resume"), "ignored, because --initialize-from was typed")
            start.resume = False
        else:
            warn(document, ("checkpoint_settings", "initialize_from"), "ignored, because the run is being resumed")
            start.initialize_from = None


def _check_criteria(document: Document, settings: RunSettings) -> None:
    for name, parameter in settings.environment_parameters.items():
        if not name.isascii():
            raise document.error(("environment_parameters", name), "Unity reads only ASCII names. Rename it")
        for index, lesson in enumerate(parameter.curriculum):
            if (criteria := lesson.completion_criteria) is None:
                continue
            path = ("environment_parameters", name, "curriculum", index, "completion_criteria")
            behavior = settings.behaviors.get(criteria.behavior, settings.default_settings)
            if behavior is None:
                problem = f"{criteria.behavior!r} is not among the behaviors, so this lesson will never end"
                warn(document, (*path, "behavior"), problem)
            elif criteria.measure == "elo" and behavior.self_play is None:
                problem = f"{criteria.behavior!r} has no rating without self_play. Add that, or measure reward"
                raise document.error((*path, "measure"), problem)
