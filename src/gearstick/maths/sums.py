"""Shares that add up: the mapping between a policy's raw samples and a Box that has a `sum` rule.

Each share fills the fraction sigmoid(score + shift) of its range. One shift is common to all, and is the one that
makes the sum right. Far from the caps this is a softmax, and no position is treated unlike another.
"""

import torch
from torch import Tensor

from gearstick.core.rules import Part
from gearstick.maths.families import Family, Gaussian, atanh
from gearstick.maths.ranges import Range

# Scores are raw samples times this. With less, a policy is slow to learn to give nothing or all.
_GAIN = 4.0
_LARGEST_SCORE = 48.0
# The first step is more than half of any shift that can be needed, and the last is under 0.01.
_STEPS = [64 / 2**halvings for halvings in range(15)]
# A share reaches a bound only at infinity, so a demonstrated one is taken to stop this part of an even share short.
_MARGIN = 1e-3
_TINY = 1e-6


class Shares:
    """One Box within the `bounds` (..., C) of the whole action. Its methods take and give only its own columns."""

    def __init__(self, part: Part, family: Family, bounds: Range) -> None:
        assert part.rule.sum
        self.columns, self._family = part.dimensions, family
        self._low, self._high = bounds.low[..., self.columns], bounds.high[..., self.columns]
        # What is left to share out once each has its lower bound. No share can take more, whatever its cap.
        least, most = (total - self._low.sum(-1, keepdim=True) for total in part.rule.sum)
        self._ranges = torch.minimum(self._high - self._low, most).clamp(min=0)
        room = self._ranges.sum(-1, keepdim=True)
        self._least, self._most = least.clamp(min=0), torch.minimum(most, room)
        # Scores of 0 fill this fraction of each range, and reach the middle of the allowed sums.
        self.even = (0.5 * (self._least + self._most) / room.clamp(min=1e-30)).clamp(_TINY, 1 - _TINY)

    def fractions(self, raw: Tensor) -> Tensor:
        """How much of its range each share fills."""
        scores = (_GAIN * self._unbounded(raw)).clamp(-_LARGEST_SCORE, _LARGEST_SCORE) + _logit(self.even)
        total = torch.minimum(torch.maximum(self._filled(scores.sigmoid()), self._least), self._most)
        shift = torch.zeros_like(total)
        with torch.no_grad():
            for step in _STEPS:  # bisection
                shift = shift + torch.where(self._filled((scores + shift).sigmoid()) < total, step, -step)
        # A last step along the tangent makes the sum exact, and gives the shift its gradient.
        fractions = (scores + shift).sigmoid()
        slopes = (fractions * (1 - fractions)).detach()
        rest = (total - self._filled(fractions)) / self._filled(slopes).clamp(min=1e-20)
        return fractions + rest.clamp(-1, 1) * slopes

    def to_env(self, raw: Tensor) -> Tensor:
        return torch.minimum(self._low + self._ranges * self.fractions(raw), self._high)

    def from_env(self, values: Tensor) -> Tensor:
        """A raw sample that `to_env` turns into `values`, which keep the rule."""
        fractions = (values - self._low) / self._ranges.clamp(min=1e-30)
        fractions = (1 - _MARGIN) * fractions.clamp(0, 1) + _MARGIN * self.even
        unbounded = (_logit(fractions.clamp(max=1 - _TINY)) - _logit(self.even)) / _GAIN
        if isinstance(self._family, Gaussian):
            return unbounded
        return self._family.from_unit(unbounded.tanh(), torch.ones_like(values, dtype=torch.bool))

    def _unbounded(self, raw: Tensor) -> Tensor:
        """A Gaussian sample is neither clipped nor squashed, so that only the differences between scores matter."""
        if isinstance(self._family, Gaussian):
            return raw
        return atanh(self._family.to_unit(raw, torch.ones_like(raw, dtype=torch.bool)))

    def _filled(self, fractions: Tensor) -> Tensor:
        return (self._ranges * fractions).sum(-1, keepdim=True)


def with_standard_shares(values: Tensor, raw: Tensor, parts: list[Part], family: Family, bounds: Range) -> Tensor:
    """`values` (..., C), but for a network that reads an action: shares as they come out, at a scale of about 1."""
    for part in parts:
        shares = Shares(part, family, bounds)
        standard = (shares.fractions(raw[..., part.dimensions]) - shares.even) / (
            shares.even * (1 - shares.even)
        ).sqrt()
        values = with_columns(values, part.dimensions, standard)
    return values


def _logit(fraction: Tensor) -> Tensor:
    return (fraction / (1 - fraction)).log()


def with_columns(values: Tensor, columns: slice, own: Tensor) -> Tensor:
    """`values` (..., C), with `own` in these `columns`."""
    return torch.cat([values[..., : columns.start], own, values[..., columns.stop :]], -1)
