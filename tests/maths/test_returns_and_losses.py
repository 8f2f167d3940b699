from math import log

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from gearstick.maths import (
    approximate_kl,
    clip_fraction,
    clipped_policy_loss,
    discounted_sums,
    explained_variance,
    generalised_advantages,
    scheduled,
    squared_error,
)


@pytest.mark.parametrize(("last_discount", "expected"), [(0.5, [1.5, 4.0]), (0.0, [0.5, 0.0])])
def test_gae_bootstraps_from_a_time_limit_but_not_from_a_death(last_discount, expected):
    # Rows 0 -> 2 -> 3 are one episode; row 1 is another agent's open row. The first delta is 1 + 0.5 * 3 - 2.
    reward, value = np.array([[1.0, 9, 3, 9]]).T, np.array([[2.0, 7, 3, 8]]).T
    discount = np.array([[0.5, 0.5, last_discount, 0.5]]).T
    advantage = generalised_advantages(reward, value, discount, np.full(4, 0.5), np.array([2, -1, 3, -1]))
    assert advantage[:, 0].tolist() == [expected[0], 0, expected[1], 0]


def test_a_long_chain_sums_to_the_geometric_series():
    following = np.append(np.arange(1, 1000), -1)
    total = discounted_sums(np.ones((1000, 1)), np.full((1000, 1), 0.99), following)
    np.testing.assert_allclose(total[:, 0], (1 - 0.99 ** np.arange(1000, 0, -1)) / 0.01)


@pytest.mark.parametrize(
    ("ratio", "advantage", "gain", "slope"),
    [(2.0, 1.0, 1.2, 0.0), (2.0, -1.0, -2.0, -2.0), (0.5, 1.0, 0.5, 0.5), (0.5, -1.0, -0.8, 0.0)],
)
def test_the_clip_caps_a_gain_but_not_a_mistake(ratio, advantage, gain, slope):
    log_ratio = torch.tensor([[log(ratio)], [1e3]], requires_grad=True)  # the second is padding
    loss = clipped_policy_loss(log_ratio, torch.tensor([advantage, 9.0]), torch.tensor([[1.0], [0.0]]), clip=0.2)
    loss.backward()
    assert_close(loss, torch.tensor(-gain))
    assert_close(log_ratio.grad, torch.tensor([[-slope], [0.0]]))


def test_the_squared_error_is_a_mean_over_signals_and_real_steps():
    prediction = torch.tensor([[1.0, 3.0], [50.0, 50.0]])
    assert squared_error(prediction, torch.zeros(2, 2), torch.tensor([1.0, 0.0])) == 5.0


def test_a_linear_schedule_falls_to_its_floor_and_stays():
    assert [scheduled("linear", 0.3, 0.1, at) for at in (0, 0.5, 1, 2)] == pytest.approx([0.3, 0.2, 0.1, 0.1])
    assert scheduled("constant", 0.3, 0.1, 0.5) == 0.3
    assert scheduled("linear", 0.0, 0.1, 0.5) == 0.0


def test_kl_and_clip_fraction_count_valid_ratios_on_both_sides_of_1():
    log_ratio = torch.tensor([2.0, 0.5, 1.1, 1.0, float("inf")]).log()  # the last is padding
    valid = torch.tensor([1.0, 1, 1, 1, 0])
    # (2 - 1 - ln 2) + (0.5 - 1 + ln 2) + (0.1 - ln 1.1) + 0 = 0.6 - 0.09531
    assert approximate_kl(log_ratio, valid).item() == pytest.approx(0.50469 / 4, abs=1e-5)
    assert clip_fraction(log_ratio, valid, clip=0.2).item() == 0.5


@pytest.mark.parametrize(
    ("values", "returns", "expected"),
    [([1, 3], [11, 13], 1), ([7, 7], [1, 3], 0), ([0, 1], [0, 2], 0.75), ([3, 1], [1, 3], -3), ([1, 3], [2, 2], 0)],
)
def test_explained_variance_is_the_share_of_the_returns_variance_that_the_values_remove(values, returns, expected):
    assert explained_variance(np.float32(values), np.float32(returns)) == expected
