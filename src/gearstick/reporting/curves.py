"""Learning curves from the metrics files of runs."""

import difflib
import io
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from gearstick.core import StorageError, printable, write_atomically
from gearstick.core.signatures import MARK, check_replaceable
from gearstick.reporting.metrics import Row, number, read_metrics
from gearstick.storage.layouts import CONTINUATION, METRICS, SEED_FOLDERS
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
    points = defaultdict(list)
    for row in _rows(run):
        if (value := number(row.get(metric))) is not None:
            points[row["behavior"]].append((int(row["steps"]), value))
    return {behavior: np.array(curve) for behavior, curve in points.items()}


def has_curve(run: Path) -> bool:
    return bool(read_curves(run) or read_curves(run, EVAL_RETURN))


def plot_runs(runs: Sequence[Path], out: Path, metric: str | None = None) -> None:
    """With no `metric`, the return in training and, dashed, in evaluations. A folder of seeds stands for its runs."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    kind = out.suffix.lower() or ".png"
    if kind not in _METADATA:
        raise StorageError(f"Cannot draw into {out}. Name a .png, .svg, .pdf or .jpg file.")
    check_replaceable(out, kind)
    runs = [each for run in runs for each in _runs_in(run)]
    figure = Figure(figsize=(7, 4), dpi=130, layout="constrained")
    axes = figure.subplots()
    lines, labels, colours = [], [], count()
    for run in runs:
        curves, evaluated = read_curves(run, metric or "return"), {} if metric else read_curves(run, EVAL_RETURN)
        if not (behaviors := list(curves | evaluated)):
            raise _nothing_to_draw(run, metric)
        name = run.resolve().name if len({run.resolve().name for run in runs}) == len(runs) else str(run)
        for behavior, colour in zip(behaviors, colours, strict=False):
            label = _as_text(f"{name}: {behavior}" if len(behaviors) > 1 else name)
            if behavior in curves:
                steps, values = curves[behavior].T
                lines += axes.plot(steps, _smoothed(values), f"C{colour}", marker="o" if len(steps) < 5 else None)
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
    logged = {name for row in _rows(run) for name, cell in row.items() if number(cell) is not None} - {"steps"}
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


def _runs_in(folder: Path) -> list[Path]:
    seeds = [] if (folder / METRICS).exists() else sorted(folder.glob(f"{SEED_FOLDERS}/{METRICS}"))
    return [table.parent for table in seeds] or [folder]


def _rows(run: Path) -> list[Row]:
    return [row for path in _tables(run) for row in read_metrics(path)]


def _tables(run: Path) -> list[Path]:
    """The one table of `train`, or else that of each behaviour of `learn`."""
    for path in (run, run / METRICS):
        if path.is_file():
            return [path]
    return sorted([*run.glob(f"*/{METRICS}"), *run.glob(f"{CONTINUATION}/*/{METRICS}")])


def _smoothed(values: np.ndarray) -> np.ndarray:
    """A centred moving average over about a twentieth of the curve."""
    window = np.ones(len(values) // 40 * 2 + 1)
    return np.convolve(values, window, "same") / np.convolve(np.ones(len(values)), window, "same")
