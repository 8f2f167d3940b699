"""A log's cells, and where each row came from."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gearstick.bandits.columns import folded
from gearstick.core import ConfigError

MAX_BYTES = 256 * 2**20
MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 2_000_000, 1000, 20_000_000


def check_size(name: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise ConfigError(
            f"{name} has {rows:,} rows of {columns:,} columns. A log may have {MAX_ROWS:,} rows, {MAX_COLUMNS:,} "
            f"columns and {MAX_CELLS:,} cells. Use a sample of its rows, or fewer columns."
        )


@dataclass(frozen=True)
class Table:
    """`place` names the row at a position, as in "line 7". In a `sparse` table, a column that is absent is 0."""

    name: str
    frame: pd.DataFrame
    place: Callable[[int], str]
    separator: str | None = None  # of a CSV file
    sparse: bool = False

    def __post_init__(self) -> None:
        check_size(self.name, *self.frame.shape)
        if not len(self.frame):
            raise ConfigError(f"{self.name} has no rows. Give a log with a row for each decision.")
        repeated = self.frame.columns[self.frame.columns.map(folded).duplicated()]
        if len(repeated):
            raise ConfigError(f"{self.name} has two columns named {repeated[0]!r:.60}. Rename one.")

    def find(self, wanted: str) -> str:
        """A column's name as the table spells it."""
        names = {folded(name): name for name in self.frame.columns}
        if folded(wanted) not in names:
            raise no_column(self.name, wanted, list(names.values()))
        return names[folded(wanted)]

    def refuse(self, wrong: np.ndarray | pd.Series, column: str, problem: str) -> None:
        """Name the first of the `wrong` cells of a column, if there is one."""
        if len(rows := np.flatnonzero(wrong)):
            (cell,) = self.frame[column].iloc[rows[:1]].tolist()
            shown = "empty" if pd.isna(cell) is True or cell == "" else f"{cell!r:.60}"
            more = f" So it is in {len(rows):,} rows." if len(rows) > 1 else ""
            raise ConfigError(f"{self.name}, {self.place(int(rows[0]))}: {column} is {shown}, {problem}{more}")


def no_column(table: str, wanted: str, names: list[str]) -> ConfigError:
    nearest = difflib.get_close_matches(wanted[:100], [name[:100] for name in names], n=10, cutoff=0)
    return ConfigError(f"{table} has no column {wanted!r:.60}. The nearest are {', '.join(map(repr, nearest))}.")
