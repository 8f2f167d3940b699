"""The one mapping between a policy's unit values and the environment's, for acting, demonstrations and export."""

from typing import NamedTuple

import torch
from torch import Tensor

from gearstick.core.actions import OPEN_BOUND
from gearstick.maths.families import EDGE


class Range(NamedTuple):
    """Bounds that broadcast to (..., C). `integer` is None if no value is, and `closed` if all bounds are finite.

    A bounded value is spread evenly. A value with no bounds is sinh(2 atanh(unit)), and one with a single
    bound lies exp(2 atanh(unit)) from it: fine steps near the origin, and any magnitude within reach.
    """

    low: Tensor
    high: Tensor
    integer: Tensor | None
    closed: bool

    @property
    def open_ended(self) -> Tensor | None:
        return None if self.closed else (self.low <= -OPEN_BOUND) | (self.high >= OPEN_BOUND)

    def scale(self, unit: Tensor) -> Tensor:
        middle, radius = self._middle_and_radius()
        value = middle + radius * unit
        if not self.closed:
            unit = unit.clamp(-EDGE, EDGE)
            odds = (1 + unit) / (1 - unit)  # exp(2 atanh(unit))
            value = self._by_bounds(value, self.low + odds, self.high - 1 / odds, 0.5 * (odds - 1 / odds))
        if self.integer is not None:
            value = torch.where(self.integer, value.round(), value)
        return torch.minimum(torch.maximum(value, self.low), self.high)

    def unscale(self, value: Tensor) -> Tensor:
        """The inverse of `scale`."""
        middle, radius = self._middle_and_radius()
        unit = (value - middle) / radius.clamp(min=1e-30)
        if not self.closed:
            above, below = value - self.low, self.high - value
            free = value / (1 + (1 + value * value).sqrt())
            unit = self._by_bounds(unit, (above - 1) / (above + 1), (1 - below) / (1 + below), free)
        return unit.clamp(-1, 1)

    def _middle_and_radius(self) -> tuple[Tensor, Tensor]:
        radius = 0.5 * (self.high - self.low)
        # Half a step more, so that rounding gives the two ends as wide a share as the other integers.
        margin = 0.0 if self.integer is None else 0.5 * self.integer.float()
        return 0.5 * (self.low + self.high), radius + margin

    def _by_bounds(self, both: Tensor, only_low: Tensor, only_high: Tensor, neither: Tensor) -> Tensor:
        has_low, has_high = self.low > -OPEN_BOUND, self.high < OPEN_BOUND
        return torch.where(has_low, torch.where(has_high, both, only_low), torch.where(has_high, only_high, neither))
