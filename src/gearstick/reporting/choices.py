"""What became of each choice in a run: why one that is not made is not made."""

from collections.abc import Mapping, Sequence
from enum import Enum

import numpy as np

from gearstick.core import NO_OWNER
from gearstick.reporting.history import History
from gearstick.reporting.levels import last_level

ChoiceNames = Mapping[str, Sequence[str]]  # for a part of the action, what the user calls each choice

_RARE = 0.005
_SAMPLED_ROWS = 256  # the most steps that lie behind one row of the log
# A policy that tried every legal choice alike would have been seen to make it this often.
_ENOUGH_CHANCES = 30
# A log that begins later than both may have missed all of the exploration.
_EARLY_STEPS, _EARLY_SHARE = 5_000, 0.02


class Fate(Enum):
    MADE = ""
    GIVEN_UP = "tried, then given up"
    MASKED = "masked throughout"
    NEVER_MADE = "allowed, but never made"
    UNSEEN = "not seen in the log"  # which cannot tell why


def fate(history: History, part: str, choice: str) -> Fate:
    made = history.figures[f"choice/{part}/{choice}"]
    allowed = 1 - _masked_share(history, part, choice)
    if made[:, 1].any():
        is_allowed_now = allowed[-max(len(allowed) // 10, 1) :].any()
        return Fate.GIVEN_UP if last_level(made).value < _RARE <= made[:, 1].max() and is_allowed_now else Fate.MADE
    if not allowed.any():
        return Fate.MASKED
    knows_masks = f"masked/{part}/{choice}" in history.figures or not history.may_have_masks
    begins_early = made[0, 0] <= max(_EARLY_STEPS, _EARLY_SHARE * history.steps)
    samples = np.minimum(np.diff(made[:, 0], prepend=0), _SAMPLED_ROWS) * _share_in_force(history, part, made[:, 0])
    chances = (samples * allowed).sum() / _size(history, part)
    return Fate.NEVER_MADE if knows_masks and begins_early and chances >= _ENOUGH_CHANCES else Fate.UNSEEN


def choice_name(history: History, part: str, choice: str, names: ChoiceNames) -> str:
    return dict(zip(history.choices[part], names.get(part, ()), strict=False)).get(choice, f"choice {choice}")


def _masked_share(history: History, part: str, choice: str) -> np.ndarray:
    """For each row of the choice's curve. Where it is not logged, it is 0."""
    masked = dict(history.figures.get(f"masked/{part}/{choice}", np.empty((0, 2))).tolist())
    return np.array([masked.get(steps, 0.0) for steps in history.figures[f"choice/{part}/{choice}"][:, 0]])


def _size(history: History, part: str) -> int:
    """Of a very large part, only the first choices are logged."""
    branches = history.layout.branches if history.layout else ()
    return next((branch.size for branch in branches if branch.name == part), len(history.choices[part]))


def _share_in_force(history: History, part: str, steps: np.ndarray) -> np.ndarray:
    """A part inside an arm of a `OneOf` counts only while that arm is chosen."""
    share, layout = np.ones(len(steps)), history.layout
    owner = next((branch.owner for branch in layout.branches if branch.name == part), NO_OWNER) if layout else NO_OWNER
    while layout and owner != NO_OWNER:
        index = layout.branch_of_choice[owner]
        branch = layout.branches[index]
        arm = history.figures.get(f"choice/{branch.name}/{branch.start + owner - layout.starts[index]}")
        share *= 0 if arm is None else np.interp(steps, *arm.T)
        owner = branch.owner
    return share
