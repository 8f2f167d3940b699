"""State-dependent bounds, as flat arrays that lie inside the action space."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from gearstick.spaces.actions import ActionCodec, ActionPart, Bounds, RepeatedBounds, round_inward
from gearstick.spaces.batches import RowError, all_true, is_rows, numeric
from gearstick.spaces.by_part import ABOUT_ROWS, PartReader
from gearstick.spaces.structure import open_bounds

BOUNDS_KEY = "action_bounds"
EMPTY = (1.0, 0.0)
_OPEN = (-np.inf, np.inf)


class BoundsReader(PartReader):
    subject = "action_bounds entry"

    def __init__(self, actions: ActionCodec) -> None:
        super().__init__(actions)
        low, high = np.empty((2, self._layout.bounds_size))
        self._columns: dict[np.dtype, list[int]] = {}  # of the Boxes of each dtype
        for leaf in actions.leaves:
            if isinstance(leaf.space, Box):
                low[leaf.bounds], high[leaf.bounds] = np.tile(open_bounds(leaf.space), math.prod(leaf.rows))
                columns = range(leaf.bounds.start, leaf.bounds.stop)
                self._columns.setdefault(np.dtype(leaf.space.dtype), []).extend(columns)
        self._box = RepeatedBounds(low, high)  # the layout's bounds, in full precision
        self._open = np.array(_OPEN).repeat(len(low)).reshape(2, 1, len(low))

    def parse(self, batch: Any, count: int) -> Bounds:
        """(count, bounds_size) float64, just as reported, and infinite where nothing was."""
        sides = self._open.repeat(count, 1)
        self._read(self._root, batch, sides.swapaxes(0, 1))
        return Bounds(sides[0], sides[1])

    def read(self, batch: Any, count: int, mask: np.ndarray | None, *, final: bool) -> Bounds:
        """Inside the Box, and values of its dtype. Only a part that can count needs a range that is not empty.

        Under rules an empty range need not be a fault. It reads as `EMPTY`, and is left to `check_possible`.
        """
        reported = self.parse(batch, count)
        inside, empty = self.narrow(reported)
        if all_true(~empty):
            return inside
        if self._layout.rules:
            return Bounds(np.where(empty, EMPTY[0], inside.low), np.where(empty, EMPTY[1], inside.high))
        if not final:
            self._refuse(empty if mask is None else empty & self._layout.can_count(mask)[1], reported)
        box = self._box.rows(count)
        return Bounds(np.where(empty, box.low, inside.low), np.where(empty, box.high, inside.high))

    def narrow(self, reported: Bounds) -> tuple[Bounds, np.ndarray]:
        """The values of each Box that `reported` allows, and where there are none."""
        box = self._box.rows(len(reported.low))
        low, high = np.maximum(reported.low, box.low), np.minimum(reported.high, box.high)
        if len(self._columns) == 1:
            inside = _values_of(Bounds(low, high), *self._columns)
        else:
            inside = Bounds(*np.empty((2, *low.shape)))
            for dtype, at in self._columns.items():
                inside.low[:, at], inside.high[:, at] = _values_of(Bounds(low[:, at], high[:, at]), dtype)
        if all_true(inside.low < inside.high):
            return inside, np.zeros(low.shape, bool)
        empty = ~(reported.low <= reported.high) | (low == np.inf) | (high == -np.inf) | (inside.low > inside.high)
        for dtype, at in self._columns.items():
            if dtype.kind == "f":
                # Compared in the Box's own precision, so that 0.7 touches a float32 bound of 0.7.
                with np.errstate(over="ignore"):
                    empty[:, at] |= low[:, at].astype(dtype) > high[:, at].astype(dtype)
        return inside, empty

    def for_policy(self, bounds: Bounds) -> Bounds:
        """What `read` gave, in float32 and inside the layout's own bounds."""
        if bounds.low.dtype == np.float32:
            return bounds
        rounded = round_inward(bounds, np.dtype(np.float32))
        low, high = self._layout.widest
        inside = Bounds(*(np.minimum(np.maximum(side, low), high) for side in rounded))
        if not self._layout.rules:
            return inside
        empty = bounds.low > bounds.high
        return Bounds(np.where(empty, EMPTY[0], inside.low), np.where(empty, EMPTY[1], inside.high))

    def _refuse(self, empty: np.ndarray, reported: Bounds) -> None:
        if empty.any():
            row, at = np.argwhere(empty)[0]
            low, high, part = reported.low[row, at], reported.high[row, at], self._layout.dimensions[at]
            cause = f"no {'integer' if part.integer else 'value'} of its Box [{part.low:g}, {part.high:g}] fits"
            if not low <= high:
                cause = "low > high" if low > high else "NaN is no bound"
            raise RowError(
                f"The action_bounds for {part.name} are ({low:g}, {high:g}): {cause}. Leave at least one value.",
                row,
            )

    def _width(self, part: ActionPart) -> int:
        return part.bounds.stop - part.bounds.start

    def _read_whole(self, part: ActionPart, batch: Any, out: np.ndarray) -> bool:
        if isinstance(batch, np.ndarray) and batch.ndim > 1 and batch.shape[1] == 2:
            batch = batch[:, 0], batch[:, 1]
        if not (isinstance(part.space, Box) and isinstance(batch, tuple) and len(batch) == 2):
            return False
        for side, default in enumerate(_OPEN):
            values = _one_side(batch[side], default, len(out), part)
            if values is None:
                return False
            out[:, side, part.bounds] = values
        return True

    def _expected(self, part: ActionPart) -> str:
        if isinstance(part.space, Box):
            return f"(low, high), each a number or of shape {(*part.rows, *part.shape)}" + (
                ABOUT_ROWS if part.rows else ""
            )
        if part.children:
            return f"one entry for each of the parts {list(part.children)}, with (low, high) at a Box"
        return f"None, since {part.space} is no Box"


def _values_of(bounds: Bounds, dtype: np.dtype) -> Bounds:
    """The widest range of `dtype` inside `bounds`."""
    return round_inward(bounds, dtype) if dtype.kind == "f" else Bounds(np.ceil(bounds.low), np.floor(bounds.high))


def _one_side(given: Any, default: float, count: int, part: ActionPart) -> np.ndarray | None:
    """The lows or the highs of one Box, as something that broadcasts to (count, size)."""
    values, shape = numeric(default if given is None else given), part.rows + part.shape
    if values is None and is_rows(given) and len(given) == count:
        if count == 1 and given[0] is not None:
            return None
        rows = [_one_side(None if row is None else [row], default, 1, part) for row in given]
        found = [np.broadcast_to(row, (1, math.prod(shape))) for row in rows if row is not None]
        return np.concatenate(found) if len(found) == count else None
    if values is None or values.ndim == 0:
        return values
    if len(values) != count:
        return None
    if part.rows and values.size > count:
        leading, rest = values.shape[1 : 1 + len(part.rows)], values.shape[1 + len(part.rows) :]
        if leading != part.rows:
            return None
        values = values.reshape(count, *leading, *[1] * (len(part.shape) - len(rest)), *rest)
    if values.size // count not in (1, math.prod(shape)):
        try:  # The agents' axis goes last, so that the rest broadcasts as it would for one agent.
            values = np.moveaxis(np.broadcast_to(np.moveaxis(values, 0, -1), (*shape, count)), -1, 0)
        except ValueError:
            return None
    return values.reshape(count, values.size // count)
