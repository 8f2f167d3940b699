"""The distribution of one discrete part, given its logits and its mask. There is a class for each kind of rule.

Axes: d branches of the part, and n choices of those branches in a row. `mask` (..., n) must leave a legal value.
"""

import math
from collections.abc import Callable
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from gearstick.core.rules import Part, subset_unions
from gearstick.maths.distribution import MASKED_LOGIT
from gearstick.maths.structure import ActionStructure

# Gives Gumbel noise whose shape is that of the whole batch followed by the argument. None asks for the likeliest.
Noise = Callable[[tuple[int, ...]], Tensor] | None


class Independent:
    """Each branch is a softmax over its legal choices. `structure` has only this part's branches."""

    def __init__(self, part: Part, structure: ActionStructure, logits: Tensor, mask: Tensor) -> None:
        self.part, self.structure, self.mask = part, structure, mask
        self.logits = torch.where(mask, logits, MASKED_LOGIT)

    def draw(self, noise: Noise) -> Tensor:
        """(..., d)"""
        return self.structure.argmax(_perturbed(self.logits, noise))

    def log_probs(self, one_hot: Tensor) -> Tensor:
        """(..., n): of every choice, given those of `one_hot` that are made before it."""
        return self.structure.log_softmax(self.logits)

    def score(self, one_hot: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability and the entropy, (..., d) each. Their sums are those of the part."""
        log_probs = self.log_probs(one_hot)
        return self.structure.sum(one_hot * log_probs), -self.structure.sum(log_probs.exp() * log_probs)

    def uniform_entropy(self, one_hot: Tensor) -> Tensor:
        """(..., d): the entropy, for a distribution whose logits are all equal."""
        return self.score(one_hot)[1]


class Distinct(Independent):
    """The picks are made in turn, each among the values that are still free and that the later picks can spare."""

    def draw(self, noise: Noise) -> Tensor:
        scores = self._by_pick(_perturbed(self.logits, noise))
        values = torch.arange(scores.shape[-1], device=scores.device)
        free, picks = torch.ones_like(values, dtype=torch.bool), []
        for pick, own in enumerate(scores.unbind(-2)):
            picks.append(torch.where(self._available(pick, free), own, MASKED_LOGIT).argmax(-1, keepdim=True))
            free = free & (picks[-1] != values)
        return torch.cat(picks, -1)

    def log_probs(self, one_hot: Tensor) -> Tensor:
        taken = self._by_pick(one_hot)
        free = taken.cumsum(-2) - taken == 0
        if self.part.picks_may_differ:
            free = torch.stack([self._available(pick, own) for pick, own in enumerate(free.unbind(-2))], -2)
        return torch.where(free, self._by_pick(self.logits), MASKED_LOGIT).log_softmax(-1).flatten(-2)

    def _available(self, pick: int, free: Tensor) -> Tensor:
        """If some later picks have only as many `free` values between them as they need, those are kept for them."""
        subsets = 2 ** (len(self.part.sizes) - 1 - pick)
        if subsets == 1 or not self.part.picks_may_differ:
            return free
        unions, sizes = self._later_unions
        left = unions[..., :subsets, :] & free[..., None, :]
        are_needed = left.float().sum(-1, keepdim=True) <= sizes[:subsets, None]
        return free & ~(left & are_needed).any(-2)

    @cached_property
    def _later_unions(self) -> tuple[Tensor, Tensor]:
        return subset_unions(torch, self._by_pick(self.mask)[..., 1:, :])

    def _by_pick(self, choices: Tensor) -> Tensor:
        return choices.unflatten(-1, (len(self.part.sizes), -1))


class Counted(Independent):
    """Independent bits, conditioned on the number of ones. A set has one probability, in whatever order it is read.

    The bits are the leaves of a binary tree, each of whose nodes knows the chance of every count beneath it (Tarlow
    et al. 2012). A draw picks the root's count, and then splits each node's count between its halves.
    """

    def draw(self, noise: Noise) -> Tensor:
        # With the best split in place of the sum over splits, the same walk finds the likeliest set.
        splits, root = self._tree if noise else self._grow(torch.amax)
        counts = _perturbed(root, noise, axes=2).argmax(-1)
        for level in reversed(splits):
            nodes, totals, _ = level.shape[-3:]
            counts = counts[..., :nodes]
            is_total = counts[..., None] == torch.arange(totals, device=counts.device)
            options = torch.where(is_total[..., None], level, 0.0).sum(-2)
            left = _perturbed(options, noise, axes=2).argmax(-1)
            counts = torch.stack([left, counts - left], -1).flatten(-2)
        return counts[..., : len(self.part.sizes)]

    def log_probs(self, one_hot: Tensor) -> Tensor:
        """Each bit's marginal."""
        marginals = self._marginals
        return torch.where(marginals > 0, marginals.log(), MASKED_LOGIT)

    def score(self, one_hot: Tensor) -> tuple[Tensor, Tensor]:
        """The first bit has the set's whole log-probability, so that a ratio is clipped as one."""
        (least, most), bits = self._limits, len(self.part.sizes)
        log_chance = self._tree[1].logsumexp(-1)  # (..., 1), that independent bits have an allowed count
        ones = one_hot.unflatten(-1, (bits, 2))[..., 1].sum(-1, keepdim=True)
        log_prob = (one_hot * self._bit_log_probs).sum(-1, keepdim=True) - log_chance
        log_prob = torch.where((ones >= least) & (ones <= most), log_prob, MASKED_LOGIT)
        expected = (self._marginals * torch.where(self.mask, self._bit_log_probs, 0.0)).sum(-1, keepdim=True)
        return F.pad(log_prob, (0, bits - 1)), ((log_chance - expected) / bits).expand(*expected.shape[:-1], bits)

    def uniform_entropy(self, one_hot: Tensor) -> Tensor:
        """The logarithm of the number of sets, which needs no marginals."""
        bits = len(self.part.sizes)
        free_bits = self.mask.unflatten(-1, (bits, 2)).all(-1).float().sum(-1, keepdim=True)
        log_sets = self._tree[1].logsumexp(-1) + math.log(2) * free_bits
        return (log_sets / bits).expand(*log_sets.shape[:-1], bits)

    @property
    def _limits(self) -> tuple[int, int]:
        assert self.part.rule.count
        return self.part.rule.count

    @cached_property
    def _bit_log_probs(self) -> Tensor:
        return self.structure.log_softmax(self.logits)

    @cached_property
    def _tree(self) -> tuple[list[Tensor], Tensor]:
        return self._grow(torch.logsumexp)

    def _grow(self, over_splits: Callable[[Tensor, int], Tensor]) -> tuple[list[Tensor], Tensor]:
        """Log-probabilities: of each level's splits (..., nodes, total, left), and of the root's allowed counts."""
        least, most = self._limits
        counts, splits = self._bit_log_probs.unflatten(-1, (-1, 2)), []
        while counts.shape[-2] > 1:
            if counts.shape[-2] % 2:  # One more node, which never has a one.
                counts = torch.cat([counts, _only(0, 0, torch.zeros_like(counts[..., :1, :]))], -2)
            left, right = counts.unflatten(-2, (-1, 2)).unbind(-2)
            width = left.shape[-1]
            splits.append(left[..., None, :] + _complements(right, min(2 * width - 1, most + 1), width, MASKED_LOGIT))
            counts = over_splits(splits[-1], -1)
        return splits, _only(least, most, counts)

    @cached_property
    def _marginals(self) -> Tensor:
        """(..., n). The chance of each count goes down the tree as a drawn count does."""
        splits, root = self._tree
        chances = root.softmax(-1)
        for level in reversed(splits):
            nodes, totals, width = level.shape[-3:]
            joint = chances[..., :nodes, :, None] * level.softmax(-1)
            by_right = _complements(joint.flatten(-2), totals, width, 0.0, stride=width)
            chances = torch.stack([joint.sum(-2), by_right.sum(-2)], -2).flatten(-3, -2)
        return chances[..., : len(self.part.sizes), :].flatten(-2)


def picks_of(part: Part, structure: ActionStructure, logits: Tensor, mask: Tensor) -> Independent:
    kind = Distinct if part.rule.distinct else Counted if part.rule.count else Independent
    return kind(part, structure, logits, mask)


def _perturbed(scores: Tensor, noise: Noise, axes: int = 1) -> Tensor:
    """The last `axes` are not those of the batch."""
    return scores if noise is None else scores + noise(scores.shape[-axes:])


def _only(least: int, most: int, log_probs: Tensor) -> Tensor:
    counts = torch.arange(log_probs.shape[-1], device=log_probs.device)
    return torch.where((counts >= least) & (counts <= most), log_probs, MASKED_LOGIT)


def _complements(by_count: Tensor, totals: int, width: int, outside: float, stride: int = 0) -> Tensor:
    """(..., totals, width), whose entry [t, c] is that of the count t - c. Each total has its own if `stride`."""
    end = by_count.shape[-1]
    index = [t * stride + t - c if 0 <= t - c < width else end for t in range(totals) for c in range(width)]
    padded = F.pad(by_count, (0, 1), value=outside)
    return padded.index_select(-1, torch.tensor(index, device=padded.device)).unflatten(-1, (totals, width))
