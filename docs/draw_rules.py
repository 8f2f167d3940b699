"""Draws images/rules.png. Run with `python docs/draw_rules.py`."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

ILLEGAL, LEGAL, CHOSEN = range(3)
COLOURS = ListedColormap(["#e4e4e4", "#b5d3ec", "#1f6fb2"])


def grid(axes: Axes, cells: list[list[int]], rows: list[str], columns: str) -> None:
    axes.pcolormesh(cells, cmap=COLOURS, vmin=ILLEGAL, vmax=CHOSEN, edgecolors="white", linewidth=3)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes.set_xticks(np.arange(len(cells[0])) + 0.5, map(str, range(len(cells[0]))))
    axes.set(xlabel=columns, ylim=(len(rows), 0))


def draw() -> Figure:
    figure = Figure(figsize=(12, 2.9), dpi=90, layout="constrained")
    after, distinct, count, shares = figure.subplots(1, 4)
    grid(after, [[1, 1, 0, 0], [0, 0, 0, 0], [0, 1, 2, 1]], ["unit 0", "unit 1", "unit 2"], "target")
    after.text(2, 1.5, "never picked", ha="center", va="center", color="#555555")
    grid(distinct, [[1, 1, 1, 2, 1], [2, 1, 1, 0, 1], [0, 1, 2, 0, 1]], ["pick 0", "pick 1", "pick 2"], "value")
    grid(count, [[2, 1, 1, 2, 0], [1, 2, 2, 1, 0], [1, 2, 1, 2, 0]], ["one draw", "another", "a third"], "door")
    shares.bar(range(5), [0.4, 0.4, 0.15, 0.4, 0.4], color=COLOURS(LEGAL))
    bars = shares.bar(range(5), [0.4, 0.05, 0.15, 0.3, 0.1], color=COLOURS(CHOSEN))
    shares.bar_label(bars)
    shares.set(xlabel="asset", xticks=range(5), yticks=[], ylim=(0, 0.45))
    for axes, title in zip(
        figure.axes, ['"after": "action.unit"', '"distinct": True', '"count": 2', '"sum": 1.0'], strict=True
    ):
        axes.set_title(title, family="monospace")
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.supxlabel("Dark: chosen.   Light: legal.   Grey: ruled out by a mask or a rule.", fontsize=10)
    return figure


if __name__ == "__main__":
    draw().savefig(Path(__file__).parent / "images" / "rules.png")
