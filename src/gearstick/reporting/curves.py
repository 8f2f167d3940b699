"""Learning curves from the metrics files of runs."""

import io
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gearstick.core import StorageError, printable, write_atomically
from gearstick.core.signatures import MARK, check_replaceable
from gearstick.reporting.metrics import number, read_metrics
from gearstick.storage.layouts import CONTINUATION, METRICS

# How each kind of picture takes our mark.
_METADATA: dict[str, dict[str, Any]] = {
    ".png": {"metadata": {"Software": MARK}},
    ".svg": {"metadata": {"Creator": MARK}},
    ".pdf": {"metadata": {"Creator": MARK}},
    ".jpg": {"pil_kwargs": {"comment": MARK}},
    ".jpeg": {"pil_kwargs": {"comment": MARK}},
}


def read_curves(run: Path) -> dict[str, np.ndarray]:
    """For each behaviour, rows of (steps, mean return)."""
    points = defaultdict(list)
    for path in _tables(run):
        for row in read_metrics(path):
            if (score := number(row.get("return"))) is not None:
                points[row["behavior"]].append((int(row["steps"]), score))
    return {behavior: np.array(curve) for behavior, curve in points.items()}


def plot_runs(runs: Sequence[Path], out: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    kind = out.suffix.lower() or ".png"
    if kind not in _METADATA:
        raise StorageError(f"Cannot draw into {out}. Name a .png, .svg, .pdf or .jpg file.")
    check_replaceable(out, kind)
    figure = Figure(figsize=(7, 4), dpi=130, layout="constrained")
    axes = figure.subplots()
    lines, labels = [], []
    for run in runs:
        if not (curves := read_curves(run)):
            raise StorageError(
                f"{run} has no {METRICS} with a finished episode. Give the folder of a run. The table's first line "
                "must name the columns behavior, steps and return, with commas or semicolons between them."
            )
        for behavior, curve in curves.items():
            steps, returns = curve.T
            (line,) = axes.plot(steps, _smoothed(returns), marker="o" if len(steps) < 5 else None)
            axes.plot(steps, returns, color=line.get_color(), alpha=0.25, linewidth=0.8)
            lines.append(line)
            name = run.resolve().name if len({run.resolve().name for run in runs}) == len(runs) else str(run)
            labels.append(printable(f"{name}: {behavior}" if len(curves) > 1 else name).replace("$", r"\$"))
    axes.set(xlabel="agent steps", ylabel="mean return while training", xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(lines, labels, frameon=False)
    figure.savefig(picture := io.BytesIO(), format=kind[1:], **_METADATA[kind])
    write_atomically(out, picture.getvalue())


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
