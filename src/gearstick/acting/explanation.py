"""A policy's distribution, by the named parts of the action."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from gearstick.core import NO_OWNER, ActionLayout
from gearstick.maths import HybridDistribution
from gearstick.maths.moments import mean_and_std
from gearstick.spaces.actions import ActionCodec, ActionPart


@dataclass(frozen=True, eq=False)
class Explanation:
    """What an agent makes of one observation. The dicts are by part name, such as "action" or "action.gear".

    `action` is the likeliest. `probabilities` has each discrete part's shape, and then an axis over its choices.
    `means` and `stds` have each Box's shape and units, and describe samples that make the choices of `action`.
    A part of a OneOf is described as if its arm were chosen, and a choice that depends on others as it is after
    those of `action`. `value` is the critic's estimate of the discounted return from here, or None if the agent has
    no critic that can tell.
    """

    action: Any
    probabilities: dict[str, np.ndarray]
    means: dict[str, np.ndarray]
    stds: dict[str, np.ndarray]
    value: float | None


def choice_probabilities(actions: ActionCodec, distribution: HybridDistribution) -> dict[str, Tensor]:
    """(B, *shape, choices) for each discrete part. Where its elements differ in size, the shorter ones end in zeros."""
    layout, flat = actions.layout, distribution.log_probs_given(distribution.greedy_choices()).exp()
    padded = torch.cat([flat, flat.new_zeros((len(flat), 1))], -1)
    probabilities = {}
    for part in _parts(actions, continuous=False):
        starts, sizes = layout.starts[part.branches, None], layout.sizes[part.branches, None]
        choices = np.arange(sizes.max())
        columns = np.where(choices < sizes, starts + choices, layout.choice_count)
        chosen = padded.index_select(-1, torch.tensor(columns.ravel()))
        probabilities[part.name] = chosen.reshape(len(flat), *part.shape, len(choices))
    return probabilities


def means_and_stds(
    actions: ActionCodec, distribution: HybridDistribution, discrete: Tensor
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """For each Box, in one state and given the choices `discrete` (1, D)."""
    layout, means, stds = actions.layout, {}, {}
    moments: dict[int, tuple[Tensor, Tensor]] = {}  # of all dimensions, by the arm that is taken to be chosen
    for part in _parts(actions, continuous=True):
        if (arm := layout.dimensions[part.dimensions.start].owner) not in moments:
            moments[arm] = mean_and_std(distribution, _choosing(layout, arm, discrete))
        means[part.name], stds[part.name] = (x[part.dimensions].reshape(part.shape).numpy() for x in moments[arm])
    return means, stds


def _parts(actions: ActionCodec, *, continuous: bool) -> Iterator[ActionPart]:
    return (part for part in actions.leaves if isinstance(part.space, Box) == continuous and all(part.shape))


def _choosing(layout: ActionLayout, arm: int, discrete: Tensor) -> Tensor:
    """`discrete`, but with `arm` and the arms that hold it chosen."""
    discrete = discrete.clone()
    while arm != NO_OWNER:
        branch = int(layout.branch_of_choice[arm])
        discrete[:, branch] = arm - int(layout.starts[branch])
        arm = layout.branches[branch].owner
    return discrete
