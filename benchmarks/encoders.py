"""What a user's encoder costs beside the built-in layers, and that evaluating during training changes no weight."""

import statistics
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

import gearstick as gs
from gearstick.storage.agents import find_checkpoint

TASK = "gearstick/Platform-v0"
BUDGETS = {"ppo": 100_000, "sac": 10_000}
ROUNDS = 3


class Layer(nn.Sequential):
    """The first of the two hidden layers."""

    def __init__(self, space, activation, batch_norm=False):
        norm = [nn.BatchNorm1d(64)] if batch_norm else []
        super().__init__(nn.Linear(space.shape[0], 64), *norm, activation())


def networks(algorithm):
    """Each has two layers of 64 in the policy."""
    usual = nn.Tanh if algorithm == "ppo" else nn.ReLU
    own = {"encoder": Layer, "hidden_units": [64], "normalize": True}
    return {
        "built-in": {"hidden_units": [64, 64]},
        "the same layer": own | {"encoder_args": {"activation": usual}},
        "with GELU": own | {"encoder_args": {"activation": nn.GELU}},
        "with batch norm": own | {"encoder_args": {"activation": usual, "batch_norm": True}},
    }


def train(algorithm, network, steps, **options):
    return gs.train(
        TASK, algorithm=algorithm, steps=steps, settings={"network_settings": network}, progress=False, **options
    )


def cpu_seconds(algorithm, network):
    began = time.process_time()
    train(algorithm, network, BUDGETS[algorithm])
    return time.process_time() - began


def evaluation_changes_nothing(algorithm, network):
    with tempfile.TemporaryDirectory() as folder:
        runs = []
        for every in (0, 500):
            out = Path(folder, str(every))
            train(algorithm, network, 3000, out=out, eval_every=every)
            runs.append(find_checkpoint(out).saved_for("agent").tensors)
    plain, evaluated = runs
    return plain.keys() == evaluated.keys() and all(torch.equal(x, evaluated[name]) for name, x in plain.items())


def main():
    for algorithm in BUDGETS:
        cases = networks(algorithm)
        # This comes first, so that no timed run pays for imports.
        for name in ("built-in", "with batch norm"):
            print(
                f"{algorithm}, {name}: same weights with evaluation:",
                evaluation_changes_nothing(algorithm, cases[name]),
            )
        rounds = [{name: cpu_seconds(algorithm, network) for name, network in cases.items()} for _ in range(ROUNDS)]
        for name in cases:
            seconds = statistics.median(each[name] for each in rounds)
            low, ratio, high = sorted(each[name] / each["built-in"] for each in rounds)
            print(f"{algorithm}, {name}: {seconds:.1f} CPU s, {ratio:.2f}× ({low:.2f} to {high:.2f})", flush=True)


if __name__ == "__main__":
    main()
