"""Charts. The curves are SVG that stretches to any width, and the labels are HTML, so they keep their size."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from matplotlib.ticker import MaxNLocator

from gearstick.reporting.levels import Spread, spread
from gearstick.reporting.page.markup import Content, tag
from gearstick.reporting.wording import amount, percentage, short_count

_SIDE = 1000  # of the SVG's own coordinates
_FEW_POINTS = 30  # Up to here, each gets a dot.
# The first six stay apart for readers who are colour-blind.
_PALETTE = (
    "#2f74d0",
    "#e8821e",
    "#14a08a",
    "#c8508f",
    "#7d5fd3",
    "#a39420",
    "#d64541",
    "#4ab0dc",
    "#8c6d4f",
    "#7f8a99",
)


class Line(NamedTuple):
    curves: Sequence[np.ndarray]  # one for each seed
    colour: str
    dashed: bool = False


class Axes(NamedTuple):
    last_step: float
    low: float
    high: float
    ticks: Sequence[float]
    label: Callable[[float], str]

    def x(self, steps: np.ndarray | float) -> np.ndarray | float:
        """From 0 at the left to 1 at the right."""
        return steps / self.last_step

    def y(self, values: np.ndarray | float) -> np.ndarray | float:
        """From 0 at the top to 1 at the bottom."""
        return (self.high - values) / (self.high - self.low)


def colour(index: int) -> str:
    return _PALETTE[index] if index < len(_PALETTE) else f"hsl({index * 137.5 % 360:.0f} 55% 52%)"


def axes_for(lines: Sequence[Line], last_step: float) -> Axes:
    spreads = [spread(line.curves) for line in lines]
    low, high = min(each.low.min() for each in spreads), max(each.high.max() for each in spreads)
    if high - low <= 1e-6 * max(abs(low), abs(high), 1e-24):  # a level line
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    low, high = low - (high - low) / 25, high + (high - low) / 25
    ticks = _ticks(low, high)
    is_ambiguous = len(set(map(amount, ticks))) < len(ticks)
    return Axes(last_step, low, high, ticks, "{:.8g}".format if is_ambiguous else amount)


def share_axes(last_step: float) -> Axes:
    return Axes(last_step, 0, 1, (0, 0.25, 0.5, 0.75, 1), percentage)


def line_chart(title: Content, lines: Sequence[Line], axes: Axes, *below: Content) -> Element:
    """Each line is the mean of its seeds, in a band from the lowest to the highest."""
    behind, in_front = [], []
    for line in lines:
        seeds, paint = spread(line.curves), f"color:{line.colour}"
        if len(line.curves) > 1:
            behind.append(tag("path.band", d=_area(axes, seeds.steps, seeds.low, seeds.high), style=paint))
        elif not np.allclose((raw := spread(line.curves, smooth=False)).mean, seeds.mean, atol=0):
            behind.append(tag("path.raw", d=_path(axes, raw.steps, raw.mean.clip(axes.low, axes.high)), style=paint))
        kind = "path.line.dashed" if line.dashed else "path.line"
        in_front.append(tag(kind, d=_path(axes, seeds.steps, seeds.mean), style=paint))
        if len(seeds.steps) <= (_FEW_POINTS if line.dashed else 3):
            in_front.append(tag("path.dots", d=_dots(axes, seeds), style=paint))
    return _figure(title, axes, [*behind, *in_front], below)


def stacked_chart(title: Content, shares: Sequence[Line], last_step: float, *below: Content) -> Element:
    """Shares that add up to 1, the first on top as in the legend."""
    axes, spreads = share_axes(last_step), [spread(line.curves) for line in shares]
    steps = spreads[0].steps
    if len(steps) == 1:  # One row has no width.
        steps = np.array([0, steps[0]])
    heights = [np.interp(steps, each.steps, each.mean) for each in spreads]
    edges = (1 - np.cumsum([np.zeros(len(steps)), *heights], 0)).clip(0, 1)
    areas = [
        tag("path.share", d=_area(axes, steps, bottom, top), style=f"color:{line.colour}")
        for line, (top, bottom) in zip(shares, pairwise(edges), strict=True)
    ]
    return _figure(title, axes, areas, below)


def swatch(paint: str, kind: str = "block") -> Element:
    return tag(f"i.swatch.{kind}", style=f"color:{paint}")


def _figure(title: Content, axes: Axes, shapes: Sequence[Element], below: Content) -> Element:
    grid = "".join(f"M0 {_SIDE * axes.y(tick):.0f}H{_SIDE}" for tick in axes.ticks)
    box = f"0 0 {_SIDE} {_SIDE}"
    picture = tag("svg", tag("path.grid", d=grid), shapes, viewBox=box, preserveAspectRatio="none", aria_hidden="true")
    heights = [tag("span.y", axes.label(tick), style=f"top:{axes.y(tick):.1%}") for tick in axes.ticks]
    steps = [tag("span.x", short_count(tick), style=f"left:{axes.x(tick):.1%}") for tick in _ticks(0, axes.last_step)]
    margin = max(4, *(len(axes.label(tick)) for tick in axes.ticks)) + 1.5
    plot = tag("div.plot", picture, heights, steps, style=f"margin-left:{margin}ch")
    return tag("figure", tag("figcaption", title), plot, below)


def _ticks(low: float, high: float) -> list[float]:
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3).tick_values(low, high)
    return [float(tick) for tick in ticks if low <= tick <= high]


def _points(axes: Axes, steps: np.ndarray, values: np.ndarray) -> list[str]:
    return [f"{x:.0f} {y:.0f}" for x, y in _SIDE * np.column_stack([axes.x(steps), axes.y(values)])]


def _path(axes: Axes, steps: np.ndarray, values: np.ndarray) -> str:
    return "M" + " ".join(_points(axes, steps, values))


def _area(axes: Axes, steps: np.ndarray, low: np.ndarray, high: np.ndarray) -> str:
    return _path(axes, np.concatenate([steps, steps[::-1]]), np.concatenate([high, low[::-1]])) + "Z"


def _dots(axes: Axes, seeds: Spread) -> str:
    """Strokes of no length, whose round ends stay round however the picture is stretched."""
    return "".join(f"M{point}h0" for point in _points(axes, seeds.steps, seeds.mean))
