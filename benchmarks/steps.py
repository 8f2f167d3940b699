"""One gradient step on one thread, beside its own matrix products alone, and at ten times the batch."""

import math
import time

import numpy as np
import torch

import gearstick as gs
from benchmarks.harness import median_and_range, ratio
from gearstick.compiler import program
from gearstick.compiler.native.executable import Calls, bound
from gearstick.compiler.native.machine import host
from gearstick.compiler.native.tiling import tasks

PLAIN_SAC = {"n_step": 1, "policy_delay": 1, "critic_layer_norm": False, "buffer_init_steps": 0}
PLAIN_SAC |= {"critic_weight_norm": False, "categorical_critic": False, "pessimism": 1, "pink_warmup": False}
CASES = {
    "PPO, CartPole, 2 × 64": ("CartPole-v1", "ppo", 64, {}),
    "PPO, Platform, 2 × 64": ("gearstick/Platform-v0", "ppo", 256, {}),
    "SAC, Pendulum, 2 × 64": ("Pendulum-v1", "sac", 100, PLAIN_SAC),
}


def gradient_step(env, algorithm, batch, hyperparameters):
    """The longest program of a run that stops at its first update."""
    made, back_end = [], program._back_end
    program._back_end = lambda results: made.append(back_end(results)) or made[-1]
    sizes = {"batch_size": batch, "buffer_size": 4 * batch}
    settings = {"hyperparameters": sizes | hyperparameters, "network_settings": {"hidden_units": 64}}
    try:
        gs.train(env, algorithm=algorithm, steps=100_000, settings=settings, callback=lambda _: False, progress=False)
    finally:
        program._back_end = back_end
    return max(made, key=lambda executable: len(executable.loops))


def our_products(step, calls):
    products = [loop for loop in step.loops if loop.product_axis is not None]
    kernels, arguments = zip(*(call for loop in products for call in tasks(loop, host(), 1)[0]), strict=True)
    return bound(calls.in_turn(list(map(calls.call, calls.addresses(kernels), arguments))))


def pytorch_products(step):
    triples = []
    for loop in step.loops:
        if loop.product_axis is not None:
            rows, inner, columns = loop.shape
            triples.append((torch.ones(rows, inner), torch.ones(inner, columns), torch.ones(rows, columns)))
    return lambda: [torch.mm(a, b, out=result) for a, b, result in triples]


def microseconds(functions, turns=300):
    """Of each function, taking turns so that a slow spell of the machine falls on all."""
    times = np.empty((turns, len(functions)))
    for turn in range(turns):
        for i, function in enumerate(functions):
            function()  # warms the cache, as the step before it in a burst does
            began = time.perf_counter()
            function()
            times[turn, i] = time.perf_counter() - began
    return 1e6 * np.median(times, axis=0)


def main():
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    calls = Calls(host())
    for name, (env, algorithm, batch, hyperparameters) in CASES.items():
        step, tenfold = (gradient_step(env, algorithm, size, hyperparameters) for size in (batch, 10 * batch))
        functions = [step, our_products(step, calls), pytorch_products(step), tenfold]
        whole, ours, pytorchs, larger = np.array([microseconds(functions) for _ in range(3)]).T
        products = sum(math.prod(loop.shape) for loop in step.loops if loop.product_axis is not None)
        print(f"{name}, batch {batch}: {median_and_range(whole, unit=' µs')}, {products / 1e6:.1f}M multiplications")
        print(f"  against its products by our kernels {ratio(whole, ours)}, and by torch.mm {ratio(whole, pytorchs)}")
        print(f"  ten times the batch: {ratio(larger, whole)}", flush=True)


if __name__ == "__main__":
    main()
