"""Runs that differ only in their seed, as the page names, colours and sums them up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

import numpy as np

from gearstick.reporting.history import History, group_seeds
from gearstick.reporting.levels import last_level
from gearstick.reporting.page.charts import Line, colour, swatch
from gearstick.reporting.page.markup import tag


@dataclass
class Group:
    name: str
    colour: str
    seeds: Sequence[History]

    def label(self) -> Element:
        return tag("span.label", swatch(self.colour), self.name)

    def lines(self, metric: str) -> list[Line]:
        """One, or none if no seed has logged the metric."""
        curves = [each.figures[metric] for each in self.seeds if metric in each.figures]
        return [Line(curves, self.colour, dashed=metric.startswith("eval/"))] if curves else []

    def values(self, measure: Callable[[History], float | None]) -> list[float]:
        return [value for each in self.seeds if (value := measure(each)) is not None]


def make_groups(histories: Sequence[History]) -> list[Group]:
    return [Group(_name(seeds, histories), colour(index), seeds) for index, seeds in enumerate(group_seeds(histories))]


def final(history: History, metric: str) -> float | None:
    """The last evaluation, or the mean of the last tenth of the rows."""
    if (curve := history.figures.get(metric)) is not None:
        return curve[-1, 1] if metric.startswith("eval/") else last_level(curve).value
    return float(np.mean(history.saved_returns)) if metric == "return" and history.saved_returns else None


def _name(seeds: Sequence[History], everyone: Sequence[History]) -> str:
    """That of their folder, if the folder holds no others."""
    folder = seeds[0].name.rpartition("/")[0]
    if folder and [each for each in everyone if each.name.rpartition("/")[0] == folder] == list(seeds):
        return folder if len(seeds) > 1 else seeds[0].name
    names = [each.name for each in seeds]
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"
