"""A learner's start from another's weights, and its end."""

import gc
import weakref

import pytest
import torch
from torch.testing import assert_close

from gearstick.core import ActionSpec, BehaviorSpec, ObservationSpec
from gearstick.training.action_usage import ActionUsage
from tests.algorithms.suite import CONTINUOUS_ONLY, REPLAYING, every_algorithm, make_learner


def new_learner(algorithm, seed=0, **options):
    spec = BehaviorSpec((ObservationSpec((2,)),), ActionSpec(1, () if algorithm in CONTINUOUS_ONLY else (3,)))
    return make_learner(spec, algorithm, seed=seed, **options)


def with_every_tensor_changed(learner):
    for tensor in learner.algorithm.state_dict().values():
        tensor.add_(3 if tensor.dtype == torch.int64 else torch.rand(tensor.shape, generator=torch.Generator()))
    return learner


def assert_targets_equal_their_networks(learner):
    state = learner.algorithm.state_dict()
    targets = [name for name in state if "target_" in name]
    assert targets
    for name in targets:
        assert_close(state[name], state[name.replace("target_", "")], rtol=0, atol=0, msg=name)


@pytest.mark.parametrize("algorithm", REPLAYING)
@pytest.mark.parametrize("prefix", ["policy.", ""], ids=["an agent", "a checkpoint"])
def test_a_start_from_other_weights_has_equal_targets_and_fresh_counters(algorithm, prefix, caplog):
    source = with_every_tensor_changed(new_learner(algorithm, seed=1)).algorithm.state_dict()
    learner = new_learner(algorithm)
    learner.initialise({name: x for name, x in source.items() if name.startswith(prefix)}, "there")
    assert_targets_equal_their_networks(learner)
    fresh = new_learner(algorithm).algorithm.state_dict()
    for name, tensor in learner.algorithm.state_dict().items():
        if name.startswith("policy."):
            assert_close(tensor, source[name])
        elif name.startswith(("replay.", "epsilon")) or "optimiser" in name:
            assert_close(tensor, fresh[name], msg=name)
    assert not any(word in caplog.text.partition("start fresh:")[2] for word in ("target", "replay", "epsilon"))


@pytest.mark.parametrize("algorithm", ["td3", "maddpg"])
def test_a_resumed_clone_has_equal_targets_but_a_resumed_run_keeps_its_own(algorithm):
    saved = with_every_tensor_changed(new_learner(algorithm, seed=1)).saved()
    saved.tensors["policy.continuous.output.bias"].add_(1)
    (learner := new_learner(algorithm)).resume(saved)
    assert_targets_equal_their_networks(learner)
    saved.steps = 100
    learner.resume(saved)
    assert_close(learner.algorithm.state_dict(), saved.tensors)


@every_algorithm
def test_closed_learners_are_freed_without_the_garbage_collector(algorithm):
    settings = {"reward_signals": {"extrinsic": {}, "rnd": {}}}
    gc.disable()
    try:
        learners = [new_learner(algorithm, name=name, settings=settings) for name in ("a", "b")]
        parts = []
        for learner, other in zip(learners, learners[::-1], strict=True):
            learner.meet(other)
            learner.collector(0)
            ActionUsage(learner.algorithm, learner.context)
            parts += map(
                weakref.ref, (learner.algorithm.table, learner.algorithm.policy, learner.algorithm.signals.rnd)
            )
        for learner in learners:
            learner.close()
        del learners, learner, other
        assert not any(part() for part in parts)
    finally:
        gc.enable()
