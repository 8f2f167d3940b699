"""A step through our UnityToGymWrapper and through ML-Agents' own, on one agent of the same player. Linux only.

    python -m benchmarks.unity_gym ball memory visual --player PLAYER --peer ENV/bin/python

The player is the stand-in that `benchmarks.unity` uses. Actions are random, and resets are counted in. CPU time is that
of the script's process, with all its threads, and wall time also includes the player. The two take turns.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import median_and_range, ratio, save_results
from benchmarks.unity import ONLY_LOOPBACK

ROUND = Path(__file__).with_name("unity_gym_steps.py")


def measure(python: Path, library: str, scene: str, args: argparse.Namespace) -> dict[str, float]:
    """Microseconds for a step."""
    command = [*ONLY_LOOPBACK, python, ROUND, library, args.player.absolute(), str(args.steps)]
    variables = os.environ | {"PLAYER_SCENE": scene, "PLAYER_AGENTS": "1"}
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{scene} failed under {library}:\n{result.stderr[-2000:]}")
    return json.loads(result.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+", metavar="SCENE")
    parser.add_argument("--player", type=Path, required=True)
    parser.add_argument("--peer", type=Path, required=True, help="the Python that has mlagents_envs")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    pythons = {"gearstick": Path(sys.executable), "mlagents": args.peer}
    for scene in args.scenes:
        rounds = [
            {name: measure(each, name, scene, args) for name, each in pythons.items()} for _ in range(args.rounds)
        ]
        for kind in ("CPU", "wall"):
            ours, theirs = ([each[name][kind] for each in rounds] for name in pythons)
            figures = f"gearstick {median_and_range(ours)}; mlagents {median_and_range(theirs)}"
            print(f"{scene}, {kind} µs a step: {figures}; less time {ratio(theirs, ours)}", flush=True)
        save_results("unity_gym", {scene: rounds})


if __name__ == "__main__":
    main()
