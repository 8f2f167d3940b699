"""A picture of how the reward responds to each part of the action."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from gearstick.bandits.columns import Column, Columns
from gearstick.bandits.offline import LogModel
from gearstick.bandits.support import RAREST
from gearstick.core import printable, write_atomically
from gearstick.core.signatures import MARK, check_replaceable

_CONTEXTS, _POINTS, _MOST_PANELS = 300, 64, 4
_EXAMPLES = (0.1, 0.5, 0.9)  # as quantiles of the best action


def draw_response(model: LogModel, columns: Columns, path: Path) -> None:
    """One panel for each of the first parts. The other parts are at their best."""
    from matplotlib.figure import Figure

    check_replaceable(path, ".png")
    count = len(model.rounds["reward"])
    rows = np.random.default_rng(0).choice(count, min(count, _CONTEXTS), replace=False)
    in_order = sorted(columns.action, key=lambda column: not column.labels)[:_MOST_PANELS]
    figure = Figure(figsize=(3 + 4 * len(in_order), 4.5), dpi=130, layout="constrained")
    panels = figure.subplots(2, len(in_order), sharex="col", sharey="row", height_ratios=(4, 1), squeeze=False)
    for index, (column, (above, below)) in enumerate(zip(in_order, panels.T, strict=True)):
        _draw_part(model, columns, rows, index, column, above, below)
    panels[0, 0].set_ylabel(f"expected {_as_text(columns.reward)}")
    panels[1, 0].set_ylabel("share of rows")
    for axes in panels.flat:
        axes.spines[["top", "right"]].set_visible(False)
    for axes in panels[:, -1]:
        axes.legend(frameon=False, fontsize="small")
    figure.savefig(picture := io.BytesIO(), format="png", metadata={"Software": MARK})
    write_atomically(path, picture.getvalue())


def _draw_part(
    model: LogModel, columns: Columns, rows: np.ndarray, index: int, column: Column, above: Any, below: Any
) -> None:
    half = "discrete" if column.labels else "scaled"
    position = index if column.labels else index - sum(bool(each.labels) for each in columns.action)
    grid = np.arange(len(column.labels))[:_POINTS] if column.labels else np.linspace(column.low, column.high, _POINTS)
    best = model.best(rows)
    tried = {name: values.repeat(len(grid), 0) for name, values in best.items()}
    tried[half][:, position] = np.tile(grid, len(rows))
    predicted = model.predict(rows.repeat(len(grid)), tried)
    rewards = predicted["reward"].reshape(len(rows), -1)
    supported = predicted["usual"][:, index:].min(-1).reshape(rewards.shape) >= RAREST

    marker = "o" if column.labels else None
    chosen = best[half][:, position]
    for number, quantile in enumerate(_EXAMPLES if columns.context else ()):
        row = np.argsort(chosen)[int(quantile * len(rows))]
        curve = np.where(supported[row], rewards[row], np.nan)
        above.plot(grid, curve, "C1", linewidth=1, marker=marker, ms=3, label=None if number else "three contexts")
        above.plot(chosen[row], np.interp(chosen[row], grid, rewards[row]), "C1*", ms=10)
    mean = rewards.mean(0)
    above.plot(grid, mean, "C0:", linewidth=1, label="all, beyond the log's support")
    above.plot(grid, np.where(supported.mean(0) > 0.8, mean, np.nan), "C0", linewidth=2, marker=marker, label="all")

    edges = np.arange(len(grid) + 1) - 0.5 if column.labels else np.linspace(column.low, column.high, 33)
    for label, values, colour in (("logged", model.rounds[half][:, position], "0.6"), ("best", chosen, "C1")):
        below.stairs(
            np.histogram(values, edges)[0] / len(values), edges, fill=True, color=colour, alpha=0.6, label=label
        )
    below.set_xlabel(_as_text(column.name))
    if column.labels:
        labels = [_as_text(f"{label!s:.15}") for label in column.labels[:_POINTS]]
        below.set_xticks(grid, labels, rotation=90 if len(grid) > 6 else 0)


def _as_text(label: str) -> str:
    return printable(label).replace("$", r"\$")
