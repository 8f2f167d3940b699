"""Rules on actions. Run with `python -m benchmarks.rules learning|speed|scaling`.

learning: each task with its rule and with the usual ways round it. --tasks, --algorithms and --seeds run a part of it.
speed: the CPU time of a training step with a rule, against a space of the same size that has none.
scaling: the time and the memory that ten times the choices take.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import gearstick as gs
from benchmarks import harness
from benchmarks import ruled_tasks as tasks

STEPS = {"ppo": 100_000, "sac": 40_000}
LEARNING: dict[str, dict[str, type[tasks.Problems]]] = {
    "unit": {
        "after": tasks.UnitAndTarget,
        "flattened": tasks.FlatUnitAndTarget,
        "penalty": tasks.PenalisedUnitAndTarget,
    },
    "doors": {"count": tasks.Doors, "flattened": tasks.FlatDoors, "penalty": tasks.PenalisedDoors},
    "picks": {"distinct": tasks.DistinctDoors, "penalty": tasks.PenalisedDistinctDoors},
    "portfolio": {"sum": tasks.Portfolio, "softmax": tasks.SoftmaxPortfolio},
    "budget": {"sum": tasks.Budget, "softmax": tasks.SoftmaxBudget},
}
# The same number of outputs, and no rule.
SPEED = {
    "after": (tasks.UnitAndTarget, tasks.FlatUnitAndTarget),
    "count": (tasks.Doors, tasks.PenalisedDoors),
    "distinct": (tasks.DistinctDoors, tasks.PenalisedDistinctDoors),
    "sum": (tasks.Portfolio, tasks.SoftmaxPortfolio),
}
SCALING: dict[str, list[Callable[[], tasks.Problems]]] = {
    "after, 5 x 8 and 5 x 80": [partial(tasks.UnitAndTarget, 5, targets) for targets in (8, 80)],
    "count, 3 of 20 and of 200": [partial(tasks.Doors, doors) for doors in (20, 200)],
    "distinct, 3 of 20 and of 200": [partial(tasks.DistinctDoors, doors) for doors in (20, 200)],
    "sum, 10 and 100": [partial(tasks.Portfolio, assets) for assets in (10, 100)],
}
# The steps that are timed. Those before them hold the compiling, and SAC's wait for its first update.
TIMED = {"ppo": (3000, 12_000), "sac": (2500, 5000)}


def learning(options: argparse.Namespace) -> None:
    for task in options.tasks:
        for algorithm in options.algorithms:
            for way, env in list(LEARNING[task].items())[: 1 if options.only_rules else None]:
                runs = []
                for seed in range(options.seeds):
                    trained = harness.train(env, algorithm=algorithm, steps=STEPS[algorithm], seed=seed)
                    runs.append({"share": tasks.share_of_best(trained.agent, env()), "seconds": trained.cpu_seconds})
                harness.save_results("rules", {f"{task} {way} {algorithm}": runs})
                print(f"{task}, {way}, {algorithm}: {harness.summarise(runs)}", flush=True)


def microseconds_per_step(env: Any, algorithm: str) -> float:
    """Acting, the environment and learning together, with the defaults of a full run."""
    (first, last), marks = TIMED[algorithm], []

    def mark(report: gs.TrainingReport) -> bool:
        if report.steps >= first:
            marks.append((time.process_time(), report.steps))
        return report.steps < last

    gs.train(env, algorithm=algorithm, steps=STEPS[algorithm], callback=mark, progress=False)
    return 1e6 * (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1])


def speed(options: argparse.Namespace) -> None:
    for algorithm in options.algorithms:
        for rule, envs in SPEED.items():
            rounds = [[microseconds_per_step(env, algorithm) for env in envs] for _ in range(options.rounds)]
            ruled, plain = zip(*rounds, strict=True)
            print(f"{rule}, {algorithm}: {harness.median_and_range(ruled, unit=' µs')}, {harness.ratio(ruled, plain)}")


def cost(env: Any, algorithm: str) -> tuple[float, float]:
    return microseconds_per_step(env, algorithm), harness.peak_megabytes()


def scaling(options: argparse.Namespace) -> None:
    for algorithm in options.algorithms:
        for name, envs in SCALING.items():
            (time_1, memory_1), (time_10, memory_10) = (harness.in_new_process(cost, env, algorithm) for env in envs)
            print(f"{name}, {algorithm}: {time_1:.0f} and {time_10:.0f} µs, {memory_1:.0f} and {memory_10:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("learning", "speed", "scaling"))
    parser.add_argument("--tasks", nargs="+", choices=LEARNING, default=list(LEARNING))
    parser.add_argument("--algorithms", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--only-rules", action="store_true", help="leave out the ways round them")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    {"learning": learning, "speed": speed, "scaling": scaling}[arguments.what](arguments)
