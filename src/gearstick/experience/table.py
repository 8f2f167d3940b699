"""Experience as a table of linked rows: one row for each report of each agent."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np

NO_ROW = -1
ACTION = ("discrete", "continuous")  # the columns that hold it
T = TypeVar("T")


def with_prefix(columns: Mapping[str, T], prefix: str) -> dict[str, T]:
    """The entries whose names start with `prefix`, named without it."""
    return {name.removeprefix(prefix): column for name, column in columns.items() if name.startswith(prefix)}


class Table:
    """Named columns that are allocated when first written. Row numbers rise for ever.

    A row holds what an agent reported: "obs.<i>", "mask", "low", "high", the "memory" going in, its "age" in
    the episode, and the "reward" and "terminated" that *led to* it; then the action taken there. "next" is the
    agent's next row, or NO_ROW in an open row and in the final row of an episode. So a time limit, a
    rollout's edge and a forced reset all bootstrap from `obs[next]` with no special case.

    A table that asks for `mates` also gets "mates" (rows, G), the rows of the agent's groupmates at that moment,
    and "mates_reward", what they earned on the way to this row. "mates.<behaviour>" points into another table.
    One that asks for `overlaps` too gets "overlap": see `Groups.note_overlaps`.

    A `ring` overwrites its oldest rows, for replay. Otherwise the table grows until `keep` empties it.
    """

    def __init__(self, capacity: int, *, ring: bool = False, mates: bool = False, overlaps: bool = False) -> None:
        self.capacity, self.ring, self.mates, self.overlaps = capacity, ring, mates, overlaps
        self.columns: dict[str, np.ndarray] = {"next": np.full(capacity, NO_ROW, np.int64)}
        self.end = 0
        self.transitions = 0  # links made since the table was last emptied
        self.lost_transitions = 0  # links that could not be made, as a ring had overwritten the earlier row
        self.loaded = range(0)  # the rows that came from a file

    @property
    def start(self) -> int:
        """The oldest row that is still here."""
        return max(self.end - self.capacity, self.loaded.start)

    @property
    def bounds(self) -> list[str]:
        """The columns "low" and "high", once they exist. They may first come in mid-run."""
        return ["low", "high"] if "low" in self.columns else []

    @property
    def complete(self) -> np.ndarray:
        """For each row of a table that is no ring, whether the step that leaves it has reached its next row."""
        return self["next"] != NO_ROW

    def rows_from(self, first: int) -> np.ndarray:
        """Those that are still here."""
        return np.arange(max(first, self.start), self.end)

    def __getitem__(self, name: str) -> np.ndarray:
        """The filled part of a column, with row i at index i. Read a ring with `get`."""
        return self.columns[name][: self.end]

    def get(self, name: str, rows: np.ndarray) -> np.ndarray:
        return self.columns[name].take(self._slots(rows), axis=0)

    def gather(self, names: Iterable[str], rows: np.ndarray) -> dict[str, np.ndarray]:
        slots = self._slots(rows)
        return {name: self.columns[name].take(slots, axis=0) for name in names}

    def append(self, values: Mapping[str, np.ndarray], previous: np.ndarray) -> np.ndarray:
        """Add rows, each following its row in `previous` unless that is NO_ROW. Returns their numbers."""
        count, columns = len(previous), self.columns
        end = self.end + count
        if end > self.capacity and not self.ring:
            self._grow(2 * end)
        rows = np.arange(self.end, end)
        first = self.end % self.capacity
        slots = slice(first, first + count) if first + count <= self.capacity else rows % self.capacity
        self.end = end
        for name, column in values.items():
            if name not in columns:
                columns[name] = np.zeros((self.capacity, *column.shape[1:]), column.dtype)
            if column.size:  # Memory, and either half of the action, are often 0 wide.
                columns[name][slots] = column
        columns["next"][slots] = NO_ROW

        targets, start = rows, self.start
        if count and previous[previous.argmin()] < start:  # several times quicker than min()
            linked = previous >= start
            if self.ring:
                self.lost_transitions += int(np.count_nonzero(previous[~linked] != NO_ROW))
            previous, targets = previous[linked], rows[linked]
        columns["next"][self._slots(previous)] = targets
        self.transitions += len(targets)
        return rows

    def link(self, name: str, rows: np.ndarray, targets: np.ndarray) -> None:
        """Write the links `targets` (rows, any width). The column widens as needed, and is padded with NO_ROW."""
        column, width = self.columns.get(name, np.empty((self.capacity, 0), np.int64)), targets.shape[1]
        if width > column.shape[1]:
            column = np.pad(column, ((0, 0), (0, width - column.shape[1])), constant_values=NO_ROW)
        self.columns[name], slots = column, self._slots(rows)
        column[slots, :width], column[slots, width:] = targets, NO_ROW

    def keep(self, rows: np.ndarray) -> np.ndarray:
        """Empty the table but for these open rows and their mates' rows. Returns the new numbers of `rows`."""
        linked = "mates" in self.columns
        needed = np.union1d(rows, self.get("mates", rows)) if linked else rows
        needed = needed[needed != NO_ROW]
        renumbered = np.full(self.end + 1, NO_ROW)  # the last entry serves NO_ROW
        renumbered[needed] = np.arange(len(needed))
        kept = self.gather(self.columns, needed)
        if linked:
            kept["mates"] = renumbered[kept["mates"]]
        self.end = self.transitions = 0
        self.append(kept, np.full(len(needed), NO_ROW))
        return renumbered[rows]

    def _slots(self, rows: np.ndarray) -> np.ndarray:
        return rows % self.capacity if self.end > self.capacity else rows

    def _grow(self, capacity: int) -> None:
        for name, column in self.columns.items():
            self.columns[name] = np.zeros((capacity, *column.shape[1:]), column.dtype)
            self.columns[name][: self.end] = column[: self.end]
        self.capacity = capacity


def follow(table: Table, starts: np.ndarray, length: int) -> np.ndarray:
    """(length, ...): the rows that "next" leads through from `starts`, padded with NO_ROW."""
    rows = [starts]
    for _ in range(length - 1):
        rows.append(np.where(rows[-1] == NO_ROW, NO_ROW, table.get("next", rows[-1])))
    return np.stack(rows)
