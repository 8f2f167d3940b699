"""SAC with and without hindsight on FetchReach: python -m benchmarks.hindsight [--seeds N] [--steps N]

It needs gymnasium-robotics, whose version 1.4.2 starts on MuJoCo 3.3 but not on 4.2. Results go to out/hindsight.json.
"""

import argparse

from benchmarks import harness

ENV = "gymnasium_robotics:FetchReach-v4"
SETTINGS = {"SAC with hindsight": {"hyperparameters": {"hindsight": {}}}, "SAC": None}


def trained(settings, steps, seed):
    run = harness.train(ENV, algorithm="sac", steps=steps, seed=seed, settings=settings)
    result = run.agent.evaluate(episodes=50, seed=1000 + seed)
    return {"success": float(result.success_rate), "return": result.mean_return, "cpu_seconds": run.cpu_seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=5000)
    args = parser.parse_args()
    for label, settings in SETTINGS.items():
        runs = [trained(settings, args.steps, seed) for seed in range(args.seeds)]
        print(f"{label}: {harness.summarise(runs)}", flush=True)
        harness.save_results("hindsight", {label: runs})


if __name__ == "__main__":
    main()
