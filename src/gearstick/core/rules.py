"""What an action's rules imply: the order in which its parts are chosen, and the choices that lead to a dead end.

A part that comes after others has a *table* in place of its mask or bounds: one row for each combination of its
parents' choices. Tables lie in the flat mask and the flat bounds, row by row, where the part's own columns would be.

The same code checks an environment's reports in NumPy and runs inside the policy in PyTorch. `xp` is either module.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from gearstick.core.actions import NO_OWNER, ActionLayout, Rule

Array = Any

# Ten caps of 0.1 must reach a sum of 1, though float32 rounds them.
_ROUNDING = 1e-6
# Keeping picks with different masks apart takes a table with a row for each subset of them.
FEW_PICKS, MOST_SUBSET_ENTRIES = 5, 32_768


@dataclass(eq=False)
class Part:
    """A leaf of the action. Other parts are referred to by their branch, as each parent has just one."""

    rule: Rule
    sizes: tuple[int, ...]  # of its branches; empty for a Box
    owner: int
    branches: slice
    choices: slice
    dimensions: slice
    table: slice  # its columns in the flat mask or, for a Box, in the flat bounds
    rows: tuple[int, ...]  # the sizes of the parents in `rule.after`
    given: tuple[int, ...] = ()  # the branches on which its legal values depend, in the order of choosing
    ancestors: tuple[int, ...] = ()  # those, the ones on which they depend, and so on

    @property
    def width(self) -> int:
        """The columns of one row of its table."""
        return sum(self.sizes) or self.dimensions.stop - self.dimensions.start

    @property
    def picks_may_differ(self) -> bool:
        """Whether the elements of a distinct part may have different masks."""
        entries = 2 ** len(self.sizes) * self.sizes[0] * math.prod(self.rows)
        return len(self.sizes) <= FEW_PICKS or entries <= MOST_SUBSET_ENTRIES


class Outlook(NamedTuple):
    """For each part, with one axis for each branch that it is `given`. An axis that makes no difference is 1 long."""

    masks: dict[Part, Array]  # (..., *given, choices), without the choices that lead to a dead end
    possible: dict[Part, Array]  # (..., *given): whether the part has a legal value


class Rules:
    """`parts` are in the order of choosing: a OneOf's arm before the parts in it, and parents before their children."""

    def __init__(self, layout: ActionLayout) -> None:
        self.layout = layout
        self.in_space_order = _parts_of(layout)
        self._of_branch = {part.branches.start: part for part in self.in_space_order if part.sizes}
        self.parts = sorted(self.in_space_order, key=lambda part: (self._depth(part), self._generation(part)))
        self._spans: dict[Part, tuple[int, ...]] = {}
        for part in reversed(self.parts):
            self._link(part)
        for part in self.parts:
            further = [branch for parent in part.given for branch in self._of_branch[parent].ancestors]
            part.ancestors = self._in_order([*part.given, *further])

    def _link(self, part: Part) -> None:
        """Whether `part` is possible depends on a span of branches. The last of them must avoid the dead ends.

        To do so that one depends on the others, so two parents of a child may come to depend on each other.
        """
        span = part.given = self._in_order([*part.given, *part.rule.after])
        if self.hangs_on_its_arm(part):
            span = self._in_order([*span, self._index_of(part)])
        self._spans[part] = span
        if span:
            self._of_branch[span[-1]].given += span[:-1]

    def look_ahead(self, xp: Any, mask: Array, low: Array | None, high: Array | None) -> Outlook:
        """From the last part to the first, take away each choice that would leave a later part nothing legal.

        mask: (..., mask_size). low, high: (..., bounds_size), or None for the widest.
        """
        masks = {part: self._table(part, mask) for part in self.parts if part.sizes}
        possible = {}
        for part in reversed(self.parts):
            if part.sizes:
                possible[part] = _can_choose(xp, part, masks[part])
            elif low is not None:
                possible[part] = _can_fill(part, self._table(part, low), self._table(part, high))
            else:
                continue
            if not (span := self._spans[part]):
                continue
            fine = _with_axes(possible[part], part.given, span)
            if self.hangs_on_its_arm(part):
                index = self._index_of(part)
                arms = xp.arange(self.layout.branches[index].size, device=mask.device)
                fine = fine | _with_axes(arms != part.owner - int(self.layout.starts[index]), (index,), span)
            last, fine = self.pass_up(part, fine)
            masks[last] = masks[last] & fine
        return Outlook(masks, possible)

    def pass_up(self, part: Part, values: Array) -> tuple[Part, Array]:
        """The last branch of the part's span, and `values` (..., *span) with the axes of that one's table."""
        span = self._spans[part]
        last = self._of_branch[span[-1]]
        return last, _with_axes(values, span, (*last.given, span[-1]))

    def is_root(self, part: Part) -> bool:
        """Whether no choice can get round it, so that it must be possible."""
        return not self._spans[part]

    def root_of(self, part: Part) -> Part:
        """The part whose choices, in the end, avoid this one's dead ends."""
        return part if self.is_root(part) else self.root_of(self._of_branch[self._spans[part][-1]])

    def bounds_columns(self, xp: Any, discrete: Array) -> Array:
        """(..., C): the columns of the flat bounds that hold after the choices `discrete` (..., D)."""
        boxes = [part for part in self.in_space_order if not part.sizes]
        return xp.concatenate([self._columns(xp, part, discrete) for part in boxes], -1)

    def mask_columns(self, xp: Any, discrete: Array) -> Array:
        """(..., N): likewise for the flat mask."""
        return xp.concatenate([self._columns(xp, part, discrete) for part in self.in_space_order if part.sizes], -1)

    def bounds_after(self, discrete: np.ndarray, *sides: np.ndarray) -> list[np.ndarray]:
        """Each of the flat bounds `sides` (B, bounds_size) as the (B, C) that hold after these choices."""
        if self.layout.bounds_size == len(self.layout.dimensions):
            return list(sides)
        columns = self.bounds_columns(np, discrete)
        return [np.take_along_axis(side, columns, 1) for side in sides]

    def _columns(self, xp: Any, part: Part, discrete: Array) -> Array:
        row = xp.zeros((*discrete.shape[:-1], 1), dtype=discrete.dtype, device=discrete.device)
        for parent, size in zip(part.rule.after, part.rows, strict=True):
            row = row * size + discrete[..., parent : parent + 1]
        return row * part.width + xp.arange(part.table.start, part.table.start + part.width, device=discrete.device)

    def _table(self, part: Part, flat: Array) -> Array:
        """(..., *given, width), out of a flat mask or one side of the flat bounds."""
        table, axes = flat[..., part.table].reshape(*flat.shape[:-1], *part.rows, part.width), list(part.rule.after)
        first = flat.ndim - 1
        for place, parent in enumerate(self._in_order(axes)):
            if (found := axes.index(parent)) != place:
                table = table.swapaxes(first + place, first + found)
                axes[place], axes[found] = axes[found], axes[place]
        return _with_axes(table, (*axes, None), (*part.given, None))

    def hangs_on_its_arm(self, part: Part) -> bool:
        """Whether it is in an arm that holds none of its parents. Then not choosing the arm is a way out."""
        return part.owner != NO_OWNER and all(self._of_branch[parent].owner != part.owner for parent in part.given)

    def _index_of(self, part: Part) -> int:
        """The branch that chooses the arm in which `part` is."""
        return int(self.layout.branch_of_choice[part.owner])

    def _depth(self, part: Part) -> int:
        return 0 if part.owner == NO_OWNER else 1 + self._depth(self._of_branch[self._index_of(part)])

    def _generation(self, part: Part) -> int:
        generation, parents = 0, set(part.rule.after)
        while parents and generation <= len(self.in_space_order):  # A damaged checkpoint could hold a cycle.
            generation += 1
            parents = {branch for parent in parents for branch in self._of_branch[parent].rule.after}
        return generation

    def _in_order(self, branches: Sequence[int]) -> tuple[int, ...]:
        return tuple(sorted(set(branches), key=lambda branch: self.parts.index(self._of_branch[branch])))


def subset_unions(xp: Any, mask: Array) -> tuple[Array, Array]:
    """For each subset of some picks: the values that any of them allows (..., 2^picks, values), and its size.

    mask: (..., picks, values). The subsets of the last m picks come first, for every m.
    """
    unions, sizes = xp.zeros_like(mask[..., :1, :]), xp.zeros(1, dtype=xp.float32, device=mask.device)
    for pick in reversed(range(mask.shape[-2])):
        unions = xp.concatenate([unions, unions | mask[..., pick : pick + 1, :]], -2)
        sizes = xp.concatenate([sizes, sizes + 1])
    return unions, sizes


def _can_choose(xp: Any, part: Part, mask: Array) -> Array:
    """(...): whether `mask` (..., choices) leaves a discrete part a value that keeps its rule."""
    if part.rule.distinct:
        picks = mask.reshape(*mask.shape[:-1], len(part.sizes), part.sizes[0])
        if not part.picks_may_differ:
            return picks[..., 0, :].sum(-1) >= len(part.sizes)
        # Hall's theorem: the picks can differ if every subset of them allows as many values as it has members.
        unions, sizes = subset_unions(xp, picks)
        return (unions.sum(-1, dtype=xp.float32) >= sizes).all(-1)
    checks, start = [], 0
    for size, run in groupby(part.sizes):
        count = len(list(run))
        checks.append(mask[..., start : start + count * size].reshape(*mask.shape[:-1], count, size).any(-1).all(-1))
        start += count * size
    if part.rule.count:
        (least, most), bits = part.rule.count, mask.reshape(*mask.shape[:-1], len(part.sizes), 2)
        checks += [bits[..., 1].sum(-1) >= least, (~bits[..., 0]).sum(-1) <= most]
    possible, *others = checks
    for check in others:
        possible = possible & check
    return possible


def _can_fill(part: Part, low: Array, high: Array) -> Array:
    """(...): whether the bounds (..., values) leave a Box a value that keeps its rule."""
    possible = (low <= high).all(-1)
    return possible & can_add_up(low, high, *part.rule.sum) if part.rule.sum else possible


def can_add_up(low: Array, high: Array, least: float, most: float) -> Array:
    return ((low - _ROUNDING * abs(low)).sum(-1) <= most) & ((high + _ROUNDING * abs(high)).sum(-1) >= least)


def _with_axes(array: Array, axes: Sequence[int | None], wanted: Sequence[int | None]) -> Array:
    """`array` ends in `axes`. The result ends in the `wanted` ones, which hold those in the same order."""
    if len(axes) == len(wanted):
        return array
    first = array.ndim - len(axes)
    sizes = dict(zip(axes, array.shape[first:], strict=True))
    return array.reshape((*array.shape[:first], *(sizes.get(axis, 1) for axis in wanted)))


def _parts_of(layout: ActionLayout) -> list[Part]:
    parts, branch, choice, dimension = [], 0, 0, 0
    mask_column = bounds_column = 0
    for rule in layout.rules:
        sizes = layout.spec.discrete_branches[branch : branch + rule.branches]
        rows = tuple(layout.branches[parent].size for parent in rule.after)
        if sizes:
            owner, table = layout.branches[branch].owner, _next(mask_column, math.prod(rows) * sum(sizes))
            mask_column = table.stop
        else:
            owner, table = layout.dimensions[dimension].owner, _next(bounds_column, math.prod(rows) * rule.dimensions)
            bounds_column = table.stop
        columns = _next(branch, rule.branches), _next(choice, sum(sizes)), _next(dimension, rule.dimensions)
        parts.append(Part(rule, sizes, owner, *columns, table, rows))
        branch, choice, dimension = (each.stop for each in columns)
    return parts


def _next(start: int, count: int) -> slice:
    return slice(start, start + count)
