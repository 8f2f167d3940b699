"""The maths of SAC, TD3 and P-DQN, against sums written out in full."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from gearstick.acting.actor import Memory
from gearstick.algorithms import off_policy
from gearstick.algorithms.sac import entropy_and_unit
from gearstick.core import ActionLayout, ActionSpec, BehaviorSpec, Branch, Dimension, ObservationSpec
from gearstick.experience import Transitions
from gearstick.maths import Action, ActionStructure, Gaussian, HybridDistribution, expectations
from gearstick.networks.critics import critic_inputs
from tests.algorithms.known_answers import Masked
from tests.algorithms.seeds import assert_median_above
from tests.algorithms.suite import make_learner, train

# Arm 0 has one parameter, arm 1 has two, and arm 2 has none.
ARMS = ActionLayout((Branch("arm", 3),), tuple(Dimension(str(i), owner=owner) for i, owner in enumerate((0, 1, 1))))


def spec_of(layout):
    return BehaviorSpec((ObservationSpec((2,)),), layout.spec, layout)


def plain(values, *branches):
    return ActionLayout.plain(ActionSpec(values, branches))


def distribution_of(layout, logits, mask=None):
    structure = ActionStructure(layout)

    def parameters(chosen):
        return torch.zeros(*chosen.shape[:-1], 2, len(layout.dimensions))

    return HybridDistribution(structure, logits, mask, Gaussian(), parameters, structure.bounds())


def states(layout, **columns):
    state = {"obs.0": torch.randn(4, 2, generator=torch.Generator().manual_seed(0)), "memory": torch.zeros(4, 0)}
    return state | {"mask": torch.ones(4, layout.choice_count, dtype=torch.bool)} | columns


def transitions(layout):
    return Transitions(None, None, states(layout), states(layout), None, None, None, None)


@pytest.mark.parametrize(("sizes", "limit", "error"), [((4,), 24, 1e-5), ((2, 3, 2), 24, 0.02), ((2, 3, 2), 0, 0.02)])
def test_weighted_choices_give_the_expectation_over_all_combinations_and_its_gradient(sizes, limit, error, monkeypatch):
    monkeypatch.setattr(expectations, "MOST_SUMMED_CHOICES", limit)
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(sum(sizes), generator=generator).requires_grad_()
    q = torch.randn(sizes, generator=generator)
    each = [part.softmax(0) for part in logits.split(sizes)]
    combinations = product(*map(range, sizes))
    exact = sum(q[choices] * math.prod(p[k] for p, k in zip(each, choices, strict=True)) for choices in combinations)

    distribution = distribution_of(plain(0, *sizes), logits.expand(20_000, -1))
    discrete, weights = expectations.expectation_over_choices(distribution, generator)
    estimate = (weights * q[discrete.unbind(-1)]).sum(0).mean()
    assert len(weights) <= max(sum(sizes), 8)
    assert_close(estimate, exact, atol=error, rtol=0)
    assert_close(*(torch.autograd.grad(x, logits) for x in (estimate, exact)), atol=error / 2, rtol=0)


def test_entropy_targets_follow_the_legal_choices_and_the_arm_s_parameters():
    mask = torch.tensor([[True, True, True], [False, True, True], [False, False, True]])
    action = Action(torch.tensor([[0], [1], [2]]), torch.zeros(3, 3))
    entropy, unit = entropy_and_unit(distribution_of(ARMS, torch.zeros(3, 3), mask), action)
    assert_close(unit, torch.tensor([[math.log(3), 1], [math.log(2), 2], [0, 0]]))
    assert_close(entropy, unit * torch.tensor([1, 0.5 * math.log(2 * math.pi)]))


def test_a_critic_sees_only_the_chosen_arm_s_parameters():
    policy = make_learner(spec_of(ARMS), "pdqn").algorithm.policy
    action = Action(torch.tensor([[0], [1], [2]]), torch.tensor([0.5, -0.25, 7]).expand(3, 3))
    chosen, values = critic_inputs(policy, {}, action)
    assert chosen.tolist() == torch.eye(3).tolist()
    assert values.tolist() == [[0.5, 0, 0], [0, -0.25, 1], [0, 0, 0]]


@pytest.mark.parametrize("layout", [plain(0, 3), plain(2, 3), ARMS], ids=["one pass", "a mean for each", "arms"])
def test_sac_s_value_is_the_sum_over_legal_choices_of_the_cautious_estimate_plus_surplus_entropy(layout):
    settings = {"network_settings": {"initial_std": 1e-7}, "hyperparameters": {"pessimism": 0.5}}
    sac = make_learner(spec_of(layout), "sac", settings=settings).algorithm
    sac.temperatures.logarithms.data.copy_(torch.tensor([0.5, 1e-9]).log())
    batch = states(layout, mask=torch.tensor([True, True, False]).expand(4, 3))
    state, hidden = batch["obs.0"], sac.policy.encode([batch["obs.0"]], batch["memory"])[0]
    distribution, expected = sac.policy.distribution(hidden, batch), -0.5 * 0.2 * math.log(2)
    for choice, probability in enumerate(distribution.logits[:, :2].softmax(-1).T):
        discrete = torch.full((4, 1), choice)
        action = Action(discrete, distribution.parameters(discrete)[:, 0])
        first, second = sac.critics(state, *critic_inputs(sac.policy, batch, action))
        cautious = 0.75 * torch.minimum(first, second) + 0.25 * torch.maximum(first, second)
        expected = expected + probability * (cautious[:, 0] - 0.5 * probability.log())
    value = sac._soft_value(sac.critics, state, hidden, batch, torch.tensor([0.2, -1])).value
    assert_close(value[:, 0], expected)

    if layout is ARMS:  # The parameters of an arm that is not legal get no gradient.
        batch["mask"] = torch.tensor([True, False, True]).expand(4, 3)
        value = sac._soft_value(sac.critics, state, hidden, batch, torch.tensor([0.2, -1])).value
        (gradient,) = torch.autograd.grad(value.sum(), sac.policy.continuous.output.bias)
        assert gradient[0] != 0 and not gradient.view(2, 3)[:, 1:].any()


def test_sac_s_temperatures_bring_each_kind_of_entropy_to_its_target():
    targets = {"discrete_entropy_target": 0.5, "continuous_entropy_target": -0.5, "policy_delay": 1}
    settings = {"entropy_target_schedule": "constant", "learning_rate_schedule": "constant", "learning_rate": 0.02}

    def closeness(seed):
        reports = []
        train(Masked, "sac", 3000, {"hyperparameters": targets | settings}, seed=seed, callback=reports.append)
        entropy = np.mean([report.metrics["entropy"] for report in reports[-20:]])
        return -abs(entropy - (0.7 * 0.5 * math.log(2) - 0.5))  # two choices are legal 70% of the time

    assert_median_above(-0.08, closeness)


def test_p_dqn_without_parameters_is_double_dqn():
    settings = {"hyperparameters": {"categorical_critic": False}}
    pdqn = make_learner(spec_of(plain(0, 3)), "pdqn", settings=settings).algorithm
    for critic, values in ((pdqn.policy.critic, [0.0, 9, 2, 1]), (pdqn.target_policy.critic, [0.0, 7, 3, 5])):
        critic.output.weight.data.zero_()
        critic.output.bias.data.copy_(torch.tensor(values))
    batch = transitions(plain(0, 3))
    batch.next["mask"] = torch.tensor([[1, 1, 1], [0, 1, 1], [0, 0, 1], [0, 1, 0]]).bool()
    assert pdqn._future(batch).value[:, 0].tolist() == [7, 3, 5, 3]


@pytest.mark.parametrize("multi_pass", [True, False])
def test_only_in_a_single_pass_does_one_arm_s_q_depend_on_another_s_parameters(multi_pass):
    settings = {"hyperparameters": {"multi_pass": multi_pass}}
    policy, batch = make_learner(spec_of(ARMS), "pdqn", settings=settings).algorithm.policy, states(ARMS)
    values = torch.zeros(len(policy.combinations), 4, 3, requires_grad=True)
    (gradient,) = torch.autograd.grad(policy.q_values(batch["obs.0"], batch, values)[0].sum(), values)
    assert gradient[..., 0].any() and gradient[..., 1:].any() != multi_pass


@pytest.mark.parametrize(
    ("algorithm", "pessimism", "expected"), [("td3", 1, 2), ("td3", 0.5, 2.75), ("td3", 0, 3.5), ("ddpg", 1, 5)]
)
def test_td3_bootstraps_from_between_the_lower_critic_and_their_mean(algorithm, pessimism, expected):
    settings = {"hyperparameters": {"categorical_critic": False, "pink_warmup": False, "pessimism": pessimism}}
    td3 = make_learner(spec_of(plain(1)), algorithm, settings=settings).algorithm
    for critic, value in zip(td3.target_critics.networks, (5, 2), strict=False):
        critic.output.weight.data.zero_()
        critic.output.bias.data.fill_(value)
    assert td3._future(transitions(plain(1))).value.tolist() == [[expected]] * 4


def test_a_gradient_fades_towards_its_bound_and_turns_round_beyond_it():
    mean = torch.tensor([[0.0, 0.5, 0.5, 2.0]], requires_grad=True)
    distribution, gradient = distribution_of(plain(4), torch.zeros(1, 0)), torch.tensor([[1.0, 1, -1, 1]])
    off_policy.bounded_ascent_loss(distribution, mean, gradient, torch.ones(1)).backward()
    assert (-mean.grad).tolist() == [[0.5, 0.25, -0.75, -0.5]]


def test_correlated_noise_is_standard_from_an_episode_s_first_step():
    actor = make_learner(
        spec_of(plain(1)), "sac", settings={"hyperparameters": {"noise_correlation": 0.8}}
    ).algorithm.actor
    memory = Memory(None, None, torch.zeros(20_000, 1))
    first, second = (actor.noise(memory.noise, memory, actor.colour) for _ in range(2))
    assert_close(torch.cat([first, second], 1).T.cov(), torch.tensor([[1, 0.8], [0.8, 1]]), atol=0.03, rtol=0)


@pytest.mark.parametrize("algorithm", ["sac", "td3"])
def test_noise_is_pink_until_the_first_gradient_step_and_then_white(algorithm):
    learner = make_learner(spec_of(plain(1)), algorithm).algorithm

    def correlation(lag):
        batch = {"obs.0": np.zeros((20_000, 2), np.float32), "memory": np.zeros((20_000, 3), np.float32)}
        values = []
        for _ in range(lag + 1):
            decision = learner.actor(batch)
            batch["memory"] = decision["next_memory"].copy()
            values.append(decision["continuous"][:, 0].copy())
        return np.corrcoef(values[0], values[-1])[0, 1]

    for lag in (1, 10):
        assert correlation(lag) == pytest.approx((0.6**lag + 0.9**lag + 0.98**lag) / 4, abs=0.03)
    learner.replay.gradient_steps.add_(1)
    assert correlation(1) == pytest.approx(0, abs=0.03)
