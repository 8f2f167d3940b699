"""A game with several agents, through PettingZoo's two interfaces."""

from contextlib import closing

import pytest
from numpy.testing import assert_equal
from pettingzoo.test import api_test, parallel_api_test

import gearstick as gs
from gearstick.unity import StatsSideChannel, UnityAECEnv, UnityEnvironment, UnityGymException, UnityParallelEnv
from tests.unity.scripted import NAME, Scripted, ask, end

A, B, C = (f"{NAME}?agent_id={number}" for number in (0, 1, 7))
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo")  # its advice on names, bounds and zeros


def ragged():
    """Agent 0 ends between decisions and comes back as 5. Agent 1 skips a decision, and 7 joins late."""
    return Scripted(
        [ask(0, 9), ask(1, 9)],
        [ask(0, 1)],
        [end(0, 2)],
        [ask(5, 9, forbidden=[1, 0, 0])],
        [ask(5, 9), ask(1, 3), ask(7, 9)],
        [end(1, 4, interrupted=True), end(7, 5), ask(1)],
    )


def launch(build, port, scene, **options):
    return UnityEnvironment(build.path, base_port=port, additional_args=["--scene", scene], **options)


@pytest.mark.parametrize("scene", ["hybrid", "late", "duel"])
def test_both_pass_pettingzoos_checks(build, port, scene):
    with launch(build, port, scene) as game:
        api_test(UnityAECEnv(game, seed=0), 30)
        parallel_api_test(UnityParallelEnv(game, seed=0), 30)
    assert [report["ended"] for report in build.reports()] == ["closed"]


def test_both_pass_them_when_agents_come_and_go_at_different_times():
    api_test(UnityAECEnv(ragged()), 30)
    parallel_api_test(UnityParallelEnv(ragged()), 30)


@pytest.mark.parametrize("wrapper", [UnityAECEnv, UnityParallelEnv])
def test_train_learns_hybrid_actions_under_masks(build, port, caplog, wrapper):
    with closing(wrapper(launch(build, port, "hybrid"))) as env:
        settings = {"hyperparameters": {"buffer_size": 128, "batch_size": 64, "learning_rate": 0.01}}
        agent = gs.train(env, steps=1500, settings=settings, progress=False)
        assert agent.evaluate(env, episodes=4).mean_return > 0.8
    assert "has masked" not in caplog.text
    assert len(build.reports()) == 1


def test_turns_follow_unitys_requests_and_each_agent_plays_one_episode():
    game = ragged()
    env, turns = UnityAECEnv(game), []
    for agent in env.agent_iter():
        obs, reward, terminated, truncated, _ = env.last()
        turns.append((agent, obs.item(), reward, terminated, truncated))
        env.step(None if terminated or truncated else 2)
    assert turns == [
        (A, 0, 0, False, False),
        (B, 0, 0, False, False),
        (A, 1, 1, False, False),
        (A, 2, 2, True, False),
        (B, 4, 3, False, False),
        (C, 4, 0, False, False),
        (B, 5, 4, False, True),
        (C, 5, 5, True, False),
    ]
    assert game.sent == [[[2], [2]], [[2]], [], [[1]], [[0], [2], [2]]]  # 5 idles, with its first legal choice
    with pytest.raises(UnityGymException, match=r"Call reset\(\)"):
        env.step(None)


def test_in_parallel_an_agent_that_has_not_asked_waits_and_is_not_heard():
    game = ragged()
    env = UnityParallelEnv(game)
    obs, rewards, _, _, infos = env.step({A: 1, B: 1})
    assert (obs, rewards) == ({A: [1], B: [0]}, {A: 1, B: 0})
    assert ("waiting" in infos[A], infos[B]["waiting"], infos[A]["group_reward"]) == (False, True, 10)
    _, rewards, terminations, _, _ = env.step({A: 2, B: 1})
    assert (rewards, terminations, env.agents) == ({A: 2, B: 3, C: 0}, {A: True, B: False, C: False}, [B, C])
    _, _, _, truncations, infos = env.step({B: 2})
    assert (truncations, infos[B]["interrupted"]) == ({B: True, C: False}, True)
    assert (env.agents, env.dones) == ([], {B: True, C: True})
    assert game.sent == [[[1], [1]], [[2]], [], [[1]], [[0], [2], [0]]]


def test_after_the_last_ending_only_a_step_without_actions_begins_again():
    env = UnityParallelEnv(Scripted([ask(0)], [end(0)]))
    env.step({A: 0})
    with pytest.raises(UnityGymException, match=r"Call reset\(\)"):
        env.step({A: 0})
    assert env.step({})[:4] == ({A: [0]}, {A: 0}, {A: False}, {A: False})


def test_new_ids_take_over_the_names_of_those_that_are_gone():
    game = Scripted([ask(0), ask(1)])
    env = UnityParallelEnv(game)
    game.messages = [[ask(8), ask(0)]]
    _, infos = env.reset()
    assert ({agent: info["agent_id"] for agent, info in infos.items()}, env.possible_agents) == ({A: 0, B: 8}, [A, B])
    assert env.agents == [A, B]


def test_spaces_masks_and_several_sensors():
    game = Scripted([ask(0, forbidden=[0, 1, 0])], shapes=[(2,), (3, 4, 4)], continuous=1)
    env = UnityParallelEnv(game, seed=3)
    obs, infos = env.reset()
    assert obs[A] in env.observation_spaces[A] and [sensor.shape for sensor in obs[A]] == [(2,), (3, 4, 4)]
    assert_equal(infos[A]["action_mask"], (None, ([1, 0, 1],)))
    assert_equal(env.action_spaces[A].sample(), UnityParallelEnv(game, seed=3).action_space(A).sample())


@pytest.mark.parametrize(("actions", "expected"), [({"bob": 0}, "no agent 'bob'"), ({A: 3}, "agent_id=0'.*Discrete")])
def test_mistakes_name_the_agent(actions, expected):
    with pytest.raises(UnityGymException, match=expected):
        UnityParallelEnv(ragged()).step(actions)


def test_side_channels_are_found_by_the_name_of_their_class(build, port):
    stats = StatsSideChannel()
    with closing(UnityAECEnv(launch(build, port, "quiz", side_channels=[stats]))) as env:
        assert env.side_channel == {"StatsSideChannel": stats}
