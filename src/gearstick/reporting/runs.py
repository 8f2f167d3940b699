"""Finding the runs that a path stands for, and reading their figures. `plot` and `report` both begin here."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gearstick.core import StorageError
from gearstick.reporting.metrics import as_written, number, read_rows
from gearstick.storage.layouts import CHECKPOINTS, CONTINUATION, METRICS, SEED_FOLDERS
from gearstick.storage.recognition import manifest_of

MOST_TABLE_BYTES = 100 * 10**6
_LARGEST = 1e100  # Beyond it, sums and squares overflow.

Figures = dict[str, np.ndarray]  # for each metric, rows of (steps, value), in the order of their steps


class Tables(NamedTuple):
    figures: dict[str, Figures]  # for each behaviour
    unread: list[tuple[str, str]]  # the column and the text of each cell that is no plain number


def find_runs(paths: Iterable[Path]) -> list[Path]:
    """A folder of runs, or of folders of seeds, stands for those runs. A path that holds none stands for itself."""
    found = [run for path in paths for run in _runs_in(path, depth=2) or [path]]
    return list({run.resolve(): run for run in found}.values())


def is_seed(run: Path) -> bool:
    return run.resolve().match(SEED_FOLDERS)


def run_names(runs: Sequence[Path], least_parts: int = 1) -> list[str]:
    """The end of each path, as short as it can be while no two are alike."""
    paths = [run.resolve().parts for run in runs]

    def name(parts: tuple[str, ...], length: int) -> str:
        while sum(other[-length:] == parts[-length:] for other in paths) > 1 and length < len(parts):
            length += 1
        return "/".join(parts[-length:])

    return [name(parts, least_parts if is_seed(run) else 1) for run, parts in zip(runs, paths, strict=True)]


def behavior_folders(run: Path) -> list[Path]:
    """Those that hold the table and the checkpoints: the run itself for `train`, each behaviour's for `learn`."""
    if _has_logs(run):
        return [run]
    return [folder for folder in sorted([*run.glob("*/"), *run.glob(f"{CONTINUATION}/*/")]) if _has_logs(folder)]


def read_tables(run: Path) -> Tables:
    """`run` may also be a table by itself."""
    points: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    unread = []
    for table in [run] if run.is_file() else [folder / METRICS for folder in behavior_folders(run)]:
        if table.is_file() and table.stat().st_size > MOST_TABLE_BYTES:
            raise StorageError(f"{table} is over {MOST_TABLE_BYTES // 10**6} MB. Draw a copy that has fewer rows.")
        for row in read_rows(table):
            behavior, steps = as_written(row.pop("behavior")), row.pop("steps", "")
            if not steps.isdecimal() or float(steps) >= _LARGEST:
                unread += [("steps", steps)] if steps else []
                continue
            curves = points[behavior]
            for metric, cell in row.items():
                if not cell:
                    continue
                if (value := number(cell)) is None:
                    unread.append((metric, cell))
                elif abs(value) < _LARGEST:
                    curves[metric].append((float(steps), value))
    figures = {
        behavior: {as_written(metric): np.array(sorted(curve)) for metric, curve in curves.items()}
        for behavior, curves in points.items()
    }
    return Tables(figures, unread)


def in_natural_order(text: str) -> list[str | int]:
    """A key by which "seed-2" sorts before "seed-10"."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"([0-9]{1,18})", text))]


def _runs_in(path: Path, depth: int) -> list[Path]:
    if not path.is_dir():
        return []
    if _has_logs(path) or manifest_of(path).command or manifest_of(path / CONTINUATION).command == "learn":
        return [path]
    folders = sorted(path.glob("*/"), key=lambda folder: in_natural_order(folder.name)) if depth else []
    # One that has only just begun has nothing to show yet.
    return [run for folder in folders for run in _runs_in(folder, depth - 1) if behavior_folders(run)]


def _has_logs(folder: Path) -> bool:
    return (folder / METRICS).is_file() or (folder / CHECKPOINTS).is_dir()
