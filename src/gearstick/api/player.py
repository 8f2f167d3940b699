"""An agent in the user's own loop: observations in, actions out, and the memory in between."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from gearstick.acting.actor import Actor
from gearstick.acting.explanation import Explanation, choice_probabilities, means_and_stds
from gearstick.acting.states import States
from gearstick.api.batches import encode_copies
from gearstick.api.policies import Policies
from gearstick.compiler import Isolation
from gearstick.core import ActionTuple, ConfigError, SpaceError, Steps
from gearstick.envs import Codec
from gearstick.envs.games import is_turn_based, split_mask
from gearstick.envs.reading import mask_method
from gearstick.maths import Action
from gearstick.search.guide import Position
from gearstick.search.planner import Planner
from gearstick.spaces.batches import describe, numeric
from gearstick.spaces.masks import MASK_KEY
from gearstick.spaces.warn_once import WarnOnce

Columns = dict[str, np.ndarray]


class Player:
    """Each name has one memory for `act` and `explain`, and one for each row of `act_batch`."""

    def __init__(self, policies: Policies) -> None:
        self._policies, self._warn = policies, WarnOnce()
        self._states = {behavior: States(policy.spec) for behavior, policy in policies.networks.items()}
        self._seed: int | None = None
        self._actors: dict[bool, dict[str, Actor]] = {}  # by whether they are deterministic
        self._planners: dict[bool, Planner] = {}  # likewise
        self._memories: dict[Any, np.ndarray] = {}
        self._batch_memories: dict[Any, np.ndarray] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Compiled steps are made again when needed."""
        return vars(self) | {"_actors": {}, "_planners": {}}

    def reset(self, seed: int | None) -> None:
        self._memories.clear()
        self._batch_memories.clear()
        if seed is not None:
            self._seed = seed
            self._actors.pop(False, None)
            self._planners.clear()  # Even the best play draws candidates and luck.

    def act(self, obs: Any, info: Mapping[str, Any] | None, deterministic: bool, name: Any) -> Any:
        behavior = self._policies.behavior(name)
        codec = self._policies.codec(behavior)
        steps, info = self._encode(codec, obs, info)
        return codec.decode(self._step(behavior, steps, deterministic, self._memories, name), info)[0]

    def plan(
        self,
        env: Any,
        simulations: int | None,
        obs: Any,
        info: Mapping[str, Any] | None,
        deterministic: bool,
        name: Any,
    ) -> Any:
        policies = self._policies
        if simulations is None:
            policies.simulations(1)  # which refuses an agent that cannot search
        if not (simulations := policies.simulations(simulations)):
            return self.act(obs, info, deterministic, name)
        _check_position(env, name)
        if (masks := mask_method(env)) and isinstance(info, Mapping | None) and (info or {}).get(MASK_KEY) is None:
            info = {**(info or {}), MASK_KEY: masks()}
        codec = policies.codec(policies.behavior(name))
        _, own_info = self._encode(codec, obs, info)  # which checks them
        if deterministic not in self._planners:
            self._planners[deterministic] = policies.planner(self._seed, deterministic)
        outputs = self._planners[deterministic].plan(codec, [Position(env, obs, dict(info or {}))], simulations)
        return codec.decode(ActionTuple(outputs["scaled"], outputs["discrete"]), own_info)[0]

    def act_batch(self, obs: Any, info: Any, deterministic: bool, name: Any, episode_start: Any) -> Any:
        behavior = self._policies.behavior(name)
        codec = self._policies.codec(behavior)
        steps, bounds = encode_copies(codec, obs, info, self._warn, from_game=bool(self._policies.roles.trained))
        starting = _flags(episode_start, len(steps))
        if (memory := self._batch_memories.get(name)) is not None:
            if len(memory) != len(steps):
                raise ConfigError(
                    f"The batch has {len(steps)} rows, but the agent remembers the episodes of {len(memory)}. "
                    "Keep each copy in its row, or call agent.reset() first."
                )
            memory[starting] = 0
        actions = self._step(behavior, steps, deterministic, self._batch_memories, name)
        return codec.actions.decode(actions, bounds, batched=True)

    def explain(self, obs: Any, info: Mapping[str, Any] | None, name: Any) -> Explanation:
        behavior = self._policies.behavior(name)
        codec, policy = self._policies.codec(behavior), self._policies.networks[behavior]
        steps, info = self._encode(codec, obs, info)
        # The action comes from the actor, so that rounding cannot make it differ from that of `act`.
        state, outputs = self._decide(behavior, steps, True, self._memories.get(name))
        (action,) = codec.decode(ActionTuple(outputs["scaled"], outputs["discrete"]), info)
        estimator = self._policies.estimator(behavior)
        with Isolation(), torch.no_grad():
            batch = {column: torch.tensor(values) for column, values in state.items()}
            raw = Action(torch.tensor(outputs["discrete"]), torch.tensor(outputs["continuous"]))
            distribution, _ = policy(batch)
            by_part = choice_probabilities(codec.actions, distribution)
            probabilities = {part: rows[0].numpy() for part, rows in by_part.items()}
            means, stds = means_and_stds(codec.actions, distribution, raw.discrete_action)
            value = estimator.reward_to_come(policy, batch, raw) if estimator else None
        return Explanation(action, probabilities, means, stds, value)

    def _encode(self, codec: Codec, obs: Any, info: Any) -> tuple[Steps, Any]:
        if self._policies.roles.trained:
            obs, info = split_mask(codec.observation_space, obs, info)
        return codec.encode(obs, info, self._warn), info

    def _step(
        self, behavior: str, steps: Steps, deterministic: bool, memories: dict[Any, np.ndarray], name: Any
    ) -> ActionTuple:
        """Decide, and remember having done so."""
        codecs = self._policies.codecs
        codecs[behavior] = codecs[behavior].having_seen(steps)
        _, outputs = self._decide(behavior, steps, deterministic, memories.get(name))
        if outputs["next_memory"].size:
            memories[name] = outputs["next_memory"]
        return ActionTuple(outputs["scaled"], outputs["discrete"])

    def _decide(
        self, behavior: str, steps: Steps, deterministic: bool, memory: np.ndarray | None
    ) -> tuple[Columns, Columns]:
        """What the actor reads, and what it answers."""
        if deterministic not in self._actors:
            self._actors[deterministic] = self._policies.actors(self._seed, deterministic, with_critics=True)
        actor = self._actors[deterministic][behavior]
        if memory is None:
            memory = np.zeros((len(steps), actor.memory_size), np.float32)
        state = self._states[behavior].of(steps, memory)
        return state, actor(state)


def _check_position(env: Any, name: Any) -> None:
    if isinstance(env, type) or not hasattr(env, "step"):
        raise ConfigError(f"env is {env!r:.60}. A search needs the very environment that obs has come from, as `env=`.")
    if name is not None and is_turn_based(env) and str(name) != str(env.agent_selection):
        raise ConfigError(
            f"name is {name!r}, but it is the turn of {env.agent_selection!r}. Search on a player's turn."
        )


def _flags(episode_start: Any, rows: int) -> np.ndarray:
    flags = np.zeros(rows) if episode_start is None else numeric(episode_start)
    if flags is None or flags.shape != (rows,):
        raise SpaceError(f"episode_start {describe(episode_start)}. Give True or False for each of the {rows} rows.")
    return flags.astype(bool)
