"""An action layout as tensors: which choices form a branch, and which parts a choice brings into force."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor, nn

from gearstick.core import NO_OWNER, ActionLayout, ActionSpec
from gearstick.core.rules import Part, Rules
from gearstick.maths.ranges import Range


class ActionStructure(nn.Module):
    """Axes: D branches, C continuous dimensions, and N choices of all branches in a row.

    A module only so that its constants follow it to a device; it has no state.
    """

    low: Tensor
    high: Tensor
    integer: Tensor
    branch_owners: Tensor
    dimension_owners: Tensor

    def __init__(self, layout: ActionLayout) -> None:
        super().__init__()
        self.layout = layout
        self.rules = Rules(layout) if layout.rules else None
        parts = self.rules.in_space_order if self.rules else []
        self.of_part = {part: ActionStructure(ActionLayout.plain(ActionSpec(0, part.sizes))) for part in parts}
        self.summed: list[Part] = [part for part in parts if part.rule.sum]
        dimensions, sizes = layout.dimensions, layout.spec.discrete_branches
        # Neighbouring branches of one size are handled together: MultiBinary(500) is a single group.
        self._groups = [(len(list(run)), size) for size, run in groupby(sizes)]
        self._has_integers = any(part.integer for part in dimensions)
        self._has_fixed_values = any(part.low == part.high for part in dimensions)
        constants = {
            "low": torch.tensor(layout.low),
            "high": torch.tensor(layout.high),
            "integer": torch.tensor([part.integer for part in dimensions], dtype=torch.bool),
            "branch_owners": self._owner_table([part.owner for part in layout.branches]),
            "dimension_owners": self._owner_table([part.owner for part in dimensions]),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    @property
    def has_shared_values(self) -> bool:
        """Whether some continuous value goes with several choices, unlike the parameters of a OneOf's arms."""
        owning_branches = (self.dimension_owners < self.layout.choice_count).sum(0)
        return bool((owning_branches < len(self.layout.branches)).any())

    def log_softmax(self, logits: Tensor) -> Tensor:
        """(..., N), normalised within each branch."""
        return _join([group.log_softmax(-1).flatten(-2) for group in self._split(logits)], logits)

    def sum(self, choices: Tensor) -> Tensor:
        """(..., N) to (..., D)."""
        return _join([group.sum(-1) for group in self._split(choices)], choices)

    def argmax(self, choices: Tensor) -> Tensor:
        """(..., N) to (..., D)."""
        return _join([group.argmax(-1) for group in self._split(choices)], choices).long()

    def one_hot(self, discrete: Tensor) -> Tensor:
        """(..., D) to (..., N)."""
        groups = [
            (choices == torch.arange(choices.shape[-1], device=discrete.device)).float().flatten(-2)
            for choices in self._repeat(discrete)
        ]
        return _join(groups, discrete).float()

    def choices_in_force(self, discrete: Tensor) -> Tensor:
        """(..., D) to (..., N): one-hot, and all zero for a branch that is not in force."""
        one_hot = self.one_hot(discrete)
        in_force = self.branches_in_force(one_hot)
        return one_hot * _join([group.flatten(-2) for group in self._repeat(in_force)], in_force)

    def branches_in_force(self, one_hot: Tensor) -> Tensor:
        """(..., D): 1 where every owner of the branch was chosen, otherwise 0."""
        return _all_chosen(one_hot, self.branch_owners)

    def dimensions_in_force(self, one_hot: Tensor, bounds: Range) -> Tensor:
        """(..., C): 1 where every owner of the value was chosen and its bounds are apart, otherwise 0."""
        in_force = _all_chosen(one_hot, self.dimension_owners)
        if self._has_fixed_values or bounds.low is not self.low:
            return in_force * (bounds.low < bounds.high).float()
        return in_force

    def bounds(self, low: Tensor | None = None, high: Tensor | None = None, discrete: Tensor | None = None) -> Range:
        """The layout's own bounds, or the narrower ones that an environment has reported.

        Where those have tables, the choices `discrete` (..., D) say which rows hold.
        """
        if (
            self.rules
            and discrete is not None
            and low is not None
            and high is not None
            and low.shape[-1] > len(self.low)
        ):
            columns = self.rules.bounds_columns(torch, discrete)
            low, high = (side.expand(*columns.shape[:-1], -1).gather(-1, columns) for side in (low, high))
        integer = self.integer if self._has_integers else None
        return Range(self.low if low is None else low, self.high if high is None else high, integer, self.layout.closed)

    def _split(self, choices: Tensor) -> list[Tensor]:
        """(..., N) as groups of (..., branches, size)."""
        pieces = choices.split([count * size for count, size in self._groups], -1) if self._groups else ()
        return [piece.unflatten(-1, group) for piece, group in zip(pieces, self._groups, strict=True)]

    def _repeat(self, branches: Tensor) -> list[Tensor]:
        """(..., D) as groups of (..., branches, size): each branch's value, for each of its choices."""
        pieces = branches.split([count for count, _ in self._groups], -1) if self._groups else ()
        return [
            piece[..., None].expand(*piece.shape, size) for piece, (_, size) in zip(pieces, self._groups, strict=True)
        ]

    def _owner_table(self, owners: Sequence[int]) -> Tensor:
        """(depth, parts): each part's owner, that owner's owner, and so on. N stands for "none"."""
        owner_of_choice = [self.layout.branches[branch].owner for branch in self.layout.branch_of_choice]
        levels = []
        while any(owner != NO_OWNER for owner in owners):
            levels.append([self.layout.choice_count if owner == NO_OWNER else owner for owner in owners])
            owners = [owner if owner == NO_OWNER else owner_of_choice[owner] for owner in owners]
        return torch.tensor(levels, dtype=torch.int64).reshape(len(levels), len(owners))


def _join(groups: list[Tensor], empty: Tensor) -> Tensor:
    """The groups side by side, or the zero-wide `empty` if there are none."""
    if len(groups) > 1:
        return torch.cat(groups, -1)
    return groups[0] if groups else empty


def _all_chosen(one_hot: Tensor, owners: Tensor) -> Tensor:
    batch = one_hot.shape[:-1]
    chosen = torch.cat([one_hot, one_hot.new_ones((*batch, 1))], -1)  # column N, "none", is always chosen
    in_force = one_hot.new_ones((*batch, owners.shape[1]))
    for level in range(len(owners)):
        in_force = in_force * chosen.index_select(-1, owners[level])
    return in_force
