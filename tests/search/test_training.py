"""alphazero and a0c as algorithms like the others."""

import json
from functools import cache, partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf

import gearstick as gs
from gearstick.algorithms.alphazero import AlphaZeroHyperparameters
from gearstick.cli import main
from gearstick.core import ConfigError
from gearstick.reporting.metrics import read_metrics
from tests.search.simulations import Aim, Coin, Lock, Nim, train

QUICK = {"hyperparameters": {"simulations": 8, "candidates": 8, "batch_size": 32, "learning_rate": 0.01}}


def test_the_network_learns_a_hybrid_task_from_the_search():
    agent = train(Aim, 1200, QUICK, envs=16, compile=True)
    assert agent.evaluate(episodes=64, simulations=0).mean_return > 800  # of 1,000; chance earns below 0
    assert agent.explain(*Aim().reset(seed=0)).value == pytest.approx(800, abs=300)


@pytest.mark.parametrize("algorithm", ["alphazero", "a0c"])
def test_self_play_teaches_the_network_the_winning_moves(algorithm):
    reports = []
    agent = train(
        partial(Nim, 8), 700, QUICK, algorithm, envs=16, compile=True, eval_every=700, callback=reports.append
    )
    assert [agent.act(sticks) for sticks in (2, 5, 8)] == [2, 2, 2]
    assert agent.explain(3).value < 0 < agent.explain(2).value
    assert reports[-1].metrics["eval/return"] > 0.5  # against random moves, where it would be 0 against itself


@pytest.mark.parametrize("algorithm", ["alphazero", "a0c"])
def test_a_search_proves_the_wins_that_an_untrained_network_knows_nothing_of(algorithm):
    agent = train(Nim, algorithm=algorithm)
    for sticks in (4, 5, 7, 8):
        (env := Nim(sticks)).reset()
        assert agent.act(sticks, env=env, simulations=128) == sticks % 3


class Anything(gymnasium.Env):
    observation_space = Box(0, 1, (1,))

    def __init__(self, space, score, info=None, rules=None):
        self.action_space, self.score, self.info = space, score, info or {}
        self.metadata = {"action_rules": rules} if rules else {}

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), self.info

    def step(self, action):
        assert self.action_space.contains(action)
        return np.zeros(1, np.float32), float(self.score(action)), True, False, self.info


def two_doors(action):
    assert action.sum() == 2
    return action[1] + action[3]


def shares(action):
    assert action["shares"].sum() == pytest.approx(1) and len(set(action["picks"])) == 2
    return action["shares"][0] > 0.4


@pytest.mark.parametrize(
    ("options", "best"),
    [
        ((MultiDiscrete([3, 4]), lambda action: action.sum()), 5),
        ((MultiBinary(4), two_doors, None, {"action": {"count": 2}}), 2),
        ((Discrete(500), lambda action: action, {"action_mask": np.arange(500) % 50 == 1}), 451),
        ((OneOf([Discrete(3), Discrete(2)]), lambda action: action == (0, 2)), 1),
        ((OneOf([Discrete(3), Box(-np.inf, np.inf, (2,))]), lambda action: action[0]), 1),
        (
            (
                Dict(picks=MultiDiscrete([3, 3]), shares=Box(0, 1, (3,))),
                shares,
                None,
                {"action.picks": {"distinct": True}, "action.shares": {"sum": 1.0}},
            ),
            1,
        ),
    ],
    ids=["branches", "count", "long list", "discrete arms", "open arm", "rules"],
)
def test_every_candidate_is_legal_and_the_best_is_played(options, best):
    settings = {"hyperparameters": {"batch_size": 4, "steps_per_update": 16, "learning_rate": 1e-5}}
    agent = train(partial(Anything, *options), 48, settings, envs=16)
    assert agent.evaluate(episodes=2).mean_return == best


def test_a_run_logs_both_kinds_of_step_and_resumes_and_is_scored_with_and_without_search(tmp_path, capsys):
    run, settings = tmp_path / "run", QUICK | {"summary_freq": 64}
    first = train(Coin, 128, settings, envs=16, out=run)
    assert first.simulated_steps == 8 * (128 + 16)  # The moves that are under way have been searched too.
    assert train(Coin, 192, envs=16, out=run, resume=True).simulated_steps == first.simulated_steps + 8 * (64 + 16)
    rows = read_metrics(run / "metrics.csv")
    assert int(rows[1]["simulated_steps"]) == first.simulated_steps and float(rows[1]["search/gain"]) >= 0
    for flags in ([], ["--simulations", "0"]):
        main(["eval", str(run), "--env", "tests.search.simulations:Coin", "--episodes", "2", "--json", *flags])
        assert json.loads(capsys.readouterr().out)["simulated_steps"] == int(rows[-1]["simulated_steps"])
    main(["report", str(run), "--out", str(tmp_path / "report.html")])
    assert "1.79k simulated" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_an_agent_searches_as_its_run_says_unless_it_is_told_otherwise():
    shallow = {"hyperparameters": {"simulations": 2}}
    assert train(Lock, settings=shallow).evaluate(episodes=1).returns == [pytest.approx(0.1)]
    deep = train(Lock, settings={"hyperparameters": {"simulations": 2, "evaluation_simulations": 64}})
    assert deep.evaluate(episodes=1).returns == [1]
    assert deep.evaluate(episodes=1, simulations=2).returns == [pytest.approx(0.1)]


@pytest.mark.parametrize("options", [{"workers": 1}, {"settings": {"threaded": True}}], ids=str)
def test_a_search_runs_beside_its_environment(options):
    agent = train(Lock, 40, **options)
    assert agent.trained_steps >= 40 and agent.simulated_steps > 40


@cache
def weights(env, **hyperparameters):
    usual = {"simulations": 12, "candidates": 4, "batch_size": 8, "steps_per_update": 16}
    agent = train(env, 96, {"hyperparameters": usual | hyperparameters}, envs=16)
    return torch.cat([x.flatten().double() for x in agent._checkpoint.behaviors["agent"].tensors.values()]).nan_to_num()


OTHER_VALUES = {
    "simulations": 6,
    "candidates": 5,
    "scout_share": 0.5,
    "selection": "puct",
    "value_weight": 1,
    "puct_exploration": 9,
    "widening": 1,
    "random_moves": 1,
    "search_value_share": 1,
    "weight_decay": 1,
    "beta": 1,
    "batch_size": 9,
    "buffer_size": 64,
    "steps_per_update": 8,
    "n_step": 1,
    "max_grad_norm": 1e-4,
    "normalize_returns": False,
    "learning_rate": 0.1,
    "learning_rate_schedule": "constant",
}


@pytest.mark.parametrize("key", sorted(AlphaZeroHyperparameters.model_fields.keys() - {"evaluation_simulations"}))
def test_every_hyperparameter_has_an_effect(key):
    env = Nim if key in ("random_moves", "n_step") else Steady
    beneath = {"selection": "puct"} if key in ("puct_exploration", "widening") else {}
    assert not torch.equal(weights(env, **beneath), weights(env, **beneath, **{key: OTHER_VALUES[key]}))


class Steady(Aim):
    """Without the global generator, so that a run follows its seed."""

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, -abs(float(action[1][0]) - self.mark), *rest


def test_one_seed_gives_one_result():
    assert torch.equal(weights(Steady), weights.__wrapped__(Steady))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"network_settings": {"memory": {}}}, "memory is set"), ({"reward_signals": {"rnd": {}}}, "own reward alone")],
)
def test_what_a_search_cannot_use_is_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        train(Lock, settings=settings)


def test_mistakes_in_act_are_named():
    agent, game = train(Nim), Nim()
    game.reset()
    with pytest.raises(ConfigError, match="turn of 'player_0'"):
        agent.act(5, env=game, name="player_1")
    with pytest.raises(ConfigError, match="the very environment"):
        agent.act(5, simulations=8)
    with pytest.raises(ConfigError, match="ppo does not search"):
        gs.train(Lock, steps=2, compile=False, progress=False).act(0, env=Lock())
