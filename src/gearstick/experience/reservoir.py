"""An even sample of everything that has gone by, in fixed memory (Vitter 1985)."""

from collections.abc import Mapping
from typing import Any

import numpy as np


class Reservoir:
    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        self._capacity, self._rng = capacity, rng
        self._columns: dict[Any, np.ndarray] = {}
        self.offered = 0

    def offer(self, batch: Mapping[Any, np.ndarray]) -> None:
        """Every row that has been offered is equally likely to be held. A change of columns empties the sample."""
        if batch.keys() != self._columns.keys():
            self._columns, self.offered = {}, 0
        numbers = self.offered + np.arange(len(next(iter(batch.values()))))
        slots = np.where(numbers < self._capacity, numbers, self._rng.integers(numbers + 1))
        kept = slots < self._capacity
        for name, column in batch.items():
            if name not in self._columns:
                self._columns[name] = np.zeros((self._capacity, *column.shape[1:]), column.dtype)
            self._columns[name][slots[kept]] = column[kept]
        self.offered += len(numbers)

    def sample(self, count: int) -> dict[Any, np.ndarray]:
        slots = self._rng.integers(min(self.offered, self._capacity), size=count)
        return {name: column[slots] for name, column in self._columns.items()}
