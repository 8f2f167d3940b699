"""Under rules a policy's probabilities are exact, and it makes just the legal actions."""

from itertools import combinations
from math import comb, log

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from torch.testing import assert_close

from gearstick.core import ActionTuple, SpaceError
from gearstick.maths import Action
from gearstick.maths.expectations import expectation_over_choices
from gearstick.maths.sums import Shares
from tests.rules.cases import EVERYTHING, codec_of, distribution_of, every_action, policy_of, random_case

CASES = [EVERYTHING, *map(random_case, range(49))]
HEADS = ["gaussian", "tanh_gaussian", "beta", "discretised"]


def generator():
    return torch.Generator().manual_seed(0)


def choices_of(codec, actions):
    """(actions, 1, D)"""
    return torch.tensor(codec.encode_actions(actions).discrete).long()[:, None]


def numbered(discrete, layout):
    """One number for each way to make the choices that are in force."""
    return (discrete * layout.in_force(discrete)[0]) @ (layout.sizes.cumprod() // layout.sizes)


def test_on_random_rules_the_legal_actions_have_all_the_probability_and_are_drawn_that_often():
    """A million draws in all."""
    for seed, case in enumerate(CASES):
        codec, report = codec_of(case.space, case.rules), case.possible_report(np.random.default_rng(seed))
        layout, actions = codec.spec.layout, list(every_action(case.space))
        distribution = distribution_of(policy_of(codec, continuous_head=HEADS[seed % 4]), codec, case.info(report))
        choices = choices_of(codec, actions)
        log_probs = distribution.choice_log_prob(choices)[:, 0].numpy()
        legal = np.array([case.is_legal(action, report, some_values=True) for action in actions])
        assert ((log_probs > -100) == legal).all(), case
        assert np.exp(log_probs).sum() == pytest.approx(1, abs=1e-5)

        discrete = distribution.sample_choices(noise := generator(), 20_000)
        raw = distribution.family.sample(distribution.parameters(discrete), noise)
        values, drawn = distribution.to_env(raw, discrete)[:, 0].numpy(), numbered(discrete[:, 0].numpy(), layout)
        numbers = numbered(choices[:, 0].numpy(), layout)
        assert np.isin(drawn, numbers[legal]).all()
        for number, chance, action in zip(numbers, np.exp(log_probs), actions, strict=True):
            own = values[drawn == number]
            assert abs(len(own) - 20_000 * chance) <= 5 * (20_000 * chance) ** 0.5 + 2
            if len(own) and layout.dimensions:
                assert case.is_legal(with_values(codec.actions.root, action, own), report), case


def with_values(part, action, values):
    """`action`, with many values for each Box."""
    if part.index:
        return action[0], with_values(part.children[action[0]], action[1], values)
    if part.children:
        return part.assemble(with_values(child, action[key], values) for key, child in part.children.items())
    return values[:, part.dimensions] if isinstance(part.space, Box) else action


def test_a_report_is_refused_just_when_it_leaves_nothing_legal_and_otherwise_greedy_and_uniform_actions_are_legal():
    outcomes = set()
    for seed, case in enumerate(CASES[1:30]):
        codec, rng = codec_of(case.space, case.rules), np.random.default_rng(seed)
        policy = policy_of(codec)
        for report in (case.report(rng, 0.6) for _ in range(3)):
            outcomes.add(is_possible := bool(case.legal_actions(report)))
            if not is_possible:
                with pytest.raises(SpaceError, match=r"action\.\w"):
                    codec.encode(np.ones(3), case.info(report))
                continue
            distribution = distribution_of(policy, codec, case.info(report))
            for discrete in (distribution.greedy().discrete_action, distribution.uniform_choices(generator())):
                values = distribution.to_env(distribution.family.greedy(distribution.parameters(discrete)), discrete)
                (action,) = codec.decode(ActionTuple(values, discrete), case.info(report))
                assert case.is_legal(action, report), case
    assert outcomes == {True, False}


def test_with_nothing_reported_the_probabilities_of_large_tables_add_up_too(monkeypatch):
    monkeypatch.setattr("gearstick.networks.parents._LARGEST_TABLE", 0)
    for case in CASES[:25]:
        codec = codec_of(case.space, case.rules)
        distribution, choices = distribution_of(policy_of(codec), codec), choices_of(codec, every_action(case.space))
        assert float(distribution.choice_log_prob(choices).exp().sum()) == pytest.approx(1, abs=1e-5)


def test_the_entropies_of_the_parts_average_to_that_of_the_whole_action():
    for seed, case in enumerate(CASES[1:16]):
        codec, report = codec_of(case.space, case.rules), case.possible_report(np.random.default_rng(seed))
        distribution = distribution_of(policy_of(codec), codec, case.info(report))
        choices = choices_of(codec, case.legal_actions(report))
        score = distribution.score(Action(choices, torch.zeros(len(choices), 1, len(codec.spec.layout.dimensions))))
        log_probs, entropies = score.log_prob.discrete.sum(-1), score.entropy.discrete.sum(-1)
        assert_close((log_probs.exp() * entropies).sum(), -(log_probs.exp() * log_probs).sum(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("count", [3, [0, 2], [2, 7], [6, 7]])
def test_a_set_is_as_likely_as_the_product_of_its_odds_and_the_greedy_one_is_the_likeliest(count):
    codec = codec_of(MultiBinary(7), {"action": {"count": count}})
    distribution = distribution_of(policy_of(codec), codec)
    odds = distribution.logits[0, 1::2].exp() / distribution.logits[0, 0::2].exp()
    sizes = range(count[0], count[1] + 1) if isinstance(count, list) else [count]
    sets = torch.tensor([[bit in ones for bit in range(7)] for size in sizes for ones in combinations(range(7), size)])
    chances = torch.where(sets, odds, 1).prod(-1)
    chances /= chances.sum()
    assert_close(distribution.choice_log_prob(sets.long()[:, None])[:, 0].exp(), chances)
    greedy = distribution.greedy().discrete_action
    assert greedy[0].tolist() == sets[chances.argmax()].tolist()
    assert_close(distribution.log_probs_given(greedy).exp()[0, 1::2], chances @ sets.float())
    assert float(distribution.most_entropy(greedy).sum()) == pytest.approx(log(sum(comb(7, k) for k in sizes)), 1e-5)


def test_many_distinct_picks_share_one_mask():
    codec = codec_of(MultiDiscrete([20] * 12), {"action": {"distinct": True}})
    legal = np.arange(20) >= 7
    distribution = distribution_of(policy_of(codec, spread=0), codec, {"action_mask": legal})
    discrete = distribution.sample_choices(generator(), 200)
    assert (discrete.sort(-1).values.diff() > 0).all() and discrete.min() == 7
    assert_close(distribution.choice_log_prob(discrete), torch.full((200, 1), -sum(map(log, range(2, 14)))))
    with pytest.raises(SpaceError, match=r"differs between the elements of action\."):
        codec.encode(np.ones(3), {"action_mask": [legal] * 11 + [np.ones(20)]})


@pytest.mark.parametrize(
    ("space", "rule"),
    [
        (MultiBinary(11), {"count": 3}),
        (MultiBinary(11), {"count": [1, 4]}),
        (MultiDiscrete([9] * 4), {"distinct": True}),
        (Box(0, 0.2, (11,)), {"sum": 1}),
        (Box(0, np.inf, (11,)), {"sum": [0, 100]}),
    ],
)
def test_an_untrained_policy_favours_no_position(space, rule):
    codec = codec_of(space, {"action": rule})
    distribution = distribution_of(policy_of(codec, spread=0), codec)
    discrete = distribution.sample_choices(noise := generator(), 20_000)
    values = distribution.to_env(distribution.family.sample(distribution.parameters(discrete), noise), discrete)
    means = torch.cat([discrete, values], -1).mean((0, 1))
    assert means.max() / means.min() < 1.07


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize(
    ("box", "total"),
    [
        (Box(0, 1, (200,)), 1),
        (Box(0, 0.1, (10,)), 1),
        (Box(0.1, 1, (2, 5)), 1),
        (Box(-1, 1, (6,)), 0),
        (Box(0, np.inf, (5,), np.float64), 3e6),
        (Box(0, np.float32([1e-3, 0, 5, 1])), 5.5),
        (Box(0, 1, (1,)), 0.3),
    ],
)
def test_a_sum_holds_to_float32s_precision_whatever_the_samples(head, box, total):
    codec = codec_of(box, {"action": {"sum": total}})
    distribution = distribution_of(policy_of(codec, continuous_head=head), codec)
    parameters = torch.randn((2000, distribution.family.size, box.low.size), generator=generator())
    parameters[:, 0] *= torch.logspace(-2, 3, 2000)[:, None]
    values = distribution.to_env(distribution.family.sample(parameters, generator())).double().numpy()
    assert (values >= box.low.ravel()).all() and (values <= box.high.ravel()).all()
    assert abs(values.sum(1) - total).max() <= 5e-7 * max(total, abs(box.low).sum())


@pytest.mark.parametrize("total", [1, [0.2, 1.5]])
def test_demonstrated_shares_have_a_raw_sample_that_gives_them_back(total):
    codec = codec_of(Box(0, 0.5, (4,)), {"action": {"sum": total}})
    distribution = distribution_of(policy_of(codec), codec)
    shares = torch.tensor([[0.1, 0.2, 0.3, 0.4], [0.5, 0, 0, 0.5], [0.01, 0.49, 0.25, 0.25]])
    raw = Shares(distribution.structure.summed[0], distribution.family, distribution.bounds).from_env(shares)
    assert_close(distribution.to_env(raw), shares, atol=1e-3, rtol=0)


def test_the_gradient_of_shares_is_that_of_finite_differences():
    codec = codec_of(Box(0, 0.4, (4,)), {"action": {"sum": 1}})
    to_env, raw = distribution_of(policy_of(codec), codec).to_env, torch.tensor([0.9, -0.4, 0.1, 0.3])
    differences = (to_env(raw + 0.01 * torch.eye(4)) - to_env(raw - 0.01 * torch.eye(4))) / 0.02
    assert_close(torch.autograd.functional.jacobian(to_env, raw), differences.T, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("targets", "error"), [(4, 1e-5), (9, 0.02)])
def test_weighted_candidates_give_the_expectation_over_a_chain_and_its_gradient(targets, error):
    codec = codec_of(Dict(a=Discrete(3), b=Discrete(targets)), {"action.b": {"after": "action.a"}})
    policy, table = policy_of(codec), torch.rand((3, targets), generator=generator())
    mask = torch.cat([torch.ones(3), (table > 0.3).flatten()]).bool()
    logits = policy.logits.bias.requires_grad_()
    distribution = policy.distribution(torch.ones(2000, 8), {"mask": mask.expand(2000, -1)})
    every = torch.cartesian_prod(torch.arange(3), torch.arange(targets))[:, None].expand(-1, 2000, -1)
    exact = (distribution.choice_log_prob(every).exp()[:, 0] * table.flatten()).sum()
    discrete, weights = expectation_over_choices(distribution, generator())
    estimate = (weights * table[discrete[..., 0], discrete[..., 1]]).sum(0).mean()
    assert_close(estimate, exact, atol=error, rtol=0)
    gradients = [torch.autograd.grad(value, logits, retain_graph=True)[0] for value in (estimate, exact)]
    assert_close(*gradients, atol=error / 4, rtol=0)
