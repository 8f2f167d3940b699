"""Learning curves from the metrics files of runs."""

import difflib
import io
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from gearstick.core import StorageError, printable, write_atomically
from gearstick.core.signatures import MARK, check_replaceable
from gearstick.reporting.runs import find_runs, read_tables, run_names
from gearstick.storage.layouts import METRICS
from gearstick.training.evaluator import EVAL_RETURN

# How each kind of picture takes our mark.
_METADATA: dict[str, dict[str, Any]] = {
    ".png": {"metadata": {"Software": MARK}},
    ".svg": {"metadata": {"Creator": MARK}},
    ".pdf": {"metadata": {"Creator": MARK}},
    ".jpg": {"pil_kwargs": {"comment": MARK}},
    ".jpeg": {"pil_kwargs": {"comment": MARK}},
}


def read_curves(run: Path, metric: str = "return") -> dict[str, np.ndarray]:
    """For each behaviour that has logged the metric, rows of (steps, value)."""
    behaviors = read_tables(run).figures
    return {behavior: figures[metric] for behavior, figures in behaviors.items() if metric in figures}


def has_curve(run: Path) -> bool:
    return bool(read_curves(run) or read_curves(run, EVAL_RETURN))


def plot_runs(runs: Sequence[Path], out: Path, metric: str | None = None) -> None:
    """With no `metric`, the return in training and, dashed, in evaluations. A folder of runs stands for those."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    kind = out.suffix.lower() or ".png"
    if kind not in _METADATA:
        raise StorageError(f"Cannot draw into {out}. Name a .png, .svg, .pdf or .jpg file.")
    check_replaceable(out, kind)
    runs = find_runs(runs)
    figure = Figure(figsize=(7, 4), dpi=130, layout="constrained")
    axes = figure.subplots()
    lines, labels, colours = [], [], count()
    for run, name in zip(runs, run_names(runs), strict=True):
        curves, evaluated = read_curves(run, metric or "return"), {} if metric else read_curves(run, EVAL_RETURN)
        if not (behaviors := list(curves | evaluated)):
            raise _nothing_to_draw(run, metric)
        for behavior, colour in zip(behaviors, colours, strict=False):
            label = _as_text(f"{name}: {behavior}" if len(behaviors) > 1 else name)
            if behavior in curves:
                steps, values = curves[behavior].T
                lines += axes.plot(steps, smoothed(values), f"C{colour}", marker="o" if len(steps) < 5 else None)
                axes.plot(steps, values, f"C{colour}", alpha=0.25, linewidth=0.8)
                labels.append(f"{label}, in training" if behavior in evaluated else label)
            if behavior in evaluated:
                lines += axes.plot(*evaluated[behavior].T, "--o", color=f"C{colour}", linewidth=1, markersize=3)
                labels.append(f"{label}, in evaluation")
    axes.set(xlabel="agent steps", ylabel=_as_text(metric or "mean return"), xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(lines, labels, frameon=False)
    figure.savefig(picture := io.BytesIO(), format=kind[1:], **_METADATA[kind])
    write_atomically(out, picture.getvalue())


def _nothing_to_draw(run: Path, metric: str | None) -> StorageError:
    logged = {name for figures in read_tables(run).figures.values() for name in figures}
    if metric and logged:
        nearest = difflib.get_close_matches(metric, logged, n=3, cutoff=0)
        return StorageError(f"{run} has not logged {metric!r}. The nearest in its {METRICS} are {', '.join(nearest)}.")
    return StorageError(
        f"{run} has no {METRICS} with a finished episode. Give the folder of a run. The table's first line "
        "must name the columns behavior, steps and return, with commas or semicolons between them."
    )


def _as_text(label: str) -> str:
    """Matplotlib would read what lies between dollar signs as a formula."""
    return printable(label).replace("$", r"\$")


def smoothed(values: np.ndarray) -> np.ndarray:
    """A centred moving average over about a twentieth of the curve."""
    window = np.ones(len(values) // 40 * 2 + 1)
    return np.convolve(values, window, "same") / np.convolve(np.ones(len(values)), window, "same")
