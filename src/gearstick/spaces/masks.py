"""Masks in any of the forms that environments use, as one flat bool array."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import MultiBinary, MultiDiscrete, Space

from gearstick.core import ActionLayout
from gearstick.spaces.actions import ActionCodec, ActionPart
from gearstick.spaces.batches import RowError, all_true
from gearstick.spaces.by_part import ABOUT_ROWS, PartReader
from gearstick.spaces.structure import subspaces

MASK_KEY = "action_mask"
FORCE_0, FORCE_1, FREE = 0, 1, 2  # Gymnasium's mask for a MultiBinary


class MaskReader(PartReader):
    subject = "action mask"

    def __init__(self, actions: ActionCodec) -> None:
        super().__init__(actions)
        nested = [leaf for leaf in actions.leaves if isinstance(leaf.space, MultiDiscrete) and not leaf.rows]
        self._rows = {leaf: _as_rows(leaf) for leaf in nested}
        self._distinct = {rule.name for rule in self._layout.rules if rule.distinct}
        self._with_tables = {part for part in self._root.walk() if any(leaf.rows for leaf in part.leaves())}

    def parse(self, batch: Any, count: int) -> np.ndarray:
        """(count, mask_size) bool, just as reported."""
        mask = np.ones((count, self._layout.mask_size), bool)
        self._read(self._root, batch, mask)
        return mask

    def read(self, batch: Any, count: int, *, final: bool) -> np.ndarray:
        """As `parse`, but with a legal choice in every branch. A branch with none is refused if it can count.

        Under rules an empty branch need not be a fault, so the mask is left to `check_possible`.
        """
        mask = self.parse(batch, count)
        if not mask.size or self._layout.rules:
            return mask
        has_choice = np.logical_or.reduceat(mask, self._layout.starts, axis=1)
        if all_true(has_choice):
            return mask
        if not final:
            stuck = ~has_choice & self._layout.can_count(mask)[0]
            if stuck.any():
                row, branch = np.argwhere(stuck)[0]
                raise RowError(
                    f"The action mask leaves nothing legal for {self._layout.branches[branch].name}. "
                    "Allow at least one choice, or end the episode.",
                    row,
                )
        return mask | ~has_choice[:, self._layout.branch_of_choice]

    def _width(self, part: ActionPart) -> int:
        return part.mask.stop - part.mask.start

    def _read_whole(self, part: ActionPart, batch: Any, out: np.ndarray) -> bool:
        if not isinstance(batch, np.ndarray):
            return False
        flat = batch.reshape(len(out), batch[0].size)
        size, width = flat.shape[1], self._width(part)
        if part in self._with_tables:
            if part.index and batch.shape[1:] == (*part.index.rows, len(part.children)):
                return self._read_whole(part.index, batch, out)
            # A table that is transposed, or that has no axis for a parent, must not pass for its size.
            if (batch.ndim != 2) if part.children else (batch.shape[1 : 1 + len(part.rows)] != part.rows):
                return False
        if part.name in self._distinct and size * (picks := part.branches.stop - part.branches.start) == width:
            flat = np.tile(flat.reshape(len(out), math.prod(part.rows), -1), picks).reshape(len(out), width)
            size = width
        if isinstance(part.space, MultiBinary) and 2 * size == width:
            _check_values(flat, FREE, part)
            out[:, part.mask] = np.stack([flat != FORCE_1, flat != FORCE_0], -1).reshape(len(out), width)
            return True
        one_for_each_arm = part.index and batch.shape[1:2] == (len(part.children),)
        if (
            part.index and batch.ndim == 2 and one_for_each_arm and not part.index.rows
        ):  # A mask of the arms themselves.
            part = part.index
        elif size != width or (one_for_each_arm and len(part.children) > 1):
            return False
        _check_values(flat, 1, part)
        out[:, part.mask] = flat
        return True

    def _split(self, part: ActionPart, batch: Any) -> list[tuple[ActionPart, Any]] | None:
        if part in self._rows:
            part = self._rows[part]
            if isinstance(batch, tuple) and len(batch) != len(part.children):
                return None
        return super()._split(part, batch)

    def _expected(self, part: ActionPart) -> str:
        width = self._width(part)
        if not width:
            return f"None, since {part.space} has no choices"
        forms = [f"of shape {(*part.rows, width // math.prod(part.rows))}"]
        if isinstance(part.space, MultiBinary):
            forms.append(f"of shape {(*part.rows, *part.shape)} with 0, 1 or 2 (free) for each bit")
        if part.name in self._distinct:
            forms.append(f"of shape {(*part.rows, self._layout.branches[part.branches.start].size)} for every element")
        if part.index and width != len(part.children):
            forms.append(f"of shape {(*part.index.rows, len(part.children))} for the arms")
        if part.children or part in self._rows:
            forms.append(f"one mask for each of the parts {list(self._rows.get(part, part).children)}")
        return ", or ".join(forms) + (ABOUT_ROWS if part.rows else "")


def observed_mask_space(observation_space: Space, layout: ActionLayout) -> Space | None:
    return subspaces(observation_space).get(MASK_KEY) if layout.branches else None


def _as_rows(leaf: ActionPart) -> ActionPart:
    """A MultiDiscrete as the nested tuples of its branches, which is how its mask is laid out."""

    def nest(sizes: np.ndarray, name: str, first: int) -> ActionPart:
        children, start = {}, first
        for i, row in enumerate(sizes if sizes.ndim else ()):
            children[i] = nest(row, f"{name}.{i}", start)
            start = children[i].mask.stop
        columns = slice(first, first + int(sizes.sum()))
        return ActionPart(name, leaf.path, leaf.space, leaf.branches, columns, leaf.dimensions, children)

    assert isinstance(leaf.space, MultiDiscrete)
    return nest(leaf.space.nvec, leaf.name, leaf.mask.start)


def _check_values(flat: np.ndarray, highest: int, part: ActionPart) -> None:
    if flat.dtype == bool:
        return
    allowed = flat == flat.astype(bool)
    if highest == FREE:
        allowed |= flat == FREE
    if not all_true(allowed):
        meaning = "0, 1 and 2 (free)" if highest == FREE else "1 for a legal choice and 0 for an illegal one"
        message = f"The action mask for {part.name} holds {flat[~allowed][0]}. Use only {meaning}."
        raise RowError(message, allowed.all(1).argmin())
