"""The tasks against episodes recorded from the original environments, with the same random draws."""

import json
from collections import Counter
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

from gearstick.tasks import platform
from tests.tasks.platform_ticks import PlatformByTicks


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


@pytest.fixture
def platform_draws(monkeypatch):
    """Takes a step of each `PlatformByTicks`, and gives the `Draws` with which the task repeats those steps."""

    def draws(references, actions, normals):
        jumps, ticks = np.zeros((2, len(actions))), np.zeros((2, len(actions), 1 + platform.MAX_TICKS))
        for row, (jump, player, enemy) in enumerate(normals):
            headings = references[row].step(*actions[row], jump, player, enemy)
            jumps[:, row], ticks[:, row, 1:] = jump, (player, enemy)
            # The original adds an enemy's noise to its velocity, and the task to its speed.
            ticks[1, row, 1 : 1 + len(headings)] *= headings
        monkeypatch.setattr(platform, "_tick_noise", lambda rng, during: ticks[:, during])
        return Draws(jumps)

    return draws


def platform_normals(episode, step):
    normals = np.zeros(2), *np.zeros((2, platform.MAX_TICKS))
    if "z" in episode:
        for key, values in zip(("jump", "player", "enemy"), normals, strict=True):
            recorded = episode["z"][step].get(key) or []
            values[: len(recorded)] = recorded
    return normals


def goal_uniforms(episode, step):
    """In blocks of 32 ticks, each (draw, tick, body)."""
    uniforms = np.zeros((32 * 20, 6))
    if "u" in episode:
        recorded = np.reshape(episode["u"][step], (-1, 6))
        uniforms[: len(recorded)] = recorded
    return uniforms.reshape(-1, 32, 2, 3).transpose(0, 3, 1, 2)


@pytest.mark.parametrize("episode", episodes("platform"))
def test_platform_matches_the_original(episode, platform_draws):
    reference = PlatformByTicks()

    def noise(step):
        return platform_draws([reference], [episode["actions"][step]], [platform_normals(episode, step)]).queue

    steps = replay("Platform", episode, noise=noise)
    for step, (task, truncated, success) in enumerate(steps):
        y, _, *enemies = episode["hidden"][step]
        assert_allclose([task.y[0], *task.enemies.x[0]], [y, *enemies], rtol=0, atol=1e-8)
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


def test_platform_replays_all_the_recordings_side_by_side(platform_draws):
    recorded = episodes("platform")
    envs = gymnasium.make_vec("gearstick/Platform-v0", len(recorded))
    envs.reset()
    references = [PlatformByTicks() for _ in recorded]
    for step in range(max(len(episode["actions"]) for episode in recorded)):
        # A copy whose recording has run out repeats its last action, unchecked.
        cursors = [(episode, min(step, len(episode["actions"]) - 1)) for episode in recorded]
        actions = [episode["actions"][at] for episode, at in cursors]
        references = [PlatformByTicks() if reference.ended else reference for reference in references]
        envs.np_random = platform_draws(references, actions, [platform_normals(*cursor) for cursor in cursors])
        obs, *_, info = envs.step(actions)
        for seen, (episode, at) in zip(info.get("final_obs", obs), cursors, strict=True):
            if at == step:
                assert_allclose(seen, episode["obs"][step], rtol=0, atol=1e-8)


def test_platform_follows_its_rules_tick_by_tick_from_anywhere(platform_draws):
    copies, rng = 60, np.random.default_rng(0)
    task, references = platform.Platform(copies), [None] * copies
    endings = Counter()
    for _ in range(15):
        for row in range(copies):
            if not references[row] or references[row].ended:
                x = rng.uniform(*[(0, 200), (455, 700), (965, 1030)][row % 3])
                references[row] = PlatformByTicks(x, vx=rng.choice([0, rng.uniform(0, 69)]))
                task.reset(np.array([row]), rng)
                task.x[row], task.speed[row] = x, references[row].vx
        # Some runs are too feeble to beat the friction.
        choice = rng.integers(3, size=copies)
        parameter = platform.MAX_PARAMETER[choice] * rng.uniform(-0.1, 1.1, copies) * rng.choice([1, 1, 0.002], copies)
        normals = [(rng.normal(size=2), *rng.normal(size=(2, platform.MAX_TICKS)).tolist()) for _ in references]
        draws = platform_draws(references, list(zip(choice.tolist(), parameter.tolist(), strict=True)), normals)
        outcome = task.step(choice, parameter, draws)
        state = np.column_stack([task.x, task.y, task.speed, task.enemies.x, task.enemies.velocity])
        assert_allclose(state, [[r.x, r.y, r.vx, *r.e, *r.w] for r in references], rtol=0, atol=1e-8)
        assert outcome.terminated.tolist() == [reference.ended for reference in references]
        endings.update("won" if r.x == 1035 else "fell" if r.y < 40 else "caught" for r in references if r.ended)
    assert min(endings[kind] for kind in ("won", "fell", "caught")) > 10
