"""Checking and copying what an environment returns, whichever kind it is.

It is copied at once, since a reset, the next step or another copy may write to the same buffers.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from gearstick.core import EnvError
from gearstick.envs.interventions import INTERVENTION_KEY
from gearstick.envs.metrics import METRICS_KEY
from gearstick.spaces.batches import (
    RowError,
    check_finite,
    column,
    describe,
    is_rows,
    leaf_array,
    numeric,
    snapshot,
    to_float32,
)
from gearstick.spaces.bounds import BOUNDS_KEY
from gearstick.spaces.masks import MASK_KEY
from gearstick.spaces.warn_once import WarnOnce

# One agent's (obs, reward, terminated, truncated, info), as `read_step` gives it.
AgentStep = tuple[Any, Any, bool, bool, dict[str, Any]]

SUCCESS_KEY = "is_success"
OTHER_SUCCESS_KEY = "success"  # It counts where the first is missing.
MASK_METHOD = "action_masks"
OLD_API = (
    "That is the old gym interface. Subclass gymnasium.Env, with reset(self, *, seed=None, options=None) "
    "returning (obs, info) and step returning (obs, reward, terminated, truncated, info)."
)
NEEDS_PIXELS = 'It must take render_mode="rgb_array", and then return (height, width, 3) pixels from render().'
_ONE_REWARD = (
    "Training maximises one number, so weigh the parts into one: in step, or with a wrapper such as "
    "gymnasium.wrappers.TransformReward(env, lambda reward: reward @ weights)."
)
_READ_KEYS = (MASK_KEY, BOUNDS_KEY, SUCCESS_KEY, OTHER_SUCCESS_KEY, METRICS_KEY, INTERVENTION_KEY)
_NUMBERS = (float, int, np.floating, np.integer)
_LARGEST = float(np.finfo(np.float32).max)
_PLAIN_FLAGS = (bool, np.bool_, int, type(None))


def read_step(result: Any) -> AgentStep:
    """What one agent's `step` returned. This runs for every agent, so the usual types take the fewest calls."""
    try:
        obs, reward, terminated, truncated, info = result
    except (TypeError, ValueError):
        raise step_error(result) from None
    if not isinstance(reward, _NUMBERS):
        reward = _one_number_each([reward], 1)[0]
    if terminated is not False or truncated is not False:
        terminated, truncated = read_flag(terminated, "terminated"), read_flag(truncated, "truncated")
    obs = obs.copy() if type(obs) is np.ndarray and not obs.dtype.hasobject else snapshot(obs)
    info = {} if type(info) is dict and not info else read_info(info)
    return obs, reward, terminated, truncated, info


def step_error(result: Any) -> EnvError:
    if isinstance(result, tuple | list) and len(result) == 4:
        return EnvError(f"The environment's step returned 4 values. {OLD_API}")
    return EnvError(
        f"What the environment's step returned {describe(result)}. Return (obs, reward, terminated, truncated, info)."
    )


def read_reset(result: Any, *, vector: bool = False) -> tuple[Any, Any]:
    """The observation and the info. A vector environment's info may be a list."""
    match result:
        case (obs, None | [] | Mapping() as info):
            return snapshot(obs), read_info(info or None)
        case (obs, list() as rows) if vector and all(isinstance(row, Mapping) for row in rows):
            return snapshot(obs), read_infos(rows)
    raise EnvError(f"The environment's reset returned no info. {OLD_API}")


def read_info(info: Any) -> dict[str, Any]:
    """A new dict, with copies of the entries that we read."""
    if type(info) is not dict and info is not None and not isinstance(info, Mapping):
        raise RowError(f"info {describe(info)}. Use a dict.")
    if not info:
        return {}
    kept = dict(info)
    for key in _READ_KEYS:
        if key in kept:
            kept[key] = snapshot(kept[key])
    return kept


def read_infos(info: Any) -> Any:
    """A vector environment's info: a dict of batches, or a list with a dict for each copy."""
    return [read_info(row or None) for row in info] if is_rows(info) else read_info(info)


def read_rewards(rewards: Any, count: int) -> np.ndarray:
    """(count,) float32."""
    values = _one_number_each(rewards, count)
    values = values.copy() if values.dtype == np.float32 else to_float32(values)
    check_finite(values, "The reward")
    return values


def stack_rewards(rewards: Sequence[Any]) -> np.ndarray:
    """As `read_rewards`, for those that `read_step` has found to be numbers."""
    try:
        if math.hypot(*rewards) < _LARGEST:  # One call shows that none is NaN or too large.
            return np.array(rewards, np.float32)
    except OverflowError:
        pass
    return read_rewards(list(rewards), len(rewards))


def _one_number_each(rewards: Any, count: int) -> np.ndarray:
    try:
        return leaf_array(rewards, count, (), "The reward")
    except RowError as error:
        if is_rows(rewards) and len(rewards) == count:  # Look only at the one that is wrong.
            rewards, count = rewards[error.row], 1
        values = numeric(rewards)
        if isinstance(rewards, Mapping) or (values is not None and values.size > count):
            raise RowError(f"{error} {_ONE_REWARD}", error.row) from None
        raise


def read_flag(value: Any, name: str) -> bool:
    """`terminated` or `truncated` of one agent."""
    if type(value) in _PLAIN_FLAGS:
        return bool(value)
    flag = numeric(value)
    if flag is None or flag.size != 1:
        raise RowError(f"{name} {describe(value)}, but should be one True or False.")
    return bool(flag.item())


def read_flags(values: Any, count: int, name: str) -> np.ndarray:
    """(count,) bool, from a batch or from one value for all. It may be the environment's own array."""
    flags = numeric(values)
    if flags is not None and flags.shape == (count,):
        return flags.astype(bool, copy=False)
    if values is None or (flags is not None and flags.size == 1):
        return np.full(count, read_flag(values, name))
    return leaf_array(values, count, (), name).astype(bool)


def read_successes(values: Any, count: int, key: str = SUCCESS_KEY) -> np.ndarray:
    """(count,) float32: 1, 0, or NaN where the batch holds None or NaN."""
    if numeric(values) is None:
        values = [np.nan if value is None else value for value in values]
    given = leaf_array(values, count, (), f'info["{key}"]').astype(np.float32)
    return np.sign(np.abs(given))


def other_successes(info: Any, count: int, warn: WarnOnce) -> np.ndarray | None:
    """As `read_successes`, from a batch of infos. So common a word may mean something else, which stops nothing."""
    if (values := column(info, OTHER_SUCCESS_KEY)) is None:
        return None
    try:
        return read_successes(values, count, OTHER_SUCCESS_KEY)
    except RowError as error:
        warn(OTHER_SUCCESS_KEY, f"{error} It is left out of the success rate. Give True or False.")
        return None


def read_frame(rendered: Any) -> np.ndarray:
    """What `render` returned, as (height, width, 3) uint8."""
    frame = numeric(rendered)
    if frame is not None and frame.ndim == 4 and len(frame):  # "rgb_array_list"
        frame = frame[-1]
    if frame is None or frame.ndim not in (2, 3) or frame.shape[2:] not in ((), (1,), (3,), (4,)):
        raise EnvError(
            f"The environment gives no picture: what its render() returns {describe(rendered)}. {NEEDS_PIXELS}"
        )
    if frame.dtype.kind in "fb" and frame.max() <= 1:
        frame = frame * 255.0
    pixels = np.atleast_3d(frame if frame.dtype == np.uint8 else frame.clip(0, 255))[..., :3]
    return np.broadcast_to(pixels, (*frame.shape[:2], 3)).astype(np.uint8)


def mask_method(env: Any) -> Callable[[], Any] | None:
    """The outermost `action_masks` among the wrappers, single or vector."""
    while not callable(method := getattr(env, MASK_METHOD, None)):
        if not isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
            return None
        env = env.env
    return method
