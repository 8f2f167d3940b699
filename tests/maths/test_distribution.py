from math import log, tau

import pytest
import torch
from torch.testing import assert_close

from gearstick.core import ActionLayout, ActionSpec, Branch, Dimension
from gearstick.maths import Action, ActionStructure, Gaussian, HybridDistribution

# Arm 0 has a value. Arm 1 has a further choice, whose second option has a value.
NESTED = ActionLayout(
    (Branch("arm", 2), Branch("inner", 2, owner=1)), (Dimension("first", owner=0), Dimension("second", owner=3))
)
AT_THE_MEAN = -0.5 * log(tau)


def distribution(layout, logits, mask=None, parameters=None, low=None, high=None):
    structure = ActionStructure(layout)
    if parameters is None:
        parameters = torch.zeros(len(logits), 2, len(layout.dimensions))
    return HybridDistribution(structure, logits, mask, Gaussian(), lambda _: parameters, structure.bounds(low, high))


@pytest.mark.parametrize("batch", [1, 2, 3])
def test_the_log_probability_is_the_sum_by_hand_at_any_batch_size(batch):
    logits = torch.tensor([[1.0, 3.0, 1.0, 1.0, 2.0]]).log().expand(batch, -1)
    action = Action(torch.tensor([[1, 0]] * batch), torch.tensor([[0.0, 2.0]] * batch))
    score = distribution(ActionLayout.plain(ActionSpec(2, (2, 3))), logits).score(action)
    assert_close(score.log_prob.total(), torch.full((batch,), log(3 / 4) + log(1 / 4) + 2 * AT_THE_MEAN - 2))


def test_only_the_parts_under_the_choices_made_count():
    action = Action(torch.tensor([[0, 1], [1, 0], [1, 1]]), torch.tensor([[0.0, 9.0], [9.0, 9.0], [9.0, 0.0]]))
    score = distribution(NESTED, torch.zeros(3, 4)).score(action)
    assert score.in_force.joined().tolist() == [[1, 0, 1, 0], [1, 1, 0, 0], [1, 1, 0, 1]]
    assert_close(score.log_prob.total(), torch.tensor([log(0.5) + AT_THE_MEAN, log(0.25), log(0.25) + AT_THE_MEAN]))


def test_an_arm_that_is_never_legal_gets_no_gradient_and_adds_no_entropy():
    logits, parameters = torch.zeros(50, 4, requires_grad=True), torch.zeros(50, 2, 2, requires_grad=True)
    policy = distribution(NESTED, logits, torch.tensor([True, False, True, True]), parameters)
    score = policy.score(policy.sample(torch.Generator().manual_seed(0)).transform(torch.detach))
    assert_close(score.entropy.total(), torch.full((50,), 0.5 - AT_THE_MEAN))
    (score.log_prob.total() + score.entropy.total()).sum().backward()
    assert not logits.grad.any()
    assert parameters.grad[..., 0].any() and not parameters.grad[..., 1].any()


def test_a_million_samples_never_take_a_masked_choice():
    mask = torch.tensor([False, True, False, True])
    logits = torch.where(mask, -1e4, 1e4).expand(1_000_000, -1)
    policy = distribution(ActionLayout.plain(ActionSpec(0, (4,))), logits, mask)
    shares = policy.sample(torch.Generator().manual_seed(0)).discrete_action[:, 0].bincount() / 1e6
    assert shares[~mask].tolist() == [0, 0]
    assert_close(shares[mask], torch.tensor([0.5, 0.5]), atol=0.002, rtol=0)
    assert mask[policy.greedy().discrete_action].all()


def test_uniform_choices_ignore_the_logits_but_not_the_mask():
    logits = torch.tensor([9.0, -9.0, 0.0]).expand(10_000, -1)
    policy = distribution(ActionLayout.plain(ActionSpec(0, (3,))), logits, torch.tensor([True, True, False]))
    shares = policy.uniform_choices(torch.Generator().manual_seed(0))[:, 0].bincount() / 10_000
    assert_close(shares, torch.tensor([0.5, 0.5]), atol=0.02, rtol=0)


def test_one_legal_choice_in_thousands_is_certain():
    logits = torch.linspace(-50, 50, 5000)[None].requires_grad_()
    policy = distribution(ActionLayout.plain(ActionSpec(0, (5000,))), logits, torch.arange(5000) == 17)
    action = policy.sample(torch.Generator().manual_seed(0))
    score = policy.score(action)
    assert (action.discrete_action.item(), score.entropy.total().item(), score.log_prob.total().item()) == (17, 0, 0)
    (score.entropy.total() + score.log_prob.total()).backward()
    assert logits.grad.isfinite().all()


def test_values_obey_changing_bounds_and_a_pinned_one_does_not_count():
    low, high = torch.tensor([[0.25, 0.5]]), torch.tensor([[0.75, 0.5]])
    policy = distribution(ActionLayout.plain(ActionSpec(2, ())), torch.zeros(1, 0), low=low, high=high)
    assert policy.to_env(torch.tensor([[-7.0, -7.0], [0.5, 7.0]])).tolist() == [[0.25, 0.5], [0.625, 0.5]]
    score = policy.score(Action(continuous_action=torch.tensor([[0.0, 7.0]])))
    assert_close(score.log_prob.continuous, torch.tensor([[AT_THE_MEAN, 0.0]]))
