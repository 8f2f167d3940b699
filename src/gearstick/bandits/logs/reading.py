"""From a table to a `Log`: which column is what, and its values."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gearstick.bandits.arguments import Roles
from gearstick.bandits.columns import Column, Columns, folded
from gearstick.bandits.logs import suspects, vowpal
from gearstick.bandits.logs.files import read_table
from gearstick.bandits.logs.numbers import Numbers
from gearstick.bandits.logs.suspects import MAX_CATEGORIES
from gearstick.bandits.logs.table import Table
from gearstick.core import ConfigError

logger = logging.getLogger(__name__)

MIN_ROWS = 30
_MOST_LEVELS = 20  # A number that was set to no more values than this, again and again, is a choice among them.
_MEND = "Correct the row, or remove it."


@dataclass(frozen=True)
class Log:
    name: str
    columns: Columns
    values: dict[str, np.ndarray]  # of the context and the action: numbers, or labels
    reward: np.ndarray
    density: np.ndarray | None

    def __len__(self) -> int:
        return len(self.reward)

    def fingerprints(self) -> np.ndarray:
        """A hash of each row, which survives a trip through another kind of file."""
        columns = [self.values[name] for name in sorted(self.values, key=folded)]
        plain = [
            x.astype(np.float32) + 0 if x.dtype.kind in "if" else pd.Series(x).map(folded)
            for x in (*columns, self.reward)
        ]
        return pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(plain))), index=False).to_numpy()


def read_log(log: Any, roles: Roles, like: Columns | None = None) -> Log:
    """With `like`, the context is that of a log that was read before."""
    names = [*roles.action, *filter(None, [roles.reward])]
    return _Reader(read_table(log, names, roles.encoding), roles, like).read()


class _Reader:
    def __init__(self, table: Table, roles: Roles, like: Columns | None) -> None:
        if table.sparse:
            roles = replace(roles, action=roles.action or [vowpal.ACTION], reward=roles.reward or vowpal.REWARD)
            roles = replace(roles, density=roles.density or vowpal.DENSITY)
        if not (roles.action and roles.reward):
            raise ConfigError(f"Say which columns of {table.name} hold the `action=` and the `reward=`.")
        self._table, self._roles, self._like, self._reward = table, roles, like, roles.reward
        self._numbers = Numbers(table, roles.decimal)
        self._categories = {table.find(name) for name in roles.categories}
        self._values: dict[str, np.ndarray] = {}

    def read(self) -> Log:
        table, roles = self._table, self._roles
        actions, reward_name = [table.find(name) for name in roles.action], table.find(self._reward)
        density_name = self._density_name()
        named = [*actions, reward_name, *filter(None, [density_name]), *map(table.find, roles.ignore)]
        declared = [table.find(name) for name in roles.context or ()]
        if twice := next((name for name in named + declared if (named + declared).count(name) > 1), None):
            raise ConfigError(f"The column {twice} is named twice. Give each column one role.")

        fix = "Correct or remove the row. If no reward means 0, give the setting missing_reward=0."
        reward = self._numbers.read(reward_name, fix, roles.missing_reward)
        density = self._numbers.read(density_name, _MEND) if density_name else None
        if len(reward) < MIN_ROWS:
            raise ConfigError(f"{table.name} has {len(reward)} rows, too few to learn from. Give {MIN_ROWS} or more.")
        table.refuse(suspects.totals(reward), reward_name, "which is the sum of all the others. Remove the totals.")
        if density is not None and density_name:
            table.refuse(density < 1e-30, density_name, f"but an action that was taken has a density above 0. {_MEND}")
        action = tuple(map(self._action, actions))
        if density is not None and density_name and all(each.labels or each.integer for each in action):
            table.refuse(density > 1.001, density_name, "but the probability of a choice is at most 1.")
        if self._like:
            context = [self._context_like(each) for each in self._like.context]
        elif roles.context is not None:
            context = [self._context(name) for name in declared]
        else:
            others = [self._likely_context(name, reward) for name in table.frame if name not in named]
            context = [column for column in others if column]
        columns = Columns(tuple(context), action, reward_name, density_name, table.sparse)
        return Log(
            table.name, columns, {each.name: self._values[each.name] for each in (*context, *action)}, reward, density
        )

    def _density_name(self) -> str | None:
        if self._roles.density:
            return self._table.find(self._roles.density)
        names = {folded(name): name for name in self._table.frame}
        return names.get(folded(self._like.density)) if self._like and self._like.density else None

    def _action(self, name: str) -> Column:
        if not self._numbers.holds_numbers(name) and not self._table.sparse:
            column = self._labelled(name)
            self._table.refuse(self._values[name] == "", name, f"but each row needs its action. {_MEND}")
            return column
        values = self._numbers.read(name, _MEND)
        levels, integer = np.unique(values), bool(np.all(values % 1 == 0) and abs(values).max() < 2**24)
        self._values[name] = values = values.astype(np.int64) if integer else values
        is_choice = name in self._categories or self._table.frame[name].dtype == "category"
        if is_choice or len(levels) <= min(_MOST_LEVELS, len(values) / 5):
            return self._with_labels(name, np.unique(values).tolist())
        return Column(name, low=float(levels[0]), high=float(levels[-1]), integer=integer)

    def _context(self, name: str) -> Column:
        if name in self._categories or suspects.ID.search(name) or not self._numbers.holds_numbers(name):
            return self._labelled(name)
        return self._numeric(name)

    def _context_like(self, column: Column) -> Column:
        if self._table.sparse and folded(column.name) not in map(folded, self._table.frame):
            self._values[column.name] = np.zeros(len(self._table.frame))
            return column
        name = self._table.find(column.name)
        return self._labelled(name) if column.labels else self._numeric(name)

    def _numeric(self, name: str) -> Column:
        fix = "Correct the row, leave the column out with `ignore=`, or name it among the `categories=`."
        values = self._values[name] = self._numbers.read(name, fix)
        return Column(name, low=float(values.min()), high=float(values.max()))

    def _labelled(self, name: str) -> Column:
        """Each category is spelt as it first was. An empty cell is one too."""
        cells = self._table.frame[name].astype(object)
        codes, spellings = pd.factorize(cells.where(cells.notna(), "").map(_as_text))
        first = {folded(text): text for text in spellings[::-1]}
        self._values[name] = np.array([first[folded(text)] for text in spellings], object)[codes]
        return self._with_labels(name, [first[key] for key in sorted(first)])

    def _with_labels(self, name: str, labels: list[Any]) -> Column:
        if len(labels) > MAX_CATEGORIES:
            raise ConfigError(
                f"{self._table.name}: {name} has {len(labels):,} categories, over the limit of {MAX_CATEGORIES:,}. "
                "Merge the rare ones."
            )
        return Column(name, labels)

    def _likely_context(self, name: str, reward: np.ndarray) -> Column | None:
        if name in self._categories:
            return self._labelled(name)
        reason = suspects.by_cells(name, self._table.frame[name], self._numbers.holds_numbers(name))
        if not reason:
            column, values = self._context(name), self._values[name]
            reason = None if column.labels else suspects.by_numbers(name, values)
            reason = reason or suspects.by_reward(values, reward, is_category=bool(column.labels))
        if not reason:
            return column
        logger.warning(
            "%s is left out of the context: it %s. To use it, list the context with `context=`.", name, reason
        )
        return None


def _as_text(cell: Any) -> str:
    return folded(cell) if isinstance(cell, float) else str(cell).strip()
