"""The types that every other package shares. NumPy only."""

from gearstick.core.actions import NO_OWNER, ActionLayout, ActionSpec, ActionTuple, Branch, Dimension, Rule
from gearstick.core.env import WORKER_SHIFT, Decision, Env, Report, Stat, Steps, Stream, Tick, pack_ids
from gearstick.core.errors import ConfigError, EnvError, GearstickError, SpaceError, StorageError
from gearstick.core.files import file_name, write_atomically
from gearstick.core.specs import BehaviorSpec, DimensionProperty, ObservationSpec, ObservationType
from gearstick.core.text import printable

VERSION = "0.1.0"

__all__ = [
    "NO_OWNER",
    "VERSION",
    "WORKER_SHIFT",
    "ActionLayout",
    "ActionSpec",
    "ActionTuple",
    "BehaviorSpec",
    "Branch",
    "ConfigError",
    "Decision",
    "Dimension",
    "DimensionProperty",
    "Env",
    "EnvError",
    "GearstickError",
    "ObservationSpec",
    "ObservationType",
    "Report",
    "Rule",
    "SpaceError",
    "Stat",
    "Steps",
    "StorageError",
    "Stream",
    "Tick",
    "file_name",
    "pack_ids",
    "printable",
    "write_atomically",
]
