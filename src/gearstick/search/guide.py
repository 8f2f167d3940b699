"""The networks that guide a search: from what an environment has returned to a value and a list of candidates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.acting.states import States
from gearstick.compiler.context import Batch, Context
from gearstick.core import ActionTuple
from gearstick.envs import Codec
from gearstick.envs.games import split_mask
from gearstick.networks import Body, Policy, ValueHead
from gearstick.networks.layers import standardise
from gearstick.search.candidates import Columns, Drawn, Listed
from gearstick.spaces.actions import Bounds
from gearstick.spaces.batches import column
from gearstick.spaces.bounds import BOUNDS_KEY
from gearstick.spaces.masks import MASK_KEY
from gearstick.spaces.warn_once import WarnOnce


class Position(NamedTuple):
    """An environment, and what it has shown the player who is to move."""

    env: Any
    obs: Any
    info: Any


class Critic(nn.Module):
    """What a state is worth to the player who is to move."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.body = Body(policy.inputs.specs, policy.settings)
        self.head = ValueHead(self.body.size, 1, normalize=True)

    def forward(self, features: Sequence[Tensor], memory: Tensor) -> Tensor:
        """(B, 1), on the scale on which it is learned."""
        # A search asks about states that were never played, where an unbounded layer would give wild values.
        return self.head(standardise(self.body(features, memory)[0]))

    def in_reward_units(self, features: Sequence[Tensor], memory: Tensor) -> Tensor:
        return self(features, memory) * self.head.std + self.head.mean


class Guide:
    def __init__(self, policy: Policy, critic: Critic, candidates: Listed | Drawn, context: Context) -> None:
        self.policy, self.critic, self.candidates = policy, critic.to(context.device), candidates
        self._states, self._warn = States(policy.spec), WarnOnce()
        self._generator = context.generator()
        self._step = context.step(self._evaluate, "search", batched=True)

    def encode(self, codec: Codec, seen: Sequence[tuple[Any, Any]], *, in_game: bool, final: bool) -> Columns:
        """The policy's batch for these observations and infos, and any "exact" bounds (W, 2, size)."""
        if in_game:
            seen = [split_mask(codec.observation_space, obs, info) for obs, info in seen]
        count, obs, infos = len(seen), [obs for obs, _ in seen], [info for _, info in seen]
        masks, bounds = column(infos, MASK_KEY), column(infos, BOUNDS_KEY)
        ids, rewards = np.arange(count), np.zeros(count, np.float32)
        steps, exact = codec.encode_batch(ids, obs, rewards, masks, bounds, self._warn, final=final)
        states = self._states.of(steps, np.zeros((count, 0), np.float32))
        return states if exact is None else states | {"exact": np.stack(exact, 1)}

    def evaluate(self, states: Columns) -> Columns:
        """The "value" (W,) and the candidates of each state, along with its "exact" bounds."""
        outputs = self._step({name: each for name, each in states.items() if name != "exact"})
        value = outputs.pop("value")
        exact = {"exact": states["exact"]} if "exact" in states else {}
        return self.candidates.finish(outputs) | exact | {"value": value}

    @torch.no_grad()
    def _evaluate(self, batch: Batch) -> dict[str, Tensor]:
        distribution, _ = self.policy(batch)
        value = self.critic.in_reward_units(self.policy.inputs(batch), batch["memory"])
        return self.candidates.propose(distribution, self._generator) | {"value": value[:, 0]}


def actions_of(codec: Codec, evaluated: Columns, rows: np.ndarray, candidates: np.ndarray) -> list[Any]:
    """One candidate for each of these `rows`, in the environment's own action space."""
    actions = ActionTuple(evaluated["scaled"][rows, candidates], evaluated["discrete"][rows, candidates])
    bounds = Bounds(*evaluated["exact"][rows].swapaxes(0, 1)) if "exact" in evaluated else None
    return codec.actions.decode(actions, bounds)
