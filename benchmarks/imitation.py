"""Curiosity, RND, cloning and GAIL: python -m benchmarks.imitation [PART...] [--seeds N] [--demos FOLDER]

The part `unity` needs the folder with ML-Agents' example recordings. Results are kept in out/imitation.json.
"""

import argparse
import gc
import tempfile
import time
import timeit
import tracemalloc
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np

import gearstick as gs
from benchmarks import harness
from benchmarks.sparse_tasks import VALLEY, VAULT
from gearstick.demos import load_recordings

PLATFORM, MOVING = "gearstick/Platform-v0", "gearstick/Moving-v0"
SPARSE_STEPS, GAIL_STEPS = 300_000, 1_000_000


def score(agent, seed):
    return agent.evaluate(episodes=1000, seed=1000 + seed).mean_return


def trained(env, steps, seed, signals=None):
    run = harness.train(env, steps=steps, seed=seed, settings=signals and {"reward_signals": signals})
    return run.agent, {"return": score(run.agent, seed), "cpu_seconds": run.cpu_seconds, "curve": run.curve}


def random_return(name):
    env, total = gymnasium.make(name), 0.0
    env.action_space.seed(0)
    for episode in range(1000):
        env.reset(seed=episode)
        over = False
        while not over:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total, over = total + reward, terminated or truncated
    return total / 1000


def exploration(task, seed, demo, args):
    bonuses = {"PPO": None, "curiosity": {"curiosity": {}}, "RND": {"rnd": {}}}
    return {label: trained(task, SPARSE_STEPS, seed, signals)[1] for label, signals in bonuses.items()}


def cloning(seed, demo, args):
    teacher, taught = trained(PLATFORM, 200_000, seed)
    gs.record(None, teacher, demo, episodes=100, seed=seed)
    cloned = score(gs.clone(demo, seed=seed), seed)
    return {"PPO": taught, "clone": {"return": cloned, "share": cloned / taught["return"]}}


def gail(seed, demo, args):
    teacher, taught = trained(MOVING, 3_000_000, seed)
    gs.record(None, teacher, demo, episodes=100, seed=seed)
    _, pupil = trained(MOVING, GAIL_STEPS, seed, {"extrinsic": None, "gail": {"demo_path": str(demo)}})
    floor = random_return(MOVING)
    pupil["share"] = (pupil["return"] - floor) / (taught["return"] - floor)
    return {"PPO": taught, "GAIL, no reward": pupil, "random": {"return": floor}}


def unity(seed, demo, args):
    results = {}
    for name in ("PushBlock", "Hallway"):
        (file,) = args.demos.glob(f"*{name}*.demo")
        held_out = gs.clone(file, seed=seed).held_out
        results[name] = {"accuracy": held_out.accuracy, "commonest": held_out.baseline_accuracy}
    return results


def loading(seed, demo, args):
    space, results = gymnasium.make(MOVING).action_space, {}
    space.seed(seed)
    for episodes in (100, 1000):
        gs.record(MOVING, lambda _: space.sample(), demo, episodes=episodes, seed=seed, force=True)
        records = float(sum(map(len, load_recordings(demo))))
        # timeit would turn off the garbage collector.
        seconds = min(timeit.repeat(partial(load_recordings, demo), gc.enable, time.process_time, number=1))
        tracemalloc.start()
        load_recordings(demo)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        results[f"{episodes} episodes"] = {
            "records": records,
            "µs each": 1e6 * seconds / records,
            "bytes each": peak / records,
        }
    return results


PARTS = {"valley": partial(exploration, VALLEY), "vault": partial(exploration, VAULT)}
PARTS |= {part.__name__: part for part in (cloning, gail, unity, loading)}
TITLES = {"valley": "Valley", "vault": "Vault", "cloning": "Platform", "gail": "Moving"}


def plot(results):
    def series(runs):
        return [run["curve"] for run in runs] if "curve" in runs[0] else float(np.mean([run["return"] for run in runs]))

    drawn = {title: results[part] for part, title in TITLES.items() if part in results}
    if drawn:
        harness.plot_curves(
            "imitation", {t: {k: series(runs) for k, runs in each.items()} for t, each in drawn.items()}
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--demos", type=Path)
    args = parser.parse_args()
    for part in args.parts or [name for name in PARTS if args.demos or name != "unity"]:
        with tempfile.TemporaryDirectory() as folder:
            seeds = [PARTS[part](seed, Path(folder, f"{seed}.demo"), args) for seed in range(args.seeds)]
        by_label = {label: [each[label] for each in seeds] for label in seeds[0]}
        for label, runs in by_label.items():
            print(f"{part}, {label}: {harness.summarise(runs)}", flush=True)
        plot(harness.save_results("imitation", {part: by_label}))


if __name__ == "__main__":
    main()
