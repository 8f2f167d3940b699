"""The choices that wait for their rewards."""

import logging
from collections.abc import Mapping

import numpy as np

from gearstick.bandits.rounds import Arrays, Ring, rows_of
from gearstick.core import ConfigError

logger = logging.getLogger(__name__)


class Pending(Ring):
    """A choice's id is its number. It waits until `capacity` more have been made."""

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity, "max_pending")
        self._warned = False

    @property
    def waiting(self) -> int:
        return int(np.count_nonzero(self.columns.get("waiting", ())))

    def wait(self, rounds: Mapping[str, np.ndarray]) -> tuple[np.ndarray, Arrays | None]:
        """Returns their ids, and the older choices that they pushed out unrewarded."""
        count, expired = len(rounds["density"]), None
        if count > self.capacity:
            raise ConfigError(
                f"The batch has {count:,} rows, but max_pending is {self.capacity:,}. Raise that setting."
            )
        if self.columns:
            rows = np.arange(self.end, self.end + count) % self.capacity
            if len(rows := rows[self.columns["waiting"][rows]]):
                expired = self._without_flag(rows)
        return self.add({**rounds, "waiting": np.ones(count, bool)}), expired

    def settle(self, ids: np.ndarray, rewards: np.ndarray) -> Arrays:
        """The rounds of these choices, with their rewards. After an error, all of them still wait."""
        if len(unknown := ids[(ids < 0) | (ids >= self.end)]):
            raise ConfigError(
                f"No choice has the id {unknown[0]}: this bandit has made {self.end:,}. "
                "If it was loaded, it may have been saved before that choice."
            )
        in_time = ids >= self.end - self.capacity
        if not (self._warned or in_time.all()):
            self._warned = True
            logger.warning(
                "The reward of choice %d came after %s more had been made, too late to be learned from, as will "
                "any like it. Raise the setting max_pending.",
                ids[~in_time][0],
                f"{self.capacity:,}",
            )
        ids, rewards = ids[in_time], rewards[in_time]
        rows = ids % self.capacity
        repeated = ids[~self.columns["waiting"][rows]]
        if len(ids) > 1 and not len(repeated):
            ordered = np.sort(ids)
            repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        if len(repeated):
            raise ConfigError(
                f"Choice {repeated[0]} has had its reward. Give each choice one, with all that it earned."
            )
        self.columns["waiting"][rows] = False
        return self._without_flag(rows) | {"reward": rewards}

    def _without_flag(self, rows: np.ndarray) -> Arrays:
        return rows_of({name: column for name, column in self.columns.items() if name != "waiting"}, rows)
