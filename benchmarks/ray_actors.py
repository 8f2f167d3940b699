"""Ray: steps per second with more actors, Platform's score, and what one learner can take in.

python -m benchmarks.local_cluster benchmarks.ray_actors [speed] [score] [capacity]
"""

import pickle
import sys
import time

import numpy as np

import gearstick as gs
from benchmarks.local_cluster import local_cluster
from benchmarks.workers import SETTINGS, WAITING, Clock
from gearstick.training.remote.cluster import Cluster

PLATFORM = "gearstick/Platform-v0"


def speed(address):
    rates = {}
    for actors in (1, 8):
        clock = Clock()
        options = {"workers": actors, "ray": address, "settings": SETTINGS, "progress": False}
        gs.train(WAITING, steps=200_000, callback=lambda report, clock=clock: clock(report.steps), **options)
        rates[actors] = clock.rate
    print(f"1 actor {rates[1]:,.0f} steps/s, 8 actors {rates[8]:,.0f}: {rates[8] / rates[1]:.2f}×")


def score(address):
    for name, options in (("local", {}), ("8 actors", {"ray": address, "workers": 8})):
        agents = [gs.train(PLATFORM, steps=200_000, seed=seed, progress=False, **options) for seed in range(3)]
        scores = [agent.evaluate(episodes=1000).mean_return for agent in agents]
        print(f"Platform, {name}: {np.mean(scores):.4f} {np.round(scores, 4)}", flush=True)


def capacity(address):
    """The trainer's processor time and traffic for each agent step, with 8 copies in each of 4 actors."""
    sizes, marks = {"in": 0, "out": 0}, []
    send, collect = Cluster.request, Cluster.collect

    def weighed_request(self, host, request):
        sizes["out"] += len(pickle.dumps(request))
        send(self, host, request)

    def weighed_collect(self, timeout):
        done = collect(self, timeout)
        sizes["in"] += sum(map(len, done[1].ticks)) if done else 0
        return done

    def mark(report):
        marks.append(np.array([report.steps, 1e6 * time.process_time(), sizes["in"], sizes["out"]]))

    Cluster.request, Cluster.collect = weighed_request, weighed_collect
    gs.train(PLATFORM, steps=100_000, envs=32, workers=4, ray=address, callback=mark, progress=False)
    steps, *totals = marks[-1] - marks[5]
    print("For each step: {:.0f} µs in the trainer, {:.0f} bytes in, {:.0f} bytes out".format(*(totals / steps)))


if __name__ == "__main__":
    with local_cluster(1, 1) as cluster:
        for measure in (speed, score, capacity):
            if measure.__name__ in (sys.argv[1:] or [measure.__name__]):
                measure(cluster.address)
