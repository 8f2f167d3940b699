"""Selection by an upper confidence bound (PUCT), with progressive widening, as in A0C (Moerland et al. 2018)."""

import numpy as np

from gearstick.maths.distribution import MASKED_LOGIT
from gearstick.search.gumbel import Verdict, Visit, completed_q, softmax
from gearstick.search.tree import Trees, unmasked


class PUCT:
    """With `widening` κ, a node that has had n visits may use its first ⌈(n + 1)^κ⌉ candidates. None opens them all."""

    def __init__(self, exploration: float, widening: float | None) -> None:
        self._exploration, self._widening = exploration, widening

    def next_candidates(self, trees: Trees, nodes: np.ndarray, least_range: float) -> np.ndarray:
        logits, visits = trees.logits[nodes], trees.visits[nodes]
        total = visits.sum(-1, keepdims=True)
        q = completed_q(logits, visits, trees.q(nodes), trees.value[nodes])
        q /= np.maximum(np.ptp(q, axis=-1, keepdims=True), least_range)
        is_open = unmasked(trees.onward(nodes))
        if self._widening is not None:
            is_open &= is_open.cumsum(-1) <= np.ceil((total + 1) ** self._widening)
            q[visits == 0] = np.inf  # A candidate is tried as soon as there is room for it.
        prior = softmax(np.where(is_open, logits, MASKED_LOGIT))
        bound = q + self._exploration * prior * np.sqrt(total + 1) / (visits + 1)
        return np.where(is_open, bound, -np.inf).argmax(-1)

    def run(self, trees: Trees, simulations: int, visit: Visit, noise: np.ndarray, least_range: float) -> Verdict:
        """Gumbel `noise` (B, K) makes the choice a draw in proportion to the visits. With 0 it is the most visited."""
        roots = np.arange(trees.count)
        for _ in range(simulations):
            visit(roots * trees.width + self.next_candidates(trees, roots, least_range))
        is_contending = unmasked(trees.contending(roots))
        visits = trees.visits[roots] * is_contending
        visits = np.where(visits.any(-1, keepdims=True), visits, is_contending)  # All that were tried may have lost.
        scores = np.where(visits > 0, np.log(np.maximum(visits, 1)) + noise, -np.inf)
        is_best = scores == scores.max(-1, keepdims=True)
        choice = np.where(is_best, trees.q(roots), -np.inf).argmax(-1)
        return Verdict(choice, visits / visits.sum(-1, keepdims=True))
