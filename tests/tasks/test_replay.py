"""The tasks against episodes recorded from the original environments, with the same random draws."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gearstick.tasks  # noqa: F401
from gearstick.tasks.platform import MAX_TICKS


def episodes(name):
    return json.loads((Path(__file__).parent / "recordings" / f"{name}.json").read_text())["episodes"]


class Draws:
    """Stands in for a Generator, and hands out the arrays in `queue`."""

    def __init__(self, *queue):
        self.queue = list(queue)

    def standard_normal(self, size):
        return np.reshape(np.array(self.queue.pop(0), float), size)

    def uniform(self, low, high, size):
        return self.standard_normal(size)


def replay(name, episode, start=(), noise=lambda step: (), steps_taken=0):
    """Check one episode, yielding the environment and its last two flags after every step."""
    env = gymnasium.make(f"gearstick/{name}-v0").unwrapped
    env.np_random = Draws(*start)
    assert_allclose(env.reset()[0], episode["obs0"], rtol=0, atol=1e-8)
    env.task.steps[:] = steps_taken
    for step, (choice, parameters) in enumerate(episode["actions"]):
        env.np_random = Draws(*noise(step))
        obs, reward, terminated, truncated, info = env.step((choice, np.atleast_1d(parameters)))
        assert_allclose([*obs, reward], [*episode["obs"][step], episode["rewards"][step]], rtol=0, atol=1e-8)
        assert (terminated or truncated) == episode["done"][step]
        assert env.observation_space.contains(obs)
        yield env.task, truncated, info["is_success"]


def platform_normals(episode, step):
    normals = np.zeros(2 + 2 * MAX_TICKS)
    if "z" in episode:
        for key, first in [("jump", 0), ("player", 2), ("enemy", 2 + MAX_TICKS)]:
            recorded = episode["z"][step].get(key) or []
            normals[first : first + len(recorded)] = recorded
    return normals


def goal_uniforms(episode, step):
    """In blocks of 32 ticks, each (draw, tick, body)."""
    uniforms = np.zeros((32 * 20, 6))
    if "u" in episode:
        recorded = np.reshape(episode["u"][step], (-1, 6))
        uniforms[: len(recorded)] = recorded
    return uniforms.reshape(-1, 32, 2, 3).transpose(0, 3, 1, 2)


@pytest.mark.parametrize("episode", episodes("platform"))
def test_platform_matches_the_original(episode):
    steps = replay("Platform", episode, noise=lambda step: [platform_normals(episode, step)])
    for step, (task, truncated, success) in enumerate(steps):
        y, _, *enemies = episode["hidden"][step]
        assert_allclose([task.y[0], *task.enemy_x[:, 0]], [y, *enemies], rtol=0, atol=1e-8)
        assert task.ticks[0] == episode["ticks"][step]
        assert success == (episode["done"][step] and episode["end"] == "goal")
        assert not truncated


@pytest.mark.parametrize("episode", episodes("goal"))
def test_goal_matches_the_original(episode):
    init = episode["init"]
    *_, (_, truncated, success) = replay(
        "Goal", episode, [init["y0"]], lambda step: goal_uniforms(episode, step), init["t"]
    )
    assert (truncated, success) == (False, episode["end"] == "goal")


@pytest.mark.parametrize(
    ("name", "episode"),
    [(name, episode) for name in ("Moving", "Sliding") for episode in episodes(name.lower())],
)
def test_moving_and_sliding_match_the_originals(name, episode):
    init = episode["init"]
    actions = [(choice, [*parameters, 0][choice]) for choice, parameters in episode["actions"]]
    start = [init["tx"], init["ty"]], [init["x"], init["y"]], init["theta"]
    *_, (_, truncated, success) = replay(name, episode | {"actions": actions}, start)
    assert (truncated, success) == (False, episode["end"].startswith("success"))


@pytest.mark.parametrize("episode", episodes("hardmove"))
def test_hard_move_matches_the_original(episode):
    start = episode["init"]["pos"], episode["init"]["target"]
    *_, (_, truncated, success) = replay(f"HardMove{episode['n']}", episode, start)
    assert (truncated, success) == (episode["end"] == "timeout", episode["end"] == "success")


def test_platform_replays_all_the_recordings_side_by_side():
    recorded = episodes("platform")
    envs = gymnasium.make_vec("gearstick/Platform-v0", len(recorded))
    envs.reset()
    for step in range(max(len(episode["actions"]) for episode in recorded)):
        # A copy whose recording has run out repeats its last action, unchecked.
        cursors = [(episode, min(step, len(episode["actions"]) - 1)) for episode in recorded]
        envs.np_random = Draws([platform_normals(*cursor) for cursor in cursors])
        obs, *_, info = envs.step([episode["actions"][at] for episode, at in cursors])
        for seen, (episode, at) in zip(info.get("final_obs", obs), cursors, strict=True):
            if at == step:
                assert_allclose(seen, episode["obs"][step], rtol=0, atol=1e-8)
