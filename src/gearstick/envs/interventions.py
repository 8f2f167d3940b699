"""`info["intervene_action"]`: a person has taken over, and this action was done in place of the one that we sent."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gearstick.core import Steps
from gearstick.spaces.actions import ActionCodec
from gearstick.spaces.batches import RowError, is_rows
from gearstick.spaces.warn_once import WarnOnce

INTERVENTION_KEY = "intervene_action"


def read_interventions(steps: Steps, values: list[Any], actions: ActionCodec, warn: WarnOnce) -> None:
    """Put into `steps` one value for each of its agents, which is None where nobody took over."""
    steps.intervened = np.array([value is not None for value in values])
    width = len(actions.layout.branches) + len(actions.layout.dimensions)
    steps.intervention = np.full((len(values), width), np.nan)
    for row in np.flatnonzero(steps.intervened):
        try:
            action = actions.encode([values[row]])
        except RowError as error:
            warn(INTERVENTION_KEY, f'info["{INTERVENTION_KEY}"] is no action: {error} Such steps are not learned from.')
        else:
            steps.intervention[row] = np.concatenate([action.discrete[0], action.continuous[0]])


def info_of(info: Any, copy: int) -> dict[str, Any]:
    """One copy's part of a vector environment's info, without Gymnasium's marks for the copies that have a key."""
    if is_rows(info):
        return dict(info[copy] or {})
    marks = {f"_{key}" for key in info}
    keys = [key for key in info if key not in marks and (f"_{key}" not in info or info[f"_{key}"][copy])]
    return {key: _value_of(info[key], copy) for key in keys}


def _value_of(batch: Any, copy: int) -> Any:
    if isinstance(batch, Mapping):
        return info_of(batch, copy)
    if isinstance(batch, tuple):
        return tuple(_value_of(part, copy) for part in batch)
    has_rows = isinstance(batch, list) or getattr(batch, "ndim", 0) > 0
    return batch[copy] if has_rows and copy < len(batch) else batch  # One value may stand for every copy.
