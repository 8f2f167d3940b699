"""What the benchmark scripts share: training with a recorded curve, and writing down the results."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import psutil

import gearstick as gs

RESULTS = Path(__file__).parent / "out"
IMAGES = Path(__file__).parent.parent / "docs" / "images"
Curve = Sequence[tuple[int, float]]
T = TypeVar("T")


@dataclass
class Trained:
    agent: gs.Agent
    curve: Curve  # (steps, recent mean return)
    cpu_seconds: float


def train(env: Any, **options: Any) -> Trained:
    curve: list[tuple[int, float]] = []

    def record(report: gs.TrainingReport) -> None:
        if "return" in report.metrics and (not curve or report.steps - curve[-1][0] >= options["steps"] / 200):
            curve.append((report.steps, report.metrics["return"]))

    began = time.process_time()
    agent = gs.train(env, callback=record, progress=False, **options)
    return Trained(agent, curve, time.process_time() - began)


def save_results(name: str, results: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `results` into out/<name>.json, so that a benchmark can be run in parts. Returns all of it."""
    path = RESULTS / f"{name}.json"
    merged = (json.loads(path.read_text()) if path.exists() else {}) | dict(results)
    RESULTS.mkdir(exist_ok=True)
    path.write_text(json.dumps(merged))
    return merged


def summarise(runs: Sequence[Mapping[str, Any]]) -> str:
    """The mean and range, over the seeds, of each number."""
    columns = {key: [run[key] for run in runs] for key, first in runs[0].items() if isinstance(first, float)}
    return "; ".join(f"{key} {np.mean(x):.4g} ({min(x):.4g} to {max(x):.4g})" for key, x in columns.items())


def run_rows(
    name: str, about: str, rows: Iterable[str], measure: Callable[[str, int], list[dict[str, Any]]], seeds: int
) -> None:
    """The command line of a table: `measure` gives a row's results for that many seeds."""
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(rows))
    parser.add_argument("--seeds", type=int, default=seeds)
    args = parser.parse_args()
    for row in args.rows or rows:
        runs = measure(row, args.seeds)
        save_results(name, {row: runs})
        print(row, summarise(runs), flush=True)


def plot_curves(name: str, panels: Mapping[str, Mapping[str, Sequence[Curve] | float]]) -> None:
    """Draw docs/images/<name>.png. In each panel a label has one curve for each seed, or a level to compare with."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    columns = min(len(panels), 4)
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(3.3 * columns, 2.7 * rows), dpi=100, layout="constrained")
    for number, (title, series) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number, title=title, xlabel="agent steps")
        for index, (label, curves) in enumerate(series.items()):
            if isinstance(curves, int | float):
                axes.axhline(curves, color=f"C{index}", linestyle="--", linewidth=1, label=label)
                continue
            grid = np.linspace(max(curve[0][0] for curve in curves), min(curve[-1][0] for curve in curves), 150)
            seeds = np.array([np.interp(grid, *np.array(curve).T) for curve in curves])
            axes.plot(grid, seeds.mean(0), color=f"C{index}", label=label)
            axes.fill_between(grid, seeds.min(0), seeds.max(0), color=f"C{index}", alpha=0.2, linewidth=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        if len(series) > 1:
            axes.legend(frameon=False, fontsize=8)
    figure.supylabel("mean return while training", fontsize=10)
    IMAGES.mkdir(exist_ok=True)
    figure.savefig(IMAGES / f"{name}.png")


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    """Measure without the imports, threads and memory of earlier measurements."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def median_and_range(values: Sequence[float], form: str = ",.0f", unit: str = "") -> str:
    return f"{np.median(values):{form}}{unit} ({min(values):{form}} to {max(values):{form}})"


def ratio(above: Sequence[float], below: Sequence[float]) -> str:
    """Round by round, so that a slow spell of the machine falls on both sides."""
    return median_and_range(np.divide(above, below), ".2f", "×")


def measure_rounds(cases: Mapping[str, Sequence[Callable[[], float]]], rounds: int) -> dict[str, list[float]]:
    """Each case's rate in each round, with the cases taking turns.

    A case lists the settings that it could run with. If it has several, a trial that is not counted picks the fastest.
    """
    best = {}
    for name, choices in cases.items():
        trials = [choice() for choice in choices] if len(choices) > 1 else [0.0]
        best[name] = choices[int(np.argmax(trials))]
        if len(choices) > 1:
            print(f"{name}, trials: {', '.join(f'{rate:,.0f}' for rate in trials)} steps/s", flush=True)
    rates: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name, measure in best.items():
            rates[name].append(measure())
    for name, measured in rates.items():
        print(f"{name}: {median_and_range(measured, unit=' steps/s')}", flush=True)
    return rates


def thread_choices() -> list[int]:
    """Small networks are often fastest on one thread, and large ones on all."""
    return sorted({1, psutil.cpu_count(logical=False) or 1})


def peak_megabytes() -> float:
    """Of this process. Linux only."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
