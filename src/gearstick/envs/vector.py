"""Gymnasium's vector environments, in any autoreset mode."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from gearstick.core import ActionTuple, EnvError, Report, Steps
from gearstick.envs.adapter import SUCCESS_KEY, SpacesEnv, check_reset, copy_seeds, step_error
from gearstick.envs.copies import MASK_METHOD, mask_method
from gearstick.envs.translation.batches import RowError, check_count, column, is_rows, take, to_rows
from gearstick.envs.translation.bounds import BOUNDS_KEY, BoundsReader
from gearstick.envs.translation.codec import Codec
from gearstick.envs.translation.masks import MASK_KEY, MaskReader, first_legal


class Vector(SpacesEnv):
    """Under NEXT_STEP a copy sits out one tick after each ending, while it spends a step on its reset."""

    def __init__(self, env: VectorEnv, seed: int, readings: Mapping[str, str], *, owned: bool) -> None:
        self._env, self._owned = env, owned
        self._mode = _autoreset_mode(env)
        codec = Codec(env.single_observation_space, env.single_action_space, readings)
        self._method = None if codec.observes_mask else _vector_mask_method(env)
        codec.mask_by_method = self._method is not None
        # A wrapper has no such method, so its own `step` is never bypassed.
        self._step_arrays = getattr(type(env), "step_arrays", None)
        self._actions = codec.spec.action_spec.empty_action(env.num_envs)
        super().__init__(codec, env.num_envs, seed)

    def _start(self, seed: int | None) -> Steps:
        obs, info = check_reset(self._env.reset(seed=None if seed is None else copy_seeds(seed, 1)[0]))
        self._acting = self._all
        masks = self._masks(column(info, MASK_KEY))
        return self._deciding(self._all, obs, np.zeros(self.copies, np.float32), masks, column(info, BOUNDS_KEY))

    def _step(self, actions: ActionTuple | None) -> Report:
        result = self._act(actions)
        try:
            obs, rewards, terminated, truncated, info = result
        except (TypeError, ValueError):
            raise step_error(result) from None
        earned, over = self._rewards(rewards), np.logical_or(terminated, truncated).reshape(self.copies)
        masks, bounds = self._masks(column(info, MASK_KEY)), column(info, BOUNDS_KEY)
        self._acting, ending = self._all, over.nonzero()[0].astype(np.int64)
        if not len(ending):
            return Report(None, self._deciding(self._all, obs, earned, masks, bounds))

        try:
            check_count(masks, self.copies, MaskReader.subject)
            check_count(bounds, self.copies, BoundsReader.subject)
        except RowError as error:
            raise self._located(error, self._all) from None
        same_step = self._mode is AutoresetMode.SAME_STEP
        last_obs, *last = self._set_aside(info) if same_step else (obs, masks, bounds, _success(info))
        last_obs = self._codec.observations.take(last_obs, ending)
        last_masks, last_bounds, success = (take(batch, ending) for batch in last)
        deaths = np.asarray(terminated)[ending]
        ended = self._ended(ending, last_obs, earned[ending], last_masks, last_bounds, deaths, success)
        earned[ending] = 0
        if self._mode is AutoresetMode.NEXT_STEP:
            self._prepare_idle_actions(ended)
            live = self._acting = self._all[~over]
            if not len(live):
                return Report(ended, None)
            obs = self._codec.observations.take(obs, live)
            earned, masks, bounds = (take(batch, live) for batch in (earned, masks, bounds))
        elif not same_step:
            obs, info = self._env.reset(options={"reset_mask": over.copy()})
            masks = _merge(over, self._masks(column(info, MASK_KEY)), masks)
            bounds = _merge(over, column(info, BOUNDS_KEY), bounds)
        return Report(ended, self._deciding(self._acting, obs, earned, masks, bounds))

    def _prepare_idle_actions(self, ended: Steps) -> None:
        """A copy that is resetting ignores its action, but must be sent one, and may check that it is legal."""
        if ended.mask is not None:
            sizes = self._codec.spec.action_spec.discrete_branches
            self._actions.discrete[ended.agent_id] = first_legal(ended.mask, sizes)
        if ended.low is not None:
            self._actions.continuous[ended.agent_id] = np.clip(0, ended.low, ended.high)

    def _act(self, actions: ActionTuple | None) -> Any:
        bounds = self._bounds if actions is not None else None
        if len(self._acting) < self.copies:
            if actions is not None:
                self._actions.discrete[self._acting] = actions.discrete
                self._actions.continuous[self._acting] = actions.continuous
            actions, bounds = self._actions, bounds and bounds.spread(self._acting, self.copies)
        assert actions is not None
        if self._step_arrays:
            return self._step_arrays(self._env, actions.discrete, actions.continuous)
        return self._env.step(self._codec.actions.decode(actions, bounds, batched=True))

    def _set_aside(self, info: Any) -> tuple[Any, ...]:
        """The last observations, masks, bounds and successes, which SAME_STEP moves into `info`."""
        final_obs = column(info, "final_obs") if is_rows(info) else info.get("final_obs")
        if final_obs is None:
            raise EnvError(
                'The vector environment declares SAME_STEP, but ended an episode with no info["final_obs"]. '
                'Put the last observations there, or correct metadata["autoreset_mode"].'
            )
        final = column(info, "final_info")
        return final_obs, column(final, MASK_KEY), column(final, BOUNDS_KEY), _success(final)

    def _masks(self, reported: Any) -> Any:
        """Those of `info`, with any gaps filled by `action_masks()`."""
        if self._method is None:
            return reported
        if reported is not None and not (is_rows(reported) and any(row is None for row in reported)):
            return reported
        asked = self._method()
        if isinstance(asked, tuple) and len(asked) == self.copies:
            asked = list(asked)
        if reported is None:
            return asked
        return _merge(np.array([row is None for row in reported]), asked, reported)

    def _frame(self) -> Any:
        frames = self._env.render()
        is_batch = isinstance(frames, tuple | list) or np.ndim(frames) == 4  # type: ignore[arg-type]
        return frames[0] if is_batch and frames is not None and len(frames) else frames

    def close(self) -> None:
        if self._owned:
            self._owned = False
            self._env.close()


def _autoreset_mode(env: VectorEnv) -> AutoresetMode:
    mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    try:
        return AutoresetMode(mode)
    except ValueError:
        raise EnvError(f'metadata["autoreset_mode"] is {mode!r}. Use a gymnasium.vector.AutoresetMode.') from None


def _vector_mask_method(env: VectorEnv) -> Callable[[], Any] | None:
    if method := mask_method(env):
        return method
    base = env.unwrapped
    if isinstance(base, SyncVectorEnv | AsyncVectorEnv) and all(base.call("has_wrapper_attr", MASK_METHOD)):
        return partial(base.call, MASK_METHOD)
    return None


def _success(info: Any) -> Any:
    if info is None or is_rows(info) or f"_{SUCCESS_KEY}" not in info:
        return column(info, SUCCESS_KEY)
    values = np.asarray(info[SUCCESS_KEY])
    return np.where(info[f"_{SUCCESS_KEY}"], values.reshape(len(values)), np.nan)


def _merge(use_new: np.ndarray, new: Any, old: Any) -> list[Any] | None:
    if new is None and old is None:
        return None
    rows = zip(use_new, to_rows(new, len(use_new)), to_rows(old, len(use_new)), strict=True)
    return [fresh if use else kept for use, fresh, kept in rows]
