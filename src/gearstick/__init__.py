"""Reinforcement learning for actions that mix discrete choices with continuous values."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gearstick.tasks  # noqa: F401  (registers the built-in tasks with Gymnasium)
from gearstick.core import VERSION, ActionSpec, ActionTuple, GearstickError

if TYPE_CHECKING:
    from gearstick import godot, unity, wrappers  # noqa: F401
    from gearstick.api import Agent, Evaluation, Explanation, TrainingReport, clone, load, record, report, train
    from gearstick.bandits import Bandit, Choice, Estimate, estimate, fit
    from gearstick.maths import Action
    from gearstick.tuning import Tuning, tune

__version__ = VERSION
__all__ = [
    "Action",
    "ActionSpec",
    "ActionTuple",
    "Agent",
    "Bandit",
    "Choice",
    "Estimate",
    "Evaluation",
    "Explanation",
    "GearstickError",
    "TrainingReport",
    "Tuning",
    "clone",
    "estimate",
    "fit",
    "load",
    "record",
    "report",
    "train",
    "tune",
]
_HOMES = {"Action": "maths", "Tuning": "tuning", "tune": "tuning"}  # The others are in api.
_HOMES |= dict.fromkeys(("Bandit", "Choice", "Estimate", "estimate", "fit"), "bandits")


def __getattr__(name: str) -> Any:
    """What needs torch is imported on first use, so that `--help` and worker processes start quickly."""
    if name in ("godot", "unity", "wrappers"):
        return import_module(f"gearstick.{name}")
    if name in __all__:
        return getattr(import_module(f"gearstick.{_HOMES.get(name, 'api')}"), name)
    raise AttributeError(f"module 'gearstick' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
