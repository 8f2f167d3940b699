"""Gymnasium's vector environments, in any autoreset mode."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from gearstick.core import ActionTuple, EnvError, Report, Steps
from gearstick.envs.adapter import (
    SUCCESS_KEY,
    SpacesEnv,
    check_reset,
    copy_seeds,
    read_flag,
    read_flags,
    read_rewards,
    snapshot_info,
    step_error,
)
from gearstick.envs.serial import MASK_METHOD, mask_method
from gearstick.spaces.batches import RowError, check_count, column, is_rows, snapshot, take, to_rows
from gearstick.spaces.bounds import BOUNDS_KEY, BoundsReader
from gearstick.spaces.codec import Codec
from gearstick.spaces.masks import MASK_KEY, MaskReader, first_legal

logger = logging.getLogger(__name__)

_NUMBERS = (float, int, np.number)
_COINCIDENCES = 2  # truncations that end on the next episode's first observation, before that is taken for a fault


class _Copying:
    """Stands for one copy within a SyncVectorEnv, which reads its results only after buffers may have been reused."""

    def __init__(self, env: Any) -> None:
        self._copied = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._copied, name)

    def reset(self, **options: Any) -> tuple[Any, Any]:
        obs, info = check_reset(self._copied.reset(**options))
        return snapshot(obs), snapshot_info(info)

    def step(self, action: Any) -> tuple[Any, ...]:
        result = self._copied.step(action)
        try:
            obs, reward, terminated, truncated, info = result
        except (TypeError, ValueError):
            raise step_error(result) from None
        if not isinstance(reward, _NUMBERS):
            reward = read_rewards([reward], 1)[0]
        flags = read_flag(terminated, "terminated"), read_flag(truncated, "truncated")
        return snapshot(obs), reward, *flags, snapshot_info(info)


class Vector(SpacesEnv):
    """Under NEXT_STEP a copy sits out one tick after each ending, while it spends a step on its reset."""

    def __init__(self, env: VectorEnv, seed: int, readings: Mapping[str, str], *, owned: bool) -> None:
        self._env, self._owned = env, owned
        declared = _autoreset_mode(env)
        self._mode = declared or AutoresetMode.NEXT_STEP
        if declared is None:
            self.assumptions = ('NEXT_STEP is assumed. If it resets otherwise, set metadata["autoreset_mode"].',)
        base = env.unwrapped
        self._stand_ins = [_Copying(each) for each in base.envs] if type(base) is SyncVectorEnv else None
        self._coincidences: int | None = 0  # None once it is settled whether final_obs is overwritten
        codec = Codec(env.single_observation_space, env.single_action_space, readings)
        self._method = None if codec.observes_mask else _vector_mask_method(env)
        codec.mask_by_method = self._method is not None
        # A wrapper has no such method, so its own `step` is never bypassed.
        self._step_arrays = getattr(type(env), "step_arrays", None)
        self._actions = codec.spec.action_spec.empty_action(env.num_envs)
        super().__init__(codec, env.num_envs, seed)

    def _start(self, seed: int | None) -> Steps:
        obs, info = self._reset(seed=None if seed is None else copy_seeds(seed, 1)[0])
        self._acting = self._all
        masks = self._masks(column(info, MASK_KEY))
        steps = self._deciding(self._all, obs, np.zeros(self.copies, np.float32), masks, column(info, BOUNDS_KEY))
        self._inspect(info)
        return steps

    def _reset(self, **options: Any) -> tuple[Any, Any]:
        obs, info = check_reset(self._call(self._env.reset, **options))
        return snapshot(obs), _snapshot_infos(info)

    def _call(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """The stand-ins are in place only during the call, since the environment may be the user's own instance."""
        if self._stand_ins is None:
            return method(*arguments, **options)
        base: Any = self._env.unwrapped
        envs, base.envs = base.envs, self._stand_ins
        try:
            return method(*arguments, **options)
        except RowError as error:
            raise EnvError(f"A copy in the vector environment, step {self._steps}: {error}") from None
        finally:
            base.envs = envs

    def _step(self, actions: ActionTuple | None) -> Report:
        result = self._act(actions)
        try:
            obs, rewards, terminated, truncated, info = result
        except (TypeError, ValueError):
            raise step_error(result) from None
        try:
            terminated = read_flags(terminated, self.copies, "terminated")
            over = terminated | read_flags(truncated, self.copies, "truncated")
        except RowError as error:
            raise self._located(error, self._all) from None
        info = _snapshot_infos(info)
        report = self._read(snapshot(obs), self._rewards(rewards), terminated, over, info)
        self._inspect(info)
        return report

    def _read(self, obs: Any, earned: np.ndarray, terminated: np.ndarray, over: np.ndarray, info: Any) -> Report:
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
        ended = self._ended(ending, last_obs, earned[ending], last_masks, last_bounds, terminated[ending], success)
        earned[ending] = 0
        if self._mode is AutoresetMode.NEXT_STEP:
            self._prepare_idle_actions(ended)
            live = self._acting = self._all[~over]
            if not len(live):
                return Report(ended, None)
            obs = self._codec.observations.take(obs, live)
            earned, masks, bounds = (take(batch, live) for batch in (earned, masks, bounds))
        elif not same_step:
            obs, info = self._reset(options={"reset_mask": over.copy()})
            masks = _merge(over, self._masks(column(info, MASK_KEY)), masks)
            bounds = _merge(over, column(info, BOUNDS_KEY), bounds)
        deciding = self._deciding(self._acting, obs, earned, masks, bounds)
        if same_step and self._coincidences is not None and not terminated[ending].all():
            self._check_final_obs(ended.select(~terminated[ending]), deciding)
        return Report(ended, deciding)

    def _check_final_obs(self, truncated: Steps, following: Steps) -> None:
        """A last observation that is always the next episode's first has been overwritten by the reset."""

        def equals(other: Steps | None) -> bool:
            assert other is not None
            return all(map(np.array_equal, truncated.obs, other.select(truncated.agent_id).obs))

        assert self._coincidences is not None
        if not equals(following):
            self._coincidences = None
        elif not equals(self._report.deciding):
            self._coincidences += 1
        if self._coincidences == _COINCIDENCES:
            self._coincidences = None
            logger.warning(
                'info["final_obs"] holds the first observation of the next episode, so time limits are valued wrongly. '
                "Return a copy of the observation from step, rather than a buffer that reset writes to."
            )

    def _inspect(self, info: Any) -> None:
        if self._step_arrays or not self._watch.is_due(self._steps):
            return
        copy, space, base = self._steps % self.copies, self._env.single_action_space, self._env.unwrapped
        # Gymnasium's own vector environments do not pass on a change in a copy's space.
        if isinstance(base, SyncVectorEnv | AsyncVectorEnv) and space is base.single_action_space:
            space = base.call("action_space")[copy]
        own = info[copy] if is_rows(info) else {key: _row(values, copy) for key, values in (info or {}).items()}
        self._watch.inspect(self._codec, base.envs[copy] if isinstance(base, SyncVectorEnv) else base, space, own)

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
        return self._call(self._env.step, self._codec.actions.decode(actions, bounds, batched=True))

    def _set_aside(self, info: Any) -> tuple[Any, ...]:
        """The last observations, masks, bounds and successes, which SAME_STEP moves into `info`."""
        final_obs = column(info, "final_obs") if is_rows(info) else info.get("final_obs")
        if final_obs is None:
            raise EnvError(
                'The vector environment declares SAME_STEP, but ended an episode with no info["final_obs"]. '
                'Put the last observations there, or correct metadata["autoreset_mode"].'
            )
        final = _snapshot_infos(column(info, "final_info"))
        return snapshot(final_obs), column(final, MASK_KEY), column(final, BOUNDS_KEY), _success(final)

    def _masks(self, reported: Any) -> Any:
        """Those of `info`, with any gaps filled by `action_masks()`."""
        if self._method is None:
            return reported
        if reported is not None and not (is_rows(reported) and any(row is None for row in reported)):
            return reported
        asked = snapshot(self._method())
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


def _snapshot_infos(info: Any) -> Any:
    return [snapshot_info(row) for row in info] if is_rows(info) else snapshot_info(info)


def _row(values: Any, copy: int) -> Any:
    is_batch = isinstance(values, list) or (isinstance(values, np.ndarray) and values.ndim)
    return values[copy] if is_batch and copy < len(values) else None


def _autoreset_mode(env: VectorEnv) -> AutoresetMode | None:
    # Gymnasium 1.1 to 1.3 share one dict of metadata between vector environments, whatever their modes.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    try:
        return None if mode is None else AutoresetMode(mode)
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
