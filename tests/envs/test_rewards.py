import gymnasium as gym
import numpy as np
import pytest

from gearstick import ActionTuple
from gearstick.core import EnvError
from gearstick.envs import EnvConfig
from gearstick.envs.adapter import STREAM


def first_rewards(*rewards):
    """What is read when each copy gives one of `rewards`."""
    left = iter(rewards)
    make = lambda: gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda _: next(left))  # noqa: E731
    env = EnvConfig(make, len(rewards)).open()
    env.send({STREAM: ActionTuple(discrete=np.zeros((len(rewards), 1)))})
    return env.receive().reports[STREAM].deciding.reward


def test_rewards_that_each_fit_float32_are_kept_however_large_together():
    assert np.array_equal(first_rewards(3e38, -3e38, 2, np.float16(0.5)), np.float32([3e38, -3e38, 2, 0.5]))


@pytest.mark.parametrize(
    ("reward", "message"),
    [(np.nan, "is nan"), (-np.inf, "is -inf"), (1e39, "is inf"), (10**400, "is a"), (np.complex64(1j), "is a")],
    ids=["nan", "infinite", "beyond float32", "beyond float64", "complex"],
)
def test_a_reward_that_float32_cannot_hold_is_refused_with_its_copy(reward, message):
    with pytest.raises(EnvError, match=f"copy 1, step 1: The reward {message}"):
        first_rewards(1.0, reward, 1.0)
