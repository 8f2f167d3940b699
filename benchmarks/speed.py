"""Steady steps per second on the same work, beside Stable-Baselines3 and SBX: pip install sbx-rl.

Each trainer runs in a new process with its own thread settings. The clock starts after a warm-up, so nobody's
compilation is counted.
"""

import argparse
import importlib
import statistics
import time
from functools import partial
from typing import NamedTuple

import gymnasium

import gearstick as gs
from benchmarks.harness import in_new_process, leave_peers_their_threads


class Work(NamedTuple):
    env: str
    copies: int
    warm_up: int
    steps: int
    ours: dict
    theirs: dict


WORK = {
    "ppo": Work(
        "CartPole-v1",
        copies=8,
        warm_up=3 * 2048,
        steps=15 * 2048,
        ours={
            "hyperparameters": {"buffer_size": 2048, "batch_size": 64, "num_epoch": 10, "learning_rate": 3e-4},
            "network_settings": {"hidden_units": 64, "num_layers": 2},
        },
        theirs={"n_steps": 256, "batch_size": 64, "n_epochs": 10, "policy_kwargs": {"net_arch": [64, 64]}},
    ),
    "sac": Work(
        "Pendulum-v1",
        copies=1,
        warm_up=500,
        steps=1500,
        ours={
            "hyperparameters": {
                "batch_size": 256,
                "steps_per_update": 1,
                "buffer_init_steps": 256,
                "n_step": 1,
                "policy_delay": 1,
                "critic_layer_norm": False,
            },
            "network_settings": {"hidden_units": 256, "num_layers": 2, "activation": "relu"},
        },
        theirs={"batch_size": 256, "learning_starts": 256, "policy_kwargs": {"net_arch": [256, 256]}},
    ),
}


class Clocked(gymnasium.Wrapper):
    """Notes the time of every step of every copy, so that all trainers are timed by the same clock."""

    def __init__(self, name, times):
        super().__init__(gymnasium.make(name))
        self.times = times

    def step(self, action):
        self.times.append(time.perf_counter())
        return self.env.step(action)


def steps_per_second(trainer, algorithm):
    work, times = WORK[algorithm], []
    make, total = partial(Clocked, work.env, times), work.steps + 2 * work.copies
    if trainer == "gearstick":
        gs.train(make, algorithm=algorithm, steps=total, envs=work.copies, settings=work.ours, progress=False)
    else:
        leave_peers_their_threads()
        from stable_baselines3.common.vec_env import DummyVecEnv

        kind = getattr(importlib.import_module(trainer), algorithm.upper())
        kind("MlpPolicy", DummyVecEnv([make] * work.copies), seed=0, **work.theirs).learn(total)
    return (work.steps - work.warm_up) / (times[work.steps] - times[work.warm_up])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", choices=WORK)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    rates = {"gearstick": [], "stable_baselines3": [], "sbx": []}
    for _ in range(args.rounds):
        for trainer, measured in rates.items():
            measured.append(in_new_process(steps_per_second, trainer, args.algorithm))
    ours = statistics.median(rates["gearstick"])
    for trainer, measured in rates.items():
        rate = statistics.median(measured)
        print(f"{trainer}: {rate:,.0f} steps/s ({min(measured):,.0f} to {max(measured):,.0f}); ours {ours / rate:.2f}×")


if __name__ == "__main__":
    main()
