"""Where a noisy curve stands. A curve is rows of (steps, value)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gearstick.reporting.curves import smoothed

MOST_POINTS = 200


class Level(NamedTuple):
    """The mean of a stretch of a curve."""

    value: float
    error: float  # its standard error
    steps: float  # the middle of the stretch

    def is_above(self, other: "Level") -> bool:
        """By more than noise would explain."""
        return self.value - other.value > 3 * math.hypot(self.error, other.error)


class Spread(NamedTuple):
    """Several seeds' curves as one."""

    steps: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def level(curve: np.ndarray, start: int, stop: int | None = None) -> Level:
    stretch = curve[start:stop]
    return Level(stretch[:, 1].mean(), _noise(curve) / math.sqrt(len(stretch)), stretch[:, 0].mean())


def first_level(curve: np.ndarray) -> Level:
    return level(curve, 0, math.ceil(len(curve) / 20))


def last_level(curve: np.ndarray, share: float = 0.1) -> Level:
    return level(curve, -math.ceil(share * len(curve)))


def highest_level(curve: np.ndarray, share: float = 0.1) -> Level:
    width = math.ceil(share * len(curve))
    totals = np.concatenate([[0], curve[:, 1].cumsum()])
    start = int((totals[width:] - totals[:-width]).argmax())
    return level(curve, start, start + width)


def level_at(curve: np.ndarray, steps: float) -> Level:
    middle, reach = min(int(curve[:, 0].searchsorted(steps)), len(curve) - 1), len(curve) // 20
    return level(curve, max(middle - reach, 0), middle + reach + 1)


def thinned(curve: np.ndarray) -> np.ndarray:
    """At most `MOST_POINTS`, each the mean of its neighbours."""
    if len(curve) <= MOST_POINTS:
        return curve
    return np.array([stretch.mean(0) for stretch in np.array_split(curve, MOST_POINTS)])


def spread(curves: Sequence[np.ndarray], *, smooth: bool = True) -> Spread:
    """At each step, over the seeds that got that far."""
    curves = [thinned(curve) for curve in curves]
    steps = np.unique(np.concatenate([curve[:, 0] for curve in curves]))
    steps = steps[np.linspace(0, len(steps) - 1, min(len(steps), MOST_POINTS)).round().astype(int)]
    slack = 0.02 * steps[-1]  # Seeds of one length do not begin and end at quite the same step.
    rows = []
    for own_steps, values in (curve.T for curve in curves):
        is_covered = (steps >= own_steps[0] - slack) & (steps <= own_steps[-1] + slack)
        rows.append(np.where(is_covered, np.interp(steps, own_steps, smoothed(values) if smooth else values), np.nan))
    return Spread(steps, np.nanmean(rows, 0), np.nanmin(rows, 0), np.nanmax(rows, 0))


def _noise(curve: np.ndarray) -> float:
    """The standard deviation of one point, from second differences, which a steady trend does not enter."""
    return math.sqrt((np.diff(curve[:, 1], 2) ** 2).mean() / 6) if len(curve) > 2 else math.inf
