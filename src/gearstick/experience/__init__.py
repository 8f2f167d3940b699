"""The one experience table, and the two ways to learn from it: a `Rollout` or `Replay`.

An algorithm asks either kind whether learning is `due`, and for its `batches`. Both also have:

- `table`, which the collector fills, and `keeps_rows`, which is False if that is emptied after each update;
- `rows_for_models`, `batches_for_models` and `cloning_due`, which pace the reward models and cloning;
- `saved`, whether the table is written beside checkpoints;
- `first_update_settings`, the hyperparameters to lower if a run ends before its first update.
"""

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
