"""What 20 trials of `tune` gain over the defaults: python -m benchmarks.tuning [ENV] [--algorithm NAME] [--steps N]"""

import argparse
import tempfile
import time
from collections import Counter

import gearstick as gs
from benchmarks.harness import save_results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", nargs="?", default="Pendulum-v1")
    parser.add_argument("--algorithm", default="ppo")
    parser.add_argument("--steps", default="30k")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    began = time.process_time()
    with tempfile.TemporaryDirectory() as out:
        result = gs.tune(args.env, algorithm=args.algorithm, steps=args.steps, seed=args.seed, trials=20, out=out)
    figures = {
        "trials": Counter(trial.state for trial in result.trials),
        "best_trial": result.best.score,
        "tuned": result.confirmation.tuned,
        "defaults": result.confirmation.defaults,
        "values": result.best.values,
        "cpu_seconds": time.process_time() - began,
    }
    save_results("tuning", {f"{args.env} {args.algorithm} {args.steps} seed {args.seed}": figures})
    print(figures, result.confirmation, sep="\n")


if __name__ == "__main__":
    main()
