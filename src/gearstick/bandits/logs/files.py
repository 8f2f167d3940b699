"""A log as a `Table`, from CSV, Parquet, Vowpal Wabbit's text or a DataFrame."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from gearstick.bandits.columns import folded
from gearstick.bandits.logs import vowpal
from gearstick.bandits.logs.table import MAX_BYTES, Table, check_size, no_column
from gearstick.core import ConfigError
from gearstick.core.decoding import decode_declared
from gearstick.core.files import as_path, explaining

_SEPARATORS = ",;\t|"
_TITLE_LINES, _LONGEST_HEADER = 50, 100_000


def read_table(log: Any, names: Sequence[str], encoding: str | None) -> Table:
    """`names` are columns that it is known to have, by which a CSV file's header is found."""
    if isinstance(log, Mapping):
        try:
            log = pd.DataFrame(log)
        except ValueError as error:
            raise ConfigError(
                f"The log is no table: {error}. Give a list of the same length for each column."
            ) from None
    if isinstance(log, pd.DataFrame):
        index = log.index
        return Table("The log", log.rename(columns=str).reset_index(drop=True), lambda row: f"index {index[row]}")
    path = as_path("The log", log)
    with explaining("read", path), path.open("rb") as file:
        data = b"" if path.stat().st_size > MAX_BYTES else file.read(MAX_BYTES + 1)
        if max(path.stat().st_size, len(data)) > MAX_BYTES:
            raise ConfigError(f"{path} is over the limit of {MAX_BYTES // 2**20} MiB. Use a sample of its rows.")
    if data.startswith(b"PAR1"):
        return _read_parquet(path, data)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ConfigError(f"{path} is a workbook or an archive. Save it as CSV, or unpack it.")
    text = decode_declared(data, path, encoding).replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise ConfigError(f"{path} is not text. Give a CSV, Parquet or Vowpal Wabbit file.")
    if path.suffix.lower() == ".vw" or vowpal.LABEL.match(text.lstrip()):
        return vowpal.read_vowpal(str(path), text)
    return _read_csv(str(path), text, names)


def _read_parquet(path: Path, data: bytes) -> Table:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise ConfigError('Reading Parquet needs pyarrow: pip install "gearstick[logs]".') from None
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        check_size(str(path), file.metadata.num_rows, file.metadata.num_columns)
        frame = file.read().to_pandas(ignore_metadata=True)
    except (pyarrow.ArrowException, OSError) as error:
        raise ConfigError(f"{path} cannot be read as Parquet: {error}") from None
    # pandas stores an index that has no name under this one.
    frame = frame.loc[:, ~frame.columns.str.startswith("__index_level_")]
    return Table(str(path), frame, lambda row: f"row {row + 1}")


def _read_csv(name: str, text: str, names: Sequence[str]) -> Table:
    skipped, separator = _find_header(name, text, names)
    body = text.split("\n", skipped)[-1]
    header = body[: body.find("\n")]
    check_size(name, body.count("\n") - 1, header.count(separator) + 1)
    try:
        # Empty lines stand in for the title, so that pandas counts lines as the file does.
        cells = pd.read_csv(
            io.BytesIO(("\n" * skipped + body).encode()),
            sep=separator,
            header=None,
            skiprows=skipped,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise _uneven(name, error) from None

    def place(row: int) -> str:
        above = cells.iloc[: frame.index[row]]
        within_cells = sum(int(above[column].str.count("\n").sum()) for column in above)
        return f"line {skipped + len(above) + within_cells + 1}"

    stripped = cells.apply(lambda column: column.str.strip())
    filled = stripped != ""
    frame = stripped.loc[filled.any(axis=1), filled.any(axis=0)]
    titles = [title or f"unnamed {number + 1}" for number, title in frame.iloc[0].items()]
    frame = frame.iloc[1:].set_axis(titles, axis=1)
    return Table(name, frame.reset_index(drop=True), place, separator)


def _find_header(name: str, text: str, names: Sequence[str]) -> tuple[int, str]:
    """How many lines lie above the first that has all the `names`, and what separates them there."""
    lines = text.split("\n", _TITLE_LINES)[:_TITLE_LINES]
    readings = [
        (number, separator, next(csv.reader([line[:_LONGEST_HEADER]], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(lines)
        for separator in _SEPARATORS
    ]

    def missing(cells: list[str]) -> list[str]:
        found = set(map(folded, cells))
        return [each for each in names if folded(each) not in found]

    number, separator, cells = min(readings, key=lambda reading: (len(missing(reading[2])), -len(reading[2])))
    if not any(cells):
        raise ConfigError(f"{name} is empty. Give a log with a header, and a row for each decision.")
    if lacking := missing(cells):
        raise no_column(name, lacking[0], cells)
    return number, separator


def _uneven(name: str, error: Exception) -> ConfigError:
    if found := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", str(error)):
        return ConfigError(
            f"{name}, line {found[2]}: the row has {found[3]} cells, but the header has {found[1]}. "
            "Put quotes around a cell that holds the separator, such as a number with a comma."
        )
    if found := re.search(r"EOF inside string starting at row (\d+)", str(error)):
        return ConfigError(f"{name}, line {int(found[1]) + 1}: a quote is never closed. Close it, or remove it.")
    return ConfigError(f"{name} cannot be read as CSV: {str(error).strip()}")
