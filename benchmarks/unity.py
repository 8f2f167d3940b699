"""`gearstick learn` and mlagents-learn on the same player and configs. Linux only.

    python -m benchmarks.unity ball ball-512 hybrid --player PLAYER --configs FOLDER --peer ENV/bin/mlagents-learn

The player is the stand-in that takes PLAYER_SCENE and writes PLAYER_REPORT. A name such as ball-512 or hybrid-sac
is the config of that name, on the scene before the hyphen; a number after it is the count of agents.

Each seed is a round, in which the trainers take turns. Figures are medians, with their range. Trainer time is the wall
time less the player's CPU time. The peer gets whichever of one thread and all cores was faster in a shorter trial.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import yaml

from benchmarks.harness import (
    median_and_range,
    plot_curves,
    ratio,
    save_results,
    thread_choices,
)

OURS, PEER = "gearstick", "mlagents-learn"
# mlagents-learn listens on every interface, so it gets a network of its own; and so do we, for equal terms.
ONLY_LOOPBACK = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
# mlagents-learn has no setting for its threads, and sets them as it is imported.
WITH_THREADS = """
import sys, torch
threads = int(sys.argv.pop(1))
from mlagents.trainers.learn import main
torch.set_num_threads(threads)
main()
"""
TRIAL_SHARE = 0.3
SUMMARY = re.compile(r"\] (.+?)\. Step: (\d+)\..*Mean (?:Group )?Reward: (-?\d+\.\d+)")


def watch(process: subprocess.Popen) -> tuple[np.ndarray, float]:
    """Wait for it. Returns rows of (time, CPU seconds of it and all that it started), and its own peak megabytes."""
    root, seconds, samples, peak = psutil.Process(process.pid), {}, [], 0.0
    while process.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):  # it may end at any moment
            for each in (root, *root.children(recursive=True)):
                seconds[each.pid] = sum(each.cpu_times()[:2])
            peak = int(Path(f"/proc/{root.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
        samples.append((time.time(), sum(seconds.values())))
        time.sleep(0.2)
    return np.array(samples), peak


def run(trainer: list[str], name: str, seed: int, args: argparse.Namespace, share: float = 1) -> dict:
    """One run, of that `share` of the steps."""
    scene, _, variant = name.partition("-")
    config = yaml.safe_load((args.configs / f"{name}.yaml").read_text())
    for behavior in config["behaviors"].values():
        behavior["max_steps"] = round(behavior["max_steps"] * args.longer * share)
    with tempfile.TemporaryDirectory() as folder:
        report_file, log_file = Path(folder, "report.jsonl"), Path(folder, "log.txt")
        Path(folder, "config.yaml").write_text(yaml.safe_dump(config))
        variables = {"PLAYER_SCENE": scene, "PLAYER_REPORT": str(report_file)}
        variables["PLAYER_AGENTS"] = variant if variant.isdecimal() else ""
        command = [*ONLY_LOOPBACK, *trainer, "config.yaml", "--env", str(args.player.absolute()), "--seed", str(seed)]
        with log_file.open("w") as log:
            process = subprocess.Popen(command, cwd=folder, env=os.environ | variables, stdout=log, stderr=log)
            cpu, peak = watch(process)
        output = log_file.read_text()
        reports = [json.loads(line) for line in report_file.read_text().splitlines()] if report_file.exists() else []
    # A trainer restarts a player that fails, and hides why.
    if process.returncode or len(reports) != 1 or reports[0]["error"]:
        sys.exit(f"{name} failed under {trainer}: {[report['error'] for report in reports]}\n{output[-2000:]}")
    report = reports[0]
    steps, wall, first = report["agent_steps"], report["wall_seconds"], report["first_step_at"]
    cpu_seconds = np.diff(np.interp([first, first + wall], *cpu.T)).item()
    curves = defaultdict(list)
    for behavior, step, reward in SUMMARY.findall(output):
        if int(step) <= config["behaviors"][behavior]["max_steps"]:
            curves[behavior].append((int(step), float(reward)))
    scores = {behavior: result["mean_return"] for behavior, result in report["behaviors"].items()}
    figures = {
        "trainer µs/step": 1e6 * (wall - report["cpu_seconds"]) / steps,
        "trainer CPU µs/step": 1e6 * (cpu_seconds - report["cpu_seconds"]) / steps,
        "steps/s": steps / wall,
        "peak MB": peak,
    }
    scores |= {stat: value for stat, value in report["stats"].items() if not stat.endswith(" Return")}
    return {"figures": figures, "scores": scores, "curves": curves}


def at_its_best(peer: Path, name: str, args: argparse.Namespace) -> list[str]:
    """The peer's command for this scene. Its own default is half of the cores, up to 4."""
    commands = {n: [str(peer.absolute().with_name("python")), "-c", WITH_THREADS, str(n)] for n in thread_choices()}
    rates = {n: run(command, name, 0, args, TRIAL_SHARE)["figures"]["steps/s"] for n, command in commands.items()}
    print(f"{name}, {PEER}, trials: {', '.join(f'{rate:,.0f} steps/s on {n} threads' for n, rate in rates.items())}")
    return commands[max(rates, key=rates.__getitem__)]


def columns(runs: list[dict], part: str) -> dict[str, list[float]]:
    return {key: [each[part][key] for each in runs] for key in runs[0][part]}


def describe(name: str, results: dict[str, list[dict]]) -> None:
    for trainer, runs in results.items():
        figures = [f"{key} {median_and_range(values)}" for key, values in columns(runs, "figures").items()]
        figures += [f"{key} {median_and_range(values, '.4g')}" for key, values in columns(runs, "scores").items()]
        print(f"{name}, {trainer}: {'; '.join(figures)}", flush=True)
    if PEER in results:
        ours, peer = columns(results[OURS], "figures"), columns(results[PEER], "figures")
        time_less, cpu_less = (ratio(peer[key], ours[key]) for key in ("trainer µs/step", "trainer CPU µs/step"))
        faster = ratio(ours["steps/s"], peer["steps/s"])
        print(f"{name}: steps/s {faster}; less trainer time {time_less}; less trainer CPU {cpu_less}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", metavar="SCENE")
    parser.add_argument("--player", type=Path, required=True)
    parser.add_argument("--configs", type=Path, required=True, help="the folder with SCENE.yaml")
    parser.add_argument("--peer", type=Path, help="the mlagents-learn program; without it only gearstick runs")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--longer", type=float, default=1, help="multiply max_steps by this")
    parser.add_argument("--plot", metavar="NAME", help="draw docs/images/NAME.png")
    args = parser.parse_args()

    trainers = {OURS: [sys.executable, "-m", "gearstick", "learn"]}
    panels: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for name in args.names:
        if args.peer:
            trainers[PEER] = at_its_best(args.peer, name, args)
        results = defaultdict(list)
        for seed in args.seeds:
            for trainer, command in trainers.items():
                results[trainer].append(result := run(command, name, seed, args))
                for behavior, curve in result["curves"].items():
                    panels[name if len(result["curves"]) == 1 else f"{name}: {behavior}"][trainer].append(curve)
        describe(name, results)
        save_results("unity", {name if args.longer == 1 else f"{name} ×{args.longer:g}": results})
    if args.plot:
        plot_curves(args.plot, panels)


if __name__ == "__main__":
    main()
