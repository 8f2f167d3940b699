"""The search for settings: `tune`, and what it returns."""

from gearstick.tuning.record import Trial
from gearstick.tuning.study import Tuning, tune

__all__ = ["Trial", "Tuning", "tune"]
