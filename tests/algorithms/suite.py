"""What the tests over every algorithm share. An algorithm joins them by being listed in `ALGORITHMS`."""

from functools import partial

import pytest
import torch

import gearstick as gs
from gearstick.algorithms import ALGORITHMS, Context, find_algorithm
from gearstick.settings import TRAINERS, read_overrides, resolve_behavior
from gearstick.settings.document import merge
from gearstick.training.learner import Learner

# dqn is pdqn without continuous values, which these tasks have. See test_dqn.py.
# Those that search take neither memory nor vector environments, and are in tests/search.
TESTED = [name for name in ALGORITHMS if name != "dqn" and not TRAINERS[name].searches]
REPLAYING = [name for name in TESTED if "tau" in TRAINERS[name].model_fields]
CONTINUOUS_ONLY = ("td3", "ddpg")

every_algorithm = pytest.mark.parametrize("algorithm", TESTED)


def small(algorithm, settings=None):
    """Settings for short runs: narrow networks, and few summaries."""
    replay = {"batch_size": 64, "steps_per_update": 4, "buffer_init_steps": 200, "learning_rate": 0.005, "tau": 0.05}
    base = {
        "summary_freq": 10**6,
        "checkpoint_interval": 10**6,
        "network_settings": {"hidden_units": 32},
        "hyperparameters": replay if algorithm in REPLAYING else {"buffer_size": 128, "learning_rate": 0.01},
    }
    return merge(base, settings or {})


def suited(task, algorithm, **options):
    """`task` with hybrid actions if the algorithm takes them."""
    return partial(task, hybrid=algorithm not in CONTINUOUS_ONLY, **options)


def train(task, algorithm, steps, settings=None, **options):
    options = {"envs": 16, "progress": False} | options
    return gs.train(task, algorithm=algorithm, steps=steps, settings=small(algorithm, settings), **options)


def make_learner(spec, algorithm, steps=1000, settings=None, *, name="agent", compile=False, seed=0):
    defaults = find_algorithm(algorithm).tuned_defaults(spec, steps)
    resolved = resolve_behavior(read_overrides(small(algorithm, settings)), algorithm, defaults)
    return Learner(name, spec, resolved, Context(seed, torch.device("cpu"), compile=compile))
