"""Valid settings that change nothing, given the algorithm and the other settings."""

from collections.abc import Iterator
from typing import Any

from gearstick.settings.behavior import BehaviorSettings
from gearstick.settings.document import Document, KeyPath
from gearstick.settings.fields import Idle, parse_count
from gearstick.settings.networks import EncoderSettings
from gearstick.settings.rewards import RewardModelSettings
from gearstick.settings.run import DEPRECATED, RunSettings

# A run's settings.yaml spells out even these, which a person leaves out unless they are wanted.
_MARKS_OF_A_DUMP = {"init_path", "self_play", "behavioral_cloning"}


def idle_in_overrides(
    written: Document, settings: BehaviorSettings, defaults: dict[str, Any], *, goals: bool
) -> Iterator[tuple[KeyPath, str]]:
    """The warnings of `train`. A run's settings.yaml spells out every default, which is no mistake."""
    dumped = written.values.keys() >= _MARKS_OF_A_DUMP
    for path, text in _warnings(settings, written, goals=goals).items():
        is_tuned_default = Document(settings.model_dump()).at(*path) == Document(defaults).at(*path)
        if not (dumped and (is_tuned_default or _has_default(settings, path))):
            yield path, text


def idle_in_run(written: Document, settings: RunSettings) -> Iterator[tuple[KeyPath, str]]:
    """The warnings of `learn`. No default gets one, as a run's configuration.yaml spells them out."""
    for name, behavior in settings.behaviors.items():
        for path, text in _warnings(behavior, written, ("behaviors", name)).items():
            if not _has_default(behavior, path):
                yield ("behaviors", name, *path), text
    if default := settings.default_settings:
        # Every behaviour inherits these, so they are idle only if none has a use for them.
        heirs = [_warnings(each, written, ("default_settings",)) for each in settings.behaviors.values()]
        for path, text in _warnings(default, written, ("default_settings",)).items():
            if not _has_default(default, path) and all(path in idle for idle in heirs):
                yield ("default_settings", *path), text
    for key, advice in DEPRECATED.items():
        if getattr(settings.checkpoint_settings, key):
            yield ("checkpoint_settings", key), f"deprecated, and has no effect. {advice}"


def _warnings(
    settings: BehaviorSettings, written: Document, heading: KeyPath = (), *, goals: bool = True
) -> dict[KeyPath, str]:
    """A warning for each idle key that is `written` under `heading`, by its path from there.

    `goals` says whether the environment can mark an observation as a goal.
    """
    idle: dict[KeyPath, str] = {tuple(key.split(".")): reason for key, reason in _idle_keys(settings, goals)}
    if not settings.hyperparameters.has_groups:
        idle |= {("agents", name, "group"): f"{settings.trainer_type} has no groups" for name in settings.agents or ()}
    interval = written.at(*heading, "checkpoint_interval")
    if interval is not None and parse_count(interval) != settings.checkpoint_interval:
        idle["checkpoint_interval",] = "even_checkpoints sets it"
    return {
        path: f"ignored, because {reason}. Remove it"
        for path, reason in idle.items()
        if written.at(*heading, *path) is not None
    }


def _has_default(settings: BehaviorSettings, path: KeyPath) -> bool:
    """Whether the value at `path` is the one that `learn` would take if none were written."""
    changed = Document(settings.model_dump(exclude_defaults=True)).at(*path)
    # An unchanged block is dumped as {}. That is the default of network_settings, while `memory` is off by default.
    return changed is None or (changed == {} and path[-1] == "network_settings")


def _idle_keys(settings: BehaviorSettings, goals: bool) -> Idle:
    network = settings.network_settings
    yield from _idle_in_encoder("network_settings", network, goals)
    if network.encoder:
        for key in ("vis_encode_type", "pad_images", "stretch_images"):
            yield f"network_settings.{key}", "the encoder reads the images"
    else:
        yield "network_settings.encoder_args", "there is no encoder"
    head = network.continuous_head
    if head not in ("discretised", "ordinal"):
        yield "network_settings.bins", f"a {head} head has none"
    if head != "gaussian":
        yield "network_settings.action_range", f"a {head} head is never clipped"
    if head not in ("gaussian", "tanh_gaussian"):
        yield "network_settings.initial_std", f"a {head} head is no Gaussian"
    yield "reward_signals.extrinsic.network_settings", "this signal has no network"
    for name, signal in settings.reward_signals:
        if isinstance(signal, RewardModelSettings):
            yield from _idle_in_reward_model(f"reward_signals.{name}", signal, goals)
    if not settings.hyperparameters.uses_replay:
        yield "behavioral_cloning.interval", f"{settings.trainer_type} clones after each update"
    if settings.advice:
        yield from settings.advice.idle_keys(uses_replay=settings.hyperparameters.uses_replay)
    yield from settings.hyperparameters.idle_keys(settings)


def _idle_in_encoder(heading: str, network: EncoderSettings, goals: bool) -> Idle:
    if isinstance(network.hidden_units, list) and network.num_layers != len(network.hidden_units):
        yield f"{heading}.num_layers", "hidden_units lists the layers"
    if not network.normalize:
        yield f"{heading}.magnify", "normalize is off"
    if network.vis_encode_type not in ("simple", "nature_cnn"):
        yield f"{heading}.pad_images", f"{network.vis_encode_type} has no strided convolution"
    if not goals:
        yield f"{heading}.goal_conditioning_type", "only Unity marks observations as goals"


def _idle_in_reward_model(heading: str, signal: RewardModelSettings, goals: bool) -> Idle:
    yield from _idle_in_encoder(f"{heading}.network_settings", signal.network_settings, goals)
    yield f"{heading}.network_settings.memory", "reward models have no memory"
    yield f"{heading}.network_settings.deterministic", "reward models take no actions"
    if signal.encoding_size != signal.network_settings.hidden_units:
        yield f"{heading}.encoding_size", "the signal's network_settings give its size"
