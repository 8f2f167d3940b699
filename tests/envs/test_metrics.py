"""What an environment reports in `info`, for the logs."""

import csv
from collections import defaultdict
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList

import gearstick as gs
from gearstick import ActionTuple
from gearstick.envs import EnvConfig


class Shop(gym.Env):
    """An episode has `days` steps. It reuses one dict of metrics, in which its reset leaves a wrong figure."""

    observation_space, action_space = Box(0, 9, (1,)), Dict(pick=Discrete(2), amount=Box(0, 1, (1,)))

    def __init__(self, days=3, last=None):
        self.days, self.last, self.metrics = days, last or {"success": days == 3}, {}

    def reset(self, *, seed=None, options=None):
        self.day = 0
        self.metrics.clear()
        self.metrics["day"] = -100.0
        return [0], {"metrics": self.metrics}

    def step(self, action):
        self.day += 1
        over = self.day == self.days
        self.metrics.update({"day": float(self.day)} | ({"=profit": 1.5 * self.days} if over else {}))
        return [self.day], 0, over, False, {"metrics": self.metrics} | (self.last if over else {})


class Market:
    """Two shops as a parallel game, in which the first closes early."""

    possible_agents = ("a", "b")

    def observation_space(self, agent):
        return Shop.observation_space

    def action_space(self, agent):
        return Shop.action_space

    def reset(self, seed=None, options=None):
        self.agents, self.shops = list(self.possible_agents), {"a": Shop(2), "b": Shop(3)}
        return self.by_agent({name: shop.reset() for name, shop in self.shops.items()})

    def step(self, actions):
        steps = {name: self.shops[name].step(action) for name, action in actions.items()}
        self.agents = [name for name, step in steps.items() if not step[2]]
        return self.by_agent(steps)

    def by_agent(self, results):
        return [dict(zip(results, part, strict=True)) for part in zip(*results.values(), strict=True)]


def reported(source, steps, copies=None):
    """The values of each metric, and the successes, in sorted lists."""
    found = defaultdict(list)
    with closing(EnvConfig(source, copies).open()) as env:
        for _ in range(steps + 1):
            tick, actions = env.receive(), {}
            for stat in tick.stats:
                found[stat.key] += stat.value
            for stream, (ended, deciding) in tick.reports.items():
                if ended and ended.success is not None:
                    found["success"] += ended.success.tolist()
                if deciding:
                    actions[stream] = ActionTuple(np.zeros((len(deciding), 1)), np.zeros((len(deciding), 1)))
            env.send(actions)
    return {name: sorted(values) for name, values in found.items()}


def vector(mode, wrapper=lambda env: env):
    return lambda: wrapper(SyncVectorEnv([partial(Shop, 2), Shop], autoreset_mode=mode))


def serial():
    days = iter((2, 3))
    return lambda: Shop(next(days))


@pytest.mark.parametrize(
    ("make", "copies", "days"),
    [
        (serial, 2, [1, 1, 1, 2, 2, 3]),
        (partial(vector, AutoresetMode.SAME_STEP), 2, [1, 1, 1, 2, 2, 3]),
        (partial(vector, AutoresetMode.DISABLED), 2, [1, 1, 1, 2, 2, 3]),
        (partial(vector, AutoresetMode.NEXT_STEP), 2, [1, 1, 2, 2, 3]),
        (partial(vector, AutoresetMode.NEXT_STEP, DictInfoToList), 2, [1, 1, 2, 2, 3]),
        (lambda: Market, 1, [1, 1, 2, 2, 3]),
    ],
    ids=["serial", "same step", "disabled", "next step", "a list of infos", "pettingzoo"],
)
def test_each_steps_metrics_and_success_are_reported_once_and_no_resets(make, copies, days):
    assert reported(make(), 3, copies) == {"day": days, "=profit": [3, 4.5], "success": [0, 1]}


def test_is_success_comes_before_success():
    assert reported(partial(Shop, 1, {"is_success": False, "success": True}), 1)["success"] == [0]


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"metrics": "fine"}, 'info["metrics"] is a str, so it is not logged'),
        ({"metrics": {"mood": "fine"}}, "['mood'] is a str"),
        ({"metrics": {"parts": {"a": 1}}}, "['parts'] has the keys"),
        ({"metrics": {"stock": np.ones(2)}}, "['stock'] has shape (2,)"),
        ({"metrics": {"ratio": np.nan}}, "['ratio'] is nan"),
        ({"metrics": {7: 1}}, "[7] is not logged"),
        ({"metrics": {"a\x1b[2J": 1}}, r"['a\x1b[2J'] is not logged"),
        ({"metrics": {"x" * 101: 1}}, "1 to 100 characters"),
        ({"metrics": None, "success": "nearly"}, 'info["success"] is a str'),
    ],
)
def test_what_cannot_be_logged_is_named_once_and_stops_nothing(info, message, batched, caplog):
    make = partial(Shop, 1, info)
    source = partial(SyncVectorEnv, [make] * 2, autoreset_mode=AutoresetMode.DISABLED) if batched else make
    assert reported(source, 3, 2) == {}
    assert [message in each for each in caplog.messages] == [True]


def test_only_the_first_hundred_names_are_logged(caplog):
    found = reported(partial(Shop, 1, {"metrics": {f"item {i}": i for i in range(150)}}), 2)
    assert found == {f"item {i}": [i, i] for i in range(100)}
    assert ["['item 100'] is not logged" in each for each in caplog.messages] == [True]


@pytest.mark.parametrize(("workers", "threaded"), [(0, False), (1, True)])
def test_means_reach_the_csv_under_names_that_stay_text(tmp_path, workers, threaded):
    settings = {"summary_freq": 60, "threaded": threaded}
    options = {"steps": 120, "envs": 2, "workers": workers, "compile": False, "progress": False}
    gs.train(Shop, out=tmp_path / "run", settings=settings, **options)
    row = next(csv.DictReader((tmp_path / "run/metrics.csv").read_text().splitlines()))
    assert (row["env/=profit"], row["success_rate"]) == ("4.5", "1")
    assert float(row["env/day"]) == pytest.approx(2, abs=0.05)
