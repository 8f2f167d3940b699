"""The one experience table, and its samplers."""

from gearstick.experience.sampling import follow, rollout_minibatches, rollout_windows
from gearstick.experience.table import NO_ROW, Table, with_prefix

__all__ = ["NO_ROW", "Table", "follow", "rollout_minibatches", "rollout_windows", "with_prefix"]
