"""An action as parts that are decided in turn, each of them cut into cells.

A branch has a cell for each choice, and a continuous value a grid. So one rule of exploration serves both, and the
density of an action is the product of those of its parts. Axes: B rows, K cells of one part.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from gearstick.compiler.context import Batch
from gearstick.core import NO_OWNER, ActionLayout, SpaceError

GRID = 128
MAX_PARTS = 32


class Choices:
    """A branch. Its value (B, 1) is its cell."""

    def __init__(self, layout: ActionLayout, column: int) -> None:
        branch, start = layout.branches[column], int(layout.starts[column])
        self.owner, self.cells = branch.owner, branch.size
        self.feature_size = self.limits_size = branch.size
        self._column, self._mask = slice(column, column + 1), slice(start, start + branch.size)

    def taken(self, batch: Batch) -> Tensor:
        return batch["discrete"][:, self._column]

    def widths(self, batch: Batch) -> Tensor:
        """(B, K): 1 for a legal choice."""
        return batch["mask"][:, self._mask].float()

    def cell_of(self, value: Tensor) -> Tensor:
        return value

    def point_in(self, cell: Tensor, batch: Batch, fraction: Tensor | None = None) -> Tensor:
        return cell

    def features(self, value: Tensor) -> Tensor:
        return (value == torch.arange(self.cells)).float()

    def limits(self, batch: Batch) -> Tensor:
        """What is forbidden, as features that are 0 where nothing is."""
        return 1 - self.widths(batch)


class Interval:
    """A continuous value (B, 1). A whole number n stands for [n, n + 1), so that its density is its probability."""

    feature_size, limits_size = 1, 2

    def __init__(self, layout: ActionLayout, column: int) -> None:
        dimension = layout.dimensions[column]
        if not np.isfinite([dimension.low, dimension.high]).all():
            raise SpaceError(f"{dimension.name} has no bound, but a bandit tries the whole range. Give its Box both.")
        self.owner, self.integer, self._column = dimension.owner, dimension.integer, slice(column, column + 1)
        self.low, self.span = dimension.low, dimension.high - dimension.low or 1.0
        top = dimension.high + self.integer
        self.cells = min(GRID, int(top - self.low)) if self.integer else GRID
        edges = np.linspace(self.low, top, self.cells + 1)
        points = np.linspace(self.low, dimension.high, self.cells)  # One lies in each cell, and two at the very ends.
        if self.integer:
            edges = edges.round()
            points = points.round().clip(edges[:-1], edges[1:] - 1)
        self._left, self._right, self.points = (
            torch.tensor(values, dtype=torch.float32) for values in (edges[:-1], edges[1:], points)
        )

    def taken(self, batch: Batch) -> Tensor:
        return batch["scaled"][:, self._column]

    def unit(self, value: Tensor) -> Tensor:
        """From 0 at the Box's low end to 1 at its high one."""
        return (value - self.low) / self.span

    def bounds(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return batch["low"][:, self._column], batch["high"][:, self._column]

    def widths(self, batch: Batch) -> Tensor:
        """(B, K): how much of each cell is legal. Bounds that meet leave one value, which counts as a choice."""
        low, high = self.bounds(batch)
        top = high + float(self.integer)
        widths = (torch.minimum(self._right, top) - torch.maximum(self._left, low)).clamp(min=0)
        return torch.where(low < top, widths, (self.cell_of(low) == torch.arange(self.cells)).float())

    def cell_of(self, value: Tensor) -> Tensor:
        return ((value >= self._left).float().sum(-1, keepdim=True) - 1).clamp(min=0).long()

    def point_in(self, cell: Tensor, batch: Batch, fraction: Tensor | None = None) -> Tensor:
        """The cell's own point, or else the value that lies this `fraction` of the way through its legal part."""
        low, high = self.bounds(batch)
        if fraction is None:
            return self.points[cell].clamp(low, high)
        left = torch.maximum(self._left[cell], low)
        right = torch.minimum(self._right[cell], high + float(self.integer))
        value = left + fraction * (right - left)
        return (torch.minimum(value.floor(), right - 1) if self.integer else value).clamp(low, high)

    def features(self, value: Tensor) -> Tensor:
        return 4 * self.unit(value) - 2

    def limits(self, batch: Batch) -> Tensor:
        low, high = self.bounds(batch)
        return 4 * torch.cat([self.unit(low), 1 - self.unit(high)], -1)


Part = Choices | Interval


def parts_of(layout: ActionLayout) -> list[Part]:
    """The branches come first, so an owner is decided before what it owns."""
    branches, dimensions = len(layout.branches), len(layout.dimensions)
    if branches + dimensions > MAX_PARTS:
        raise SpaceError(
            f"The action has {branches + dimensions:,} choices and values, and a bandit takes up to {MAX_PARTS}. "
            "Use gs.train, with episodes of one step."
        )
    return [*(Choices(layout, i) for i in range(branches)), *(Interval(layout, i) for i in range(dimensions))]


def known_sizes(parts: Sequence[Part]) -> list[int]:
    """For each part, the width of `Turns.known`."""
    return [
        sum(part.feature_size for part in parts[:i]) + sum(part.limits_size for part in parts[i + 1 :])
        for i in range(len(parts))
    ]


class Turns:
    """One pass through the parts. Iterate over it, and `take` a value for each."""

    def __init__(self, parts: Sequence[Part], layout: ActionLayout, batch: Batch) -> None:
        self._parts, self._layout, self._batch = parts, layout, batch
        self._values: list[Tensor] = []
        self._features: list[Tensor] = []
        self.in_force: list[Tensor] = []  # (B, 1) each: 0 where the part belongs to an arm that was not chosen

    def __iter__(self) -> Iterator[tuple[int, Part]]:
        for index, part in enumerate(self._parts):
            self.in_force.append(self._is_chosen(part.owner))
            yield index, part

    def take(self, value: Tensor) -> None:
        self._features.append(self._parts[len(self._values)].features(value) * self.in_force[-1])
        self._values.append(value)

    def known(self) -> list[Tensor]:
        """What the present part depends on, beside the context: the parts before it, and the limits of those after."""
        later = self._parts[len(self._values) + 1 :]
        return [*self._features, *(part.limits(self._batch) for part in later)]

    def action(self) -> dict[str, Tensor]:
        branches = len(self._layout.branches)
        halves = {"discrete": self._values[:branches], "scaled": self._values[branches:]}
        return {name: torch.cat(values, -1) for name, values in halves.items() if values}

    def _is_chosen(self, owner: int) -> Tensor:
        if owner == NO_OWNER:
            return torch.ones(1, 1)
        branch = int(self._layout.branch_of_choice[owner])
        choice = owner - int(self._layout.starts[branch])
        return self.in_force[branch] * (self._values[branch] == choice).float()
