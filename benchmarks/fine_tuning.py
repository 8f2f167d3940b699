"""How much of an agent's greedy score is left after 10,000 more steps from `init`, on the same task.

    python -m benchmarks.fine_tuning [ALGORITHM/TASK...] [--seeds N]

One agent is trained for each row, and fine-tuned with each seed. All are scored on the same episodes.
"""

from benchmarks import harness
from benchmarks.scores import TASKS

MORE_STEPS, EPISODES = 10_000, 1000
STEPS = {
    "ppo/Moving": 500_000,
    "ppo/Platform": 100_000,
    "ppo/Pendulum": 100_000,
    "sac/Platform": 50_000,
    "sac/Pendulum": 20_000,
    "td3/Pendulum": 20_000,
    "pdqn/Platform": 50_000,
}


def score(agent):
    """The rate of success, if the task reports one."""
    result = agent.evaluate(episodes=EPISODES, seed=1000, envs=16, progress=False)
    return result.mean_return if result.success_rate is None else result.success_rate


def measure(row, seeds):
    algorithm, task = row.split("/")
    source = harness.train(TASKS[task], algorithm=algorithm, steps=STEPS[row]).agent
    before, runs = score(source), []
    for seed in range(1, seeds + 1):
        trained = harness.train(TASKS[task], init=source, steps=MORE_STEPS, seed=seed)
        after = score(trained.agent)
        kept = 1 + (after - before) / abs(before)
        runs.append({"before": before, "after": after, "kept": kept, "cpu_seconds": trained.cpu_seconds})
    return runs


if __name__ == "__main__":
    harness.run_rows("fine_tuning", __doc__, STEPS, measure, seeds=3)
