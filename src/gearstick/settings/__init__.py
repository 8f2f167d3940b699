"""The one settings model, and its reader."""

from gearstick.settings.behavior import BehavioralCloningSettings, BehaviorSettings, SelfPlaySettings
from gearstick.settings.fields import parse_count
from gearstick.settings.hyperparameters import TRAINERS, Hyperparameters
from gearstick.settings.networks import EncoderSettings, MemorySettings, NetworkSettings
from gearstick.settings.reader import (
    Overrides,
    check_overrides,
    read_config,
    read_overrides,
    read_run_settings,
    resolve_behavior,
)
from gearstick.settings.rewards import (
    CuriositySettings,
    GAILSettings,
    RewardSignals,
    RewardSignalSettings,
    RNDSettings,
)
from gearstick.settings.run import RunSettings

__all__ = [
    "TRAINERS",
    "BehaviorSettings",
    "BehavioralCloningSettings",
    "CuriositySettings",
    "EncoderSettings",
    "GAILSettings",
    "Hyperparameters",
    "MemorySettings",
    "NetworkSettings",
    "Overrides",
    "POCAHyperparameters",
    "PPOHyperparameters",
    "RNDSettings",
    "RewardSignalSettings",
    "RewardSignals",
    "RunSettings",
    "SACHyperparameters",
    "SelfPlaySettings",
    "check_overrides",
    "parse_count",
    "read_config",
    "read_overrides",
    "read_run_settings",
    "resolve_behavior",
]


def __getattr__(name: str) -> type[Hyperparameters]:
    """These three live with their algorithms, which import PyTorch."""
    if name in ("PPOHyperparameters", "POCAHyperparameters", "SACHyperparameters"):
        return TRAINERS[name.removesuffix("Hyperparameters").lower()]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
