"""The settings of a Gymnasium or PettingZoo behaviour: the user's over the tuned defaults."""

from typing import Any

from gearstick.algorithms import find_algorithm
from gearstick.core import BehaviorSpec
from gearstick.godot.game import names_a_game
from gearstick.rewards.defaults import signal_defaults
from gearstick.settings import BehaviorSettings, Overrides, resolve_behavior
from gearstick.settings.document import merge
from gearstick.training.self_play import self_play_defaults

DEFAULT_STEPS = 200_000


def tuned_settings(
    overrides: Overrides,
    algorithm: str,
    spec: BehaviorSpec,
    steps: int,
    stored: BehaviorSettings | None = None,
    *,
    env: str | None = None,
) -> BehaviorSettings:
    """The `stored` settings of a resumed run take the place of the algorithm's defaults."""
    defaults = stored.model_dump(mode="json") if stored else find_algorithm(algorithm).tuned_defaults(spec, steps)
    if names_a_game(env) and not stored:
        # The plugin's games scale what they observe. Magnified, their many rays would drown the few other values.
        defaults = merge(defaults, {"network_settings": {"magnify": False}})
    return settings_over(defaults, overrides, algorithm, steps)


def settings_over(defaults: dict[str, Any], overrides: Overrides, algorithm: str, steps: int) -> BehaviorSettings:
    """The optional blocks that the user turns on get defaults too."""
    if overrides.get("self_play") is not None and not defaults.get("self_play"):
        defaults["self_play"] = self_play_defaults(steps)
    return resolve_behavior(overrides, algorithm, merge(defaults, signal_defaults(overrides, defaults, steps)))
