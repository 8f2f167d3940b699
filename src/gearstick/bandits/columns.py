"""A log's columns as the spaces of a bandit, so that a fitted one takes and gives values as the log had them."""

import numbers
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Space

from gearstick.core import SpaceError
from gearstick.spaces.batches import RowError, describe, is_rows, numeric, to_columns
from gearstick.spaces.structure import ordered_dict
from gearstick.spaces.warn_once import WarnOnce

_NO_CONTEXT = "constant"


def folded(label: Any) -> str:
    """Names and categories are the same whatever their case and spacing, and 7 is 7.0."""
    if isinstance(label, numbers.Real) and not isinstance(label, bool):
        return repr(float(label)).removesuffix(".0")
    return " ".join(unicodedata.normalize("NFKC", str(label)).split()).casefold()


@dataclass(frozen=True)
class Column:
    """Categories if it has `labels`, and otherwise numbers, which ran from `low` to `high`."""

    name: str
    labels: Sequence[Any] = ()
    low: float = 0.0
    high: float = 0.0
    integer: bool = False

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {folded(label): position for position, label in enumerate(self.labels)}

    def encode(self, values: Any) -> np.ndarray:
        """(N,) numbers, or the positions of labels. An unknown label comes after all the others."""
        if not self.labels:
            if (array := numeric(values)) is None:
                row = next((i for i, value in enumerate(values) if numeric(value) is None), 0)
                raise RowError(f"{self.name} is {list(values)[row]!r:.60}, but was a number in the log.", row)
            return array.reshape(len(array))
        values = values.tolist() if hasattr(values, "tolist") else values
        found = {value: self._positions.get(folded(value), len(self.labels)) for value in set(values)}
        return np.array([found[value] for value in values], np.int64)

    def decode(self, values: np.ndarray) -> np.ndarray:
        return np.array(self.labels)[values] if self.labels else values

    def in_words(self) -> str:
        if not self.labels:
            return f"{self.name} ({self.low:g} to {self.high:g})"
        shown = ", ".join(f"{label!s:.20}" for label in self.labels[:5])
        return f"{self.name} ({shown}{f' and {len(self.labels) - 5} more' if len(self.labels) > 5 else ''})"


@dataclass(frozen=True)
class Columns:
    """What each column of a log is. In a `sparse` one, a feature that is left out is 0."""

    context: tuple[Column, ...]
    action: tuple[Column, ...]
    reward: str
    density: str | None
    sparse: bool = False

    @property
    def context_space(self) -> Dict:
        """A category has one more value than the log had, for whatever is new."""
        parts: list[tuple[str, Space]] = [
            (each.name, Discrete(len(each.labels) + 1) if each.labels else Box(-np.inf, np.inf, ()))
            for each in self.context
        ]
        return ordered_dict(parts or [(_NO_CONTEXT, Discrete(1))])

    @property
    def action_space(self) -> Dict:
        return ordered_dict(
            (
                each.name,
                Discrete(len(each.labels))
                if each.labels
                else Box(each.low, each.high, (), np.int64 if each.integer else np.float64),
            )
            for each in self.action
        )

    def contexts(self, batch: Any, warn: WarnOnce) -> dict[str, np.ndarray]:
        """From a table, or a list of rows, to a batch of `context_space`. A row without names is read in order."""
        table, count = self._by_name(batch)
        encoded = {}
        for column in self.context:
            values = table.get(folded(column.name), [None] * count)
            if self.sparse:
                values = [value or 0 for value in values]
            elif isinstance(values, list) and None in values:
                names = ", ".join(each.name for each in self.context)
                raise RowError(f"The context lacks {column.name}. Give a dict with {names}.", values.index(None))
            encoded[column.name] = column.encode(values)
            if column.labels and (new := encoded[column.name] == len(column.labels)).any():
                label = list(values)[new.argmax()]
                warn(column.name, f"The log had no {label!r:.60} in {column.in_words()}. It is taken as average.")
        return encoded or {_NO_CONTEXT: np.zeros(count, np.int64)}

    def _by_name(self, batch: Any) -> tuple[dict[str, Any], int]:
        if hasattr(batch, "keys"):
            table = {folded(name): batch[name] for name in batch.keys()}  # noqa: SIM118 (a DataFrame is no mapping)
            return table, len(next(iter(table.values()), ()))
        if is_rows(batch) and all(row is None or hasattr(row, "keys") for row in batch):
            rows = [{} if row is None else {folded(name): value for name, value in dict(row).items()} for row in batch]
            return to_columns(rows), len(rows)
        grid = np.array(batch, object).reshape(len(batch), -1)
        if grid.shape[1] != len(self.context):
            names = ", ".join(each.name for each in self.context)
            raise SpaceError(f"A context {describe(batch[0])}. Give a dict with {names}.")
        return {folded(each.name): list(values) for each, values in zip(self.context, grid.T, strict=True)}, len(grid)

    def actions(self, batch: Mapping[str, np.ndarray]) -> Any:
        """From a batch of `action_space` to an array of the log's values, or a dict of them if there are several."""
        decoded = {each.name: each.decode(batch[each.name]) for each in self.action}
        return decoded if len(decoded) > 1 else decoded[self.action[0].name]

    def by_action(self, given: Any) -> Any:
        """With one column of actions, what is given for it needs no name."""
        if given is None or len(self.action) > 1:
            return given
        name = self.action[0].name
        if is_rows(given) and any(isinstance(row, Mapping) for row in given):
            return given
        return given if isinstance(given, Mapping) else {name: given}

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        context, action = (tuple(Column(**each) for each in data[key]) for key in ("context", "action"))
        return cls(**{**data, "context": context, "action": action})
