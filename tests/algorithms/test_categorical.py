"""The categorical critic and the scale that fits returns to its atoms, against values worked out by hand."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close

from gearstick.core import ActionSpec, BehaviorSpec, ObservationSpec
from gearstick.experience.return_scale import ReturnScale
from gearstick.maths import atoms
from gearstick.networks.critics import Future
from tests.algorithms.seeds import assert_median_above
from tests.algorithms.suite import make_learner, train

SPEC = BehaviorSpec((ObservationSpec((2,)),), ActionSpec(1, (3,)))


def on_atoms(chances):
    """Atoms lie 0.2 apart, from -5 to 5."""
    probabilities = torch.zeros(atoms.ATOMS)
    for value, chance in chances.items():
        probabilities[round(value * 5) + 25] = chance
    return probabilities


@pytest.mark.parametrize(
    ("mean", "shrink", "expected"),
    [
        (1.0, 1.0, {0: 0.5, 2: 0.5}),
        (1.05, 0.0, {1: 0.75, 1.2: 0.25}),  # an ending
        (-1.0, 0.5, {-1.6: 0.25, -1.4: 0.25, -0.6: 0.25, -0.4: 0.25}),
        (4.8, 1.0, {3.8: 0.5, 5: 0.5}),  # beyond the last atom
    ],
)
def test_a_distribution_is_narrowed_moved_and_shared_between_the_nearest_atoms(mean, shrink, expected):
    result = atoms.moved(on_atoms({1: 0.5, 3: 0.5}), torch.tensor(mean), torch.tensor(shrink))
    assert_close(result, on_atoms(expected), atol=1e-5, rtol=0)


def test_a_critic_finds_each_choice_s_mean_though_they_share_one_distribution():
    critic = make_learner(SPEC, "sac").algorithm.critics.networks[0]
    state, chosen, values = torch.zeros(6, 2), torch.eye(3).repeat(2, 1), torch.zeros(6, 1)
    returns = torch.tensor([0.0, 0.5, -0.3, 1.0, 0.3, -0.1])[:, None]
    target = Future(returns, on_atoms({0: 1}).expand(6, 1, -1))
    optimiser = torch.optim.Adam(critic.output.parameters(), 0.3)
    for _ in range(400):
        optimiser.zero_grad()
        critic.fit(state, chosen, values, target, torch.zeros(6, 1)).loss.mean().backward()
        optimiser.step()
    assert critic(state, chosen, values)[:3, 0].tolist() == pytest.approx([0.5, 0.4, -0.2], abs=0.02)


def test_normalising_a_critic_s_weights_undoes_their_growth_and_changes_no_value():
    critic = make_learner(SPEC, "sac").algorithm.critics.networks[0]
    generator = torch.Generator().manual_seed(0)
    for parameter in critic.parameters():
        parameter.data += 3 * torch.randn(parameter.shape, generator=generator)
    inputs = torch.randn(3, 2, generator=generator), torch.eye(3), torch.ones(3, 1)
    before = critic(*inputs)
    critic.normalise_weights()
    assert_close(critic(*inputs), before, atol=1e-3, rtol=0)
    assert critic.layers[0].weight.detach().square().sum(1).mean() == pytest.approx(1)


def standardised(rewards, discounts):
    returns = ReturnScale(1, for_atoms=True)
    rewards, discounts = np.float32(rewards)[:, None], np.float32(discounts)[:, None]
    return returns.standardise(rewards, discounts, np.ones(len(rewards), bool))[:, 0], returns


def test_the_scale_is_that_of_errors_that_last_to_the_horizon_unless_they_end_the_episode():
    assert standardised([1, 3], [0.9, 0.9])[1].scale == pytest.approx(10, 0.01)  # Returns of 10 and 30 are ±1.
    assert standardised([1, 3], [0, 0])[1].scale == pytest.approx(1, 0.01)


@pytest.mark.parametrize(("turn", "scale", "n_step"), [(1, 10, 1), (-1, 2 / 1.9, 3)])
def test_errors_that_cancel_along_a_path_give_a_smaller_scale_and_a_longer_target(turn, scale, n_step):
    """With a discount of 0.9, errors of 1 add up to 10, and errors of 1, -1, 1... to 1 / 1.9."""
    returns, errors = ReturnScale(1, for_atoms=True), np.outer(turn ** np.arange(200), [1.0, -1.0])[..., None]
    returns.persistence.follow(errors, np.full_like(errors, 0.9), np.ones((200, 2), bool))
    returns.standardise(errors[0], np.full((2, 1), 0.9), np.ones(2, bool))
    assert returns.scale == pytest.approx(scale, 0.001)
    assert returns.persistence.n_step == n_step


def test_a_rare_large_reward_still_fits_the_atoms():
    rewards, _ = standardised([0] * 999 + [1000], [0] * 1000)
    assert rewards.max() == pytest.approx(4)


class Lottery(gymnasium.Env):
    """Choice 1 pays 100 once in fifty plays, which is worth twice the sure 1 of choice 0."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (1,))])
    plays = 0

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.plays += action[0]
        return np.zeros(1, np.float32), 100.0 * (self.plays % 50 == 25) if action[0] else 1.0, True, False, {}


def test_a_jackpot_counts_in_full():
    def choice(seed):
        return train(Lottery, "sac", 3000, seed=seed, envs=2).act(np.zeros(1, np.float32))[0]

    assert_median_above(0.5, choice)
