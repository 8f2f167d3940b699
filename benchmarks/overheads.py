"""The time from launch to the first update, and how memory and time grow with steps and copies."""

import statistics
import subprocess
import sys
import time

import gearstick as gs
from benchmarks.harness import in_new_process, peak_megabytes

TASK = "gearstick/Platform-v0"
# The defaults follow the step budget, so they are pinned: only one thing changes at a time.
SETTINGS = {"hyperparameters": {"buffer_size": 2048, "batch_size": 512}}
LAUNCHES = {
    "import torch": "import os, torch; os._exit(0)",
    "first update": f"import os, gearstick; gearstick.train({TASK!r}, steps=200_000, callback=lambda _: os._exit(0))",
}


def seconds_to_run(program):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", program], check=True)
    return time.perf_counter() - began


def cost(steps, copies):
    reports = []

    def note(report):
        reports.append((time.perf_counter(), report.steps))

    gs.train(TASK, steps=steps, envs=copies, settings=SETTINGS, callback=note, progress=False)
    (began, first), (ended, last) = reports[1], reports[-1]
    return f"{1e6 * (ended - began) / (last - first):.1f} µs a step, peak {peak_megabytes():.0f} MB"


def main():
    rounds = [[seconds_to_run(program) for program in LAUNCHES.values()] for _ in range(5)]
    torch_seconds, our_seconds = map(statistics.median, zip(*rounds, strict=True))
    print(f"import torch {torch_seconds:.2f} s; first update {our_seconds:.2f} s: {our_seconds / torch_seconds:.2f}×")
    for steps, copies in ((100_000, 32), (1_000_000, 32), (100_000, 320)):
        print(f"{steps:,} steps, {copies} copies: {in_new_process(cost, steps, copies)}", flush=True)


if __name__ == "__main__":
    main()
