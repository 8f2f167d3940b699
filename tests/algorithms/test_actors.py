"""An actor is all that acting needs."""

import numpy as np
import pytest
import torch

from gearstick.acting.collector import Collector
from gearstick.algorithms import Context, make_actor, policy_actor
from gearstick.core import ActionSpec, BehaviorSpec, ObservationSpec, Report, Steps
from tests.algorithms.suite import CONTINUOUS_ONLY, every_algorithm, make_learner

SPEC = BehaviorSpec((ObservationSpec((2,)),), ActionSpec(1, (3,)))
RECURRENT = {"network_settings": {"memory": {"memory_size": 4, "sequence_length": 4}}}


def context(seed=0):
    return Context(seed, torch.device("cpu"), compile=False)


def assert_a_copy_acts_alike(learner):
    """With the same noise, and after the learner's weights and exploration have moved."""
    for tensor in learner.algorithm.state_dict().values():
        tensor.add_(3) if tensor.dtype == torch.int64 else tensor.mul_(0.5)
    actor, copy = learner.algorithm.actor, make_actor(learner.spec, learner.settings, context())
    copy.load(actor.weights())
    rng = np.random.default_rng(0)
    batch = {"obs.0": rng.random((64, 2), np.float32), "memory": rng.random((64, actor.memory_size), np.float32)}
    np.testing.assert_equal(copy(batch), actor(batch))


@pytest.fixture
def same_noise(monkeypatch):
    monkeypatch.setattr(Context, "generator", lambda self: torch.Generator().manual_seed(0))


@every_algorithm
def test_a_copy_that_has_loaded_an_actors_weights_explores_and_remembers_alike(algorithm, same_noise):
    spec = BehaviorSpec(SPEC.observation_specs, ActionSpec(1, ())) if algorithm in CONTINUOUS_ONLY else SPEC
    assert_a_copy_acts_alike(make_learner(spec, algorithm, settings=RECURRENT))


def test_weights_are_a_copy_and_hold_no_critic_that_acting_does_not_need():
    algorithm = make_learner(SPEC, "ppo").algorithm
    weights = algorithm.actor.weights()
    assert all(name.startswith("policy.") for name in weights)
    algorithm.policy.logits.bias.data.add_(1)
    assert not weights["policy.logits.bias"].any()


def test_the_stored_memory_is_the_policys_then_the_critics_then_the_noise():
    actor = make_learner(
        SPEC, "sac", settings=RECURRENT | {"hyperparameters": {"noise_correlation": 0.5}}
    ).algorithm.actor
    memory = actor.memory({"memory": torch.arange(9)})
    assert [part.tolist() for part in (memory.policy, memory.critic, memory.noise)] == [[0, 1, 2, 3], [4, 5, 6, 7], [8]]


def test_an_episode_keeps_its_policys_memory_when_an_actor_with_more_takes_over():
    learner = make_learner(SPEC, "ppo", settings=RECURRENT)
    collector = Collector(policy_actor(SPEC, learner.settings, context(), deterministic=True))
    report = Report(None, Steps(np.array([0]), (np.ones((1, 2), np.float32),), np.zeros(1, np.float32)))
    collector.step(report)
    remembered = collector.outputs["next_memory"][0].tolist()
    collector.hand_over(learner.algorithm.actor, learner.algorithm.table)
    collector.step(report)
    assert any(remembered) and learner.algorithm.table["memory"].tolist() == [[*remembered, 0, 0, 0, 0]]
