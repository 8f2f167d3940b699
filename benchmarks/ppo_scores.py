"""PPO's scores with the default settings: on the published tasks, and on environments in users' styles."""

import argparse

import numpy as np

from benchmarks import harness
from benchmarks.user_envs import USER_ENVS, baselines, mean_return

TASKS = {
    "Platform": ("gearstick/Platform-v0", 200_000),
    "HardMove4": ("gearstick/HardMove4-v0", 1_000_000),
    "HardMove10": ("gearstick/HardMove10-v0", 1_000_000),
    "Moving": ("gearstick/Moving-v0", 3_000_000),
    "CartPole": ("CartPole-v1", 200_000),
    "Acrobot": ("Acrobot-v1", 200_000),
    "Pendulum": ("Pendulum-v1", 200_000),
}


def measure(name, seed):
    env, steps = TASKS.get(name) or (USER_ENVS[name], 100_000)
    trained = harness.train(env, steps=steps, seed=seed)
    if name in TASKS:
        result = trained.agent.evaluate(episodes=1000, seed=1000 + seed)
        scores = {"return": result.mean_return, "success": result.success_rate}
    else:
        score = mean_return(name, lambda _, obs, info: trained.agent.act(obs, info))
        scores = {"progress": baselines(name).progress(score)}
    return scores | {"cpu_seconds": trained.cpu_seconds, "curve": trained.curve}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*TASKS, *USER_ENVS])
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    for name in args.names:
        runs = [measure(name, seed) for seed in range(args.seeds)]
        results = harness.save_results("ppo_scores", {name: runs})
        for key in runs[0]:
            if key != "curve" and runs[0][key] is not None:
                values = [run[key] for run in runs]
                print(f"{name} {key}: {np.mean(values):.4g} ({min(values):.4g} to {max(values):.4g})", flush=True)
    if results.keys() >= TASKS.keys():
        harness.plot_curves("ppo", {name: {"PPO": [run["curve"] for run in results[name]]} for name in TASKS})


if __name__ == "__main__":
    main()
