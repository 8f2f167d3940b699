"""Keys that ML-Agents passes over in silence. Real configs have them, so they get a warning and not an error."""

import logging
from collections.abc import Collection

from gearstick.settings.behavior import TRAIN_ONLY, BehavioralCloningSettings, SelfPlaySettings
from gearstick.settings.document import Document, KeyPath
from gearstick.settings.networks import EncoderSettings, MemorySettings, NetworkSettings
from gearstick.settings.parameters import CompletionCriteria
from gearstick.settings.problems import advise
from gearstick.settings.rewards import RewardSignals
from gearstick.settings.run import RunSettings, TorchSettings

logger = logging.getLogger(__name__)


def warn(document: Document, path: KeyPath, text: str) -> None:
    logger.warning("%s", document.message(path, text))


def drop_ignored_keys(document: Document) -> None:
    """Take them out of `document`, with a warning for each."""
    _drop_unknown(document, ("torch_settings",), TorchSettings.model_fields)
    for path in [("default_settings",), *(("behaviors", name) for name in document.block("behaviors"))]:
        if document.block(*path).pop("framework", None):
            warn(document, (*path, "framework"), "ignored, because PyTorch is the only framework. Remove it")
        for key, advice in TRAIN_ONLY.items():
            if document.at(*path, key) is not None:
                raise document.error((*path, key), advice)
        _drop_unknown(document, (*path, "self_play"), SelfPlaySettings.model_fields)
        _drop_unknown(document, (*path, "behavioral_cloning"), BehavioralCloningSettings.model_fields)
        networks: dict[KeyPath, Collection[str]] = {(*path, "network_settings"): NetworkSettings.model_fields}
        for signal in RewardSignals.model_fields:
            networks[*path, "reward_signals", signal, "network_settings"] = EncoderSettings.model_fields
        for network, known in networks.items():
            _drop_unknown(document, network, known)
            _drop_unknown(document, (*network, "memory"), MemorySettings.model_fields)
    for name in document.block("environment_parameters"):
        lessons = document.at(*(curriculum := ("environment_parameters", name, "curriculum")))
        for index in range(len(lessons) if isinstance(lessons, list) else 0):
            criteria = (*curriculum, index, "completion_criteria")
            if index == len(lessons) - 1 and document.at(*criteria):
                warn(document, criteria, "ignored, because the last lesson never ends. Remove them")
                del lessons[index]["completion_criteria"]
            _drop_unknown(document, criteria, CompletionCriteria.model_fields)


def warn_of_idle_settings(document: Document, settings: RunSettings) -> None:
    """Valid keys that change nothing. A run's configuration.yaml spells out their defaults, which is no mistake."""
    for name, behavior in settings.behaviors.items():
        for signal, values in behavior.reward_signals.active().items():
            path = ("behaviors", name, "reward_signals", signal, "network_settings")
            if signal == "extrinsic" and values.network_settings.model_dump() != EncoderSettings().model_dump():
                warn(document, path, "ignored, because this signal has no network. Remove them")
            elif values.network_settings.memory:
                warn(document, (*path, "memory"), "ignored, because reward models have no memory. Remove it")
    for key, advice in (("load_model", "To go on with a run, use --resume"), ("train_model", "Leave it out")):
        if getattr(settings.checkpoint_settings, key):
            warn(document, ("checkpoint_settings", key), f"deprecated, and has no effect. {advice}")


def _drop_unknown(document: Document, path: KeyPath, known: Collection[str]) -> None:
    block = document.at(*path)
    for key in [key for key in block if key not in known] if isinstance(block, dict) else ():
        warn(document, (*path, key), f"ignored, as it is by ML-Agents. {advise(path, key, list(known))}")
        del block[key]
