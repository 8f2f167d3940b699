"""Actions at the learner's side."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from gearstick.core import SpaceError


@dataclass(frozen=True, init=False, eq=False)
class Action:
    """A batch of actions: int64 (*batch, D) choices and float32 (*batch, C) values. Either may be zero wide."""

    discrete_action: Tensor
    continuous_action: Tensor

    def __init__(self, discrete_action: Tensor | None = None, continuous_action: Tensor | None = None) -> None:
        given = [torch.as_tensor(half) for half in (discrete_action, continuous_action) if half is not None]
        if not given:
            raise SpaceError("An Action needs discrete_action, continuous_action or both.")
        if any(half.ndim == 0 for half in given) or given[0].shape[:-1] != given[-1].shape[:-1]:
            shapes = " and ".join(str(tuple(half.shape)) for half in given)
            raise SpaceError(f"An Action's halves are (*batch, D) and (*batch, C) for one batch shape, not {shapes}.")
        if len(given) == 1:
            empty = torch.zeros((*given[0].shape[:-1], 0), device=given[0].device)
            given.insert(0 if discrete_action is None else 1, empty)
        object.__setattr__(self, "discrete_action", given[0].long())
        object.__setattr__(self, "continuous_action", given[1].float())

    @classmethod
    def from_iter(cls, actions: Iterable["Action"]) -> Self:
        """Concatenate actions along the first batch axis."""
        parts = list(actions)
        if not parts:
            raise SpaceError("Action.from_iter needs at least one action.")
        return cls(
            torch.cat([torch.atleast_2d(part.discrete_action) for part in parts]),
            torch.cat([torch.atleast_2d(part.continuous_action) for part in parts]),
        )

    @property
    def num_discrete_branches(self) -> int:
        return self.discrete_action.shape[-1]

    @property
    def num_continuous_branches(self) -> int:
        return self.continuous_action.shape[-1]

    @property
    def num_branches(self) -> int:
        return self.num_discrete_branches + self.num_continuous_branches

    @property
    def batch_shape(self) -> torch.Size:
        return self.discrete_action.shape[:-1]

    def transform(self, function: Callable[[Tensor], Tensor]) -> Self:
        """Apply `function` to both halves. It never sees a zero-wide one, on which a reshape could fail."""
        halves = (self.discrete_action, self.continuous_action)
        return type(self)(*(function(half) if half.shape[-1] or not self.num_branches else None for half in halves))

    def __getitem__(self, index: Any) -> Self:
        """Index the batch axes."""
        index = (*index, slice(None)) if isinstance(index, tuple) else (index, slice(None))
        return type(self)(self.discrete_action[index], self.continuous_action[index])
