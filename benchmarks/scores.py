"""Greedy scores with the default settings, but for `PRESETS`: on published tasks, and on environments in users' styles.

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
}
STEPS = {
    "ppo": {"Platform": 200_000, "HardMove4": 1_000_000, "HardMove10": 1_000_000, "Moving": 3_000_000}
    | dict.fromkeys(["CartPole", "Acrobot", "Pendulum"], 200_000)
    | dict.fromkeys(USER_ENVS, 100_000),
    "sac": {"Platform": 50_000, "Goal": 300_000, "Pendulum": 20_000, "MountainCar": 50_000, "LunarLander": 200_000}
    | dict.fromkeys(USER_ENVS, 40_000),
    "td3": {"Pendulum": 20_000},
    "ddpg": {"Pendulum": 20_000},
    "pdqn": {"Platform": 200_000},
}
PRESETS = {
    "LunarLander": {"settings": {"hyperparameters": {"n_step": 8}}},
    "MountainCar": {"settings": {"hyperparameters": {"noise_correlation": 0.9}}},
    "Goal": {
        "envs": 64,
        "settings": {
            "hyperparameters": {
                "buffer_init_steps": 20_000,
                "steps_per_update": 6,
                "n_step": 1,
                "tau": 0.05,
                "policy_delay": 1,
            },
            "network_settings": {"initial_std": 2, "hidden_units": 128},
        },
    },
}


def with_mask(env, info):
    return info | {"action_mask": env.action_masks()} if hasattr(env, "action_masks") else info


def measure(algorithm, name, seed):
    options = {"algorithm": algorithm, "steps": STEPS[algorithm][name]} | PRESETS.get(name, {})
    trained = harness.train(TASKS.get(name) or USER_ENVS[name], seed=seed, **options)
    if name in TASKS:
        episodes = 100 if name == "LunarLander" else 1000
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
