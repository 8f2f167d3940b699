"""What keeps PPO from falling back: target_kl, and the floor under the advantages' spread."""

import numpy as np
import pytest
import torch

from gearstick.algorithms.ppo import next_rate_share
from gearstick.algorithms.warm_up import warmed_up
from gearstick.experience.rollout import AdvantageScale, standardised
from tests.algorithms.known_answers import Answer
from tests.algorithms.suite import train


def logged(metric, steps=2048, **hyperparameters):
    reports = []
    train(Answer, "ppo", steps, {"hyperparameters": hyperparameters}, callback=reports.append)
    return np.array([report.metrics[metric] for report in reports])


def test_target_kl_holds_updates_near_it_though_the_rate_is_far_too_high():
    wild = {"learning_rate": 0.05, "learning_rate_schedule": "constant", "kl_penalty": 0}
    held, free = (logged("approx_kl", target_kl=target, **wild) for target in (1e-3, None))
    assert np.median(held[4:]) < 2e-3
    assert np.median(free[4:]) > 2e-2


def test_beyond_target_kl_the_policy_stops_and_the_critic_goes_on():
    def after(epochs):
        one_batch = {"buffer_size": 128, "batch_size": 128, "num_epoch": epochs, "target_kl": 1e-6}
        settings = {"hyperparameters": one_batch | {"learning_rate_schedule": "constant"}}
        return train(Answer, "ppo", 150, settings, compile=False)._checkpoint.saved_for("").tensors

    one, five = after(1), after(5)
    assert torch.equal(one["policy.logits.weight"], five["policy.logits.weight"])
    assert not torch.equal(one["value.output.weight"], five["value.output.weight"])


@pytest.mark.parametrize(
    ("share", "kl", "expected"),
    [(1.0, 0.04, 0.5), (0.5, 0.01, 0.5), (1.0, 9.0, 0.25), (0.2, 0.0, 0.3), (0.9, 0.001, 1.0)],
)
def test_the_rate_follows_the_root_of_the_kl_within_limits(share, kl, expected):
    assert next_rate_share(share, kl, target_kl=0.01) == pytest.approx(expected)


def test_a_warm_up_rises_as_a_square_and_none_is_whole_at_once():
    assert [warmed_up(steps, 100) for steps in (0, 50, 100, 300)] == [0, 0.25, 1, 1]
    assert warmed_up(0, 0) == 1


def test_a_quiet_rollout_is_not_magnified():
    scale, closed = AdvantageScale(floor=0.5), np.ones(2, bool)
    assert scale.standardised(np.array([1.0, 9.0]), closed).tolist() == [-1, 1]
    # The recent variance is (16 + 0.0001) / 2, and half of its root is 1.414.
    assert scale.standardised(np.array([0.0, 0.02]), closed) == pytest.approx([-0.01 / 2**0.5, 0.01 / 2**0.5], rel=1e-4)
    assert scale.standardised(np.array([-50.0, 50.0]), closed).tolist() == [-1, 1]


def test_with_no_floor_each_rollout_is_standardised_alone():
    scale, closed = AdvantageScale(floor=0), np.array([True, True, True, False])
    for size in (100, 0.01, 0):
        advantage = size * np.array([1.0, 2.0, 6.0, 99.0])
        assert np.array_equal(scale.standardised(advantage, closed), standardised(advantage, closed))
