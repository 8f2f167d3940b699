"""Gymnasium's vector environments, in any autoreset mode."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Space, Tuple
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from gearstick.core import ActionTuple, EnvError, Report, Steps, Stream
from gearstick.envs.adapter import BEHAVIOR, STREAM, GymnasiumAdapter, Original, copy_seeds
from gearstick.envs.declared import declared_rules
from gearstick.envs.interventions import INTERVENTION_KEY, info_of, read_interventions
from gearstick.envs.metrics import METRICS_KEY
from gearstick.envs.reading import (
    MASK_METHOD,
    SUCCESS_KEY,
    AgentStep,
    mask_method,
    other_successes,
    read_flags,
    read_infos,
    read_reset,
    read_rewards,
    read_step,
    step_error,
)
from gearstick.spaces.batches import RowError, all_true, check_count, column, has_gaps, is_rows, snapshot, take, to_rows
from gearstick.spaces.bounds import BOUNDS_KEY, BoundsReader
from gearstick.spaces.codec import Codec
from gearstick.spaces.masks import MASK_KEY, MaskReader
from gearstick.spaces.observations import Readings

_COINCIDENCES = 2  # truncations that end on the next episode's first observation, before that is taken for a fault
_OVERWRITTEN = (
    'info["final_obs"] holds the first observation of the next episode, so time limits are valued wrongly. '
    "Return a copy of the observation from step, rather than a buffer that reset writes to."
)


class _StandIn:
    """Takes one copy's place in a SyncVectorEnv, which would read its results only after buffers have been reused."""

    def __init__(self, copy: int, env: Any) -> None:
        self._copy, self._env = copy, env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, **options: Any) -> tuple[Any, Any]:
        return read_reset(self._env.reset(**options))

    def step(self, action: Any) -> AgentStep:
        try:
            return read_step(self._env.step(action))
        except RowError as error:
            raise error.at(self._copy) from None


class Vector(GymnasiumAdapter):
    """Under NEXT_STEP a copy sits out one tick after each ending, while it spends a step on its reset."""

    # The observations and the info; then, if we have just reset some copies, which ones and their info.
    _latest: tuple[Any, Any, tuple[np.ndarray, Any] | None]

    def __init__(self, env: VectorEnv, seed: int, readings: Readings, owned: Sequence[Any]) -> None:
        codec = Codec.of(env.single_observation_space, env.single_action_space, readings, declared_rules(env))
        self._env, self._layout = env, codec.actions.layout
        declared = _autoreset_mode(env)
        self._mode = declared or AutoresetMode.NEXT_STEP
        if declared is None:
            self.assumptions = ('NEXT_STEP is assumed. If it resets otherwise, set metadata["autoreset_mode"].',)
        self._base: Any = env.unwrapped
        self._stand_ins = None
        if type(self._base) is SyncVectorEnv:
            self._stand_ins = [_StandIn(copy, each) for copy, each in enumerate(self._base.envs)]
        self._coincidences: int | None = 0  # None once it is settled whether final_obs is overwritten
        self._mask_method = _vector_mask_method(env) if codec.mask_space is None else None
        # The built-in tasks' quicker step. A wrapper has no such method, so its own `step` is never bypassed.
        self._step_arrays = getattr(type(env), "step_arrays", None)
        self._all_actions = self._layout.spec.empty_action(env.num_envs)  # also of the copies that sit out
        super().__init__(codec, env.num_envs, owned, mask_by_method=self._mask_method is not None)
        self.reset(seed)

    def original(self, stream: Stream, row: int) -> Original:
        deciding, (obs, info, restarted) = self._reports[STREAM].deciding, self._latest
        assert deciding is not None
        copy = int(deciding.agent_id[row])
        if restarted and restarted[0][copy]:
            info = restarted[1]
        own = {key: value for key, value in info_of(info, copy).items() if key not in ("final_obs", "final_info")}
        if self._mask_method:
            own[MASK_KEY] = to_rows(self._limits(info)[0], self.num_envs)[copy]
        return Original(_obs_of(self._env.single_observation_space, obs, copy), own)

    def _start(self, seed: int | None) -> Steps:
        obs, info = read_reset(self._call(self._env.reset, seed=copy_seeds(seed, 1)[0]), vector=True)
        self._latest = obs, info, None
        steps = self._encode(STREAM, self._ids, obs, np.zeros(self.num_envs, np.float32), *self._limits(info))
        self._inspect(info)
        return steps

    def _call(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """The stand-ins are in place only during the call, since the environment may be the user's own instance."""
        if self._stand_ins is None:
            return method(*arguments, **options)
        envs, self._base.envs = self._base.envs, self._stand_ins
        try:
            return method(*arguments, **options)
        finally:
            self._base.envs = envs

    def _step(self, actions: Mapping[Stream, ActionTuple]) -> Report:
        result = self._act(actions)
        try:
            obs, rewards, terminated, truncated, info = result
        except (TypeError, ValueError):
            raise step_error(result) from None
        obs, rewards, info = snapshot(obs), read_rewards(rewards, self.num_envs), read_infos(info)
        terminated = read_flags(terminated, self.num_envs, "terminated")
        over = terminated | read_flags(truncated, self.num_envs, "truncated")
        self._latest = obs, info, None
        if type(info) is not dict or METRICS_KEY in info:
            self._add_metrics(info, over)
        if len(ids := over.nonzero()[0]):
            report = self._with_endings(obs, rewards, terminated[ids], over, ids, info)
        else:
            report = Report(None, self._encode(STREAM, self._ids, obs, rewards, *self._limits(info)))
        if type(info) is not dict or INTERVENTION_KEY in info:
            self._add_interventions(report.deciding, info)
        self._inspect(info)
        return report

    def _act(self, actions: Mapping[Stream, ActionTuple]) -> Any:
        deciding = self._reports[STREAM].deciding
        if deciding is None:
            chosen, bounds = self._all_actions, None
        else:
            chosen, bounds = actions[STREAM], self._bounds[STREAM]
            if len(deciding) < self.num_envs:
                self._all_actions.discrete[deciding.agent_id] = chosen.discrete
                self._all_actions.continuous[deciding.agent_id] = chosen.continuous
                chosen, bounds = self._all_actions, bounds and bounds.spread(deciding.agent_id, self.num_envs)
            elif self._layout.rules:
                self._all_actions = ActionTuple(chosen.continuous.copy(), chosen.discrete.copy())
        if self._step_arrays:
            return self._step_arrays(self._env, chosen.discrete, chosen.continuous)
        return self._call(self._env.step, self._decode(chosen, bounds, batched=True))

    def _add_metrics(self, info: Any, over: np.ndarray) -> None:
        """Only those of steps count. The info of a copy that has just been reset is the reset's."""
        stepped = np.zeros(self.num_envs, bool)
        if (deciding := self._reports[STREAM].deciding) is not None:
            stepped[deciding.agent_id] = True
        if self._mode is AutoresetMode.SAME_STEP:
            stepped &= ~over
        self._metrics.add_batch(column(info, METRICS_KEY), stepped)

    def _add_interventions(self, steps: Steps | None, info: Any) -> None:
        if steps and column(info, INTERVENTION_KEY) is not None:
            values = [info_of(info, copy).get(INTERVENTION_KEY) for copy in steps.agent_id]
            read_interventions(steps, values, self.codecs[BEHAVIOR].actions, self._warn)

    def _with_endings(
        self, obs: Any, rewards: np.ndarray, terminated: np.ndarray, over: np.ndarray, ids: np.ndarray, info: Any
    ) -> Report:
        """`over` marks the copies whose episode has ended, `ids` lists them, and `terminated` is theirs alone."""
        masks, bounds = self._limits(info)
        check_count(masks, self.num_envs, MaskReader.subject)
        check_count(bounds, self.num_envs, BoundsReader.subject)
        if self._mode is AutoresetMode.SAME_STEP:
            last_obs, last_info = _final_entries(info)
            self._metrics.add_batch(column(last_info, METRICS_KEY), over)
            last_masks, last_bounds = column(last_info, MASK_KEY), column(last_info, BOUNDS_KEY)
        else:
            last_obs, last_info, last_masks, last_bounds = obs, info, masks, bounds
        if (successes := _successes(last_info)) is None:
            successes = other_successes(last_info, self.num_envs, self._warn)
        ended = self._encode_some(ids, last_obs, rewards, last_masks, last_bounds, terminated, take(successes, ids))
        self._add_interventions(ended, last_info)
        rewards[ids] = 0

        if self._mode is AutoresetMode.NEXT_STEP:
            self._prepare_idle_actions(ended)
            live = self._ids[~over]
            return Report(ended, self._encode_some(live, obs, rewards, masks, bounds) if len(live) else None)
        if self._mode is AutoresetMode.DISABLED:
            obs, new_info = read_reset(self._call(self._env.reset, options={"reset_mask": over.copy()}), vector=True)
            self._latest = obs, info, (over, new_info)
            new_masks, new_bounds = self._limits(new_info)
            masks, bounds = _merge(over, new_masks, masks), _merge(over, new_bounds, bounds)
        deciding = self._encode(STREAM, self._ids, obs, rewards, masks, bounds)
        if self._mode is AutoresetMode.SAME_STEP and self._coincidences is not None and not all_true(terminated):
            self._check_final_obs(ended.select(~terminated), deciding)
        return Report(ended, deciding)

    def _encode_some(self, ids: np.ndarray, obs: Any, rewards: np.ndarray, masks: Any, bounds: Any, *end: Any) -> Steps:
        """As `_encode`, but the four batches hold every copy."""
        obs = self.codecs[BEHAVIOR].observations.take(obs, ids)
        return self._encode(STREAM, ids, obs, rewards[ids], take(masks, ids), take(bounds, ids), *end)

    def _limits(self, info: Any) -> tuple[Any, Any]:
        """The masks and bounds in `info`. Where a copy has no mask, `action_masks()` is asked."""
        masks = column(info, MASK_KEY)
        if self._mask_method and has_gaps(masks):
            asked = snapshot(self._mask_method())
            if isinstance(asked, tuple) and len(asked) == self.num_envs:  # as `VectorEnv.call` gives rows
                asked = list(asked)
            masks = asked if masks is None else _merge([mask is None for mask in masks], asked, masks)
        return masks, column(info, BOUNDS_KEY)

    def _prepare_idle_actions(self, ended: Steps) -> None:
        """A copy that is resetting ignores its action, but must be sent one, and may check that it is legal."""
        if self._layout.rules:  # Its last action is sent again, since that keeps them.
            return
        if ended.mask is not None:
            self._all_actions.discrete[ended.agent_id] = self._layout.first_legal(ended.mask)
        if ended.low is not None:
            self._all_actions.continuous[ended.agent_id] = np.clip(0, ended.low, ended.high)

    def _check_final_obs(self, truncated: Steps, after_reset: Steps) -> None:
        """A last observation that is always the next episode's first has been overwritten by the reset."""

        def equals(other: Steps | None) -> bool:
            assert other is not None
            return all(map(np.array_equal, truncated.obs, other.select(truncated.agent_id).obs))

        assert self._coincidences is not None
        if not equals(after_reset):
            self._coincidences = None
        elif not equals(self._reports[STREAM].deciding):  # One that stands still proves nothing.
            self._coincidences += 1
        if self._coincidences == _COINCIDENCES:
            self._coincidences = None
            self._warn("final_obs", _OVERWRITTEN)

    def _inspect(self, info: Any) -> None:
        if self._step_arrays or self._steps < self._watch.due:
            return
        copy, space, base = self._steps % self.num_envs, self._env.single_action_space, self._base
        # Gymnasium's own vector environments do not pass on a change in a copy's space.
        if isinstance(base, SyncVectorEnv | AsyncVectorEnv) and space is base.single_action_space:
            space = base.call("action_space")[copy]
        env = base.envs[copy] if isinstance(base, SyncVectorEnv) else base
        own_info = info[copy] if is_rows(info) else {key: _row(values, copy) for key, values in info.items()}
        self._watch.inspect(self._steps, self.codecs[BEHAVIOR], env, space, own_info)

    def _frame(self) -> Any:
        frames = self._env.render()
        is_batch = isinstance(frames, tuple | list) or np.ndim(frames) == 4  # type: ignore[arg-type]
        return frames[0] if is_batch and frames is not None and len(frames) else frames


def _final_entries(info: Any) -> tuple[Any, Any]:
    """The last observations and infos, which SAME_STEP moves into `info`."""
    final_obs = column(info, "final_obs") if is_rows(info) else info.get("final_obs")
    if final_obs is None:
        raise EnvError(
            'The vector environment declares SAME_STEP, but ended an episode with no info["final_obs"]. '
            'Put the last observations there, or correct metadata["autoreset_mode"].'
        )
    return snapshot(final_obs), read_infos(column(info, "final_info"))


def _successes(info: Any) -> Any:
    """As `column`, but with NaN in the gaps of an array, which spares a loop over the copies."""
    if is_rows(info) or f"_{SUCCESS_KEY}" not in info:
        return column(info, SUCCESS_KEY)
    values = np.asarray(info[SUCCESS_KEY])
    return np.where(info[f"_{SUCCESS_KEY}"], values.reshape(len(values)), np.nan)


def _merge(use_new: Sequence[bool] | np.ndarray, new: Any, old: Any) -> list[Any] | None:
    if new is None and old is None:
        return None
    rows = zip(use_new, to_rows(new, len(use_new)), to_rows(old, len(use_new)), strict=True)
    return [new_row if use else old_row for use, new_row, old_row in rows]


def _obs_of(space: Space, batch: Any, copy: int) -> Any:
    if isinstance(space, Dict) and isinstance(batch, Mapping):
        return {key: _obs_of(part, batch[key], copy) for key, part in space.items()}
    if isinstance(space, Tuple) and isinstance(batch, tuple):
        return tuple(_obs_of(part, own, copy) for part, own in zip(space.spaces, batch, strict=True))
    return batch[copy]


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
