"""A game with one agent, through Gymnasium's interface."""

import copy

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_equal

import gearstick as gs
from gearstick.unity import TerminalSteps, UnityEnvironment, UnityGymException, UnityToGymWrapper
from tests.unity.scripted import Scripted, ask, end

SENSORS = {"shapes": [(2,), (3, 4, 5), (6, 2), (0,), (1,)], "scale": 0.5}
UNIT = Box(-1, 1, (2,), np.float32)


def launch(build, port, scene, agents=1):
    return UnityEnvironment(build.path, base_port=port, additional_args=["--scene", scene, "--agents", agents])


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize(
    ("scene", "options"), [("hybrid", {}), ("visual", {"uint8_visual": True, "allow_multiple_obs": True})]
)
def test_it_passes_gymnasiums_check_and_stays_open(build, port, scene, options):
    with UnityToGymWrapper(launch(build, port, scene), **options) as env:
        check_env(env)
        env.reset()
    assert [report["ended"] for report in build.reports()] == ["closed"]


def test_train_learns_hybrid_actions_under_masks(build, port, caplog):
    with UnityToGymWrapper(launch(build, port, "hybrid")) as env:
        settings = {"hyperparameters": {"buffer_size": 128, "batch_size": 64, "learning_rate": 0.01}}
        agent = gs.train(env, steps=1500, settings=settings, progress=False)
        assert agent.evaluate(env, episodes=20).mean_return > 0.8
    assert "has masked" not in caplog.text
    assert len(build.reports()) == 1


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_time_limit_truncates_and_any_other_ending_terminates(interrupted):
    env = UnityToGymWrapper(Scripted([ask(0, 9)], [], [ask(0, 1)], [end(0, 2, interrupted), ask(0)]))
    assert env.reset()[0] == [0]
    assert env.step(0)[:4] == ([2], 1, False, False)
    *result, info = env.step(0)
    assert result == [[3], 2, not interrupted, interrupted]
    assert isinstance(info["step"], TerminalSteps)
    with pytest.raises(UnityGymException, match=r"Call reset\(\)"):
        env.step(0)


def test_an_episode_begins_with_its_first_decision():
    assert UnityToGymWrapper(Scripted([end(0)], [ask(0)])).reset()[0] == [1]


@pytest.mark.parametrize(
    ("continuous", "branches", "flatten", "space", "action", "sent"),
    [
        (2, (), False, UNIT, [0.5, -3], [0.5, -3]),
        (0, (3,), False, Discrete(3), np.array([2]), [2]),
        (0, (2, 3), False, MultiDiscrete([2, 3]), [1, 2], [1, 2]),
        (0, (2, 3), True, Discrete(6), 4, [1, 1]),
        (2, (3,), False, Tuple([UNIT, MultiDiscrete([3])]), ([0.5, 1], [2]), [0.5, 1, 2]),
        (2, (2, 3), True, Tuple([UNIT, Discrete(6)]), ([0.5, 1], 2), [0.5, 1, 0, 2]),
    ],
)
def test_each_kind_of_action_reaches_the_game(continuous, branches, flatten, space, action, sent):
    game = Scripted([ask(0)], continuous=continuous, branches=branches)
    env = UnityToGymWrapper(game, flatten_branched=flatten)
    env.step(action)
    assert (env.action_space, game.sent) == (space, [[sent]])


@pytest.mark.parametrize(
    "action", [None, [0.5], ([0, 0], [0]), ([np.nan], [0]), ([0], [3]), ([0], [-1]), ([0], [0.5]), ([0], ["a"])]
)
def test_what_is_no_action_never_reaches_the_game(action):
    game = Scripted([ask(0)], continuous=1)
    with pytest.raises(UnityGymException, match=r"takes actions from Tuple\(Box"):
        UnityToGymWrapper(game).step(action)
    assert game.sent == []


@pytest.mark.parametrize(
    ("continuous", "flatten", "mask", "flat"),
    [
        (0, False, ([0, 1], [1, 0, 1]), [0, 1, 1, 0, 1]),
        (0, True, [0, 0, 0, 1, 0, 1], [0, 0, 0, 1, 0, 1]),
        (1, False, (None, ([0, 1], [1, 0, 1])), [0, 1, 1, 0, 1]),
    ],
)
def test_masks_say_what_is_legal_in_the_form_that_sample_takes(continuous, flatten, mask, flat):
    game = Scripted([ask(0, forbidden=[1, 0, 0, 1, 0])], continuous=continuous, branches=(2, 3))
    env = UnityToGymWrapper(game, flatten_branched=flatten, action_space_seed=0)
    _, info = env.reset()
    assert_equal(info["action_mask"], mask)
    assert_equal(env.action_masks(), flat)
    for _ in range(20):
        env.step(env.action_space.sample(info["action_mask"]))
    assert {tuple(row[continuous:]) for (row,) in game.sent} == {(1, 0), (1, 2)}


def test_a_masked_choice_is_replaced_with_one_warning(caplog):
    game = Scripted([ask(0, forbidden=[1, 0, 1, 0, 0])], branches=(3, 2))
    env = UnityToGymWrapper(game)
    env.step([2, 1])
    env.step([0, 0])
    assert (game.sent, caplog.text.count("has masked")) == ([[[1, 1]], [[1, 0]]], 1)


def test_all_observations_come_as_images_then_buffers_then_the_joined_vectors():
    env = UnityToGymWrapper(Scripted([ask(0)], **SENSORS), uint8_visual=True, allow_multiple_obs=True)
    image, buffer, vector = obs = env.reset()[0]
    assert obs in env.observation_space
    assert (image.shape, image.dtype, image.max()) == ((3, 4, 5), np.uint8, 13)  # 0.05 * 255 is 12.75
    assert (buffer.shape, env.render().shape, env.render().max()) == ((6, 2), (4, 5, 3), 13)
    assert_allclose(vector, [0, 0, 0.2])


@pytest.mark.parametrize(
    ("shapes", "shown", "warns"),
    [(SENSORS["shapes"], (3, 4, 5), True), ([(6, 2), (2,)], (2,), True), ([(2,), (3,)], (5,), False)],
)
def test_one_observation_is_the_image_or_else_the_vectors_and_what_is_lost_is_said(caplog, shapes, shown, warns):
    env = UnityToGymWrapper(Scripted([ask(0)], shapes=shapes))
    assert env.reset()[0].shape == env.observation_space.shape == shown
    assert ("allow_multiple_obs=True" in caplog.text) == warns


@pytest.mark.parametrize(
    ("game", "expected"),
    [
        (Scripted([ask(0), ask(1)]), "takes one agent, but .* has 2. For several, use UnityParallelEnv"),
        (Scripted([ask(0)], shapes=[(0,)]), "observes nothing"),
        (Scripted([ask(0)], branches=()), "has no actions"),
        (Scripted([ask(0)], branches=(2,) * 21), "2,097,152 combinations"),
    ],
)
def test_a_game_that_does_not_suit_is_refused(game, expected):
    with pytest.raises(UnityGymException, match=expected):
        UnityToGymWrapper(game, flatten_branched=True)


def test_two_behaviours_are_refused_and_a_game_cannot_be_copied(build, port):
    with launch(build, port, "duel", 2) as game:
        with pytest.raises(UnityGymException, match=r"one behaviour, but the game has \['Duel\?team=0', 'Duel"):
            UnityToGymWrapper(game)
        with pytest.raises(TypeError, match="cannot be copied"):
            copy.deepcopy(game)
