"""Gumbel selection with sequential halving (Danihelka et al. 2022).

The candidates that survive at a root have subtrees of their own. So a *sweep* visits them all at once, which takes one
call of the network, and under one seed, so that they differ by their merit and not by their luck.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from gearstick.maths.distribution import MASKED_LOGIT
from gearstick.search.tree import Trees, unmasked

_VISIT_OFFSET = 50  # the paper's c_visit
# Values that lie within this many standard errors of each other are not stretched to fill their whole range.
_ERRORS_IN_RANGE = 6.0

Visit = Callable[[np.ndarray], None]  # one simulation down each of these edges of the roots


class Verdict(NamedTuple):
    """For each root."""

    choice: np.ndarray  # (B,), the candidate to play
    target: np.ndarray  # (B, K), the improved policy


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def completed_q(logits: np.ndarray, visits: np.ndarray, q: np.ndarray, value: np.ndarray) -> np.ndarray:
    """(..., K): `q`, with a mix of the node's `value` (...) and the known ones where there was no visit (eq. 33)."""
    visited, total = visits > 0, visits.sum(-1)
    prior = softmax(np.where(visited, logits, MASKED_LOGIT))
    mixed = (value + total * (prior * q).sum(-1)) / (1 + total)
    return np.where(visited, q, mixed[..., None])


def sigma(q: np.ndarray, visits: np.ndarray, scale: float, least_range: np.ndarray | float) -> np.ndarray:
    """(..., K): what the values `q` add to the logits (eq. 8), once they are scaled to span 1."""
    highest = q.max(-1, keepdims=True)
    span = np.maximum(highest - q.min(-1, keepdims=True), least_range)
    return (q - highest) * (scale * (_VISIT_OFFSET + visits.max(-1, keepdims=True)) / span)


@cache
def halving(candidates: int, simulations: int) -> tuple[int, ...]:
    """How many candidates each sweep visits. A forced move is looked at once, for its value."""
    if candidates == 1:
        return (1,)
    rounds, sweeps, left = math.ceil(math.log2(candidates)), [], simulations
    while left:
        for _ in range(max(simulations // (rounds * candidates), 1)):
            if left:
                sweeps.append(min(candidates, left))
                left -= sweeps[-1]
        candidates = max(candidates // 2, 2)
    return tuple(sweeps)


class Gumbel:
    def __init__(self, considered: int, scale: float) -> None:
        self._considered, self._scale = considered, scale

    def next_candidates(self, trees: Trees, nodes: np.ndarray, least_range: float) -> np.ndarray:
        """Below a root: the one whose share of the visits is furthest behind the improved policy (eq. 14)."""
        # By columns, since NumPy is slow to reduce many short rows.
        rows = trees.logits[nodes], trees.onward(nodes), trees.visits[nodes], trees.q(nodes)
        logits, onward, visits, q = map(np.asfortranarray, rows)
        q = completed_q(logits, visits, q, trees.value[nodes])
        improved = softmax(onward + sigma(q, visits, self._scale, least_range))
        return (improved - visits / (1 + visits.sum(-1, keepdims=True))).argmax(-1)

    def run(self, trees: Trees, simulations: int, visit: Visit, noise: np.ndarray, least_range: float) -> Verdict:
        """`noise` (B, K) is Gumbel's, or 0 for the best play."""
        roots = slice(trees.count)
        logits, visits = trees.logits[roots], trees.visits[roots]  # These views follow the visits.
        legal = np.minimum(unmasked(logits).sum(-1), self._considered)
        schedules = [halving(count, simulations) for count in legal.tolist()]
        luck, bonus = Luck(trees), np.zeros_like(logits)
        chosen, contending = np.ones(logits.shape, bool), trees.contending(roots)
        for sweep in range(max(map(len, schedules))):
            survivors = np.array([own[sweep] if sweep < len(own) else 0 for own in schedules])
            # One that has dropped out comes back only in place of one that is sure to lose.
            is_out = ~unmasked(contending)
            places = np.lexsort((-(noise + logits + bonus), ~chosen, is_out)).argsort(-1)
            chosen = (places < survivors[:, None]) & ~is_out
            before = trees.q(roots)
            visit(np.flatnonzero(chosen))
            if sweep and trees.has_chance.any():
                luck.even_out(chosen, before, sweep)
            q = completed_q(logits, visits, trees.q(roots), trees.value[roots])
            least = np.maximum(least_range, _ERRORS_IN_RANGE * luck.standard_error(sweep))
            bonus, contending = sigma(q, visits, self._scale, least[:, None]), trees.contending(roots)
        # The last sweep may have had room for only one of the two finalists.
        is_out = ~unmasked(contending)
        finalists = visits >= np.maximum(np.sort(visits * ~is_out, -1)[:, -2:][:, :1], 1)
        choice = np.lexsort((-(noise + logits + bonus), ~finalists, is_out))[:, 0]
        return Verdict(choice, softmax(contending + bonus))


class Luck:
    """Tells chance from merit at the roots, by how the returns of a sweep differ from those before."""

    def __init__(self, trees: Trees) -> None:
        self._trees = trees
        self._squares, self._freedom = np.zeros((2, trees.count))

    def even_out(self, chosen: np.ndarray, before: np.ndarray, sweep: int) -> None:
        """Candidates that have dropped out get the luck that the `chosen` (B, K) have shared. `before` are the q."""
        trees, roots = self._trees, slice(self._trees.count)
        chosen = chosen & trees.has_chance[:, None]
        change, count = (trees.q(roots) - before) * chosen, chosen.sum(-1)
        shared = change.sum(-1, keepdims=True) / np.maximum(count, 1)[:, None]
        trees.returns[roots] += shared * trees.visits[roots] * ~chosen
        # A mean of n returns moves by a 1 / √(n (n - 1)) of their spread when the last is added.
        self._squares += ((change - shared) ** 2 * chosen).sum(-1) * sweep * (sweep + 1)
        self._freedom += np.maximum(count - 1, 0)

    def standard_error(self, sweep: int) -> np.ndarray:
        """(B,): of the mean return of a candidate that has been in every sweep."""
        return np.sqrt(self._squares / np.maximum(self._freedom, 1) / (sweep + 1))
