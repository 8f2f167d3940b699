"""Greedy scores on MiniGrid as it comes, with its missions as text and the default settings.

    python -m benchmarks.missions [TASK...] [--seeds N]

It needs `pip install minigrid`. In GoToDoor only the mission says which of four doors pays.
"""

from benchmarks import harness

STEPS = {"DoorKey-5x5": 80_000, "GoToDoor-5x5": 200_000}


def measure_seed(name, seed):
    trained = harness.train(f"minigrid:MiniGrid-{name}-v0", steps=STEPS[name], seed=seed)
    result = trained.agent.evaluate(episodes=200, seed=1000 + seed)
    return {"return": result.mean_return, "cpu_seconds": trained.cpu_seconds, "curve": trained.curve}


def measure(name, seeds):
    return [measure_seed(name, seed) for seed in range(seeds)]


if __name__ == "__main__":
    harness.run_rows("missions", __doc__, STEPS, measure, seeds=3)
