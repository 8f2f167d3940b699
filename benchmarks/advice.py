"""Learning from a scripted adviser: python -m benchmarks.advice [TASK...] [--cases CASE...] [--seeds N]

LunarLanderContinuous needs Box2D. Results are kept in out/advice.json, and a run that is there is not repeated.
"""

import argparse
import time
from typing import NamedTuple

import gymnasium
import numpy as np

import gearstick as gs
from benchmarks import harness
from gearstick.tasks import platform

BUDGET = 2000
HOP, RUN = platform.HOP, platform.RUN


def platform_script(obs, info, proposal):
    """Hop over the enemy, run up to the edge, and hop over the gap."""
    x, _, enemy, *_ = obs * platform.SCALE - platform.SHIFT
    if x > platform.RIGHT[1]:
        return HOP, [400.0]
    first = x < platform.LEFT[1] - platform.WIDTH
    to_edge = platform.RIGHT[0 if first else 1] - x
    if to_edge < 60:
        return HOP, [690.0]
    if enemy > x:
        return HOP, [408.0 if first else 336.0]
    return RUN, [23.0 if first else 16.0]


def lunar_script(obs, info, proposal):
    """The controller that comes with Gymnasium."""
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return heuristic(_Continuous, obs)


class _Continuous:
    """All that the controller asks of an environment."""

    class unwrapped:
        continuous = True


def often_wrong(script, env, seed):
    """Three answers in ten are random actions."""
    space, rng = gymnasium.make(env).action_space, np.random.default_rng(seed)
    space.seed(seed)
    return lambda *question: space.sample() if rng.random() < 0.3 else script(*question)


class Task(NamedTuple):
    env: str
    script: object
    steps: int
    threshold: float
    eval_every: int
    eval_episodes: int


TASKS = {
    "platform": Task("gearstick/Platform-v0", platform_script, 50_000, 0.98, 500, 100),
    "lunar": Task("LunarLanderContinuous-v3", lunar_script, 200_000, 200, 5000, 10),
}
METHODS = ("unsure", "random", "qdp")
CASES = ("none", *METHODS, "wrong")


def measure(task, case, seed, algorithm="sac", **advice):
    """The steps until the agent alone reaches the threshold. "none" and "wrong" go on, for a final score."""
    reached, curve = [], {}

    def watch(report):
        if (score := report.metrics.get("eval/return")) is not None:
            curve.setdefault(report.steps // task.eval_every * task.eval_every, score)
            if score >= task.threshold and not reached:
                reached.append((report.steps, report.metrics.get("advice/asked", 0)))
        return not (reached and case in METHODS)

    options = {"steps": task.steps, "eval_every": task.eval_every, "eval_episodes": task.eval_episodes}
    if case != "none":
        options["adviser"] = often_wrong(task.script, task.env, seed) if case == "wrong" else task.script
        options["settings"] = {"advice": {"budget": BUDGET, "method": case if case in METHODS else "unsure", **advice}}
    began = time.process_time()
    agent = gs.train(task.env, algorithm=algorithm, seed=seed, callback=watch, progress=False, **options)
    steps, asked = reached[0] if reached else (None, None)
    result = {"steps": steps, "asked": asked, "curve": list(curve.items())}
    if case not in METHODS:
        result["final"] = agent.evaluate(episodes=10 * task.eval_episodes, seed=1000 + seed).mean_return
    return result | {"cpu_seconds": time.process_time() - began}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--algorithm", default="sac")
    args = parser.parse_args()
    results = harness.save_results("advice", {})
    for name in args.tasks:
        for case in args.cases:
            keys = [f"{name} {args.algorithm} {case} {seed}" for seed in range(args.seeds)]
            for seed, key in enumerate(keys):
                if key not in results:
                    results = harness.save_results("advice", {key: measure(TASKS[name], case, seed, args.algorithm)})
            for figure in ("steps", "asked", "final", "cpu_seconds"):
                values = [results[key][figure] for key in keys if figure in results[key]]
                print(f"{name}, {case}, {figure}:", *(value and round(value, 3) for value in values), flush=True)


if __name__ == "__main__":
    main()
