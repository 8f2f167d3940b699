"""Bandits: pricing from single sales, and online loss and speed beside Vowpal Wabbit.

python -m benchmarks.bandits pricing|losses|speed [--seeds N] [--tasks NAME...]

The last two need `pip install vowpalwabbit plotnine`. plotnine is there for its copy of the diamonds.
"""

import argparse
import itertools
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box

import gearstick as gs
from benchmarks.bandit_tasks import LOSSES, PRICING, UNSEEN_PRICING, Losses, Pricing, synthetic
from benchmarks.harness import measure_rounds, ratio, summarise

PRICING_ROUNDS, LOSS_ROUNDS, BATCH = 30_000, 53_940, 32  # There are so many diamonds.
GRID = list(itertools.product((8, 32, 128), (0.02, 0.04, 0.08, 0.16)))  # Vowpal Wabbit's leaves and bandwidths


def price(task: Pricing, seed: int, **options: Any) -> dict[str, float]:
    """Shares of the best revenue, by what each price is expected to earn."""
    rng, bandit = np.random.default_rng(seed), gs.Bandit(task.context_space, task.action_space, seed, **options)
    earned = []
    for _ in range(PRICING_ROUNDS // 50):
        customers = task.customers(rng, 50)
        choices = bandit.choose_batch(customers)
        bandit.learn(choices, task.sell(rng, customers, choices.action))
        earned.append(task.revenue(customers, choices.action).mean())
    batches = [task.customers(rng, 50) for _ in range(100)]
    best, constant = task.best({name: np.concatenate([each[name] for each in batches]) for name in task.columns})
    return {
        "best": np.mean([task.revenue(each, bandit.best_batch(each)) for each in batches]) / best,
        "choose": np.mean([task.revenue(each, bandit.choose_batch(each).action) for each in batches]) / best,
        "all rounds": np.mean(earned) / best,
        "one price": constant / best,
    }


def play(task: Losses, seed: int, batch: int = BATCH, **options: Any) -> tuple[float, float]:
    """The mean loss, exploration included, and the rounds for each second of CPU time once the steps are compiled."""
    bandit = gs.Bandit(Box(-np.inf, np.inf, task.features.shape[1:]), Box(0, 1, ()), seed, **options)
    choose, count, total = bandit.choose if batch == 1 else bandit.choose_batch, len(task.features), 0.0
    for first in range(0, count, batch):
        if first == 1024:
            began = time.process_time()
        rows = first if batch == 1 else slice(first, first + batch)
        choice = choose(task.features[rows])
        loss = task.loss(rows, choice.action)
        bandit.learn(choice, -loss)
        total += loss.sum()
    return total / count, (count - 1024) / (time.process_time() - began)


def as_lines(task: Losses) -> list[str]:
    """Vowpal Wabbit's nodes are linear, and learn better from standardised features."""
    features = (task.features - task.features.mean(0)) / task.features.std(0)
    return ["| " + " ".join(f"f{i}:{value:.4g}" for i, value in enumerate(row)) for row in features.tolist()]


def play_peer(task: Losses, lines: Sequence[str], seed: int, leaves: int, bandwidth: float) -> tuple[float, float]:
    from vowpalwabbit import Workspace

    flags = f"--cats {leaves} --bandwidth {bandwidth} --min_value 0 --max_value 1 --coin --random_seed {seed + 1}"
    peer, total, began = Workspace(flags, quiet=True), 0.0, time.process_time()
    for row, line in enumerate(lines):
        action, density = peer.predict(line)
        loss = task.loss(row, action)
        peer.learn(f"ca {action}:{loss}:{density} {line}")
        total += loss
    return total / len(lines), len(lines) / (time.process_time() - began)


def pricing(names: Sequence[str], seeds: int) -> None:
    tasks = PRICING | UNSEEN_PRICING
    for name in names or tasks:
        print(f"{name}: {summarise([price(tasks[name], seed) for seed in range(seeds)])}", flush=True)


def losses(names: Sequence[str], seeds: int) -> None:
    for name in names or LOSSES:
        ours, theirs = [], []
        for seed in range(seeds):
            task = LOSSES[name](np.random.default_rng(seed), LOSS_ROUNDS)
            lines = as_lines(task)
            theirs.append([play_peer(task, lines, seed, *point)[0] for point in GRID])
            ours.append({method: float(play(task, seed, method=method)[0]) for method in ("igw", "cats")})
            ours[-1] |= {"constant": float(task.best_constant()), "vowpalwabbit": float(min(theirs[-1]))}
        grid = {point: round(float(loss), 4) for point, loss in zip(GRID, np.mean(theirs, 0), strict=True)}
        print(f"{name}: {summarise(ours)}\n  by leaves and bandwidth: {grid}", flush=True)


def speed(names: Sequence[str], seeds: int) -> None:
    task = synthetic(np.random.default_rng(0), PRICING_ROUNDS)
    cases = {
        "vowpalwabbit": partial(play_peer, task, as_lines(task), 0, 8, 0.08),
        "one at a time": partial(play, task, 0, 1),
        "batches of 256": partial(play, task, 0, 256),
    }
    rates = measure_rounds({name: [lambda case=case: case()[1]] for name, case in cases.items()}, rounds=3)
    for name in list(cases)[1:]:
        print(f"{name}, over vowpalwabbit: {ratio(rates[name], rates['vowpalwabbit'])}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pricing, losses, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tasks", nargs="+", default=[])
    args = parser.parse_args()
    parts[args.part](args.tasks, args.seeds)
