import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from numpy.testing import assert_allclose, assert_array_equal

import gearstick.tasks  # noqa: F401
from gearstick.core.errors import SpaceError

NAMES = ["Platform", "Goal", "Moving", "Sliding", "HardMove4", "HardMove6", "HardMove8", "HardMove10"]


def make_vec(name, copies, **options):
    return gymnasium.make_vec(f"gearstick/{name}-v0", copies, **options)


def random_arrays(envs, rng):
    arms = envs.single_action_space.spaces
    boxes = [arm for arm in arms if isinstance(arm, gymnasium.spaces.Box)]
    low, high = np.concatenate([box.low for box in boxes]), np.concatenate([box.high for box in boxes])
    return rng.integers(len(arms), size=(envs.num_envs, 1)), rng.uniform(low, high, (envs.num_envs, len(low)))


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.parametrize("name", NAMES[:5])
def test_gymnasium_accepts_the_single_environment(name):
    env = gymnasium.make(f"gearstick/{name}-v0", render_mode="rgb_array").unwrapped
    check_env(env)
    assert len(np.unique(env.render())) > 10


@pytest.mark.parametrize("name", NAMES[:5])
def test_one_vector_copy_equals_the_single_environment(name):
    env, envs = gymnasium.make(f"gearstick/{name}-v0"), make_vec(name, 1)
    assert envs.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
    assert_array_equal(env.reset(seed=3)[0], envs.reset(seed=3)[0][0])
    env.action_space.seed(0)
    endings = 0
    while endings < 3:
        action = env.action_space.sample()
        obs, reward, terminated, truncated, info = env.step(action)
        batch_obs, *batch_rest, batch_info = envs.step([action])
        assert [column[0] for column in batch_rest] == [reward, terminated, truncated]
        if terminated or truncated:
            endings += 1
            assert batch_info["_final_obs"][0]
            assert_array_equal(batch_info["final_obs"][0], obs)
            assert batch_info["final_info"]["is_success"][0] == info["is_success"]
            obs, _ = env.reset()
        assert_array_equal(batch_obs[0], obs)


def test_step_arrays_reads_the_chosen_arms_columns():
    by_tuples, by_arrays = make_vec("Goal", 3), make_vec("Goal", 3)
    by_tuples.reset(seed=0), by_arrays.reset(seed=0)
    expected = by_tuples.step([(0, [4, 9]), (1, [-5]), (2, [6])])
    actual = by_arrays.step_arrays(np.array([[0], [1], [2]]), np.tile([4.0, 9, -5, 6], (3, 1)))
    assert_array_equal(actual[4]["final_obs"], expected[4]["final_obs"])


def test_goal_copies_do_not_affect_each_other():
    class Calm:
        def __init__(self, starts):
            self.starts = starts

        def uniform(self, low, high, size):
            return np.zeros(size) if high == 1 else np.resize(self.starts, size)

    def play(starts, actions):
        envs = make_vec("Goal", len(starts))
        envs.np_random = Calm(starts)
        envs.reset()
        obs, *_, info = envs.step(actions)
        return info.get("final_obs", obs)

    starts, actions = [3.0, -9.0, 0.5, 12.0], [(0, [6, 0]), (1, [5]), (0, [0.2, 0]), (2, [-7])]
    alone = [play([start], [action])[0] for start, action in zip(starts, actions, strict=True)]
    assert_allclose(play(starts, actions), alone, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "mean_return", "spread"),
    [
        ("Platform", 0.1574, 0.1044),
        ("Goal", -8.1718, 2.0327),
        ("Moving", -1.3035, 0.4626),
        ("Sliding", -1.2552, 0.4651),
        ("HardMove4", -40.2999, 34.7996),
    ],
)
def test_random_play_scores_what_it_does_in_the_original(name, mean_return, spread):
    episodes = 2000  # As many as the original's figures rest on.
    envs, rng = make_vec(name, episodes), np.random.default_rng(0)
    envs.reset(seed=0)
    returns, playing = np.zeros(episodes), np.ones(episodes, bool)
    while playing.any():
        obs, reward, terminated, truncated, _ = envs.step_arrays(*random_arrays(envs, rng))
        assert envs.observation_space.contains(obs)
        returns += playing * reward
        playing &= ~(terminated | truncated)
    assert returns.mean() == pytest.approx(mean_return, abs=3 * spread * np.sqrt(2 / episodes))


def test_platform_truncates_after_200_steps():
    envs = make_vec("Platform", 2)
    envs.reset(seed=0)
    envs.task.steps[:] = 198, 199
    _, _, terminated, truncated, _ = envs.step([(0, [0])] * 2)
    assert (terminated.tolist(), truncated.tolist()) == ([False, False], [False, True])


def test_the_vector_environment_draws_every_copy():
    envs = make_vec("HardMove10", 2, render_mode="rgb_array")
    envs.reset(seed=0)
    first, second = envs.render()
    assert first.shape == (400, 400, 3)
    assert (first != second).any()


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([(1, [np.nan])], "NaN"),
        ([(-1, [0])], "no arm -1"),
        ([(3, [0])], "no arm 3"),
        ([(1, [0])] * 2, "Send 1"),
    ],
)
def test_a_bad_action_is_named(actions, message):
    envs = make_vec("Goal", 1)
    envs.reset(seed=0)
    with pytest.raises(SpaceError, match=message):
        envs.step(actions)
