"""Rounds in arrays of a fixed size: those that wait for a reward, and those to learn from."""

from collections.abc import Mapping

import numpy as np

from gearstick.experience.limits import check_fits

Arrays = dict[str, np.ndarray]


def rows_of(columns: Mapping[str, np.ndarray], index: np.ndarray | slice) -> Arrays:
    return {name: column[index] for name, column in columns.items()}


class Ring:
    """Rounds are numbered as they come. Round i lies in row i % capacity, until a later one takes its place."""

    def __init__(self, capacity: int, setting: str) -> None:
        self.capacity, self._setting = capacity, setting
        self.columns: Arrays = {}
        self.end = 0

    def __len__(self) -> int:
        return min(self.end, self.capacity)

    def add(self, rounds: Mapping[str, np.ndarray]) -> np.ndarray:
        """Returns their numbers."""
        if not self.columns:
            self._allocate(rounds)
        numbers = np.arange(self.end, self.end + len(rounds["density"]))
        rows = numbers % self.capacity
        for name, column in self.columns.items():
            column[rows] = rounds[name]
        self.end += len(numbers)
        return numbers

    def take(self, numbers: np.ndarray) -> Arrays:
        return rows_of(self.columns, numbers % self.capacity)

    def held(self) -> Arrays:
        """Every round that it holds, oldest first."""
        return self.take(np.arange(self.end - len(self), self.end))

    def restore(self, held: Mapping[str, np.ndarray], end: int) -> None:
        self.end = end - len(held.get("density", ()))
        if held:
            self.add(held)

    def _allocate(self, rounds: Mapping[str, np.ndarray]) -> None:
        round_bytes = sum(column[:1].nbytes for column in rounds.values())
        check_fits("A bandit's memory", self.capacity, round_bytes, f"the setting {self._setting}")
        self.columns = {name: np.zeros((self.capacity, *x.shape[1:]), x.dtype) for name, x in rounds.items()}
