"""Nested values for N agents at once.

A list or an object array holds *rows*, one whole value per agent. A dict or a tuple holds *columns*, one batch
per part, as Gymnasium's vector environments give them. A numeric array is both.
"""

import copy
from collections import deque
from collections.abc import Mapping
from itertools import chain, repeat
from numbers import Number
from typing import Any

import numpy as np

from gearstick.core import SpaceError

_IMMUTABLE = frozenset({float, int, bool, str, type(None), *np.sctypeDict.values()})


class RowError(SpaceError):
    """One agent's value is wrong. Whoever made the batch knows which agent that row is."""

    def __init__(self, message: str, row: int | np.integer = 0) -> None:
        super().__init__(message)
        self.row = int(row)

    def at(self, row: int | np.integer) -> "RowError":
        """This error, for the same agent's row in a larger batch."""
        return RowError(str(self), row)


def all_true(flags: np.ndarray) -> bool:
    """`flags.all()` for a bool array, in a tenth of the time on the small arrays of a tick."""
    return 0 not in flags.tobytes()


def is_rows(batch: Any) -> bool:
    return isinstance(batch, list) or (isinstance(batch, np.ndarray) and batch.dtype.hasobject)


def has_gaps(batch: Any) -> bool:
    """Whether some agent, or every one, has no value."""
    return batch is None or (is_rows(batch) and any(row is None for row in batch))


def numeric(value: Any) -> np.ndarray | None:
    """`value` as one regular array of numbers, if it is that. It may share its memory with `value`."""
    try:
        array = np.asarray(value)
    except ValueError:  # Its rows differ in length.
        return None
    except (TypeError, RuntimeError):  # A tensor that has a gradient, lies on a GPU or holds bfloat16.
        return _from_objects(value)
    if array.dtype.kind in "biuf":
        return array
    return _from_objects(array) if array.dtype == object else None


def _from_objects(value: Any) -> np.ndarray | None:
    try:
        return np.asarray(_nested_numbers(value))
    except (ValueError, TypeError, ArithmeticError):
        return None


def _nested_numbers(value: Any) -> Any:
    """Lists of Python's own numbers. Raises TypeError at anything else, such as None or text."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | deque):
        return [_nested_numbers(item) for item in value]
    if not isinstance(value, Number):
        raise TypeError
    # Decimals, fractions and huge integers have no dtype of their own.
    return value if isinstance(value, int) and abs(value) < 2**63 else float(value)  # type: ignore[arg-type]


def column(batch: Any, key: Any) -> Any:
    """The batch under `key`, with None for the agents that lack it; None if all of them do."""
    if batch is None:
        return None
    if type(batch) is not dict and is_rows(batch):
        for row in batch:
            if row and row.get(key) is not None:
                return [row.get(key) if row else None for row in batch]
        return None
    values = batch.get(key)
    # Gymnasium fills the gaps in an array with zeros, and flags the real entries.
    present = batch.get(f"_{key}") if isinstance(values, np.ndarray) else None
    if present is None or np.count_nonzero(present) == present.size:
        return values
    return [row if flag else None for row, flag in zip(values, present, strict=True)]


def take(batch: Any, index: np.ndarray) -> Any:
    """The batch of the agents at `index`."""
    if batch is None:
        return None
    if type(batch) is np.ndarray and batch.ndim:
        return batch.take(index, 0)
    if isinstance(batch, Mapping):
        return {key: take(values, index) for key, values in batch.items()}
    if isinstance(batch, tuple):
        return tuple(take(values, index) for values in batch)
    if isinstance(batch, list):
        return [batch[i] for i in index]
    return np.asarray(batch)[index] if np.ndim(batch) else batch  # One number may stand for every agent.


def check_count(batch: Any, count: int, name: str) -> None:
    """Refuse a batch that `take` would misread."""
    if batch is None:
        return
    if isinstance(batch, Mapping | tuple):
        for values in batch.values() if isinstance(batch, Mapping) else batch:
            check_count(values, count, name)
    elif (isinstance(batch, list) or np.ndim(batch)) and len(batch) != count:
        raise RowError(f"The {name} {describe(batch)}, but there are {count} copies.")


def to_rows(batch: Any, count: int) -> list[Any]:
    if batch is None:
        return [None] * count
    if isinstance(batch, Mapping):
        flags = {f"_{key}" for key in batch}
        parts = {key: to_rows(column(batch, key), count) for key in batch if key not in flags}
        return [{key: rows[i] for key, rows in parts.items()} for i in range(count)]
    if isinstance(batch, tuple):
        return list(zip(*(to_rows(values, count) for values in batch), strict=True))
    return list(batch) if isinstance(batch, list) or np.ndim(batch) else [batch] * count


def to_columns(rows: Any) -> Any:
    """Rows of one form as a numeric array or as columns, which are quicker to read. None if forms differ."""
    if all(map(isinstance, rows, repeat(dict))):
        keys = dict.fromkeys(chain.from_iterable(rows))
        return {key: [row.get(key) for row in rows] for key in keys}
    array = numeric(rows)
    if array is None and all(isinstance(row, tuple | list) and len(row) == len(rows[0]) for row in rows):
        return tuple(map(list, zip(*rows, strict=True)))
    return array


def snapshot(value: Any) -> Any:
    """A copy that outlives the environment's reuse of its buffers, with NumPy's arrays for those of other libraries."""
    kind = type(value)
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    if kind in _IMMUTABLE or (kind is tuple and _IMMUTABLE.issuperset(map(type, value))):
        return value
    if kind is dict or isinstance(value, Mapping):
        return {key: snapshot(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [snapshot(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if kind is np.ndarray:
        return snapshot(value.tolist())
    if hasattr(value, "keys"):  # The labels of a pandas table may name the parts of a Dict.
        return copy.deepcopy(value)
    array = numeric(value)
    return value if array is None else array.copy()


def describe(value: Any) -> str:
    """What a value looks like, for an error message."""
    array = numeric(value)
    if array is not None:
        return f"has shape {array.shape}"
    if isinstance(value, Mapping):
        return f"has the keys {list(value)}"
    if isinstance(value, tuple | list):
        return f"is a sequence of {len(value)}"
    return "is None" if value is None else f"is a {type(value).__name__}"


def leaf_array(batch: Any, count: int, shape: tuple[int, ...], name: str) -> np.ndarray:
    """The values of one leaf as (count, *shape). Axes of length 1 may be missing or extra."""
    array = numeric(batch)
    if array is not None and array.shape == (count, *shape):
        return array
    if array is not None and array.shape[:1] == (count,) and _squeezed(array.shape[1:]) == _squeezed(shape):
        return array.reshape(count, *shape)
    if not is_rows(batch) or len(batch) != count:
        raise RowError(f"The batch of {name} {describe(batch)}, but should have shape {(count, *shape)}.")
    rows = []
    for i, value in enumerate(batch):
        row = numeric(value)
        if row is None or _squeezed(row.shape) != _squeezed(shape):
            raise RowError(f"{name} {describe(value)}, but should be numbers of shape {shape}.", i)
        rows.append(row.reshape(shape))
    return np.array(rows).reshape(count, *shape)


def part_of(batch: Any, key: Any, name: str) -> Any:
    """The batch of a part that every agent must have."""
    values, whole = [], batch
    try:
        if not is_rows(batch):
            return batch[:, key] if isinstance(batch, np.ndarray) else batch[key]
        for whole in batch:
            values.append(whole[key])
    except (LookupError, TypeError):
        raise RowError(f"{name} {describe(whole)}, but its space has a part {key!r}.", len(values)) from None
    return values


def whole_values(batch: Any, count: int, name: str) -> Any:
    """The rows of a leaf that has no shape. Gymnasium batches them as a tuple."""
    if not (isinstance(batch, list | tuple) or np.ndim(batch)) or len(batch) != count:
        raise RowError(f"The batch of {name} {describe(batch)}, but should have a value for each of {count} copies.")
    return batch


def split_arms(batch: Any, count: int, arms: int, name: str) -> tuple[np.ndarray, dict[int, tuple]]:
    """A batch of OneOf values as their indices, and for each arm in use its (positions, values)."""
    rows = list(batch)  # Gymnasium batches a OneOf as a tuple of whole values.
    index = leaf_array(part_of(rows, 0, name), count, (), f"{name}.index")
    wrong = ~np.isin(index, np.arange(arms))
    if wrong.any():
        raise RowError(f"{name} chooses arm {index[wrong][0]}, but has only {arms}.", wrong.argmax())
    index, values = index.astype(np.int64), part_of(rows, 1, name)
    positions = {int(arm): np.flatnonzero(index == arm) for arm in np.unique(index)}
    return index, {arm: (at, take(values, at)) for arm, at in positions.items()}


@np.errstate(over="ignore")
def to_float32(array: np.ndarray) -> np.ndarray:
    """A copy. What is too large becomes infinite, for `check_finite` to report."""
    return array.astype(np.float32)


def check_finite(array: np.ndarray, name: str) -> None:
    finite = np.isfinite(array)
    if not all_true(finite):
        at = tuple(np.argwhere(~finite)[0].tolist())
        element = f"{name}{list(at[1:])}" if array[0].size > 1 else name
        raise RowError(f"{element} is {array[at]}. It must be finite, and within float32's range.", at[0])


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [side for side in shape if side != 1]
