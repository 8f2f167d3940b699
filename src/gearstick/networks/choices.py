"""One small network that scores each of many choices by the part of the observation that describes it.

Dense layers must learn anew for every choice what makes it good. Here all choices share what any one has taught.
N counts all the choices, n those of one branch, and K the features that may describe one of them.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.core import ActionLayout, ObservationSpec
from gearstick.core.rules import Rules
from gearstick.networks.layers import dense
from gearstick.networks.user_encoder import EncodedSpec

# Dense layers soon learn a handful of choices one by one.
FEWEST_CHOICES = 8
# A count teaches every bit at each step, so dense layers cope with more of those.
_FEWEST_BITS = 24
NOTHING = -1
_WIDTH = 32
# The shared network learns from every step, so it can move faster than a choice's own weights, which see few.
_SHARED_GAIN = 3.0


def _size(spec: ObservationSpec) -> int:
    """As the network reads it, with categories as one-hot."""
    return sum(spec.categories) or math.prod(spec.shape)


def feature_places(spec: ObservationSpec, choices: int) -> np.ndarray:
    """(n, K): where each choice's features could lie in the flattened observation, or `NOTHING`.

    A space does not say how it is laid out, so every usual way gets columns, and training finds those that matter.
    There is an item for each choice, or for all but the first or the last, which may be to pass or to stop.
    """
    size = _size(spec)
    columns: list[tuple[int, int]] = []  # the place for the first choice, and the step to the next one's
    for items, skipped in ((choices, 0), (choices - 1, 0), (choices - 1, 1)):
        columns += [(first - skipped * step, step) for first, step in _columns(spec, items)]
    first, step = np.array(sorted(set(columns)), np.int64).reshape(-1, 2).T
    places = first + step * np.arange(choices)[:, None]
    return np.where((places >= 0) & (places < size), places, NOTHING)


def _columns(spec: ObservationSpec, items: int) -> list[tuple[int, int]]:
    """For each feature that the `items` may have, its place for the first of them and the step to the next."""
    if len(spec.shape) == 3:  # a board with a cell for each item
        channels, height, width = spec.shape
        return [(channel * items, 1) for channel in range(channels) if height * width == items]
    if len(spec.shape) == 2:  # a list with a row for each
        rows, features = spec.shape
        return [(feature, features) for feature in range(features) if rows >= items]
    features, left_over = divmod(_size(spec), items)
    if spec.text or (len(spec.categories) == 1 and features > 1):
        return []
    # One item after another, or one feature after another. What is left over comes after them, or before.
    by_item = [(start + feature, features) for start in (0, left_over) for feature in range(features)]
    return by_item + [(start + feature * items, 1) for start in (0, left_over) for feature in range(features)]


def common_places(spec: ObservationSpec, choices: int) -> np.ndarray:
    """Where a vector may hold what concerns every choice: the ends that the items leave over, or all of a short one."""
    if len(spec.shape) > 1:
        return np.zeros(0, np.int64)
    size = _size(spec)
    left_over, places = max(size % choices, size % (choices - 1)), np.arange(size)
    return places[(places < left_over) | (places >= size - left_over)]


def item_groups(layout: ActionLayout) -> list[tuple[int, bool]]:
    """How many items each branch chooses among. The bits of a count are one group of items, and are marked True."""
    sizes = layout.spec.discrete_branches
    if not layout.rules:
        return [(size, False) for size in sizes]
    groups = []
    for part in Rules(layout).in_space_order:
        are_items = part.rule.count and len(part.sizes) >= _FEWEST_BITS
        groups += [(len(part.sizes), True)] if are_items else [(size, False) for size in part.sizes]
    return groups


def described_sizes(specs: Sequence[ObservationSpec], layout: ActionLayout) -> dict[int, int]:
    """For each size of branch whose choices the observations may describe, how many features each one gets."""
    sizes = sorted({size for size, _ in item_groups(layout) if size >= FEWEST_CHOICES})
    counts = {size: sum(feature_places(spec, size).shape[1] for spec in specs) for size in sizes}
    return {size: count for size, count in counts.items() if count}


class Descriptions:
    """Joins the features that a `ChoiceScorer` reads into one vector of `size`."""

    def __init__(self, specs: Sequence[ObservationSpec], layout: ActionLayout) -> None:
        self.layout, self.branch_sizes = layout, list(described_sizes(specs, layout))
        self.specs = {
            index: spec
            for index, spec in enumerate(specs)
            if len(spec.shape) == 1 or any(feature_places(spec, size).size for size in self.branch_sizes)
        }
        self.size = sum(map(_size, self.specs.values()))

    def __call__(self, features: Sequence[Tensor]) -> Tensor:
        return torch.cat([features[index].flatten(-len(spec.shape)) for index, spec in self.specs.items()], -1)

    def places(self, choices: int) -> tuple[np.ndarray, np.ndarray]:
        """Those of each choice's features (n, K), and of the common ones. `NOTHING` becomes a place at the end."""
        own, common, start = [], [], 0
        for spec in self.specs.values():
            places = feature_places(spec, choices)
            own.append(np.where(places == NOTHING, self.size, start + places))
            common.append(start + common_places(spec, choices))
            start += _size(spec)
        return np.concatenate(own, 1), np.concatenate(common)


def descriptions(specs: Sequence[ObservationSpec], layout: ActionLayout) -> Descriptions | None:
    """None if no observation could describe the choices of any branch, or if a user's encoder reads them."""
    is_encoded = any(isinstance(spec, EncodedSpec) for spec in specs)
    return Descriptions(specs, layout) if not is_encoded and described_sizes(specs, layout) else None


class _Items(nn.Module):
    """Scores the items (..., n, outputs) that branches of one size choose among."""

    own: Tensor
    common: Tensor

    def __init__(self, own: np.ndarray, common: np.ndarray, outputs: int, gain: float) -> None:
        super().__init__()
        self._shape = own.shape
        self.register_buffer("own", torch.from_numpy(own).flatten(), persistent=False)
        self.register_buffer("common", torch.from_numpy(common), persistent=False)
        self.from_own = dense(own.shape[1], _WIDTH)
        self.from_common = dense(len(common), _WIDTH, gain=0.3) if len(common) else None
        self.identity = nn.Parameter(torch.zeros(len(own), _WIDTH))  # what sets a choice apart, such as stopping
        self.output = dense(_WIDTH, outputs, gain=gain)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.from_own(x.index_select(-1, self.own).unflatten(-1, self._shape)) + self.identity
        if self.from_common is not None:
            hidden = hidden + self.from_common(x.index_select(-1, self.common))[..., None, :]
        return self.output(hidden.relu())


class ChoiceScorer(nn.Module):
    """Gives `outputs` figures for every choice, to be added to those of dense layers by `joined`."""

    dense_gain: Tensor

    def __init__(
        self, described: Descriptions, outputs: int = 1, *, gain: float = 0.1, dense_gain: float = 0.3
    ) -> None:
        """`gain` scales its first weights, and `dense_gain` the dense layers' part in the choices that it scores."""
        super().__init__()
        self.described, self._outputs = described, outputs
        self._groups = item_groups(described.layout)
        self._sizes = [size for size, _ in self._groups]
        self.items = nn.ModuleDict(
            {
                str(size): _Items(*described.places(size), self._sizes.count(size) * outputs, gain)
                for size in described.branch_sizes
            }
        )
        gains = [dense_gain if size in described.branch_sizes else 1.0 for size in self._sizes]
        choices = [2 * size if are_bits else size for size, are_bits in self._groups]
        self.register_buffer("dense_gain", torch.from_numpy(np.repeat(gains, choices)).float(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """x: (..., size), from `described`. Returns (..., outputs, N), with 0 for choices that nothing describes."""
        x = nn.functional.pad(x.detach(), (0, 1))
        scores = {int(size): list(items(x).split(self._outputs, -1)) for size, items in self.items.items()}
        branches = [
            scores[size].pop(0).transpose(-1, -2) if size in scores else x.new_zeros(*x.shape[:-1], self._outputs, size)
            for size in self._sizes
        ]
        for group, (_, are_bits) in enumerate(self._groups):
            if are_bits:  # An item's score goes to the choice of 1.
                branches[group] = torch.stack([torch.zeros_like(branches[group]), branches[group]], -1).flatten(-2)
        return torch.cat(branches, -1)

    def joined(self, scores: Tensor, dense_scores: Tensor) -> Tensor:
        """Both end in an axis of N."""
        return _SHARED_GAIN * scores + self.dense_gain * dense_scores
