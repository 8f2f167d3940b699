"""Steady steps per second on the same work, beside Stable-Baselines3, SBX and RLtools: pip install sbx-rl rltools.

Each trainer runs in a new process. Stable-Baselines3 and SBX get whichever of one thread and all cores was faster in a
trial. RLtools, which needs a C++ compiler and OpenBLAS, gets one thread. gearstick gets its defaults. The clock starts
after a warm-up, so nobody's compilation is counted, and spans whole updates. A round lasts as long for a fast trainer
as for a slow one.
"""

import argparse
import importlib
import os
import time
from functools import partial

import gymnasium

import gearstick as gs
from benchmarks.harness import in_new_process, measure_rounds, ratio, thread_choices
from benchmarks.races import RACES

ENDLESS = 10_000_000  # steps; the clock ends a round long before
FEWEST_UPDATES = 3


class Finished(BaseException):
    """Carries the rate out of a trainer. It is no `Exception`, which a trainer might handle."""


class Clock:
    """Counts the steps of every copy, so that all trainers are timed alike."""

    def __init__(self, race, seconds):
        self.period, self.seconds = race.period, seconds
        self.steps = -race.warm_up * race.period

    def tick(self):
        if self.steps == 0:
            self.began = time.perf_counter()
        elif self.steps % self.period == 0 and self.steps >= FEWEST_UPDATES * self.period:
            elapsed = time.perf_counter() - self.began
            if elapsed >= self.seconds:
                raise Finished(self.steps / elapsed)
        self.steps += 1


class Clocked(gymnasium.Wrapper):
    def __init__(self, make_env, clock):
        super().__init__(make_env())
        self.clock = clock

    def step(self, action):
        self.clock.tick()
        return self.env.step(action)


def run_gearstick(race, make_env):
    settings = race.settings["gearstick"]
    gs.train(make_env, algorithm=race.algorithm, steps=ENDLESS, envs=race.copies, settings=settings, progress=False)


def run_baselines(library, threads, race, make_env):
    os.environ["OMP_NUM_THREADS"] = str(threads)
    if threads == 1:
        os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
    from stable_baselines3.common.vec_env import DummyVecEnv

    env, policy, settings = DummyVecEnv([make_env] * race.copies), "MlpPolicy", race.settings[library]
    if len(env.observation_space.shape) == 3:
        network = {"features_extractor_class": nature_cnn, "share_features_extractor": True, "net_arch": []}
        policy, settings = "CnnPolicy", settings | {"policy_kwargs": network}
    kind = getattr(importlib.import_module(library), race.algorithm.upper())
    kind(policy, env, seed=0, device="cpu", **settings).learn(ENDLESS)


def nature_cnn(space):
    """Stable-Baselines3's own, and the one hidden layer that gearstick has after an image's encoder."""
    from stable_baselines3.common.torch_layers import NatureCNN
    from torch import nn

    network = NatureCNN(space, features_dim=512)
    network.linear.extend([nn.Linear(512, 512), nn.ReLU()])
    return network


def run_rltools(race, make_env):
    """It compiles with -O3 -march=native -ffast-math, and keeps the result for the next process."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import rltools

    module = getattr(rltools, race.algorithm.upper())(
        make_env,
        force_blas=True,
        enable_evaluation=False,
        N_ENVIRONMENTS=race.copies,
        STEP_LIMIT=ENDLESS,
        **race.settings["rltools"],
    )
    state = module.State(0)
    while not state.step():
        pass


def ways_to_run(trainer):
    if trainer == "gearstick":
        return [run_gearstick]
    if trainer == "rltools":
        return [run_rltools]
    return [partial(run_baselines, trainer, threads) for threads in thread_choices()]


def steps_per_second(run, race, seconds):
    try:
        run(race, partial(Clocked, race.make_env, Clock(race, seconds)))
    except Finished as finished:
        return finished.args[0]
    raise RuntimeError(f"The trainer stopped before {seconds} seconds were over.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="+", choices=RACES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=6, help="the least that a round lasts")
    args = parser.parse_args()
    print(f"Trials are with {thread_choices()} threads")
    for name in args.races:
        race = RACES[name]
        cases = {
            trainer: [
                partial(in_new_process, steps_per_second, run, race, args.seconds) for run in ways_to_run(trainer)
            ]
            for trainer in race.settings
        }
        rates = measure_rounds(cases, args.rounds)
        ours = rates.pop("gearstick")
        for peer, theirs in rates.items():
            print(f"{name}, gearstick against {peer}: {ratio(ours, theirs)}", flush=True)


if __name__ == "__main__":
    main()
