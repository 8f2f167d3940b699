"""Learning from logs: how right `estimate` is, how good `fit` is, and what a longer log costs.

    python -m benchmarks.bandit_logs coverage|fit|scaling [--repeats N] [--tasks NAME...]

A log's prices lie around a rule of thumb that follows the customer, with one in five drawn from the whole range.
"""

import argparse
import math
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import gearstick as gs
from benchmarks.bandit_tasks import PRICING, UNSEEN_PRICING, Customers, Pricing
from benchmarks.harness import in_new_process, peak_megabytes, summarise

ROWS = 20_000
TASKS = PRICING | UNSEEN_PRICING
COLUMNS = {"action": "price", "reward": "revenue", "density": "density"}
UNIFORM_SHARE, REACH = 0.2, 0.15  # The latter is a share of the range.


def make_log(task: Pricing, rng: np.random.Generator, rows: int = ROWS) -> pd.DataFrame:
    customers, span = task.customers(rng, rows), task.high - task.low
    first = customers[task.columns[0]]
    usual = task.low + span * np.where(first > np.median(first), 0.45, 0.3)
    near = usual + span * rng.uniform(-REACH, REACH, rows)
    price = np.where(rng.random(rows) < UNIFORM_SHARE, rng.uniform(task.low, task.high, rows), near)
    density = (UNIFORM_SHARE + (1 - UNIFORM_SHARE) * (abs(price - usual) <= span * REACH) / (2 * REACH)) / span
    return pd.DataFrame(customers | {"price": price, "revenue": task.sell(rng, customers, price), "density": density})


def fitted(task: Pricing, log: pd.DataFrame | Path, seed: int = 0) -> gs.Bandit:
    categories = [name for name in task.columns if name in ("segment", "region")]
    return gs.fit(log, **COLUMNS, categories=categories, seed=seed)


def truth(task: Pricing, bandit: gs.Bandit, customers: Customers) -> float:
    return float(task.revenue(customers, bandit.best_batch(customers)).mean())


def coverage(names: Sequence[str], repeats: int) -> None:
    """One policy is fitted to a log of its own, and then estimated on new ones."""
    for name in names or ["subscription"]:
        task, rng = TASKS[name], np.random.default_rng(0)
        bandit = fitted(task, make_log(task, rng))
        true = truth(task, bandit, task.customers(rng, 1_000_000))
        results = [gs.estimate(bandit, make_log(task, rng), seed=seed) for seed in range(repeats)]
        for key in ("dr", "snips", "ips"):
            value, low, high = np.array([list(result[key].values()) for result in results]).T / true
            print(
                f"{name}, {key}: off by {np.mean(abs(value - 1)):.1%}, and {max(abs(value - 1)):.1%} at most; "
                f"±{np.mean(high - low) / 2:.1%} covers the truth in {np.sum((low <= 1) & (high >= 1))} of {repeats}",
                flush=True,
            )


def fit(names: Sequence[str], repeats: int) -> None:
    """Shares of the best revenue."""
    for name in names or UNSEEN_PRICING:
        task, runs = TASKS[name], []
        for seed in range(min(repeats, 5)):
            rng = np.random.default_rng(seed)
            log, customers = make_log(task, rng), task.customers(rng, 5000)
            best, _ = task.best(customers)
            earned = {"fitted": truth(task, fitted(task, log, seed), customers), "logged": log["revenue"].mean()}
            runs.append({key: float(value / best) for key, value in earned.items()})
        print(f"{name}: {summarise(runs)}", flush=True)


def cost(path: Path) -> tuple[float, float, float]:
    """CPU seconds to fit and to estimate, and the peak memory in MB."""
    began = time.process_time()
    bandit = fitted(TASKS["subscription"], path)
    between = time.process_time()
    gs.estimate(bandit, path)
    return between - began, time.process_time() - between, peak_megabytes()


def scaling(names: Sequence[str], repeats: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for rows in (ROWS, 10 * ROWS):
            make_log(TASKS["subscription"], np.random.default_rng(0), rows).to_csv(
                path := Path(folder, "log.csv"), index=False
            )
            to_fit, to_estimate, megabytes = in_new_process(cost, path)
            print(f"{rows:,} rows: fit {to_fit:.1f} s, estimate {to_estimate:.1f} s, {math.ceil(megabytes)} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (coverage, fit, scaling)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--repeats", type=int, default=100, help="`fit` takes at most 5")
    parser.add_argument("--tasks", nargs="+", default=[])
    args = parser.parse_args()
    parts[args.part](args.tasks, args.repeats)
