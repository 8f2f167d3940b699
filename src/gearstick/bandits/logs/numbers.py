"""Cells as numbers, with either mark for decimals."""

from functools import cached_property

import numpy as np
import pandas as pd

from gearstick.bandits.logs.table import Table
from gearstick.core import ConfigError

_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_CURRENCIES = "$€£¥₹"
_UNIT = rf"[{_SPACES}]?([{_CURRENCIES}][{_SPACES}]?|%$)"
_THOUSANDS = {".": f"[,{_SPACES}]", ",": f"[.{_SPACES}]"}  # by the decimal mark
# More than can be read: a column of (5) or 5 kg is to be mended, and not taken for categories.
_LOOKS_NUMERIC = rf"[^\w<>]{{0,3}}\d[\d.,{_SPACES}]*([eE][-+]?\d+)?([-)%{_CURRENCIES}]| [A-Za-z]{{1,3}})?"
_BLANKS = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none")
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_SAMPLE = 1000


def parse(texts: pd.Series, decimal: str) -> np.ndarray:
    """NaN where a text is no number with this decimal mark."""
    whole = rf"\d+|[1-9]\d{{0,2}}({_THOUSANDS[decimal]}\d{{3}})+"
    number = rf"[-+]?(({whole})([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?"
    bare = texts.str.replace(_UNIT, "", regex=True).str.replace("\N{MINUS SIGN}", "-")
    bare = bare.where(bare.str.fullmatch(number), "nan")
    plain = bare.str.replace(_THOUSANDS[decimal], "", regex=True).str.replace(",", ".")
    return plain.astype(float).to_numpy() / np.where(texts.str.endswith("%"), 100, 1)


def as_texts(cells: pd.Series) -> pd.Series:
    return cells.astype(str).where(cells.notna(), "").str.strip().str.lower()


class Numbers:
    """A table has one decimal mark: the one that the user has declared, or else the one that its cells show."""

    def __init__(self, table: Table, decimal: str | None) -> None:
        if decimal not in (None, *_THOUSANDS):
            raise ConfigError(f"`decimal=` is {decimal!r:.60}. Give '.' or ','.")
        self._table, self._declared = table, decimal
        self._sample = table.frame.iloc[:: len(table.frame) // _SAMPLE + 1]

    def holds_numbers(self, name: str) -> bool:
        """Whether most of a column looks like numbers. The rest are then mistakes, and no categories."""
        cells = self._sample[name]
        if cells.dtype.kind != "O" or cells.dtype == "category":
            return cells.dtype.kind in "iuf"
        texts = as_texts(cells)
        return texts[~texts.isin(_BLANKS)].str.fullmatch(_LOOKS_NUMERIC).mean() > 0.5

    def read(self, name: str, fix: str, missing: float | None = None) -> np.ndarray:
        """`fix` is the advice for a cell that is no number, and `missing` what an empty one stands for."""
        table, cells = self._table, self._table.frame[name]
        if cells.dtype.kind in "biuf":
            values, empty = cells.to_numpy(float, na_value=np.nan), cells.isna()
        else:
            texts = as_texts(cells).replace(_TRUTH)
            self._check_clear(name, texts)
            values, empty = parse(texts, self._decimal or "."), texts.isin(_BLANKS)
        if missing is not None:
            values = np.where(empty, missing, values)
        table.refuse(np.isnan(values), name, f"which is not a number such as 1234{self._decimal or '.'}5. {fix}")
        table.refuse(abs(values) > 1e30, name, "which is too large. Correct the row, or remove it.")
        return values

    def _check_clear(self, name: str, texts: pd.Series) -> None:
        if not self._decimal:
            marks = "," if self._table.separator in (None, ",") else ".,"
            unsure = texts.str.contains(rf"\d[{marks}]\d")
            self._table.refuse(unsure, name, "whose mark may be for decimals or for thousands. Give `decimal=` . or ,")
        signs = [found for sign in _CURRENCIES if (found := texts.str.contains(sign, regex=False)).any()]
        if len(signs) > 1:
            self._table.refuse(min(signs, key=sum), name, "but other rows have another currency. Convert it.")

    @cached_property
    def _decimal(self) -> str | None:
        """With the mark that the cells show, more of them are numbers. 1,234 and 1.234 are with either."""
        if self._declared:
            return self._declared
        columns = [as_texts(cells) for _, cells in self._sample.items() if cells.dtype.kind == "O"]
        point, comma = (sum(np.isfinite(parse(texts, mark)).sum() for texts in columns) for mark in ".,")
        return None if point == comma else "." if point > comma else ","
