"""`gearstick godot` and godot-rl's Stable-Baselines3 route on the same games. Linux only.

    python -m benchmarks.godot GAME... --peer ENV/bin/python [--steps 200000] [--seeds 0 1 2] [--default-flags]

A game is an imported project or an exported program. ENV has godot-rl. For each seed the trainers take turns, each
on one thread and with `--fixed-fps 60`. Time is by the clock, from the trainer's start, so leave the machine idle: CPU
time would count a slow trainer twice, since the game polls while it waits. A return is the mean of the last 100
episodes in training. Results are kept, so seeds can be added in later runs.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import median_and_range, ratio, save_results
from gearstick.godot import Game

OURS, PEER = "gearstick", "godot-rl"
OUR_PROGRAM = """
import sys, gearstick as gs
def show(report):
    print("point", report.steps, report.metrics.get("return", "nan"), flush=True)
gs.train(gs.godot.Game(sys.argv[1]), steps=int(sys.argv[2]), seed=int(sys.argv[3]), callback=show, progress=False)
"""
STEPS, RETURN, SECONDS = range(3)  # the columns of a curve
PACE_STEPS = 2048


def launcher(game: Game, folder: Path) -> Path:
    """godot-rl starts only a program whose name ends in .x86_64."""
    program = [os.environ.get("GODOT", "godot"), "--path", str(game.project)] if game.project else [str(game.path)]
    script = folder / "game.x86_64"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(program)} "$@"\n')
    script.chmod(0o755)
    return script


def measure(*command: object) -> list[list[float]]:
    """The curve of a trainer that prints a point at each update."""
    began, variables = time.monotonic(), os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, env=variables) as process:
        points = (line.split()[1:] for line in process.stdout if line.startswith("point "))
        curve = [[*map(float, point), time.monotonic() - began] for point in points]
    if process.returncode:
        raise SystemExit(f"{command[0]} failed.")
    return curve


def report(name: str, runs: dict[str, list[np.ndarray]]) -> None:
    print(f"{name}, {len(runs[OURS])} seeds:")
    for trainer, curves in runs.items():
        last = np.array([curve[-1] for curve in curves])
        print(
            f"  {trainer}: return {median_and_range(last[:, RETURN], '.1f')} after {last[0, STEPS]:,.0f} steps, in "
            f"{median_and_range(last[:, SECONDS], unit=' s')}"
        )
    our_seconds, its_seconds = ([curve[-1, SECONDS] for curve in runs[trainer]] for trainer in (OURS, PEER))
    print(f"  our time for the whole run: {ratio(our_seconds, its_seconds)}")
    goal = np.median([curve[-1, RETURN] for curve in runs[PEER]])
    # From then on the return stays there, so that a lucky moment does not count.
    stays = [np.minimum.accumulate(curve[::-1, RETURN])[::-1] >= goal for curve in runs[OURS]]
    reached = [min(curve[there, SECONDS], default=np.inf) for curve, there in zip(runs[OURS], stays, strict=True)]
    print(f"  our time to its final return: {median_and_range(reached, unit=' s')}, {ratio(reached, its_seconds)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("games", nargs="+", type=Game)
    parser.add_argument("--peer", required=True, help="a Python that has godot-rl")
    parser.add_argument("--steps", type=int, default=200_000, help="default: what godot-rl's own command takes")
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--default-flags", action="store_true", help="also time the peer without --fixed-fps")
    args = parser.parse_args()
    # -P keeps this folder off the peer's path, where our modules would hide others.
    peer = [args.peer, "-P", Path(__file__).with_name("godot_peer.py")]
    for game in args.games:
        name = f"godot-{Path(game.path).stem}-{args.steps}"
        with tempfile.TemporaryDirectory() as folder:
            program = launcher(game, Path(folder))
            for seed in args.seeds:
                ours = measure(sys.executable, "-c", OUR_PROGRAM, program, args.steps, seed)
                save_results(name, {str(seed): {OURS: ours, PEER: measure(*peer, program, args.steps, seed, 60)}})
            if rounds := save_results(name, {}).values():
                report(name, {trainer: [np.array(each[trainer]) for each in rounds] for trainer in (OURS, PEER)})
            if args.default_flags:
                first, *_, last = measure(*peer, program, PACE_STEPS, 0, 0)
                pace = (last[STEPS] - first[STEPS]) / (last[SECONDS] - first[SECONDS])
                print(f"  {PEER} with its default flags: {pace:,.0f} steps a second by the clock")


if __name__ == "__main__":
    main()
