import numpy as np
import pytest
import torch
from torch.testing import assert_close

from gearstick.core import Report, Stream
from gearstick.networks.groups import CounterfactualCritic
from gearstick.settings import NetworkSettings
from tests.teams.scripted import SPEC, make_learner, run, steps_of

TEAM = Stream("team")


def returns_of(reports, values, **extrinsic):
    settings = {"hyperparameters": {"lambd": 0.5}, "reward_signals": {"extrinsic": {"gamma": 0.5} | extrinsic}}
    learner = make_learner("team", "poca", 1000, settings)
    for report in reports:
        learner.step(0, report)
    returns = learner.algorithm.returns(np.array(values, float)[:, None])[:, 0]
    return returns[learner.algorithm.table["next"] >= 0].tolist()


def test_a_member_that_died_is_credited_with_what_its_mate_earns_later_but_not_in_the_next_episode():
    reports = [
        Report(None, steps_of([1, 2], group=1)),  # rows 0, 1
        Report(steps_of([1], reward=1, terminated=True, group=1), steps_of([2], reward=2, group=1)),  # rows 2, 3
        Report(steps_of([2], reward=8, terminated=True, group=1, group_reward=4), steps_of([1, 2], group=1)),
    ]
    # The survivor's last step is worth 12. Before it, 1 + 2 and half of the mean of its value 20 and that 12.
    assert returns_of(reports, [0, 0, 999, 20, 999, 999, 999]) == [11, 11, 12]
    assert returns_of(reports, [0, 0, 999, 40, 999, 999, 999], strength=2) == [22, 22, 24]


def test_a_group_that_is_cut_short_bootstraps_even_for_the_member_that_died_then():
    reports = [
        Report(None, steps_of([1, 2, 3], group=[1, 1, 0])),
        Report(steps_of([1, 2, 3], terminated=[True, False, True], group=[1, 1, 0]), None),
    ]
    assert returns_of(reports, [0, 0, 0, 999, 10, 999]) == [5, 5, 0]


def test_the_critic_ignores_order_and_padding_and_the_baseline_ignores_only_its_own_action():
    torch.manual_seed(0)
    critic = CounterfactualCritic(SPEC.observation_specs, 0, 3, NetworkSettings(hidden_units=8))
    obs, actions, real = torch.randn(5, 4, 2), torch.randn(5, 4, 3), torch.tensor([[1.0, 1, 1, 0]] * 5)
    value, baseline = both = critic([obs], None, actions, real)
    order = [0, 2, 1]
    assert_close(critic([obs[:, order]], None, actions[:, order], real[:, order]), both)
    assert_close(critic([obs], None, actions + torch.tensor([1.0, 0, 0, 1])[:, None], real), both)
    changed = critic([obs], None, actions + torch.tensor([0, 1.0, 0, 0])[:, None], real)
    assert_close(changed[0], value)
    assert not torch.allclose(changed[1], baseline)


def sacrifice(leaving, groups=16):
    """The first of each pair may leave at step 2, at a cost. Only then does the second score, at step 10."""
    keys, scorers = np.arange(groups), np.arange(groups) + 100
    ended = None
    while True:
        gone = np.zeros(groups, bool)
        for step in range(10):
            ids = np.concatenate([keys[~gone], scorers])
            obs = np.column_stack([(ids < 100) & (step == 2), np.where(gone[ids % 100], -step, step) / 10])
            actions = yield {TEAM: Report(ended, steps_of(ids, obs, group=1 + ids % 100))}
            ended = None
            if step == 2:
                gone = actions[TEAM].discrete[:groups, 0] == 1
                leaving.append(gone.mean())
                ended = steps_of(keys[gone], reward=-0.2, terminated=True, group=1 + keys[gone]) or None
        ended = steps_of(ids, terminated=True, group=1 + ids % 100, group_reward=gone[ids % 100])


@pytest.mark.parametrize(("algorithm", "expected"), [("poca", 1), ("ppo", 0)])
def test_poca_learns_a_sacrifice_that_ppo_avoids(algorithm, expected):
    settings = {"hyperparameters": {"beta": 0.001, "num_epoch": 3}, "network_settings": {"hidden_units": 16}}

    def share_leaving(seed):
        leaving = []
        run(lambda: sacrifice(leaving), [make_learner("team", algorithm, 8000, settings, compile=True, seed=seed)])
        return np.mean(leaving[-4:])

    assert np.median([share_leaving(seed) for seed in range(3)]) == pytest.approx(expected, abs=0.1)


def recall(scores, groups=16):
    """Each of a pair sees a cue, and two steps later the group is paid for every member that repeats its own."""
    rng, ids, ended = np.random.default_rng(0), np.arange(2 * groups), None
    while True:
        cue = rng.integers(0, 2, len(ids))
        for step in range(3):
            obs = np.column_stack([(2 * cue - 1) * (step == 0), np.full(len(ids), step)])
            actions = yield {TEAM: Report(None if step else ended, steps_of(ids, obs, group=1 + ids // 2))}
        right = (actions[TEAM].discrete[:, 0] == cue).reshape(-1, 2).mean(1)
        scores.append(right.mean())
        ended = steps_of(ids, terminated=True, group=1 + ids // 2, group_reward=right.repeat(2))


def test_poca_learns_with_memory():
    scores = []
    network = {"hidden_units": 16, "memory": {"memory_size": 16, "sequence_length": 3}}
    settings = {"hyperparameters": {"beta": 0.001, "num_epoch": 3}, "network_settings": network}
    run(lambda: recall(scores), [make_learner("team", "poca", 6000, settings, compile=True)])
    assert np.mean(scores[-5:]) > 0.9
