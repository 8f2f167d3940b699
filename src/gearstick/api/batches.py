"""Reading the arguments of `act_batch`."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Space, Tuple

from gearstick.core import SpaceError, Steps
from gearstick.envs import Codec
from gearstick.envs.games import split_mask
from gearstick.spaces.actions import Bounds
from gearstick.spaces.batches import RowError, column, describe, is_rows, part_of, snapshot, to_columns
from gearstick.spaces.bounds import BOUNDS_KEY
from gearstick.spaces.masks import MASK_KEY
from gearstick.spaces.structure import subspaces
from gearstick.spaces.warn_once import WarnOnce

_ILLEGAL = "The environment restricts its actions, so these may be illegal."
_ONE_AT_A_TIME = "Give everything a leading axis, as a vector environment does. For one observation, use agent.act."


def encode_copies(codec: Codec, obs: Any, info: Any, warn: WarnOnce, *, from_game: bool) -> tuple[Steps, Bounds | None]:
    """A vector environment's observations and info, or lists with one of each for every copy.

    Also gives the bounds in full precision. `from_game` says that the observations are PettingZoo's.
    """
    limits, obs = _limits(info), snapshot(obs)
    if from_game:
        is_dicts = is_rows(obs) and all(isinstance(row, dict) for row in obs)
        obs, limits = split_mask(codec.observation_space, to_columns(obs) if is_dicts else obs, limits)
    masks, bounds = limits.get(MASK_KEY), limits.get(BOUNDS_KEY)
    if masks is None and codec.mask_by_method:
        warn(_ILLEGAL, _ILLEGAL + ' Pass their masks as info["action_mask"]: list(envs.call("action_masks")).')
    elif info is None and (codec.bounded or (codec.masked and codec.mask_space is None and masks is None)):
        warn(_ILLEGAL, _ILLEGAL + " Pass its info: agent.act_batch(obs, info).")
    try:
        rows = _count_rows(codec.observation_space, obs)
        # A vector environment also wants an action after a last observation, where none may be legal.
        return codec.encode_batch(np.arange(rows), obs, np.zeros(rows, np.float32), masks, bounds, warn, final=True)
    except RowError as error:
        raise SpaceError(f"In row {error.row} of the batch: {error}") from None


def _limits(info: Any) -> dict[str, Any]:
    """The batches of masks and of bounds that there are."""
    rows = info if is_rows(info) else [info]
    if not all(row is None or isinstance(row, Mapping) for row in rows):
        raise SpaceError(f"info {describe(info)}. Pass the dict that the vector environment returned, or a list.")
    batches = {key: column(info, key) for key in (MASK_KEY, BOUNDS_KEY)}
    return {key: snapshot(batch) for key, batch in batches.items() if batch is not None}


def _count_rows(space: Space, obs: Any) -> int:
    if isinstance(space, Dict | Tuple) and isinstance(obs, Mapping | tuple):
        key, part = next((key, part) for key, part in subspaces(space).items() if _has_leaves(part))
        return _count_rows(part, part_of(obs, key, "obs"))
    shape = getattr(obs, "shape", None)
    is_single = shape == () or (shape is not None and shape == space.shape and not is_rows(obs))
    if is_single or not isinstance(obs, Sized) or not len(obs):
        raise SpaceError(f"obs {describe(obs)}, which is no batch. {_ONE_AT_A_TIME}")
    return len(obs)


def _has_leaves(space: Space) -> bool:
    return not isinstance(space, Dict | Tuple) or any(map(_has_leaves, subspaces(space).values()))
