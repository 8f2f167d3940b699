"""What only `learn` refuses, or passes over with a warning, beyond the rules of the model."""

from collections.abc import Mapping
from typing import Any

from gearstick.settings.behavior import TRAIN_ONLY, BehavioralCloningSettings, BehaviorSettings, SelfPlaySettings
from gearstick.settings.document import Document
from gearstick.settings.hints import advise, written_algorithm
from gearstick.settings.lookup import written_blocks
from gearstick.settings.networks import EncoderSettings, MemorySettings
from gearstick.settings.parameters import CompletionCriteria, Curriculum
from gearstick.settings.run import RunSettings, TorchSettings

# Each gets a copy of default_settings, so a small file could otherwise stand for a huge one.
MAX_BEHAVIORS = 1000
_MOST_UNKNOWN_SHOWN = 50
# The blocks in which ML-Agents lets an unknown key pass. Real configs have such keys, so they are no errors.
_LENIENT = (
    BehavioralCloningSettings,
    CompletionCriteria,
    EncoderSettings,
    MemorySettings,
    SelfPlaySettings,
    TorchSettings,
)


def check_behaviors(document: Document) -> None:
    names = document.block("behaviors")
    if len(names) > MAX_BEHAVIORS:
        raise document.error(("behaviors",), f"more than {MAX_BEHAVIORS:,} behaviours. Let default_settings serve them")
    for path in [("default_settings",), *(("behaviors", name) for name in names)]:
        block = document.block(*path)
        if "?team=" in path[-1]:
            raise document.error(path, "all teams of a behaviour share its settings. Leave out `?team=`")
        for key, advice in TRAIN_ONLY.items():
            if block.get(key) is not None:
                raise document.error((*path, key), advice)
        if "hyperparameters" in block and "trainer_type" not in block and document.at("default_settings") is None:
            problem = "these need a trainer_type beside them, such as ppo. Add it"
            raise document.error((*path, "hyperparameters"), problem)


def drop_ignored_keys(document: Document) -> None:
    """Take those that ML-Agents passes over in silence out of `document`, with a warning for each."""
    unknown = 0
    for path, block, kind in written_blocks(document, RunSettings):
        if kind is BehaviorSettings and block.pop("framework", None):
            document.warn((*path, "framework"), "ignored, because PyTorch is the only framework. Remove it")
        if kind is Curriculum and isinstance(lessons := block.get("curriculum"), list):
            criteria = (*path, "curriculum", len(lessons) - 1, "completion_criteria")
            if document.at(*criteria):
                document.warn(criteria, "ignored, because the last lesson never ends. Remove them")
                del lessons[-1]["completion_criteria"]
        if issubclass(kind, _LENIENT):
            for key in [key for key in block if key not in kind.model_fields]:
                del block[key]
                unknown += 1
                if unknown <= _MOST_UNKNOWN_SHOWN:
                    hint = advise(path, key, list(kind.model_fields), written_algorithm(document, path))
                    document.warn((*path, key), f"ignored, as it is by ML-Agents. {hint}")
    if unknown > _MOST_UNKNOWN_SHOWN:
        document.warn((), f"{unknown - _MOST_UNKNOWN_SHOWN:,} more unknown keys are ignored")


def choose_start(document: Document, settings: RunSettings, flags: Mapping[str, Any]) -> None:
    """Of resume and initialize_from, the one that was typed wins, and otherwise resume."""
    start = settings.checkpoint_settings
    if start.resume and start.initialize_from is not None:
        if "--initialize-from" in flags and "--resume" not in flags:
            document.warn(("checkpoint_settings", "resume"), "ignored, because --initialize-from was typed")
            start.resume = False
        else:
            document.warn(("checkpoint_settings", "initialize_from"), "ignored, because the run is being resumed")
            start.initialize_from = None


def check_parameters(document: Document, settings: RunSettings) -> None:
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
                document.warn((*path, "behavior"), problem)
            elif criteria.measure == "elo" and behavior.self_play is None:
                problem = f"{criteria.behavior!r} has no rating without self_play. Add that, or measure reward"
                raise document.error((*path, "measure"), problem)
