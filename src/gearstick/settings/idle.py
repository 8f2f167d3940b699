"""Valid settings that change nothing, given the algorithm and the other settings."""

from typing import Any

from gearstick.settings.behavior import BehaviorSettings
from gearstick.settings.document import Document, KeyPath
from gearstick.settings.fields import Block, Idle, parse_count
from gearstick.settings.networks import EncoderSettings
from gearstick.settings.rewards import RewardModelSettings


def idle_settings(
    settings: BehaviorSettings, written: Document, heading: KeyPath = (), *, goals: bool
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


def has_default(settings: BehaviorSettings, path: KeyPath) -> bool:
    """Whether the value at `path` is the one that `learn` would take if none were written."""
    *parents, key = map(str, path)
    block: Any = settings
    for parent in parents:
        block = block[parent] if isinstance(block, dict) else getattr(block, parent)
    value, field = getattr(block, key), type(block).model_fields[key]
    if isinstance(value, Block) and field.default_factory:
        return value.model_dump() == type(value)().model_dump()
    return value == field.default


def _idle_keys(settings: BehaviorSettings, goals: bool) -> Idle:
    network = settings.network_settings
    yield from _idle_in_encoder("network_settings", network, goals)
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
    yield from settings.hyperparameters.idle_keys(settings)


def _idle_in_encoder(heading: str, network: EncoderSettings, goals: bool) -> Idle:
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
