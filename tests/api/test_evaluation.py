import json
from collections import Counter
from dataclasses import asdict
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from pettingzoo import AECEnv

import gearstick as gs
from gearstick.acting import evaluation
from gearstick.cli import main
from gearstick.reporting import episode_progress
from tests.envs.games import Relay, Scripted

pytestmark = pytest.mark.usefixtures("uncompiled")
train = partial(gs.train, steps=8, progress=False, compile=False)


class Walk(gym.Env):
    """Its episodes take the `lengths` in turn. Step n pays n, and reaching the end is a success."""

    observation_space, action_space = Box(0, 1, (1,)), Dict(gear=Discrete(2), pace=Box(0, 1, (1,)))

    def __init__(self, *lengths):
        self.lengths, self.episode = lengths or (3,), -1

    def reset(self, *, seed=None, options=None):
        self.age, self.episode = 0, self.episode + 1
        return np.zeros(1), {}

    def step(self, action):
        self.age += 1
        is_over = self.age == self.lengths[self.episode % len(self.lengths)]
        return np.zeros(1), self.age, is_over, False, {"is_success": is_over}


class Duel(AECEnv):
    """Each of two shows a card, and the higher wins by the difference. A first card of 0 gives up, and loses 10."""

    possible_agents = ("first", "second")

    def __init__(self, legal=((0, 0, 1, 0), (0, 1, 0, 0)), log=None):
        self.legal, self.log = dict(zip(self.possible_agents, np.int8(legal), strict=True)), [] if log is None else log

    def observation_space(self, agent):
        return Box(0, 3, (1,))

    def action_space(self, agent):
        return Dict(card=Discrete(4), bet=Box(0, 10, ()))

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.cards = list(self.possible_agents), "first", []
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {
            name: {"action_mask": {"card": legal}, "action_bounds": {"bet": (2, 6)}}
            for name, legal in self.legal.items()
        }

    def observe(self, agent):
        return np.float32(self.cards[:1] or [0])

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        assert self.legal[mover][action["card"]] and 2 <= action["bet"] <= 6
        self.log.append((mover, int(action["card"]), float(action["bet"])))
        self.cards.append(int(action["card"]))
        self.agent_selection = "second"
        if self.cards == [0] or len(self.cards) == 2:
            margin = -10 if self.cards == [0] else self.cards[0] - self.cards[1]
            self.rewards, self.terminations = {"first": margin, "second": -margin}, dict.fromkeys(self.agents, True)
            self._accumulate_rewards()


OPEN_DUEL = partial(Duel, [(0, 1, 1, 1)] * 2)


@pytest.fixture(scope="module")
def walker():
    return train(Walk)


def always(card, **settings):
    """An agent for Duel that all but always shows this card, where it may."""
    checkpoint = train(Duel, settings=settings)._checkpoint
    for saved in checkpoint.behaviors.values():
        saved.tensors["policy.logits.bias"][card] = 50
    return gs.Agent(checkpoint, Duel)


@pytest.fixture(scope="module")
def duellist():
    return always(3, self_play={})


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_episode_is_listed_with_the_copies_taking_turns(walker, mode):
    env = SyncVectorEnv([partial(Walk, 9, 4), partial(Walk, 1, 2)], autoreset_mode=mode)
    result = walker.evaluate(env, episodes=5)
    assert (result.lengths, result.returns) == ([9, 1, 4, 2, 9], [45, 1, 10, 3, 45])
    assert json.loads(json.dumps(asdict(result)))["mean_return"] == pytest.approx(104 / 5)


def test_envs_is_the_number_of_copies(walker):
    made = []
    assert walker.evaluate(lambda: made.append(1) or Walk(), episodes=30, envs=11).lengths == [3] * 30
    assert len(made) == 11


@pytest.mark.parametrize("mode", AutoresetMode)
def test_max_steps_scores_a_long_episode_as_it_stands(walker, mode):
    env = SyncVectorEnv([partial(Walk, 10**9), partial(Walk, 3), partial(Walk, 4)], autoreset_mode=mode)
    result = walker.evaluate(env, episodes=9, max_steps=3)
    assert (result.lengths, result.returns) == ([3] * 9, [6] * 9)
    assert result.success_rate == pytest.approx(1 / 3)


def test_max_steps_replaces_the_limit_on_endless_episodes(walker, monkeypatch):
    monkeypatch.setattr(evaluation, "LONGEST_EPISODE", 5)
    assert walker.evaluate(Walk(10**9, 2), episodes=3, max_steps=8).lengths == [8, 2, 8]


def test_a_games_length_counts_the_steps_of_the_environment():
    lives = {"a": (0, 1, "terminated"), "b": (0, 3, "truncated")}
    agent = train(partial(Scripted, lives))
    assert agent.evaluate(episodes=2).lengths == [3, 3]
    cut = agent.evaluate(episodes=2, max_steps=2)
    assert (cut.lengths, cut.agent_returns) == ([2, 2], {"a": 10, "b": 30})
    assert train(Relay).evaluate(episodes=1).lengths == [7]


@pytest.mark.parametrize("envs", [1, 3])
def test_against_an_opponent_the_agent_has_every_seat_equally_often(duellist, envs):
    assert duellist.evaluate(episodes=4).returns == [0] * 4
    result = duellist.evaluate(episodes=7, envs=envs, opponent="random")
    assert (result.returns, result.episodes) == ([1] * 4 + [-1] * 4, 8)
    assert result.agent_returns == {"first": 1, "second": -1}


def test_a_random_opponent_is_uniform_over_what_is_legal_and_follows_the_seed(duellist):
    logs = [], [], []
    for log, seed, episodes in zip(logs, (0, 0, 1), (600, 8, 8), strict=True):
        result = duellist.evaluate(partial(OPEN_DUEL, log=log), episodes=episodes, seed=seed, envs=4, opponent="random")
    assert logs[0][:8] == logs[1][:8] != logs[2][:8] and result.mean_return >= 0
    _, cards, bets = zip(*[move for move in logs[0][:600] if move[0] == "second"], strict=True)
    assert Counter(cards) == pytest.approx({1: 100, 2: 100, 3: 100}, abs=30)
    assert (np.mean(bets), np.std(bets)) == pytest.approx((4, 4 / 12**0.5), abs=0.25)


def test_an_opponent_may_be_an_agent_with_other_behaviours_and_a_memory(duellist):
    memory = {"memory": {"memory_size": 4, "sequence_length": 2}}
    weaker = always(1, agents={"second": {"behavior": "late"}}, network_settings=memory)
    assert duellist.evaluate(OPEN_DUEL, episodes=4, opponent=weaker).returns == [2] * 4
    assert weaker.evaluate(OPEN_DUEL, episodes=4, opponent=duellist).returns == [-2] * 4


def test_a_function_sees_what_the_environment_gave_and_is_reset_before_each_game(duellist):
    calls = []

    def opponent(obs, info, name):
        calls.append((name, obs.item(), info["action_mask"]["card"].tolist()))
        return {"card": 2, "bet": 9}

    opponent.reset = lambda: calls.append("reset")
    assert duellist.evaluate(OPEN_DUEL, episodes=4, opponent=opponent).returns == [1] * 4
    assert calls == ["reset", ("second", 3, [0, 1, 1, 1])] * 2 + ["reset", ("first", 0, [0, 1, 1, 1])] * 2
    with pytest.raises(gs.GearstickError, match="one game at a time"):
        duellist.evaluate(opponent=opponent, envs=2)


def test_a_game_that_is_won_without_a_move_counts(duellist):
    env = partial(Duel, [(1, 1, 1, 1)] * 2)
    assert duellist.evaluate(env, episodes=4, opponent=lambda obs: {"card": 0, "bet": 2}).returns == [3, 3, 10, 10]
    assert always(0).evaluate(env, episodes=2).agent_returns == {"first": -10, "second": 10}


def test_seats_are_the_teams_of_the_settings():
    lives = {"a_0": (0, 1, "truncated"), "a_1": (0, 2, "truncated"), "a_2": (0, 3, "truncated")}
    teams = {"self_play": {}, "agents": {"a_*": {"team": 0}, "a_1": {"team": 5}}}
    result = train(partial(Scripted, lives), settings=teams).evaluate(episodes=2, opponent="random")
    assert (result.returns, result.lengths) == ([(10 + 60) / 2, 30], [3, 3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"envs": 0}, "envs is 0"),
        ({"max_steps": 0}, "max_steps is 0"),
        ({"opponent": "greedy"}, 'Give "random"'),
        ({"opponent": lambda: 1}, r"takes \(obs, info\)"),
        ({"opponent": lambda obs, info: {"card": 0, "bet": 2}}, "As 'second' the opponent chose .* Obey the mask"),
        ({"opponent": lambda obs, info: None}, "As 'second' the opponent chose None"),
        ({"opponent": "random", "env": Walk}, "An opponent .* needs several agents"),
    ],
)
def test_evaluate_names_a_wrong_argument(duellist, options, message):
    with pytest.raises(gs.GearstickError, match=message):
        duellist.evaluate(**options)


def test_an_opponent_from_another_game_is_refused(duellist, walker):
    with pytest.raises(gs.GearstickError, match="The opponent cannot play 'first'"):
        duellist.evaluate(opponent=walker)


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_progress_shows_once_an_evaluation_is_slow(walker, terminal, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("FORCE_COLOR", "1") if terminal == "1" else monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(episode_progress, "monotonic", lambda: 0)
    walker.evaluate(episodes=2)
    monkeypatch.setattr(episode_progress, "monotonic", iter(range(0, 1000, 10)).__next__)
    walker.evaluate(episodes=2, progress=False)
    assert capsys.readouterr() == ("", "")
    walker.evaluate(episodes=2, envs=1)
    assert ("1/2" if terminal == "1" else "1 of 2 episodes\n") in capsys.readouterr().err


def test_the_command_takes_each_kind_of_opponent_and_lists_episodes(duellist, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    duellist.save("agent")
    (tmp_path / "rival.py").write_text("def lowest(obs, info):\n    return {'card': 1 + (obs[0] == 0), 'bet': 3}\n")
    command = ["eval", "agent", "--env", f"{__name__}:Duel", "--episodes", "1", "--per-episode", "--opponent"]
    for opponent in ("random", "agent", "rival.py:lowest"):
        assert main([*command, opponent, "--envs", "2", "--json"]) == 0
        scores = json.loads(capsys.readouterr().out)
        assert (scores["returns"], scores["lengths"]) == ([1, -1], [2, 2])
    assert main([*command, "random", "--max-steps", "1"]) == 0
    printed = capsys.readouterr().out
    assert "Episode 2: return 0, length 1\n" in printed and "over 2 episodes" in printed
