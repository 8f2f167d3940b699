"""Ordinary Gymnasium environments, stepped one after another in this process."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from gearstick.core import ActionTuple, EnvError, Report, Steps
from gearstick.envs.adapter import (
    OLD_API,
    SUCCESS_KEY,
    SpacesEnv,
    check_reset,
    copy_seeds,
    read_flag,
    snapshot_info,
    step_error,
)
from gearstick.envs.limit_warnings import warn_of_hidden_limits
from gearstick.spaces.batches import RowError, column, describe, snapshot
from gearstick.spaces.bounds import BOUNDS_KEY
from gearstick.spaces.codec import Codec
from gearstick.spaces.masks import MASK_KEY

MASK_METHOD = "action_masks"


def mask_method(env: Any) -> Callable[[], Any] | None:
    """The outermost `action_masks` among the wrappers, single or vector."""
    while not callable(method := getattr(env, MASK_METHOD, None)):
        if not isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
            return None
        env = env.env
    return method


class SerialEnvs(SpacesEnv):
    """A copy whose episode ends is reset at once. `close` closes only those in `owned`."""

    def __init__(
        self, envs: Sequence[gym.Env], seed: int, readings: Mapping[str, str], *, owned: Sequence[gym.Env]
    ) -> None:
        self._envs, self._owned = envs, list(owned)
        codec = Codec(envs[0].observation_space, envs[0].action_space, readings)
        self._methods = [None if codec.observes_mask else mask_method(env) for env in envs]
        codec.mask_by_method = any(self._methods)
        super().__init__(codec, len(envs), seed)
        warn_of_hidden_limits(envs[0], codec)

    def _start(self, seed: int | None) -> Steps:
        seeds = [None] * self.copies if seed is None else copy_seeds(seed, self.copies)
        observations, infos = [], []
        for env, own in zip(self._envs, seeds, strict=True):
            obs, info = check_reset(env.reset(seed=own))
            observations.append(snapshot(obs))
            infos.append(snapshot_info(info))
        return self._decide(observations, np.zeros(self.copies, np.float32), infos)

    def _step(self, actions: ActionTuple | None) -> Report:
        assert actions is not None
        observations, rewards, infos, endings = [], list[Any](), [], []
        for env, action in zip(self._envs, self._codec.actions.decode(actions, self._bounds), strict=True):
            try:
                result = env.step(action)
            except ValueError as error:
                if _is_wrapped_old_step(error):
                    raise EnvError(f"The environment's step returned 4 values. {OLD_API}") from None
                raise
            try:
                obs, reward, terminated, truncated, info = result
            except (TypeError, ValueError):
                raise step_error(result) from None
            # Everything is copied at once, since a reset or another copy may write to the same buffers.
            reward = snapshot(reward)
            if terminated is not False or truncated is not False:
                terminated, truncated = self._flags(len(rewards), terminated, truncated)
            if terminated or truncated:
                endings.append(self._ending(len(rewards), obs, terminated, info))
                if self.before_reset and env is self._envs[0]:
                    self.before_reset()
                obs, info = env.reset()
            observations.append(snapshot(obs))
            rewards.append(reward)
            infos.append(snapshot_info(info))
        earned, ended = self._rewards(rewards), None
        if endings:
            copies, finals, deaths, notes = map(list, zip(*endings, strict=True))
            index = np.array(copies, np.int64)
            masks, bounds, success = (column(notes, key) for key in (MASK_KEY, BOUNDS_KEY, SUCCESS_KEY))
            ended = self._ended(index, finals, earned[index], masks, bounds, deaths, success)
            earned[index] = 0
        return Report(ended, self._decide(observations, earned, infos))

    def _flags(self, copy: int, terminated: Any, truncated: Any) -> tuple[bool, bool]:
        try:
            return read_flag(terminated, "terminated"), read_flag(truncated, "truncated")
        except RowError as error:
            raise self._located(error, self._all[copy:]) from None

    def _ending(self, copy: int, obs: Any, terminated: bool, info: Any) -> tuple[int, Any, bool, dict]:
        """What must be kept of a last step, before the reset reuses its buffers."""
        self._check_info(copy, info)
        kept = snapshot_info(info) or {}
        # Nothing follows a termination, and many environments cannot work out a mask there.
        if not terminated and kept.get(MASK_KEY) is None and (method := self._methods[copy]):
            kept[MASK_KEY] = snapshot(method())
        return copy, snapshot(obs), terminated, kept

    def _decide(self, observations: list[Any], rewards: np.ndarray, infos: list[Any]) -> Steps:
        masks = bounds = None
        try:
            if any(infos):
                masks, bounds = column(infos, MASK_KEY), column(infos, BOUNDS_KEY)
        except (AttributeError, ValueError):
            for copy, info in enumerate(infos):
                self._check_info(copy, info)
            raise
        if any(self._methods):
            pairs = zip(masks or [None] * self.copies, self._methods, strict=True)
            masks = [snapshot(method()) if mask is None and method else mask for mask, method in pairs]
        steps = self._deciding(self._all, observations, rewards, masks, bounds)
        if self._watch.is_due(self._steps):
            copy = self._steps % self.copies
            self._watch.inspect(self._codec, self._envs[copy], self._envs[copy].action_space, infos[copy])
        return steps

    def _check_info(self, copy: int, info: Any) -> None:
        if info is not None and not isinstance(info, Mapping):
            raise EnvError(f"Environment copy {copy}, step {self._steps}: info {describe(info)}. Use a dict.")

    def _frame(self) -> Any:
        return self._envs[0].render()

    def close(self) -> None:
        while self._owned:
            self._owned.pop().close()


def _is_wrapped_old_step(error: ValueError) -> bool:
    """Whether one of Gymnasium's own wrappers has failed to unpack a step of four values."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    module = trace.tb_frame.f_globals.get("__name__", "") if trace else ""
    return "expected 5, got 4" in str(error) and module.startswith("gymnasium.")
