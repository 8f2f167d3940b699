"""The actor that searches before each move."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gearstick.acting.actor import Actor
from gearstick.compiler.context import Context
from gearstick.core import WORKER_SHIFT, ConfigError, Env, EnvError
from gearstick.envs import Adapter, Codec
from gearstick.envs.games import is_pettingzoo
from gearstick.envs.making import layers
from gearstick.envs.simulator import WHAT_CAN_BE_SEARCHED, Simulators, check_searchable
from gearstick.networks import Policy
from gearstick.search.candidates import Columns, Drawn, Listed, can_be_listed
from gearstick.search.growth import SEEDS, Search, Units
from gearstick.search.guide import Critic, Guide, Position
from gearstick.search.gumbel import Gumbel, Verdict, completed_q
from gearstick.search.puct import PUCT
from gearstick.search.trial import try_copies
from gearstick.settings import BehaviorSettings
from gearstick.spaces.batches import RowError

MOST_SIMULATIONS = 100_000
_COPIES_TRIED = 4
# Values that differ by less than this share of the spread of returns are not stretched to fill their whole range.
# Where an opponent may have one good reply among many, small differences must not end the search for it.
_LEAST_RANGE, _LEAST_RANGE_IN_DUELS = 0.02, 1.0


class Planner(Actor):
    """Called as any actor is, its policy acts alone. It searches in `answer` and `plan`."""

    def __init__(self, policy: Policy, settings: BehaviorSettings, context: Context, *, deterministic: bool) -> None:
        super().__init__(policy, context, deterministic=deterministic)
        h: Any = settings.hyperparameters
        assert settings.reward_signals.extrinsic
        self.simulations = h.simulations
        self.random_share = torch.tensor(h.random_moves)  # of its moves; the algorithm lowers it as it goes
        self._reward = settings.reward_signals.extrinsic
        self.critic = Critic(policy)
        layout = policy.spec.layout
        is_listed = can_be_listed(layout)
        candidates = Listed(layout) if is_listed else Drawn(h.candidates, int(h.scout_share * h.candidates))
        self._guide = Guide(policy, self.critic, candidates, context)
        self._selection: Gumbel | PUCT = Gumbel(h.candidates, h.value_weight)
        if h.selection == "puct":
            self._selection = PUCT(h.puct_exploration, None if is_listed else h.widening)
        self._rng = np.random.default_rng(context.draw_seed())
        self._simulators: dict[tuple[type, ...], Simulators] = {}  # for each kind of environment that has been tried
        self._env: Adapter | None = None

    def tensors(self) -> dict[str, Tensor]:
        return super().tensors() | self.critic.state_dict(prefix="critic.") | {"random_share": self.random_share}

    def enter(self, env: Env) -> None:
        """Refuses an environment that cannot be searched. One that can is reset, unless its kind has been tried."""
        if not isinstance(env, Adapter):
            raise ConfigError(
                "A search copies its environment, which needs a Gymnasium or PettingZoo one. Use 'ppo' or 'sac'."
            )
        check_searchable(env.outermost)
        if len(env.codecs) > 1:
            raise ConfigError(
                f"{WHAT_CAN_BE_SEARCHED} One network plays both, but these have the behaviours "
                f"{' and '.join(env.codecs)}. Give both players the same spaces, or use 'ppo' with self_play."
            )
        self._env = env
        self._try(self._codec(env), self._positions(np.arange(min(env.num_envs, _COPIES_TRIED))), expendable=False)

    def answer(self, batch: Mapping[str, np.ndarray], agent_id: np.ndarray) -> Columns:
        assert self._env is not None
        copies = self._env.copy_of(agent_id % (1 << WORKER_SHIFT))
        return self.plan(self._codec(self._env), self._positions(copies), self.simulations)

    def plan(self, codec: Codec, positions: Sequence[Position], simulations: int) -> Columns:
        """A `decision` for each position, and the columns from which the networks learn."""
        envs, rng = [position.env for position in positions], self._rng
        if (simulators := self._simulators.get(_kind(envs[0]))) is None:
            check_searchable(envs[0])
            simulators = self._try(codec, [positions[0]] * _COPIES_TRIED, expendable=False)
        shape = len(envs), self._guide.candidates.width
        noise = np.zeros(shape) if self.generator is None else rng.gumbel(size=shape)
        is_duel = is_pettingzoo(envs[0]) and len(envs[0].agents) == 2
        units = Units(
            discount=self._reward.gamma ** (0.5 if is_duel else 1),  # The table has one for each of a player's moves.
            strength=self._reward.strength,
            least_range=float(self.critic.head.std) * (_LEAST_RANGE_IN_DUELS if is_duel else _LEAST_RANGE),
            is_won_or_lost=is_duel and simulators.pay_one_stake,
        )
        with simulators.opened(envs, int(rng.integers(SEEDS))) as opened:
            search = Search(self._guide, self._selection, codec, opened, simulations, units, rng)
            try:
                verdict = search.run(positions, noise)
            except RowError as error:
                raise EnvError(f"In a simulated step: {error}") from None
        return self._outputs(search, verdict)

    def _outputs(self, search: Search, verdict: Verdict) -> Columns:
        trees, roots = search.trees, np.arange(search.trees.count)
        logits = trees.logits[roots]
        q = completed_q(logits, trees.visits[roots], trees.q(roots), trees.value[roots])
        # The critic learns only from states that are played, so some must be those that it now thinks little of.
        is_random = self._rng.random(len(roots)) < (float(self.random_share) if self.generator else 0)
        played = np.where(is_random, self._guide.candidates.at_random(logits, self._rng), verdict.choice)
        decision = {name: search.nodes[name][roots, played] for name in ("discrete", "continuous", "scaled")}
        value = q[roots, verdict.choice]
        return decision | {
            "next_memory": np.zeros((len(roots), 0), np.float32),
            "candidates.discrete": search.nodes["discrete"][roots],
            "candidates.continuous": search.nodes["continuous"][roots],
            "candidates.weight": verdict.target.astype(np.float32),
            "search.value": value.astype(np.float32),
            "search.gain": (value - q[roots, logits.argmax(-1)]).astype(np.float32),
            "search.overruled": verdict.choice != logits.argmax(-1),
            "search.random": is_random,
            "search.steps": search.steps,
        }

    def _try(self, codec: Codec, positions: Sequence[Position], *, expendable: bool) -> Simulators:
        simulators = Simulators()
        for position in positions:
            with simulators.opened([position.env], int(self._rng.integers(SEEDS)), watch_all=True) as (simulator,):
                try_copies(self._guide, codec, simulator, position, self._rng, expendable=expendable)
        self._simulators[_kind(positions[0].env)] = simulators
        return simulators

    def try_on_originals(self) -> None:
        """The stronger proof, which steps the real environments. So they are reset after it."""
        assert self._env is not None
        copies = np.arange(min(self._env.num_envs, _COPIES_TRIED))
        self._try(self._codec(self._env), self._positions(copies), expendable=True)
        self._env.reset()

    def _positions(self, copies: np.ndarray) -> list[Position]:
        assert self._env is not None
        return [Position(*each) for each in self._env.positions(copies.tolist())]

    @staticmethod
    def _codec(env: Adapter) -> Codec:
        return next(iter(env.codecs.values()))


def _kind(env: Any) -> tuple[type, ...]:
    return tuple(map(type, layers(env)))
