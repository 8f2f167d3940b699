"""The figures that an environment wants logged: `info["metrics"] = {"profit": 3.2}`.

Environments also use that key for their own ends, so what we cannot log gets a warning and stops nothing.
"""

from collections import defaultdict
from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np

from gearstick.core import Stat
from gearstick.spaces.batches import RowError, all_true, describe, is_rows, leaf_array
from gearstick.spaces.warn_once import WarnOnce

METRICS_KEY = "metrics"
MOST_NAMES = 100
LONGEST_NAME = 100
_PLACE = f'info["{METRICS_KEY}"]'


class Metrics:
    """Gathers the values of each name until they are taken."""

    def __init__(self, warn: WarnOnce) -> None:
        self.values: dict[str, list[Any]] = defaultdict(list)
        self._names: set[str] = set()  # all that have been accepted
        self._warn = warn

    def add(self, metrics: Any) -> None:
        """What one agent's info holds under the key."""
        if self._is_dict(metrics):
            for name, value in metrics.items():
                if value is not None and self._accepts(name):
                    self.values[name].append(value)

    def add_batch(self, metrics: Any, counted: np.ndarray) -> None:
        """What a vector environment's info holds under the key, for the copies that the bool array marks."""
        if is_rows(metrics):
            for row in compress(metrics, counted):
                self.add(row)
        elif self._is_dict(metrics):
            flags = {f"_{name}" for name in metrics}  # Gymnasium's marks for the copies that have given a value
            for name, values in metrics.items():
                if name not in flags:
                    self._add_column(name, values, counted & metrics.get(f"_{name}", True))

    def take(self) -> list[Stat]:
        gathered, self.values = self.values, defaultdict(list)
        return [Stat(name, kept) for name, values in gathered.items() if (kept := self._finite(name, values))]

    def _add_column(self, name: Any, values: Any, counted: np.ndarray) -> None:
        if is_rows(values):
            self.add_batch([{name: value} for value in values], counted)
        elif not (isinstance(values, np.ndarray) and values.shape[:1] == counted.shape):
            self.add({name: values})  # One number may stand for all copies.
        elif counted.any() and self._accepts(name):
            self.values[name] += values[counted].tolist()

    def _finite(self, name: str, values: list[Any]) -> list[float]:
        place = f"{_PLACE}[{name!r}]"
        try:
            array = leaf_array(values, len(values), (), place)
        except RowError as error:
            self._warn(place, f"{place} {describe(values[error.row])}, so it is not logged. Give one number.")
            return []
        finite = np.isfinite(array)
        if not all_true(finite):
            self._warn(place, f"{place} is {array[~finite][0]}. Values that are not finite are left out of its mean.")
        return array[finite].astype(float).tolist()

    def _is_dict(self, metrics: Any) -> bool:
        if metrics is not None and not isinstance(metrics, Mapping):
            self._warn(METRICS_KEY, f"{_PLACE} {describe(metrics)}, so it is not logged. Give a dict of numbers.")
        return isinstance(metrics, Mapping)

    def _accepts(self, name: Any) -> bool:
        if name in self._names:
            return True
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= LONGEST_NAME):
            rule = f"A name is printable text of 1 to {LONGEST_NAME} characters."
        elif len(self._names) == MOST_NAMES:
            rule = f"Only the first {MOST_NAMES} names are. Keep values that change out of the names."
        else:
            self._names.add(name)
            return True
        self._warn(rule, f"{_PLACE}[{name!r:.{LONGEST_NAME}}] is not logged. {rule}")
        return False
