"""Learning from a log: its rows go through the same learner as rewards that come from life."""

from typing import TYPE_CHECKING

import numpy as np

from gearstick.bandits.bandit import make_learner
from gearstick.bandits.columns import Columns
from gearstick.bandits.learner import Learner, steps_for
from gearstick.bandits.rounds import Arrays, rows_of
from gearstick.bandits.settings import BanditSettings
from gearstick.bandits.translation import Translator
from gearstick.core import ConfigError

if TYPE_CHECKING:
    from gearstick.bandits.logs.reading import Log

# How much of an action's range the log must try in one context, and how often it must leave its usual choice.
_LEAST_SHARE, _LEAST_CHOICES = 0.08, 1.1


class LogModel:
    """Learns any of a log's rows, afresh each time. With `support`, it also learns which actions were taken."""

    def __init__(self, log: "Log", settings: BanditSettings, seed: int, *, support: bool = True) -> None:
        _check_varied(log)
        self.translator = Translator.of_columns(log.columns)
        contexts, _ = self.translator.read(log.values or {"": log.reward}, None, None, single=False)
        self.rounds = contexts | self.translator.read_actions(log.values)
        # The regression reads no density.
        self.rounds |= {"reward": log.reward.astype(np.float32), "density": np.ones(len(log), np.float32)}
        self.learner = make_learner(self.translator.codec, settings, seed, support=support)
        self._untrained = self.learner.state()

    def learn(self, rows: np.ndarray) -> Learner:
        learner = self.learner
        learner.restore(*self._untrained)
        learner.add(rows_of(self.rounds, learner.rng.permutation(rows)))
        learner.update(extra_steps=200 + steps_for(len(learner.rounds)) // 8)  # The last rows have been seen once.
        return learner

    def predict(self, rows: np.ndarray, actions: Arrays | None = None) -> Arrays:
        """The "reward" to expect of `actions`, by default the logged ones, and how "usual" they are."""
        predicted = self.learner.call("predict", self._contexts(rows) | (actions or {}))
        progress = self.learner.progress
        return predicted | {"reward": progress.mean + progress.scale * predicted["reward"].astype(float)}

    def best(self, rows: np.ndarray) -> Arrays:
        return self.learner.call("greedy", self._contexts(rows))

    def _contexts(self, rows: np.ndarray) -> Arrays:
        return {name: column[rows] for name, column in self.rounds.items() if name not in ("reward", "density")}


def _check_varied(log: "Log") -> None:
    for column in log.columns.action:
        if len(column.labels) == 1:
            raise ConfigError(
                f"{log.name}: {column.name} is {column.labels[0]!r:.60} in every row, so the log cannot tell what "
                "another would earn. Log some that are chosen at random, as gs.Bandit chooses them."
            )
    if np.ptp(log.reward.astype(np.float32)) == 0:
        raise ConfigError(f"{log.name}: {log.columns.reward} is {log.reward[0]:g} in every row. Check `reward=`.")


def fixed_by_context(columns: Columns, usual: np.ndarray) -> list[str]:
    """A warning for each part of the action that barely varies among alike contexts. `usual` is from `predict`."""
    in_order = sorted(columns.action, key=lambda column: not column.labels)
    # The perplexity: how much of the range a uniform draw would cover that is as hard to guess.
    shares = np.exp(-np.log(usual.clip(min=1e-3)).mean(0))
    return [
        f"The log cannot tell what another {column.name} would earn, because the context all but fixes it. Either a "
        f"rule set it, and some must be chosen at random; or a column of the context follows from {column.name}, and "
        "must be left out."
        for column, share in zip(in_order, shares, strict=True)
        if share < (_LEAST_CHOICES / len(column.labels) if column.labels else _LEAST_SHARE)
    ]
