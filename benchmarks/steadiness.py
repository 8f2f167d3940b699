"""PPO's defaults over many seeds, greedy and sampled: whether a seed falls back, or the greedy policy trails.

    python -m benchmarks.steadiness [TASK...] [--seeds N]

The last two tasks were kept out of the tuning, and need `pip install mujoco box2d pygame-ce`.
"""

from benchmarks import harness

# The environment, the steps, and the episodes on which each agent is scored.
TASKS = {
    "Platform": ("gearstick/Platform-v0", 100_000, 1000),
    "CartPole": ("CartPole-v1", 100_000, 20),
    "Reacher": ("Reacher-v5", 100_000, 100),
    "LunarLander": ("LunarLander-v3", 200_000, 50),
}


def measure_seed(name, seed):
    env, steps, episodes = TASKS[name]
    trained = harness.train(env, steps=steps, seed=seed)
    options = {"episodes": episodes, "seed": 1000 + seed, "progress": False}
    greedy, sampled = (trained.agent.evaluate(deterministic=each, **options).mean_return for each in (True, False))
    return {"greedy": greedy, "sampled": sampled, "cpu_seconds": trained.cpu_seconds}


def measure(name, seeds):
    return [measure_seed(name, seed) for seed in range(seeds)]


if __name__ == "__main__":
    harness.run_rows("steadiness", __doc__, TASKS, measure, seeds=10)
