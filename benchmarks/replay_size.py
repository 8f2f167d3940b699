"""SAC's time for each update, with a full replay buffer of one size and of ten times that."""

import statistics
import time

import numpy as np
import torch

from gearstick.algorithms import Context, find_algorithm
from gearstick.core import ActionSpec, BehaviorSpec, ObservationSpec, Report, Steps
from gearstick.settings import read_overrides, resolve_behavior
from gearstick.training.learner import Learner

SPEC, AGENTS = BehaviorSpec((ObservationSpec((32,)),), ActionSpec(2, (3,))), 1000


def filled(capacity):
    """A function that takes some more steps, and gives the µs for each of their updates."""
    overrides = read_overrides({"hyperparameters": {"buffer_size": capacity, "steps_per_update": 4}})
    settings = resolve_behavior(overrides, "sac", find_algorithm("sac").tuned_defaults(SPEC, 10**8))
    learner = Learner("agent", SPEC, settings, Context(0, torch.device("cpu"), compile=True))
    rng = np.random.default_rng(0)

    def step():
        obs, reward = rng.standard_normal((AGENTS, 32), np.float32), rng.standard_normal(AGENTS, np.float32)
        learner.step(0, Report(None, Steps(np.arange(AGENTS), (obs,), reward)))

    def microseconds():
        step()
        began = time.process_time()
        learner.update()
        return 1e6 * (time.process_time() - began) / (AGENTS / 4)

    for _ in range(capacity // AGENTS):
        step()
    return microseconds


def main():
    timers = {capacity: filled(capacity) for capacity in (100_000, 1_000_000)}
    rounds = [[timer() for timer in timers.values()] for _ in range(22)][2:]  # The first ones compile.
    small, large = map(statistics.median, zip(*rounds, strict=True))
    print(f"100,000 steps: {small:.0f} µs an update; 1,000,000: {large:.0f} µs, {large / small:.2f}×")


if __name__ == "__main__":
    main()
