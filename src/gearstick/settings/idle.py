"""Valid settings that change nothing, given the algorithm and the other settings."""

from collections.abc import Iterator
from typing import Any

from gearstick.settings.behavior import BehaviorSettings
from gearstick.settings.document import Document, KeyPath
from gearstick.settings.fields import Block, parse_count
from gearstick.settings.hyperparameters import OffPolicyHyperparameters, PPOHyperparameters, TD3Hyperparameters
from gearstick.settings.networks import EncoderSettings
from gearstick.settings.rewards import CuriositySettings, RewardModelSettings

# The path of a key, and why it does nothing.
Idle = Iterator[tuple[KeyPath, str]]


def idle_settings(
    settings: BehaviorSettings, written: Document, heading: KeyPath = (), *, goals: bool
) -> dict[KeyPath, str]:
    """A warning for each idle key that is `written` under `heading`, by its path from there.

    `goals` says whether the environment can mark an observation as a goal.
    """
    idle = dict(_of_behavior(settings, goals))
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


def _under(heading: KeyPath, idle: Idle) -> Idle:
    return (((*heading, *path), reason) for path, reason in idle)


def _of_behavior(settings: BehaviorSettings, goals: bool) -> Idle:
    if isinstance(settings.hyperparameters, OffPolicyHyperparameters):
        yield ("time_horizon",), f"{settings.trainer_type} learns from replay, and bootstraps after n_step"
    if settings.trainer_type not in ("poca", "maddpg"):
        for name in settings.agents or ():
            yield ("agents", name, "group"), f"{settings.trainer_type} has no groups"
    yield from _under(("hyperparameters",), _of_hyperparameters(settings))
    yield from _under(("network_settings",), _of_encoder(settings.network_settings, goals))
    yield from _under(("network_settings",), _of_head(settings))
    for name, signal in settings.reward_signals.active().items():
        if isinstance(signal, RewardModelSettings):
            yield from _under(("reward_signals", name), _of_reward_model(signal, settings, goals))
        else:
            yield ("reward_signals", name, "network_settings"), "this signal has no network"


def _of_hyperparameters(settings: BehaviorSettings) -> Idle:
    h = settings.hyperparameters
    if isinstance(h, PPOHyperparameters) and h.beta_schedule == "constant":
        yield ("beta_fraction",), "beta_schedule is constant"
    if isinstance(h, TD3Hyperparameters) and not h.target_noise:
        yield ("target_noise_clip",), "target_noise is 0"
    if isinstance(h, OffPolicyHyperparameters):
        if not settings.network_settings.memory:
            yield ("burn_in",), "the network has no memory"
        has_models = settings.reward_signals.active().keys() != {"extrinsic"}
        if not has_models and h.reward_signal_steps_per_update != h.steps_per_update:
            yield ("reward_signal_steps_per_update",), "there is no curiosity, rnd or gail"
    if settings.network_settings.deterministic:
        for key in ("exploration_noise", "noise_correlation", "final_epsilon", "exploration_fraction"):
            yield (key,), "a deterministic policy does not explore"


def _of_encoder(network: EncoderSettings, goals: bool) -> Idle:
    if network.vis_encode_type not in ("simple", "nature_cnn"):
        yield ("pad_images",), f"{network.vis_encode_type} has no strided convolution"
    if not goals:
        yield ("goal_conditioning_type",), "only Unity marks observations as goals"


def _of_head(settings: BehaviorSettings) -> Idle:
    head = settings.network_settings.continuous_head
    if head not in ("discretised", "ordinal"):
        yield ("bins",), f"a {head} head has none"
    if isinstance(settings.hyperparameters, TD3Hyperparameters):
        yield ("condition_on_choice",), f"{settings.trainer_type} makes no discrete choices"
    if hasattr(settings.hyperparameters, "exploration_noise"):
        yield ("action_range",), f"{settings.trainer_type}'s actor gives values between -1 and 1"
        yield ("initial_std",), f"{settings.trainer_type} explores by exploration_noise"
        return
    if head != "gaussian":
        yield ("action_range",), f"a {head} head is never clipped"
    if head not in ("gaussian", "tanh_gaussian"):
        yield ("initial_std",), f"a {head} head is no Gaussian"


def _of_reward_model(signal: RewardModelSettings, settings: BehaviorSettings, goals: bool) -> Idle:
    yield from _under(("network_settings",), _of_encoder(signal.network_settings, goals))
    yield ("network_settings", "memory"), "reward models have no memory"
    yield ("network_settings", "deterministic"), "reward models take no actions"
    if signal.encoding_size != signal.network_settings.hidden_units:
        yield ("encoding_size",), "the signal's network_settings give its size"
    if isinstance(signal, CuriositySettings) and isinstance(settings.hyperparameters, OffPolicyHyperparameters):
        yield ("remembered_steps",), "replay already holds old steps"
