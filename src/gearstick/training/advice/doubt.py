"""Which steps are worth a question."""

import numpy as np
import torch
from torch import Tensor

from gearstick.algorithms import BaseAlgorithm, Context
from gearstick.algorithms.off_policy import TwinValues
from gearstick.compiler.context import Batch
from gearstick.experience.table import ACTION
from gearstick.networks.critics import taken
from gearstick.settings.advice import AdviceSettings

_RECENT_STEPS = 1000


def among_highest(doubts: np.ndarray, earlier: np.ndarray, share: float) -> np.ndarray:
    """(N,) bool: the `doubts` that lie above all but this `share` of the `earlier` ones, rounded down."""
    if not len(earlier):
        return np.zeros(len(doubts), bool)
    place = max(len(earlier) - 1 - int(share * len(earlier)), 0)
    return doubts > np.partition(earlier, place)[place]


class Doubt:
    """Picks about a `share` of the steps."""

    def __init__(self, algorithm: BaseAlgorithm, settings: AdviceSettings, share: float, context: Context) -> None:
        self._algorithm, self._settings, self._share, self._rng = algorithm, settings, share, context.rng
        self._measure = context.step(self._doubts, "doubt", batched=True)
        self._earlier = np.empty(0, np.float32)

    def unsure(self, rows: np.ndarray, returns: np.ndarray) -> np.ndarray:
        """(N,) bool, for these `rows` of the table, whose episodes have earned `returns` so far."""
        settings, table = self._settings, self._algorithm.table
        if settings.method == "random":
            return self._rng.random(len(rows)) < self._share
        doubts = self._measure(table.gather([*self._algorithm.policy.columns, *table.bounds, *ACTION], rows))["doubt"]
        if settings.method == "qdp":
            # Luo et al. 2024: the signed gap is the largest of the last few, in an episode that goes badly.
            unsure = among_highest(doubts, self._earlier, 0.0)
            if settings.return_below is not None:
                unsure &= returns < settings.return_below
            kept = settings.window
        else:
            doubts = abs(doubts)
            # A little noise breaks ties, as between states in which a policy has the same entropy.
            doubts = doubts * (1 + 1e-5 * self._rng.random(len(rows)))
            unsure, kept = among_highest(doubts, self._earlier, self._share), _RECENT_STEPS
        self._earlier = np.concatenate([self._earlier, doubts])[-kept:]
        return unsure

    @torch.no_grad()
    def _doubts(self, batch: Batch) -> dict[str, Tensor]:
        algorithm, action = self._algorithm, taken(batch)
        if isinstance(algorithm, TwinValues):
            first, second = algorithm.twin_values(batch, action)
            return {"doubt": (first - second).mean(-1)}
        # With no twins to compare, it goes by how spread out the policy is. An entropy may be negative.
        distribution, _ = algorithm.policy(batch)
        return {"doubt": torch.nn.functional.softplus(distribution.score(action).entropy.total())}
