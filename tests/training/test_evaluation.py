"""Evaluation during training: what it measures, what follows it, and that training does not notice it."""

import os
import random
from functools import partial
from unittest.mock import patch

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gearstick as gs
from gearstick.reporting.curves import read_curves
from gearstick.storage.agents import find_checkpoint
from gearstick.training.evaluator import EVAL_SEED
from tests.training.quick import skip_slow_parts

PPO = {"hyperparameters": {"buffer_size": 32, "batch_size": 16, "num_epoch": 1, "learning_rate": 0.01}}
REPLAY = {"hyperparameters": {"buffer_init_steps": 16, "batch_size": 8, "steps_per_update": 16}}
SELF_PLAY = PPO | {"self_play": {"team_change": 64, "swap_steps": 16}}
MEMORY = {"memory": {"sequence_length": 4, "memory_size": 4}}


class Till(gymnasium.Env):
    """Four steps. Each pays `wage`, and `skill` times a score for matching what is observed."""

    action_space = spaces.Dict(sign=spaces.Discrete(2), value=spaces.Box(-1, 1, (1,)))

    def __init__(self, wage=0.0, skill=1.0, width=2, length=4):
        self.wage, self.skill, self.length = wage, skill, length
        self.observation_space = spaces.Box(-1, 1, (width,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observe(), {}

    def step(self, action):
        score = (action["sign"] == (self.cue[0] > 0)) - abs(action["value"][0] - self.cue[1])
        self.age += 1
        reward = self.wage + self.skill * float(score)
        return self.observe(), reward, self.age == self.length, False, {"is_success": self.wage > 0}

    def observe(self):
        self.cue = self.np_random.uniform(-1, 1, self.observation_space.shape).astype(np.float32)
        return self.cue


class GlobalTill(Till):
    """It seeds the process's generators and draws from them, as much older code does."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            np.random.seed(seed)
            random.seed(seed)
        return super().reset(seed=seed)

    def observe(self):
        self.cue = np.float32([np.random.uniform(-1, 1), random.uniform(-1, 1)])
        return self.cue


class HighCard(ParallelEnv):
    """One step. If `opposed`, whoever names the higher of 0 and 1 wins; otherwise cat earns 1 and mouse 3."""

    possible_agents = ("cat", "mouse")

    def __init__(self, opposed=True):
        self.opposed = opposed

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1 if self.opposed else len(agent),))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return {name: self.observation_space(name).low for name in self.agents}, {name: {} for name in self.agents}

    def step(self, actions):
        obs, infos = self.reset()
        self.agents, lead = [], int(actions["cat"]) - int(actions["mouse"])
        rewards = {"cat": lead, "mouse": -lead} if self.opposed else {"cat": 1, "mouse": 3}
        return obs, rewards, dict.fromkeys(obs, True), dict.fromkeys(obs, False), infos


def train(env=Till, steps=128, settings=PPO, network=None, **options):
    settings = {"network_settings": {"hidden_units": 8} | (network or {}), "summary_freq": 64} | settings
    settings["checkpoint_interval"] = steps
    return gs.train(env, steps=steps, settings=settings, **{"envs": 2, "progress": False, "compile": False} | options)


def evaluations(run, behavior="agent", metric="eval/return"):
    return read_curves(run, metric)[behavior].tolist()


def last_metrics(*arguments, **options):
    reports = []
    train(*arguments, callback=reports.append, **options)
    return {report.behavior: report.metrics for report in reports}


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    skip_slow_parts(monkeypatch)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (Till, {"compile": True}),
        (Till, {"algorithm": "sac", "settings": REPLAY}),
        (Till, {"network": MEMORY}),
        (GlobalTill, {}),
        (HighCard, {"settings": SELF_PLAY}),
    ],
    ids=["ppo", "sac", "memory", "global generators", "self-play"],
)
def test_evaluation_leaves_every_trained_tensor_bit_for_bit_the_same(env, options, tmp_path):
    train(env, out=tmp_path / "without", **options)
    train(env, out=tmp_path / "with", eval_every=22, eval_episodes=3, **options)
    without, evaluated = (find_checkpoint(tmp_path / run).behaviors["agent"].tensors for run in ("without", "with"))
    torch.testing.assert_close(evaluated, without, atol=0, rtol=0)
    assert len(evaluations(tmp_path / "with")) == 6


@pytest.mark.parametrize("wrapped", [lambda env: env, lambda env: lambda: env], ids=["instance", "lambda"])
def test_the_instance_in_training_is_not_the_one_that_is_evaluated(wrapped):
    plain, evaluated = (
        train(wrapped(Till()), envs=1, **options) for options in ({}, {"eval_every": 42, "eval_episodes": 2})
    )
    assert evaluated.evaluate(Till, episodes=2) == plain.evaluate(Till, episodes=2)


def test_held_out_figures_are_logged_beside_those_of_training(tmp_path, capsys):
    options = {"env_kwargs": {"skill": 0}, "eval_env_kwargs": {"wage": 2}, "eval_every": 48, "progress": True}
    metrics = last_metrics(out=tmp_path, **options)["agent"]
    assert evaluations(tmp_path) == [[48, 8], [96, 8], [128, 8]]
    assert evaluations(tmp_path, metric="eval/success_rate") == [[48, 1], [96, 1], [128, 1]]
    assert evaluations(tmp_path, metric="return") == [[48, 0], [64, 0], [96, 0], [128, 0]]
    assert [event.step for event in EventAccumulator(str(tmp_path)).Reload().Scalars("eval/return")] == [48, 96, 128]
    assert (metrics["return"], metrics["eval/return"], metrics["eval/success_rate"]) == (0, 8, 1)
    assert "return 0  eval 8 (100% success)" in capsys.readouterr().err


@pytest.mark.parametrize("network", [None, MEMORY])
def test_each_evaluation_is_greedy_play_of_the_same_episodes(network):
    def compare(report):
        again = report.agent.evaluate(episodes=5, seed=EVAL_SEED).mean_return
        assert report.metrics["eval/return"] == pytest.approx(again, abs=1e-4)
        scores.add(again)

    scores = set()
    train(steps=96, network=network, eval_every=32, eval_episodes=5, callback=compare)
    assert len(scores) == 3


def test_best_follows_the_evaluation_and_is_scored_again_on_a_resume(tmp_path):
    # The better the agent gets in training, the worse it does here.
    held_out = {"eval_env": Till, "eval_env_kwargs": {"skill": -1}, "eval_every": 128, "eval_episodes": 6}
    train(steps=1024, out=tmp_path, callback=lambda report: report.steps < 512, **held_out)
    train(steps=1024, out=tmp_path, resume=True)
    scores = evaluations(tmp_path)
    assert [steps for steps, _ in scores] == list(range(128, 1025, 128))
    steps, score = max(scores, key=lambda pair: pair[1])
    best = find_checkpoint(tmp_path / "best")
    assert steps < 512 and (best.steps, best.run["eval_return"]) == (steps, pytest.approx(score))

    # Every score is now higher than the stored one, but the ranking is as it was.
    train(steps=1152, out=tmp_path, resume=True, eval_env_kwargs={"wage": 100})
    assert evaluations(tmp_path)[-1][1] > 390 and find_checkpoint(tmp_path / "best").steps == steps


def test_a_resume_asks_for_a_held_out_environment_that_has_no_name(tmp_path):
    train(steps=32, out=tmp_path, eval_env=partial(Till, wage=1), eval_every=32)
    with pytest.raises(gs.GearstickError, match="no name by which"):
        train(out=tmp_path, resume=True)
    train(out=tmp_path, resume=True, eval_every=0)
    assert len(evaluations(tmp_path)) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eval_env_kwargs": {"width": 3}}, r"held-out environment.*obs is Box"),
        ({"eval_env": "CartPole-v1"}, "held-out environment"),
        ({"eval_env": partial(HighCard, opposed=False)}, "needs a policy for 'cat'"),
        ({"eval_env": "Nowhere-v0"}, "Nowhere-v0"),
        ({"eval_env_kwargs": {"wages": 1}}, "for evaluation.*wages"),
        ({"eval_episodes": 0}, "eval_episodes is 0"),
        ({"eval_every": "often"}, "eval_every is 'often'"),
    ],
)
def test_an_evaluation_that_cannot_work_is_refused_before_training(options, message, tmp_path):
    with pytest.raises(gs.GearstickError, match=message):
        train(out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_an_episode_that_never_ends_is_cut_with_one_warning(caplog):
    options = {"eval_env_kwargs": {"length": None, "wage": 1, "skill": 0}, "eval_every": 64, "eval_episodes": 3}
    assert last_metrics(settings=PPO | {"eval_max_steps": 7}, **options)["agent"]["eval/return"] == 7
    assert caplog.text.count("cut at 7 steps") == 1


def test_a_simulator_that_allows_one_instance_is_evaluated_beside_a_worker():
    def only_one():
        if os.environ.get("ONLY_ONE_PID") == str(os.getpid()):
            raise RuntimeError("the simulator is already running")
        os.environ["ONLY_ONE_PID"] = str(os.getpid())
        return gymnasium.make("CartPole-v1", max_episode_steps=4)

    with patch.dict(os.environ), pytest.raises(gs.GearstickError, match=r"already running.*workers="):
        train(only_one, envs=1, eval_every=128)
    with patch.dict(os.environ):
        assert last_metrics(only_one, envs=1, workers=1, eval_every=128)["agent"]["eval/return"] == 4


def test_each_behaviour_is_given_its_own_agents_return():
    metrics = last_metrics(HighCard, env_kwargs={"opposed": False}, eval_every=50, eval_episodes=2)
    assert {name: each["eval/return"] for name, each in metrics.items()} == {"cat": 1, "mouse": 3}


def test_self_play_is_evaluated_against_random_play():
    # Always naming 1 draws against itself, and wins every other game against a coin.
    metrics = last_metrics(HighCard, 256, SELF_PLAY, eval_every=256, eval_episodes=200)
    assert metrics["agent"]["eval/return"] == pytest.approx(0.5, abs=0.12)
