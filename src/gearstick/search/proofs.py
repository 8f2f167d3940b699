"""Trees for a game that is won or lost, in which a search can be sure of some moves (Winands et al. 2008).

One reply among many may refute a move. Means of returns and a confident policy would both hide it.
"""

import numpy as np

from gearstick.maths.distribution import MASKED_LOGIT
from gearstick.search.gumbel import softmax
from gearstick.search.tree import NONE, Trees, unmasked

_EVEN_SHARE = 0.3  # of a prior, which is spread over all the legal moves
_TRIED_FIRST = 8  # Below a root, this many moves have a visit before any has a second.


class ProvingTrees(Trees):
    """A node is *solved* once a move is sure to win, or every move's return is sure. It then counts as an ending."""

    def __init__(self, count: int, simulations: int, width: int) -> None:
        super().__init__(count, simulations, width)
        self._sure = np.full(self.logits.shape, np.nan)  # each candidate's return, where that is known
        self._arrivals, self._credited = np.zeros((2, len(self.value)))  # of simulations; to the returns of `edge_in`

    def set_estimates(self, nodes: np.ndarray, value: np.ndarray, logits: np.ndarray) -> None:
        is_legal = unmasked(logits)
        prior = (1 - _EVEN_SHARE) * softmax(logits) + _EVEN_SHARE / is_legal.sum(-1, keepdims=True)
        super().set_estimates(nodes, value, np.where(is_legal, np.log(prior), MASKED_LOGIT))

    def contending(self, nodes: np.ndarray | slice) -> np.ndarray:
        """The quickest wins; or else the moves that may not lose; or else the slowest losses."""
        logits = self.logits[nodes]
        known = np.where(unmasked(logits), np.nan_to_num(self._sure[nodes]), -np.inf)
        return np.where(known == known.max(-1, keepdims=True), logits, MASKED_LOGIT)

    def onward(self, nodes: np.ndarray) -> np.ndarray:
        logits, is_tried = self.contending(nodes), self.visits[nodes] > 0
        has_untried = (~is_tried & unmasked(logits)).any(-1, keepdims=True)
        return np.where(is_tried & has_untried & (is_tried.sum(-1, keepdims=True) < _TRIED_FIRST), MASKED_LOGIT, logits)

    def back_up(self, leaves: np.ndarray) -> np.ndarray:
        """All the visits of a node count at its present value, so a refuted move loses its earlier credit."""
        nodes, value, passed = leaves, self.value[leaves], []
        while True:
            edges = self.edge_in[nodes]
            outcome = self.reward[nodes] + self.discount[nodes] * value
            is_sure = self.is_solved[nodes] & (self.child[edges] == nodes)  # A step by chance has no child.
            self._sure.ravel()[edges[is_sure]] = outcome[is_sure]
            self._arrivals[nodes] += 1
            credit = self._arrivals[nodes] * outcome
            self.visits.ravel()[edges] += 1
            self.returns.ravel()[edges] += credit - self._credited[nodes]
            self._credited[nodes] = credit
            parents = edges // self.width
            passed.append(nodes := parents[parents >= self.count])
            if not len(nodes):
                below_roots = np.concatenate(passed)
                return below_roots[~self.is_solved[below_roots]]
            value = self._revalue(nodes)

    def _revalue(self, nodes: np.ndarray) -> np.ndarray:
        """The mean over the moves that may not lose, since nobody need play the others."""
        sure = self._sure[nodes]
        may_hold = ~(sure < 0)
        total, count = ((each[nodes] * may_hold).sum(-1) for each in (self.returns, self.visits))
        best = np.fmax.reduce(sure, -1)
        is_solved = (best > 0) | ~(np.isnan(sure) & unmasked(self.logits[nodes])).any(-1)
        solved = nodes[is_solved]
        self.is_solved[solved], self.value[solved], self.edge_out[solved] = True, best[is_solved], NONE
        return np.where(is_solved, best, (self.value[nodes] + total) / (1 + count))
