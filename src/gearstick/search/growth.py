"""One search in each of several environments: the simulations that grow its trees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gearstick.envs import Codec
from gearstick.envs.games import is_pettingzoo
from gearstick.envs.reading import stack_rewards
from gearstick.envs.simulator import Outcome, Simulator, State
from gearstick.search.candidates import Columns
from gearstick.search.guide import Guide, Position, actions_of
from gearstick.search.gumbel import Gumbel, Verdict
from gearstick.search.proofs import ProvingTrees
from gearstick.search.puct import PUCT
from gearstick.search.tree import NONE, Trees

# A simulator adds small numbers to a seed, and NumPy's global generator takes 32 bits.
SEEDS = 2**31


class Units(NamedTuple):
    discount: float  # of one step
    strength: float  # multiplies the rewards
    least_range: float  # of the values at a node, when they are scaled
    is_won_or_lost: bool  # a game that pays one stake at its end, and nothing else


class Search:
    def __init__(
        self,
        guide: Guide,
        selection: Gumbel | PUCT,
        codec: Codec,
        simulators: Sequence[Simulator],
        simulations: int,
        units: Units,
        rng: np.random.Generator,
    ) -> None:
        self._guide, self._selection, self._codec, self._simulators = guide, selection, codec, simulators
        self._simulations, self._rng = simulations, rng
        self._discount, self._strength, self._least_range, is_won_or_lost = units
        self._in_game = is_pettingzoo(simulators[0].real)
        self.trees = (ProvingTrees if is_won_or_lost else Trees)(len(simulators), simulations, guide.candidates.width)
        self.nodes: Columns = {}  # their candidates and bounds
        self.steps = np.zeros(len(simulators), np.int64)  # simulated, for each tree
        self._states: list[State] = [simulator.root() for simulator in simulators]  # for each node
        self._outcomes: dict[tuple, int] = {}  # the nodes beneath edges that involve chance

    def run(self, positions: Sequence[Position], noise: np.ndarray) -> Verdict:
        seen = [(position.obs, position.info) for position in positions]
        states = self._guide.encode(self._codec, seen, in_game=self._in_game, final=False)
        self._evaluate(self.trees.add(len(positions)), states)
        return self._selection.run(self.trees, self._simulations, self._visit, noise, self._least_range)

    def _visit(self, edges: np.ndarray) -> None:
        """One simulation down each of these edges of the roots. It ends in a new node, or with the episode."""
        trees, leaves = self.trees, []
        owners = edges // trees.width
        while len(edges):
            first_new, edges = trees.size, trees.descend(edges)
            nodes = trees.child[edges]
            if (unknown := nodes == NONE).any():
                nodes[unknown] = self._step(edges[unknown], owners[unknown])
            # Where chance has led to an outcome that has come up before, the simulation goes on from there.
            goes_on = (nodes < first_new) & (trees.edge_out[nodes] != NONE)
            leaves.append(nodes[~goes_on])
            edges, owners = trees.edge_out[nodes[goes_on]], owners[goes_on]
        if len(passed := trees.back_up(np.concatenate(leaves))):
            candidates = self._selection.next_candidates(trees, passed, self._least_range)
            trees.edge_out[passed] = passed * trees.width + candidates

    def _step(self, edges: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """Take the step of each edge, in the tree that owns it. Returns the nodes that they lead to."""
        trees, seed = self.trees, int(self._rng.integers(SEEDS))
        parents, candidates = np.divmod(edges, trees.width)
        actions = actions_of(self._codec, self.nodes, parents, candidates)
        moves = zip(owners.tolist(), parents.tolist(), actions, strict=True)
        results = [self._simulators[owner].step(self._states[parent], action, seed) for owner, parent, action in moves]
        self.steps += np.bincount(owners, minlength=trees.count)

        outcomes = [outcome for _, outcome in results]
        rewards = stack_rewards([outcome.reward for outcome in outcomes])
        terminated, truncated, turn_changes, by_chance = np.array(
            [(each.terminated, each.truncated, each.turn_changes, each.by_chance) for each in outcomes]
        ).T
        seen = [(outcome.obs, outcome.info) for outcome in outcomes if not outcome.terminated]
        states = self._guide.encode(self._codec, seen, in_game=self._in_game, final=truncated.any()) if seen else {}
        nodes = self._numbered(edges, outcomes, states) if by_chance.any() else trees.size + np.arange(len(edges))
        trees.has_chance[owners[by_chance]] = True
        trees.child[edges[~by_chance]] = nodes[~by_chance]

        is_new = nodes >= trees.size
        new = trees.add(int(is_new.sum()))
        self._states += [state for (state, _), wanted in zip(results, is_new.tolist(), strict=True) if wanted]
        trees.edge_in[new], trees.reward[new] = edges[is_new], self._strength * rewards[is_new]
        trees.discount[new] = np.where(turn_changes, -self._discount, self._discount)[is_new]
        trees.is_solved[nodes[terminated]] = True
        # A node in which the episode has terminated keeps the value 0. One that is truncated is valued, and no more.
        if (valued := is_new & ~terminated).any():
            self._evaluate(nodes[valued], {name: each[valued[~terminated]] for name, each in states.items()})
            trees.edge_out[nodes[truncated]] = NONE
        return nodes

    def _numbered(self, edges: np.ndarray, outcomes: list[Outcome], states: Columns) -> np.ndarray:
        """A node for each outcome: the next new one, unless the edge has had an outcome that looks the same."""
        rows = zip(*states.values(), strict=True)
        nodes, next_new = [], self.trees.size
        for edge, outcome in zip(edges.tolist(), outcomes, strict=True):
            seen = None if outcome.terminated else b"".join([each.tobytes() for each in next(rows)])
            key = edge, seen, float(outcome.reward), outcome.truncated, outcome.turn_changes
            nodes.append(self._outcomes.setdefault(key, next_new))
            next_new += nodes[-1] == next_new
        return np.array(nodes)

    def _evaluate(self, nodes: np.ndarray, states: Columns) -> None:
        trees, evaluated = self.trees, self._guide.evaluate(states)
        trees.set_estimates(nodes, evaluated.pop("value"), evaluated.pop("logits"))
        for name, column in evaluated.items():
            if name not in self.nodes:
                self.nodes[name] = np.zeros((len(trees.value), *column.shape[1:]), column.dtype)
                if name == "exact":  # Other nodes may report no bounds.
                    self.nodes[name][:] = [[-np.inf], [np.inf]]
            self.nodes[name][nodes] = column
