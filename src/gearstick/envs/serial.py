"""Ordinary Gymnasium environments, stepped one after another in this process."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from gearstick.core import ActionTuple, Report, Steps, Stream
from gearstick.envs.adapter import BEHAVIOR, STREAM, GymnasiumAdapter, Original, copy_seeds
from gearstick.envs.declared import declared_rules
from gearstick.envs.limit_warnings import warn_of_hidden_limits
from gearstick.envs.metrics import METRICS_KEY
from gearstick.envs.reading import AgentStep, mask_method, read_reset, read_step, step_error
from gearstick.spaces.batches import RowError, snapshot
from gearstick.spaces.codec import Codec
from gearstick.spaces.masks import MASK_KEY
from gearstick.spaces.observations import Readings


class SerialEnvs(GymnasiumAdapter):
    """A copy whose episode ends is reset at once."""

    def __init__(self, envs: Sequence[gym.Env], seed: int, readings: Readings, owned: Sequence[Any]) -> None:
        codec = Codec.of(envs[0].observation_space, envs[0].action_space, readings, declared_rules(envs[0]))
        self._envs = envs
        self._endings: dict[int, AgentStep] = {}  # of this tick, by copy
        self._mask_methods = [mask_method(env) if codec.mask_space is None else None for env in envs]
        super().__init__(codec, len(envs), owned, mask_by_method=any(self._mask_methods))
        self.reset(seed)
        warn_of_hidden_limits(envs[0], self.codecs[BEHAVIOR])

    @property
    def outermost(self) -> gym.Env:
        return self._envs[0]

    def infos(self) -> list[dict[str, Any]]:
        return [snapshot(info) for *_, info in (*self._endings.values(), *self._decisions)]

    def original(self, stream: Stream, row: int) -> Original:
        obs, *_, info = self._decisions[row]
        return Original(obs, info)

    def positions(self, copies: Sequence[int]) -> list[tuple[Any, Any, dict[str, Any]]]:
        return [(self._envs[copy], self._decisions[copy][0], self._decisions[copy][-1]) for copy in copies]

    def _start(self, seed: int | None) -> Steps:
        self._endings = {}
        return self._deciding([self._reset(copy, seed=own) for copy, own in enumerate(copy_seeds(seed, self.num_envs))])

    def _reset(self, copy: int, **options: Any) -> AgentStep:
        obs, info = read_reset(self._envs[copy].reset(**options))
        self._ask_for_mask(copy, info)
        return obs, 0.0, False, False, info

    def _step(self, actions: Mapping[Stream, ActionTuple]) -> Report:
        deciding, endings = [], {}
        for copy, action in enumerate(self._decode(actions[STREAM], self._bounds[STREAM])):
            try:
                _, _, terminated, truncated, info = step = read_step(self._envs[copy].step(action))
            except RowError as error:
                raise error.at(copy) from None
            except ValueError:
                if self._steps == 1:
                    _refuse_wrapped_old_step(self._envs[copy], action)
                raise
            if METRICS_KEY in info:
                self._metrics.add(info[METRICS_KEY])
            # Nothing follows a termination, and many environments cannot work out a mask there.
            if self._mask_methods[copy] and not terminated:
                self._ask_for_mask(copy, info)
            if terminated or truncated:
                endings[copy] = step
                if self.before_reset and copy == 0:
                    self.before_reset()
                step = self._reset(copy)
            deciding.append(step)
        ended, self._endings = None, endings
        if endings:
            ended = self._encode_rows(STREAM, np.array(list(endings), np.int64), list(endings.values()), final=True)
        return Report(ended, self._deciding(deciding))

    def _ask_for_mask(self, copy: int, info: dict[str, Any]) -> None:
        if (method := self._mask_methods[copy]) and info.get(MASK_KEY) is None:
            info[MASK_KEY] = snapshot(method())

    def _deciding(self, rows: list[AgentStep]) -> Steps:
        self._decisions = rows
        steps = self._encode_rows(STREAM, self._ids, rows, final=False)
        if self._steps >= self._watch.due:
            copy = self._steps % self.num_envs
            env, (*_, info) = self._envs[copy], rows[copy]
            self._watch.inspect(self._steps, self.codecs[BEHAVIOR], env, env.action_space, info)
        return steps

    def _frame(self) -> Any:
        return self._envs[0].render()


def _refuse_wrapped_old_step(env: gym.Env, action: Any) -> None:
    """A wrapper fails on a step of four values before we see them. So if the first step fails, try one without it."""
    if not isinstance(env, gym.Wrapper):
        return
    try:
        result = env.unwrapped.step(action)
    except Exception:  # The first error says more.
        return
    if isinstance(result, tuple | list) and len(result) == 4:
        raise step_error(result) from None
