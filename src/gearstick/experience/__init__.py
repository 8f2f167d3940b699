"""The one experience table, and the two ways to learn from it: a `Rollout` or `Replay`."""

from gearstick.experience.batches import Transitions, typed_step
from gearstick.experience.replay import Replay
from gearstick.experience.rollout import Rollout, rollout_minibatches, rollout_windows
from gearstick.experience.table import NO_ROW, Table, follow, with_prefix

Experience = Rollout | Replay

__all__ = [
    "NO_ROW",
    "Experience",
    "Replay",
    "Rollout",
    "Table",
    "Transitions",
    "follow",
    "rollout_minibatches",
    "rollout_windows",
    "typed_step",
    "with_prefix",
]
