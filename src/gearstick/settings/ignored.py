"""Warnings for what changes nothing, or is easily misread. Real configs have such keys, so they are no errors."""

import logging
from collections.abc import Collection, Iterator

from gearstick.settings.behavior import TRAIN_ONLY, BehavioralCloningSettings, SelfPlaySettings
from gearstick.settings.document import Document, KeyPath
from gearstick.settings.fields import Block
from gearstick.settings.hints import advise
from gearstick.settings.hyperparameters import TRAINERS
from gearstick.settings.idle import has_default, idle_settings
from gearstick.settings.lookup import is_block, types_at
from gearstick.settings.networks import EncoderSettings, MemorySettings, NetworkSettings
from gearstick.settings.parameters import CompletionCriteria
from gearstick.settings.rewards import RewardSignals
from gearstick.settings.run import RunSettings, TorchSettings

logger = logging.getLogger(__name__)

_MOST_UNKNOWN_SHOWN = 50


def warn(document: Document, path: KeyPath, text: str) -> None:
    logger.warning("%s", document.message(path, text))


def warn_of_blanks(document: Document, root: type[Block]) -> None:
    """YAML reads a key with nothing after it as null, where its writer may have meant the defaults."""
    for path in document.blanks:
        types = types_at(root, path)
        if type(None) not in types:
            continue
        if is_block(types[0]):
            advice = "Write `{}` after it to turn it on with its defaults, or `null` to leave it off"
            warn(document, path, f"has nothing beneath it, so it is read as off. {advice}")
        else:
            warn(document, path, "has no value, so it is read as null. Give it a value, or write `null`")


def drop_ignored_keys(document: Document) -> None:
    """Take those that ML-Agents passes over in silence out of `document`, with a warning for each."""
    for heading in _behavior_paths(document):
        if document.block(*heading).pop("framework", None):
            warn(document, (*heading, "framework"), "ignored, because PyTorch is the only framework. Remove it")
        for key, advice in TRAIN_ONLY.items():
            if document.at(*heading, key) is not None:
                raise document.error((*heading, key), advice)
    for name in document.block("environment_parameters"):
        lessons = document.at(*(curriculum := ("environment_parameters", name, "curriculum")))
        if isinstance(lessons, list) and lessons:
            criteria = (*curriculum, len(lessons) - 1, "completion_criteria")
            if document.at(*criteria):
                warn(document, criteria, "ignored, because the last lesson never ends. Remove them")
                del lessons[-1]["completion_criteria"]
    dropped = 0
    for path, known in _lenient_blocks(document):
        block = document.at(*path)
        for key in [key for key in block if key not in known] if isinstance(block, dict) else ():
            del block[key]
            dropped += 1
            if dropped <= _MOST_UNKNOWN_SHOWN:
                hint = advise(path, key, list(known), algorithm=written_algorithm(document, path))
                warn(document, (*path, key), f"ignored, as it is by ML-Agents. {hint}")
    if dropped > _MOST_UNKNOWN_SHOWN:
        warn(document, (), f"{dropped - _MOST_UNKNOWN_SHOWN:,} more unknown keys are ignored")


def written_algorithm(document: Document, path: KeyPath) -> str | None:
    """That of the behaviour in which `path` lies. None outside of one, or if there is no such algorithm."""
    if path[:1] not in (("behaviors",), ("default_settings",)):
        return None
    own = document.at(*path[:2], "trainer_type") if path[0] == "behaviors" else None
    name = str(own or document.at("default_settings", "trainer_type") or "ppo").strip().lower()
    return name if name in TRAINERS else None


def warn_of_idle_settings(document: Document, settings: RunSettings) -> None:
    """Valid keys that change nothing. A run's configuration.yaml spells out their defaults, which is no mistake."""
    behaviors = {("behaviors", name): each for name, each in settings.behaviors.items()}
    for heading, behavior in behaviors.items():
        for path, text in idle_settings(behavior, document, heading, goals=True).items():
            if not has_default(behavior, path):
                warn(document, (*heading, *path), text)
    if default := settings.default_settings:
        # Every behaviour inherits these, so they are idle only if none has a use for them.
        heirs = [idle_settings(each, document, ("default_settings",), goals=True) for each in behaviors.values()]
        for path, text in idle_settings(default, document, ("default_settings",), goals=True).items():
            if not has_default(default, path) and all(path in idle for idle in heirs):
                warn(document, ("default_settings", *path), text)
    for key, advice in (("load_model", "To go on with a run, use --resume"), ("train_model", "Leave it out")):
        if getattr(settings.checkpoint_settings, key):
            warn(document, ("checkpoint_settings", key), f"deprecated, and has no effect. {advice}")


def _behavior_paths(document: Document) -> list[tuple[str, ...]]:
    return [("default_settings",), *(("behaviors", name) for name in document.block("behaviors"))]


def _lenient_blocks(document: Document) -> Iterator[tuple[KeyPath, Collection[str]]]:
    """The blocks in which ML-Agents lets an unknown key pass, each with the keys that it knows."""
    yield ("torch_settings",), TorchSettings.model_fields
    for path in _behavior_paths(document):
        yield (*path, "self_play"), SelfPlaySettings.model_fields
        yield (*path, "behavioral_cloning"), BehavioralCloningSettings.model_fields
        networks: dict[KeyPath, Collection[str]] = {(*path, "network_settings"): NetworkSettings.model_fields}
        for signal in RewardSignals.model_fields:
            networks[*path, "reward_signals", signal, "network_settings"] = EncoderSettings.model_fields
        for network, known in networks.items():
            yield network, known
            yield (*network, "memory"), MemorySettings.model_fields
    for name in document.block("environment_parameters"):
        lessons = document.at(*(curriculum := ("environment_parameters", name, "curriculum")))
        for index in range(len(lessons) if isinstance(lessons, list) else 0):
            yield (*curriculum, index, "completion_criteria"), CompletionCriteria.model_fields
