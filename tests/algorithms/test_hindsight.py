"""Hindsight replay, against rewards and goals worked out by hand."""

import logging
from contextlib import ExitStack
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import SyncVectorEnv

import gearstick as gs
from gearstick.core import ConfigError, EnvError
from gearstick.envs import EnvConfig
from gearstick.envs.adapter import BEHAVIOR, STREAM
from gearstick.experience import NO_ROW, Table
from gearstick.experience.hindsight import Futures
from gearstick.storage.agents import find_checkpoint
from gearstick.training.hindsight import set_up_hindsight
from tests.algorithms.seeds import assert_median_above
from tests.algorithms.suite import make_learner

HINDSIGHT = {"hyperparameters": {"hindsight": {}}}


class Belt(gym.Env):
    """It moves from 0 to 4 whatever the agent does. A step pays 1 at the goal, and -1 elsewhere."""

    action_space = Tuple([Discrete(3), Box(-1, 1, (1,))])

    def __init__(self, goal=9, ends_at_goal=False, crashes=False, space=None):
        self.goal, self.ends_at_goal, self.crashes, self.space = goal, ends_at_goal, crashes, space or Box(0, 9, (1,))
        self.observation_space = Dict(achieved_goal=self.space, desired_goal=self.space, observation=Box(0, 9, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return self._observe(), self._info()

    def step(self, action):
        self.place += 1
        obs, info = self._observe(), self._info()
        reward = float(self.compute_reward(obs["achieved_goal"], obs["desired_goal"], info))
        crashed = self.crashes and self.place == 4
        terminated = crashed or (self.ends_at_goal and self.place == self.goal)
        return obs, reward - 8 * crashed, terminated, self.place == 4, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.where((achieved_goal == desired_goal).all(tuple(range(-len(self.space.shape), 0))), 1.0, -1.0)

    def _observe(self):
        achieved, desired = (np.full(self.space.shape, x, self.space.dtype)[()] for x in (self.place, self.goal))
        return {"achieved_goal": achieved, "desired_goal": desired, "observation": np.float32([self.place])}

    def _info(self):
        return {"action_mask": (np.arange(3) != self.place % 3, None), "toll": self.place / 8}


def belt(**methods):
    return type("Belt", (Belt,), methods)


def played(env, ticks=9, signals=None, **hyperparameters):
    """A learner with hindsight, whose replay is filled. Its gamma is 0.5 and its n_step 3."""
    own = {"hindsight": {"share": 0.5}, "n_step": 3, "normalize_returns": False, "buffer_size": 384, "batch_size": 128}
    settings = {"hyperparameters": own | hyperparameters, "reward_signals": signals or {"extrinsic": {"gamma": 0.5}}}
    opened = EnvConfig(env, num_envs=40).open()
    learner = make_learner(opened.behaviors[BEHAVIOR], "sac", settings=settings)
    set_up_hindsight(learner, opened, 0, ExitStack())
    for _ in range(ticks):
        actions, _ = learner.step(0, opened.receive().reports[STREAM])
        opened.send({STREAM: actions} if actions else {})
    return learner


def targets(learner):
    """Each kind of transition in replay's batches, as {(place, goal, place bootstrapped from): (reward, discount)}."""
    algorithm, found = learner.algorithm, {}
    for batch in algorithm.replay.batches(8, algorithm.signals, algorithm.policy.inputs.columns):
        assert np.array_equal(batch.now["obs.1"], batch.next["obs.1"])
        assert np.array_equal(batch.next["mask"], np.arange(3) != batch.next["obs.2"] % 3)
        columns = batch.now["obs.2"], batch.now["obs.1"], batch.next["obs.2"], batch.reward, batch.discount
        for *key, reward, discount in zip(*(x.reshape(len(x), -1)[:, 0].tolist() for x in columns), strict=True):
            assert found.setdefault(tuple(key), (reward, discount)) == (reward, discount)
    return found


def relabelled(at_goal, elsewhere=(-1, 0.5)):
    """One step from each place, towards each later one."""
    return {(x, goal, x + 1): at_goal if goal == x + 1 else elsewhere for x in range(4) for goal in range(x + 1, 5)}


def among(found, expected):
    return {key: found.get(key) for key in expected}


def test_a_relabelled_step_bootstraps_at_once_and_the_others_keep_their_three_step_returns():
    found = targets(played(partial(Belt, goal=4)))
    real = {(0, 4, 3): (-1.75, 0.125), (1, 4, 4): (-1.25, 0.125), (2, 4, 4): (-0.5, 0.25)}
    assert found == relabelled(at_goal=(1, 0.5)) | real  # The time limit at 4 bootstraps too.


def test_goals_end_episodes_if_the_real_one_does():
    found = targets(played(partial(Belt, goal=4, ends_at_goal=True)))
    real = {(0, 4, 3): (-1.75, 0.125), (1, 4, 4): (-1.25, 0), (2, 4, 4): (-0.5, 0)}
    assert found == relabelled(at_goal=(1, 0)) | real


def test_a_sparse_goal_counts_as_an_ending_until_an_episode_has_gone_on_from_one():
    learner, expected = played(Belt), relabelled(at_goal=(1, 0))
    assert among(targets(learner), expected) == expected
    learner.algorithm.table.columns["obs.1"][:] = 2  # as if that had been the goal all along
    learner.algorithm.table.columns["reward"][learner.algorithm.table.columns["obs.0"][:, 0] == 2] = 1
    assert targets(learner)[0, 1, 1] == (1, 0.5)


@pytest.mark.parametrize(
    ("compute_terminated", "at_goal", "far_behind"),
    [
        (lambda self, a, g, info: False, (1, 0.5), (-1, 0.5)),
        (lambda self, a, g, info: bool(np.linalg.norm(a - g) < 0.5), (1, 0), (-1, 0.5)),
        (lambda self, a, g, info: (g - a == 3).all(-1), (1, 0.5), (-1, 0)),
    ],
    ids=["never", "one pair at a time", "not at the best reward"],
)
def test_compute_terminated_says_which_goals_end_an_episode(compute_terminated, at_goal, far_behind):
    expected = relabelled(at_goal) | {(0, 4, 1): far_behind}
    assert among(targets(played(belt(compute_terminated=compute_terminated))), expected) == expected


def test_a_dense_reward_ends_an_episode_where_compute_terminated_does_with_few_calls_of_it():
    calls = []
    env = belt(
        compute_reward=lambda self, a, g, info: -abs(a - g).sum(-1),
        compute_terminated=lambda self, a, g, info: calls.append(a) or bool(abs(a - g).sum() <= 1),
    )
    learner = played(env)
    calls.clear()
    found = targets(learner)
    assert [found[0, goal, 1] for goal in (1, 2, 3, 4)] == [(0, 0), (-1, 0), (-2, 0.5), (-3, 0.5)]
    assert len(calls) <= 32


def test_a_crash_ends_the_episode_and_costs_the_same_under_any_goal(caplog):
    env = belt(compute_terminated=lambda self, a, g, info: False)
    expected = relabelled(at_goal=(1, 0.5)) | {(3, 4, 4): (1 - 8, 0)}
    assert among(targets(played(partial(env, crashes=True))), expected) == expected
    assert not caplog.text


def test_a_step_that_shows_the_next_goal_and_is_paid_for_the_last_keeps_none_of_that_reward(caplog):
    def step(self, action):
        _, *outcome = Belt.step(self, action)
        self.goal = 2 if self.place == 1 else 9
        return self._observe(), *outcome

    algorithm = played(belt(step=step), hindsight={"share": 1}).algorithm
    (batch,) = algorithm.replay.batches(1, algorithm.signals, algorithm.policy.inputs.columns)
    assert np.array_equal(batch.reward, np.where(batch.next["obs.0"] == batch.next["obs.1"], 1, -1))
    assert not caplog.text


def test_a_term_from_info_stays_with_its_own_step(caplog):
    env = belt(compute_reward=lambda self, a, g, info: Belt.compute_reward(self, a, g, info) - info["toll"])
    found = targets(played(env))
    assert [found[x, 4, x + 1][0] for x in range(4)] == [-1 - 1 / 8, -1 - 2 / 8, -1 - 3 / 8, 1 - 4 / 8]
    assert not caplog.text


def test_a_compute_reward_that_sums_over_a_batch_is_called_for_each_goal(caplog):
    env = belt(compute_reward=lambda self, a, g, info: np.full(len(a), 1.0 if (a == g).all() else -1.0).squeeze())
    expected = relabelled(at_goal=(1, 0))
    assert among(targets(played(env)), expected) == expected
    assert "compute_reward takes one goal at a time" in caplog.text


def test_a_vectorised_compute_reward_is_called_twice_for_many_batches():
    calls = []
    learner = played(belt(compute_reward=lambda self, *given: calls.append(1) or Belt.compute_reward(self, *given)))
    calls.clear()
    targets(learner)
    assert len(calls) == 2


def test_strength_scales_the_new_reward_and_a_bonus_outlives_the_new_ending():
    signals = {"extrinsic": {"gamma": 0.5, "strength": 3}, "rnd": {"gamma": 0.25}}
    algorithm = played(Belt, signals=signals, hindsight={"share": 1}).algorithm
    (batch,) = algorithm.replay.batches(1, algorithm.signals, algorithm.policy.inputs.columns)
    outcomes = np.concatenate([batch.reward[:, :1], batch.discount], 1)
    assert np.unique(outcomes, axis=0).tolist() == [[-3, 0.5, 0.25], [3, 0, 0.25]]


def test_the_scale_of_returns_is_that_of_the_relabelled_rewards():
    learner = played(Belt, hindsight={"share": 1}, normalize_returns=True, buffer_size=1000, batch_size=1000)
    targets(learner)
    reached = (1 / 4 + 1 / 3 + 1 / 2 + 1) / 4  # the chance that the goal drawn is the very next place
    mean_reward, mean_ending = 2 * reached - 1, reached + 0.5 * (1 - reached)
    assert learner.algorithm.replay.returns.offset == pytest.approx([mean_reward / mean_ending], abs=0.05)


def test_a_goal_that_never_varies_is_normalised_by_the_goals_that_batches_have():
    learner = played(Belt, buffer_size=1000, buffer_init_steps=0, steps_per_update=40)
    for steps in (1000, 1040):
        learner.algorithm.update(steps)
    # Half of them are 9, and half spread evenly over 0 to 4: the mean square is (81 + 6) / 2.
    desired = learner.algorithm.policy.inputs.layers[1]
    assert (desired.mean.item(), desired.variance.item()) == pytest.approx((5.5, 43.5 - 5.5**2), rel=0.1)


@pytest.mark.parametrize(
    ("space", "offset"),
    [(Discrete(12, start=-2), 2), (MultiDiscrete([10, 10]), 0), (Box(0, 255, (20, 24, 3), np.uint8), 0)],
)
def test_compute_reward_gets_goals_in_the_shape_and_type_of_their_space(space, offset):
    def compute_reward(self, achieved, desired, info):
        assert desired.dtype == space.dtype and desired.shape[desired.ndim - len(space.shape) :] == space.shape
        return np.reshape(10 * achieved + desired, (*desired.shape[: desired.ndim - len(space.shape)], -1))[..., 0]

    found = targets(played(partial(belt(compute_reward=compute_reward), space=space)))
    assert (found[0, 3 + offset, 1], found[2, 4 + offset, 3]) == ((13, 0.5), (34, 0.5))


def test_future_rows_are_drawn_evenly_from_the_same_episode_while_the_ring_overwrites_itself():
    table, rng = Table(200, ring=True), np.random.default_rng(0)
    futures, previous, episode = Futures(table), np.full(2, NO_ROW), np.arange(2)
    for tick in range(500):
        ends = tick % np.array([5, 150]) == 0
        episode[ends] = 2 * tick + np.flatnonzero(ends)
        previous = table.append({"episode": episode}, np.where(ends, NO_ROW, previous))
        rows = table.rows_from(0)
        rows = rows[table.get("next", rows) != NO_ROW]
        later = futures.draw(rows, rng)
        assert ((rows < later) & (later < table.end)).all()
        assert np.array_equal(table.get("episode", rows), table.get("episode", later))
    shares = np.bincount(futures.draw(np.full(4000, 900), rng) - 900) / 4000
    assert shares == pytest.approx([0, 0, 0.25, 0, 0.25, 0, 0.25, 0, 0.25], abs=0.03)


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class DoubledThroughout(Doubled):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return 2 * self.env.compute_reward(achieved_goal, desired_goal, info)


@pytest.mark.parametrize("vector", [False, True])
def test_the_outermost_compute_reward_is_found_through_wrappers(vector):
    def make():
        return gym.wrappers.TimeLimit(DoubledThroughout(Belt()), 100)

    expected = relabelled(at_goal=(2, 0), elsewhere=(-2, 0.5))
    assert among(targets(played(SyncVectorEnv([make] * 40) if vector else make)), expected) == expected


def test_a_bonus_that_compute_reward_lacks_gets_one_warning_when_it_is_first_paid(caplog):
    learner = played(Belt)
    learner.algorithm.table.columns["reward"][learner.algorithm.table.columns["obs.0"][:, 0] == 2] = 5
    for _ in range(2):
        targets(learner)
    assert caplog.text.count("A step paid 5 where compute_reward gives -1") == 1


def other_spaces():
    env = Belt()
    env.observation_space["desired_goal"] = Box(0, 9, (1, 1))
    return env


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: gym.wrappers.FlattenObservation(Belt()), "wrapper that flattens"),
        (other_spaces, "Give them the same space"),
        (belt(compute_reward=None, step=lambda self, action: None), "needs the method compute_reward"),
        (lambda: Doubled(Belt()), "one paid -2, where it gives -1"),
        (belt(compute_reward=lambda self, a, g, info: info["toll"]), "same reward for every desired_goal"),
        (belt(compute_reward=lambda self, a, g, info: (a - g).sum() * info["toll"]), "takes from info counts"),
        (belt(compute_reward=lambda self, a, g, info: -np.inf if a == g else 0), "gave -inf"),
        (belt(compute_terminated=lambda self, a, g, info: True), "ends episodes that the environment lets go on"),
        (belt(compute_terminated=lambda self, a, g: False), "compute_terminated.*failed: TypeError"),
    ],
)
def test_an_environment_that_would_mislead_hindsight_is_refused_before_anything_is_written(env, message, tmp_path):
    with pytest.raises((ConfigError, EnvError), match=message):
        gs.train(env, algorithm="sac", settings=HINDSIGHT, envs=40, out=tmp_path / "run", compile=False, progress=False)
    assert not list(tmp_path.glob("run/[!.]*"))


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("ppo", {}, "hindsight"),
        ("maddpg", {}, "other agents that had other goals"),
        ("sac", {"network_settings": {"memory": {}}}, "what was remembered holds the real goal"),
        ("sac", {"reward_signals": {"extrinsic": None, "rnd": {}}}, "without reward_signals.extrinsic"),
    ],
)
def test_settings_with_which_it_cannot_be_right_are_refused(algorithm, settings, message):
    with pytest.raises(ConfigError, match=message):
        gs.train(Belt, algorithm=algorithm, settings=HINDSIGHT | settings, compile=False, progress=False)


def test_gail_is_refused_beside_it(tmp_path):
    gs.record(Belt, lambda obs: ((int(obs["observation"][0]) + 1) % 3, [0]), tmp_path / "belt.demo", episodes=1)
    settings = HINDSIGHT | {"reward_signals": {"gail": {"demo_path": tmp_path / "belt.demo"}}}
    with pytest.raises(ConfigError, match="judges a step by its real goal"):
        gs.train(Belt, algorithm="sac", settings=settings, compile=False, progress=False)


def test_a_new_run_on_goals_is_told_of_hindsight(caplog):
    with caplog.at_level(logging.INFO, "gearstick"):
        gs.train(Belt, steps=8, compile=False, progress=False)
    assert "try sac with the setting hyperparameters.hindsight: {}" in caplog.text


def last_value(env, algorithm="sac", steps=200, settings=None, **options):
    """With a gamma of 0, this is the mean reward of the last batches. The real one is always -1."""
    own = {"hindsight": {"share": 1}, "steps_per_update": 32, "batch_size": 8, "save_replay_buffer": True}
    tiny = {"hyperparameters": own, "reward_signals": {"extrinsic": {"gamma": 0}}} | (settings or {})
    values = []
    options |= {"callback": lambda report: values.append(report.metrics["value/extrinsic"]), "compile": False}
    gs.train(env, algorithm=algorithm, steps=steps, envs=20, settings=tiny, progress=False, **options)
    return np.mean(values)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (belt(action_space=Box(-1, 1, (1,)), _info=lambda self: {}), {"algorithm": "td3"}),
        (Belt, {"algorithm": "pdqn"}),
        (Belt, {"workers": 1}),
        (Belt, {"settings": {"threaded": True}}),
    ],
)
def test_other_algorithms_and_ways_to_collect_learn_from_the_new_rewards(env, options):
    assert last_value(env, **options) > -0.6


def test_a_resumed_run_relabels_its_saved_replay(tmp_path, caplog):
    last_value(Belt, out=tmp_path)
    assert find_checkpoint(tmp_path).behaviors[BEHAVIOR].settings.hyperparameters.hindsight.share == 1
    values = []
    with caplog.at_level(logging.INFO, "gearstick"):
        options = {"out": tmp_path, "resume": True, "compile": False, "progress": False}
        gs.train(Belt, steps=300, callback=lambda report: values.append(report.metrics["value/extrinsic"]), **options)
    assert "goes on with 200 replayed steps" in caplog.text
    assert np.mean(values) > -0.6


class BitFlipping(gym.Env):
    """Flip one of 12 bits at a time until all match the goal's. Chance does that about once in 400 episodes."""

    observation_space = Dict(achieved_goal=MultiBinary(12), desired_goal=MultiBinary(12))
    action_space = Discrete(12)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.bits, self.goal), self.steps = self.np_random.integers(2, size=(2, 12), dtype=np.int8), 0
        return {"achieved_goal": self.bits, "desired_goal": self.goal}, {}

    def step(self, action):
        self.bits[action] ^= 1
        self.steps += 1
        reward = self.compute_reward(self.bits, self.goal, {})
        obs = {"achieved_goal": self.bits, "desired_goal": self.goal}
        return obs, reward, reward == 0, self.steps == 12, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1) - 1.0


def test_it_learns_to_flip_bits():
    def success(seed):
        agent = gs.train(
            BitFlipping, algorithm="dqn", steps=8000, envs=16, seed=seed, settings=HINDSIGHT, progress=False
        )
        return agent.evaluate(episodes=50).success_rate

    assert_median_above(0.7, success)
