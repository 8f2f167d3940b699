"""Steady steps per second on the same work, beside Stable-Baselines3 and SBX: pip install sbx-rl.

Each trainer runs in a new process. The peers get whichever of one thread and all cores was faster in a trial, and
gearstick its defaults. The clock starts after a warm-up, so nobody's compilation is counted, and spans whole updates.
"""

import argparse
import importlib
import os
import time
from functools import partial
from typing import NamedTuple

import gymnasium

import gearstick as gs
from benchmarks.harness import in_new_process, measure_rounds, ratio, thread_choices

PEERS = ("stable_baselines3", "sbx")
BURST = 32  # gearstick's SAC collects this many steps, and then makes as many updates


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
        steps=13 * 2048,
        ours={
            "hyperparameters": {"buffer_size": 2048, "batch_size": 64, "num_epoch": 10, "learning_rate": 3e-4},
            "network_settings": {"hidden_units": 64, "num_layers": 2},
        },
        theirs={"n_steps": 256, "batch_size": 64, "n_epochs": 10, "policy_kwargs": {"net_arch": [64, 64]}},
    ),
    "sac": Work(
        "Pendulum-v1",
        copies=1,
        warm_up=12 * BURST,
        steps=36 * BURST,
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
        theirs={
            "batch_size": 256,
            "learning_starts": 256,
            "train_freq": BURST,
            "gradient_steps": BURST,
            "policy_kwargs": {"net_arch": [256, 256]},
        },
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


def steps_per_second(trainer, algorithm, threads=None):
    work, times = WORK[algorithm], []
    make, total = partial(Clocked, work.env, times), work.steps + 2 * work.copies
    if trainer == "gearstick":
        gs.train(make, algorithm=algorithm, steps=total, envs=work.copies, settings=work.ours, progress=False)
    else:
        os.environ["OMP_NUM_THREADS"] = str(threads)
        if threads == 1:
            os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
        from stable_baselines3.common.vec_env import DummyVecEnv

        kind = getattr(importlib.import_module(trainer), algorithm.upper())
        kind("MlpPolicy", DummyVecEnv([make] * work.copies), seed=0, device="cpu", **work.theirs).learn(total)
    return (work.steps - work.warm_up) / (times[work.steps] - times[work.warm_up])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithms", nargs="+", choices=WORK)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    for algorithm in args.algorithms:
        print(f"{algorithm}; the peers' trials are with {thread_choices()} threads")
        cases = {"gearstick": [partial(in_new_process, steps_per_second, "gearstick", algorithm)]}
        for peer in PEERS:
            cases[peer] = [partial(in_new_process, steps_per_second, peer, algorithm, n) for n in thread_choices()]
        rates = measure_rounds(cases, args.rounds)
        for peer in PEERS:
            print(f"{algorithm}, gearstick against {peer}: {ratio(rates['gearstick'], rates[peer])}", flush=True)


if __name__ == "__main__":
    main()
