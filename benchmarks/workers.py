"""Steady steps per second with worker processes, for an environment that waits and for one that computes.

Cases that are compared have the same number of copies, rollout, batch, epochs and network. The peer is
Stable-Baselines3, in this interpreter or in the one given by --peer. Its SubprocVecEnv gives each copy a process,
and it gets whichever of one thread and all cores was faster in a trial.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np

import gearstick as gs
from benchmarks.harness import measure_rounds, ratio, thread_choices

WARM_UP_SECONDS, SECONDS = 1, 4
BUFFER, BATCH, EPOCHS = 1024, 256, 6
SETTINGS = {
    "hyperparameters": {"buffer_size": BUFFER, "batch_size": BATCH, "num_epoch": EPOCHS},
    "network_settings": {"hidden_units": 64, "num_layers": 2},  # the peer's default
}


class Simulator(gymnasium.Env):
    """Each step sleeps for `wait` seconds, or spends `compute` seconds of processor time."""

    observation_space = gymnasium.spaces.Box(-1, 1, (16,))
    action_space = gymnasium.spaces.Discrete(4)

    def __init__(self, wait=0.0, compute=0.0):
        self.wait, self.compute = wait, compute

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.np_random.random(16, np.float32), {}

    def step(self, action):
        if self.wait:
            time.sleep(self.wait)
        until = time.thread_time() + self.compute
        while self.compute and time.thread_time() < until:
            sum(range(500))
        self.age += 1
        return self.np_random.random(16, np.float32), float(action == 0), False, self.age == 200, {}


def slow_in_one_process(folder):
    """Ten times slower in the first process that makes one."""
    own, first = Path(folder, str(os.getpid())), Path(folder, "first")
    with suppress(FileExistsError):
        first.mkdir()
        own.touch()
    return Simulator(wait=0.05 if own.exists() else 0.005)


class Clock:
    """Called at the same point of each update cycle. Returns False once it has the rate."""

    def __init__(self):
        self.first = self.start = self.rate = None

    def __call__(self, steps):
        now = time.perf_counter()
        self.first = self.first or now
        if self.start is None and now - self.first >= WARM_UP_SECONDS:
            self.start = (now, steps)
        elif self.start and now - self.start[0] >= SECONDS:
            self.rate = self.rate or (steps - self.start[1]) / (now - self.start[0])
        return self.rate is None


def ours(make, copies, workers):
    clock = Clock()
    options = {"envs": copies, "workers": workers, "settings": SETTINGS, "progress": False}
    gs.train(make, steps=200_000, callback=lambda report: clock(report.steps), **options)
    return clock.rate


def ours_with_a_slow_worker():
    with tempfile.TemporaryDirectory() as folder:
        return ours(partial(slow_in_one_process, folder), 16, 16)


def stable_baselines(make, copies):
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.vec_env import SubprocVecEnv

    clock = Clock()

    class Timed(BaseCallback):
        def _on_step(self):
            return bool(self.num_timesteps % BUFFER) or clock(self.num_timesteps)

    # Forked workers start at once, where the default would import torch in each. They step no differently.
    env = SubprocVecEnv([make] * copies, start_method="fork" if sys.platform == "linux" else None)
    model = PPO("MlpPolicy", env, n_steps=BUFFER // copies, batch_size=BATCH, n_epochs=EPOCHS, device="cpu")
    model.learn(200_000, Timed())
    env.close()
    return clock.rate


WAITING, COMPUTING = partial(Simulator, wait=0.005), partial(Simulator, compute=0.001)
CASES = {
    "waiting": partial(ours, WAITING, 16, 0),
    "waiting-16": partial(ours, WAITING, 16, 16),
    "waiting-16-peer": partial(stable_baselines, WAITING, 16),
    "waiting-16-one-slow": ours_with_a_slow_worker,
    "computing": partial(ours, COMPUTING, 32, 0),
    "computing-32-copies": partial(ours, COMPUTING, 32, 2),
    "computing-32-copies-peer": partial(stable_baselines, COMPUTING, 32),
    "computing-2-copies": partial(ours, COMPUTING, 2, 2),
    "computing-2-copies-peer": partial(stable_baselines, COMPUTING, 2),
}
RATIOS = {
    "Waits 5 ms, 16 copies: 16 workers against none": ("waiting-16", "waiting"),
    "Those 16 workers against SubprocVecEnv": ("waiting-16", "waiting-16-peer"),
    "With one of them ten times slower, against none slower": ("waiting-16-one-slow", "waiting-16"),
    "Computes for 1 ms, 32 copies: 2 workers against none": ("computing-32-copies", "computing"),
    "Those 2 workers against SubprocVecEnv": ("computing-32-copies", "computing-32-copies-peer"),
    "The same with 2 copies on each side": ("computing-2-copies", "computing-2-copies-peer"),
}


def measure(python, case, threads=None):
    variables = {} if threads is None else {"OMP_NUM_THREADS": str(threads)}
    output = subprocess.check_output([python, "-m", "benchmarks.workers", "--case", case], env=os.environ | variables)
    return float(output.split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", metavar="PYTHON", default=sys.executable)
    parser.add_argument("--case", choices=CASES, help="print the rate of this one alone")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.case:
        print(CASES[args.case]())
        return
    print(f"The peer's trials are with {thread_choices()} threads")
    cases = {}
    for case in CASES:
        if case.endswith("peer"):
            cases[case] = [partial(measure, args.peer, case, threads) for threads in thread_choices()]
        else:
            cases[case] = [partial(measure, sys.executable, case)]
    rates = measure_rounds(cases, args.rounds)
    for title, (case, baseline) in RATIOS.items():
        print(f"{title}: {ratio(rates[case], rates[baseline])}")


if __name__ == "__main__":
    main()
