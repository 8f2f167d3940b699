"""Declaring rules for an environment that someone else wrote."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorEnv, VectorWrapper

from gearstick.core import EnvError
from gearstick.envs.declared import declared_rules
from gearstick.envs.games import is_pettingzoo, is_turn_based
from gearstick.spaces.actions import ActionCodec
from gearstick.spaces.rules import RULES_KEY, by_part
from gearstick.spaces.structure import check_supported


class WithRules(gym.Wrapper, RecordConstructorArgs):
    """`env`, with `rules` added to those in its metadata["action_rules"]. Its steps are passed on as they are.

    A vector or a PettingZoo environment gets a wrapper of its own kind.
    """

    def __new__(cls, env: Any = None, rules: Any = None) -> Any:
        if env is None or isinstance(env, gym.Env):  # A copy is made with no arguments.
            return super().__new__(cls)
        wrapped = _plain_wrapper(env)
        wrapped.metadata = _metadata_with(env, rules)
        return wrapped

    def __init__(self, env: gym.Env, rules: Mapping[str, Mapping[str, Any]]) -> None:
        RecordConstructorArgs.__init__(self, rules=rules)
        super().__init__(env)
        self.metadata = _metadata_with(env, rules)
        check_supported(env.action_space, "action")
        ActionCodec(env.action_space, self.metadata[RULES_KEY])  # A wrong rule is refused where it is written.


def _plain_wrapper(env: Any) -> Any:
    if isinstance(env, VectorEnv):
        return _VectorWithRules(env)
    if not is_pettingzoo(env):
        raise EnvError(f"WithRules wraps a Gymnasium or PettingZoo environment, not {env!r:.60}. Give an instance.")
    from pettingzoo.utils import BaseParallelWrapper, BaseWrapper

    return BaseWrapper(env) if is_turn_based(env) else BaseParallelWrapper(env)


class _VectorWithRules(VectorWrapper):
    metadata: Any = None  # its own, where Gymnasium's would be that of the environment


def _metadata_with(env: Any, rules: Any) -> dict[str, Any]:
    merged = by_part(declared_rules(env))
    for name, kinds in by_part(rules).items():
        merged[name] = merged.get(name, {}) | kinds
    return {**(getattr(env, "metadata", None) or {}), RULES_KEY: merged}
