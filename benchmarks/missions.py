"""Greedy scores on MiniGrid as it comes, with its missions as text and the default settings.

    python -m benchmarks.missions [TASK...] [--seeds N]

It needs `pip install minigrid`. In GoToDoor only the mission says which of four doors pays.
"""

import argparse

from benchmarks import harness

STEPS = {"DoorKey-5x5": 80_000, "GoToDoor-5x5": 200_000}


def measure(name, seed):
    trained = harness.train(f"minigrid:MiniGrid-{name}-v0", steps=STEPS[name], seed=seed)
    result = trained.agent.evaluate(episodes=200, seed=1000 + seed)
    return {"return": result.mean_return, "cpu_seconds": trained.cpu_seconds, "curve": trained.curve}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="TASK", help=", ".join(STEPS))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    for name in args.names or STEPS:
        runs = [measure(name, seed) for seed in range(args.seeds)]
        harness.save_results("missions", {name: runs})
        print(name, harness.summarise(runs), flush=True)


if __name__ == "__main__":
    main()
