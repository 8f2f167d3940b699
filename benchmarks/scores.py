"""Greedy scores with the default settings: on published tasks, and on environments in users' styles.

    python -m benchmarks.scores ppo|sac|td3|ddpg|pdqn [TASK...] [--seeds N]

Results are kept in out/scores.json. The plots are redrawn from all that is there.
"""

import argparse

from benchmarks import harness
from benchmarks.user_envs import USER_ENVS, baselines, mean_return

TASKS = {
    "Platform": "gearstick/Platform-v0",
    "Goal": "gearstick/Goal-v0",
    "HardMove4": "gearstick/HardMove4-v0",
    "HardMove10": "gearstick/HardMove10-v0",
    "Moving": "gearstick/Moving-v0",
    "CartPole": "CartPole-v1",
    "Acrobot": "Acrobot-v1",
    "Pendulum": "Pendulum-v1",
    "MountainCar": "MountainCarContinuous-v0",
    "LunarLander": "LunarLanderContinuous-v3",  # pip install box2d pygame-ce
    "BipedalWalker": "BipedalWalker-v3",
    "Hopper": "Hopper-v5",  # pip install "gymnasium[mujoco]"
    "Walker2d": "Walker2d-v5",
    "HalfCheetah": "HalfCheetah-v5",
    "Reacher": "Reacher-v5",
    "DoublePendulum": "InvertedDoublePendulum-v5",
}
STEPS = {
    "ppo": {"Platform": 200_000, "HardMove4": 1_000_000, "HardMove10": 1_000_000, "Moving": 3_000_000}
    | dict.fromkeys(["CartPole", "Acrobot", "Pendulum"], 200_000)
    | dict.fromkeys(["HalfCheetah", "Walker2d"], 1_000_000)
    | dict.fromkeys(USER_ENVS, 100_000),
    "sac": {"Platform": 50_000, "Goal": 300_000, "Pendulum": 20_000, "MountainCar": 50_000, "LunarLander": 200_000}
    | dict.fromkeys(["BipedalWalker", "Hopper", "Walker2d", "HalfCheetah"], 300_000)
    | dict.fromkeys(["Reacher", "DoublePendulum", "Acrobot"], 50_000)  # kept out of the tuning
    | dict.fromkeys(USER_ENVS, 40_000),
    "td3": {"Pendulum": 20_000},
    "ddpg": {"Pendulum": 20_000},
    "pdqn": {"Platform": 200_000},
}
EPISODES = {"LunarLander": 100} | dict.fromkeys(
    ["BipedalWalker", "Hopper", "Walker2d", "HalfCheetah", "DoublePendulum"], 20
)


def with_mask(env, info):
    return info | {"action_mask": env.action_masks()} if hasattr(env, "action_masks") else info


def measure(algorithm, name, seed):
    env = TASKS.get(name) or USER_ENVS[name]
    trained = harness.train(env, algorithm=algorithm, steps=STEPS[algorithm][name], seed=seed)
    if name in TASKS:
        episodes = EPISODES.get(name, 1000)
        result = trained.agent.evaluate(episodes=episodes, seed=1000 + seed, progress=False)
        scores = {"return": result.mean_return, "success": result.success_rate}
    else:
        score = mean_return(name, lambda env, obs, info: trained.agent.act(obs, with_mask(env, info)))
        scores = {"progress": baselines(name).progress(score)}
    return scores | {"cpu_seconds": trained.cpu_seconds, "curve": trained.curve}


def plot(results):
    for picture, algorithms in (("ppo", ["ppo"]), ("off-policy", ["sac", "td3", "ddpg", "pdqn"])):
        panels = {}
        for name in TASKS:
            for algorithm in algorithms:
                if runs := results.get(f"{algorithm}/{name}"):
                    panels.setdefault(name, {})[algorithm] = [run["curve"] for run in runs]
        if panels:
            harness.plot_curves(picture, panels)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("algorithm", choices=STEPS)
    parser.add_argument("names", nargs="*", metavar="TASK")
    parser.add_argument("--seeds", type=int, help="5 for ppo and 3 for the others; 1 on users' environments")
    args = parser.parse_args()
    for name in args.names or STEPS[args.algorithm]:
        seeds = args.seeds or (1 if name in USER_ENVS else 5 if args.algorithm == "ppo" else 3)
        runs = [measure(args.algorithm, name, seed) for seed in range(seeds)]
        results = harness.save_results("scores", {f"{args.algorithm}/{name}": runs})
        print(name, harness.summarise(runs), flush=True)
    plot(results)


if __name__ == "__main__":
    main()
