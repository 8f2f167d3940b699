"""What masks and bounds share: both are shaped like the action space, and both may leave parts out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from gearstick.spaces.actions import ActionCodec, ActionPart
from gearstick.spaces.batches import RowError, column, describe, is_rows, numeric, to_columns

ABOUT_ROWS = ", as it has a leading axis for each part that it comes after"


class PartReader(ABC):
    """Walks a batch of masks or bounds beside the action space, and writes them into `out`, one row per agent."""

    subject: str  # what an error message calls the report

    def __init__(self, actions: ActionCodec) -> None:
        self._root, self._layout = actions.root, actions.layout

    @abstractmethod
    def _width(self, part: ActionPart) -> int:
        """How many columns of `out` the part has."""

    @abstractmethod
    def _read_whole(self, part: ActionPart, batch: Any, out: np.ndarray) -> bool:
        """Read an array or columns without descending. False if the batch is not of such a form."""

    @abstractmethod
    def _expected(self, part: ActionPart) -> str:
        """The forms that would do, for an error message."""

    def _read(self, part: ActionPart, batch: Any, out: np.ndarray) -> None:
        given, as_rows = batch, is_rows(batch)
        if batch is None or (as_rows and all(row is None for row in batch)):
            return
        if as_rows and len(batch) == len(out):
            batch = to_columns(batch)
            if batch is None and len(out) > 1:
                self._read_each(part, given, out)
                return
        elif not isinstance(batch, Mapping | tuple):
            batch = numeric(batch)
            if batch is None or batch.shape[:1] != (len(out),):
                raise RowError(f"The {self.subject} {describe(given)}, but there are {len(out)} copies.")
        if batch is not None and self._read_whole(part, batch, out):
            return
        parts = self._split(part, batch)
        if parts is None:
            example = given if isinstance(given, Mapping | tuple) else given[0]
            raise RowError(
                f"The {self.subject} for {part.name} {describe(example)}, but should be {self._expected(part)}."
            )
        for child, values in parts:
            self._read(child, values, out)

    def _read_each(self, part: ActionPart, rows: Any, out: np.ndarray) -> None:
        for i, row in enumerate(rows):
            try:
                self._read(part, [row], out[i : i + 1])
            except RowError as error:
                raise error.at(i) from None

    def _split(self, part: ActionPart, batch: Any) -> list[tuple[ActionPart, Any]] | None:
        """Each child with its own batch. Children that cannot be restricted may be left out."""
        if not part.children:
            return None
        if isinstance(batch, Mapping):
            parts = part.children | {"index": part.index} if part.index else part.children
            others = batch.keys() - parts.keys()
            if others and not others <= {f"_{key}" for key in parts}:
                return None
            return [(child, column(batch, key)) for key, child in parts.items() if key in batch]
        if isinstance(batch, np.ndarray) and batch.ndim > 2:
            batch = tuple(batch.swapaxes(0, 1))
        if not isinstance(batch, tuple):
            return None
        children = list(part.children.values())
        restricted = [child for child in children if self._width(child)]
        if len(batch) == len(restricted):
            children = restricted
        return list(zip(children, batch, strict=False)) if len(batch) <= len(children) else None
