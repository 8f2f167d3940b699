"""An adviser is asked within its budget, and what it says is done, stored and learned."""

import os
import signal
import time
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_allclose

import gearstick as gs
from gearstick.core import ConfigError, StorageError
from gearstick.experience import Replay, Table
from gearstick.settings import BehaviorSettings, read_run_settings
from gearstick.training.advice.doubt import Doubt, among_highest
from gearstick.training.advice.fading import Fading
from gearstick.training.advice.lessons import advantage_loss
from tests.advice.workshop import FORCE, Noting, Workshop, right, saved_answers, stored_steps, train
from tests.algorithms.seeds import assert_median_above
from tests.rules.cases import Strict
from tests.settings.test_effects import PLAYERS, Game


def test_answers_are_done_stored_and_saved_until_the_budget_is_spent(learners, tmp_path):
    env, adviser = Workshop(), Noting()
    _, figures = train(env, adviser=adviser, advice={"budget": 7}, out=tmp_path)
    assert len(adviser.questions) == figures["advice/asked"] == figures["advice/given"] == 7
    advised = [step for step in env.done if step[0] in adviser.sizes]
    assert [step[1:] for step in advised] == [(right(obs)["tool"], FORCE) for obs, *_ in adviser.questions]
    assert_allclose(saved_answers(tmp_path), advised, rtol=1e-6)
    assert_allclose(stored_steps(learners[0]), env.done[:-1], atol=1e-4)
    assert len(learners[0].algorithm.replay.favoured) == 7
    assert "advice/asked" in (tmp_path / "metrics.csv").read_text()


def test_a_pass_spends_the_budget_and_leaves_the_proposal():
    env, adviser = Workshop(), Noting(lambda *_: None)
    _, figures = train(env, adviser=adviser, advice={"budget": 5})
    assert (len(adviser.questions), figures["advice/asked"], figures["advice/given"]) == (5, 5, 0)
    proposals = [(proposal["tool"], proposal["force"][0]) for *_, proposal in adviser.questions]
    assert proposals == [step[1:] for step in env.done if step[0] in adviser.sizes]


def vector(mode):
    return lambda: SyncVectorEnv([Workshop] * 3, autoreset_mode=mode)


@pytest.mark.parametrize("env", [Workshop, *map(vector, AutoresetMode)], ids=["copies", *map(str, AutoresetMode)])
def test_the_adviser_sees_one_agent_as_its_environment_showed_it(env, tmp_path):
    adviser = Noting()
    train(env, envs=3, adviser=adviser, advice={"budget": 20, "ask_share": 1}, out=tmp_path)
    for obs, info, proposal in adviser.questions:
        assert obs in Workshop.observation_space and proposal in Workshop.action_space
        assert info.keys() == {"action_mask", "action_bounds", "note"} and info["note"] == {"twice": 2 * obs["size"][0]}
    assert_allclose(saved_answers(tmp_path)[:, 0], adviser.sizes, rtol=1e-6)
    assert len(adviser.questions) == 20


def test_thinking_is_no_timeout_of_a_worker_and_no_part_of_the_runs_time(tmp_path, caplog):
    def slow(obs, info, proposal):
        assert info["note"]["twice"] == 2 * obs["size"][0]
        time.sleep(2.5 if len(adviser.questions) == 1 else 0)
        return right(obs)

    adviser, began = Noting(slow), time.perf_counter()
    options = {"envs": 4, "workers": 2, "worker_timeout": 2, "out": tmp_path}
    _, figures = train(adviser=adviser, advice={"budget": 12, "ask_share": 1}, **options)
    assert figures["seconds"] < time.perf_counter() - began - 2.5 and "Worker" not in caplog.text
    assert_allclose(saved_answers(tmp_path)[:, 0], adviser.sizes, rtol=1e-6)


@pytest.mark.parametrize(
    ("answer", "named"),
    [
        (lambda obs: {"tool": obs["broken"], "force": [1]}, "the mask rules out that action.tool"),
        (lambda obs: right(obs) | {"force": [9]}, "action.force is 9, but the nearest legal value is 8"),
        (lambda obs: right(obs) | {"force": [np.nan]}, "action.force is nan"),
        (lambda obs: right(obs) | {"tool": 0}, "action.tool is 0, outside"),
        (lambda obs: "left", "its space has a part"),
    ],
)
def test_illegal_advice_is_named_and_skipped(answer, named, caplog):
    _, figures = train(algorithm="ppo", steps=50, adviser=lambda obs, *_: answer(obs), advice={"ask_share": 1})
    assert figures["advice/asked"] > 3 and figures["advice/given"] == 0
    assert caplog.text.count(named) == 3


@pytest.mark.parametrize("algorithm", ["sac", "ppo", "pdqn"])
def test_the_agent_learns_what_only_the_adviser_knows(algorithm):
    settings = {"network_settings": {"hidden_units": 16}, "hyperparameters": {"learning_rate": 0.01}}
    if algorithm != "ppo":
        settings["hyperparameters"]["steps_per_update"] = 4
    # It is stopped while the advice is in force, since no reward would keep the lesson after that.
    steps = 1200 if algorithm == "ppo" else 600
    options = {"steps": 2 * steps, "envs": 4, "compile": True, "callback": lambda report: report.steps < steps}
    states = [deepcopy(Workshop().reset(seed=seed)) for seed in range(30)]

    def share_right(seed):
        advice = {"ask_share": 0.5}
        agent, _ = train(algorithm=algorithm, adviser=right, settings=settings, advice=advice, seed=seed, **options)
        pairs = [(agent.act(obs, info), right(obs)) for obs, info in states]
        return np.mean([own["tool"] == best["tool"] and abs(own["force"][0] - FORCE) < 0.7 for own, best in pairs])

    assert_median_above(0.8, share_right)


def echo(obs, info, proposal):
    return proposal


@pytest.mark.parametrize(
    ("algorithm", "method"),
    [("td3", "unsure"), ("ddpg", "unsure"), ("dqn", "unsure"), ("poca", "unsure"), ("maddpg", "random")],
)
def test_the_other_algorithms_take_advice_in_a_team(algorithm, method):
    names = []

    def adviser(obs, info, proposal, name):
        names.append(name)
        return proposal

    advice = {"budget": 12, "method": method}
    _, figures = train(lambda: Game([], algorithm, False), algorithm=algorithm, envs=1, adviser=adviser, advice=advice)
    assert figures["advice/given"] == len(names) > 3 and set(names) <= set(PLAYERS)
    assert np.isfinite(figures["advice/cloning_loss"])


def test_behaviours_share_one_budget_and_each_has_its_recording(tmp_path):
    adviser, settings = Noting(echo), {"agents": {"red_*": {"behavior": "red"}, "blue_*": {"behavior": "blue"}}}
    options = {"algorithm": "ppo", "envs": 1, "settings": settings, "out": tmp_path}
    train(lambda: Game([], "ppo", False), adviser=adviser, advice={"budget": 11, "ask_share": 1}, **options)
    assert len(adviser.questions) == 11
    assert sorted(path.name for path in tmp_path.glob("*.demo")) == ["advice-blue.demo", "advice-red.demo"]


@pytest.mark.parametrize("method", ["unsure", "qdp"])
def test_advice_keeps_to_action_rules_through_a_resume(method, tmp_path, caplog):
    options = {
        "adviser": echo,
        "advice": {"budget": 99, "method": method} | ({"window": 1} if method == "qdp" else {}),
        "out": tmp_path,
    }
    _, before = train(Strict, steps=80, **options)
    _, after = train(Strict, steps=240, resume=True, **options)
    assert 0 < before["advice/given"] < after["advice/given"] == after["advice/asked"] and not caplog.text


def test_questions_come_where_the_critics_disagree_most(learners):
    train(steps=400, advice={}, settings={"hyperparameters": {"learning_rate": 0}})
    algorithm, rows = learners[0].algorithm, np.flatnonzero(learners[0].algorithm.table.complete)
    batch = {
        name: torch.tensor(column) for name, column in algorithm.table.gather(algorithm.table.columns, rows).items()
    }
    with torch.no_grad():
        first, second = algorithm.twin_values(batch, gs.Action(batch["discrete"], batch["continuous"]))
    gaps = (first - second)[:, 0].numpy()

    def asked(share, returns=0, **settings):
        doubt = Doubt(algorithm, BehaviorSettings(advice=settings).advice, share, learners[0].context)
        doubt.unsure(rows[:200], np.zeros(200))
        return doubt.unsure(rows[200:], np.full(len(rows) - 200, returns))

    assert np.array_equal(asked(0.1), abs(gaps[200:]) > np.sort(abs(gaps[:200]))[179]) and asked(0.1).any()
    assert np.array_equal(asked(0, method="qdp", window=3), gaps[200:] > gaps[197:200].max())
    assert asked(0, -9, method="qdp", window=1, return_below=-5).any()
    assert not asked(0, -4, method="qdp", window=1, return_below=-5).any()


def test_nothing_is_unusual_before_anything_is_known():
    assert not among_highest(np.ones(2), np.empty(0), 1.0).any()


def test_qdps_loss_counts_only_advice_that_is_valued_too_low():
    advised, own = torch.tensor([1.0, 3.0, 2.0]), torch.tensor([2.0, 1.0, 2.0])
    assert advantage_loss(advised, own, margin=0.5).item() == pytest.approx((1.5 + 0 + 0.5) / 3)


def test_advice_fades_after_the_last_answer_and_by_the_end_of_the_run():
    fading = Fading(length=100, max_steps=1000)
    for _ in range(100):
        fading.refresh(50)
    fading.advance(75)
    assert (fading.weight, fading.policy_pace) == pytest.approx((0.75, 1 - 0.95 * 0.25))
    fading.advance(155)
    assert (fading.weight, fading.policy_pace) == (0, 1)
    fading.refresh(899)
    fading.advance(900)
    assert fading.weight == pytest.approx(0.2)


@pytest.mark.parametrize(("count", "share"), [(100, 0.25 + 0.75 * 0.1), (5, 0.05 + 0.95 * 0.005)])
def test_advised_rows_get_their_share_of_a_batch_unless_they_are_few(count, share):
    table = Table(1001, ring=True)
    table.append({"age": np.zeros(1001)}, np.arange(-1, 1000))
    replay = Replay(table, BehaviorSettings(trainer_type="sac"), np.random.default_rng(0))
    replay.favoured, replay.favoured_share = np.array([*range(count), 1000]), 0.25
    drawn = replay._with_favoured(np.arange(20_000) % 1000)
    assert np.mean(drawn < count) == pytest.approx(share, rel=0.1) and 1000 not in drawn


class Killed(BaseException):
    pass


def test_a_kill_loses_no_answer_and_no_question_is_put_twice(tmp_path, monkeypatch):
    def dying(obs, info, proposal):
        if len(first.questions) == 6:
            raise Killed
        return None if len(first.questions) == 5 else right(obs)

    first, second = Noting(dying), Noting()
    options = {"advice": {"budget": 10, "ask_share": 1}, "out": tmp_path}
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr("gearstick.training.loop.Loop.save_all", lambda loop: None)
        train(adviser=first, **options)
    assert len(saved_answers(tmp_path)) == 4
    with (tmp_path / "advice.demo").open("ab") as file:
        file.write(b"\x7fhalf a record")
    _, figures = train(adviser=second, resume=True, **options)
    assert len(second.questions) == 4 and not set(second.sizes) & set(first.sizes[:4])
    assert (figures["advice/asked"], figures["advice/given"]) == (10, 8)
    assert_allclose(saved_answers(tmp_path)[:, 0], first.sizes[:4] + second.sizes, rtol=1e-6)


def test_a_resumed_run_has_only_what_is_left_of_its_budget(tmp_path, learners):
    adviser, saving = Noting(), {"hyperparameters": {"save_replay_buffer": True}}
    train(adviser=adviser, advice={"budget": 5}, out=tmp_path, settings=saving)
    train(adviser=adviser, steps=200, out=tmp_path, resume=True)
    assert len(adviser.questions) == 5
    assert np.array_equal(*(each.algorithm.replay.favoured for each in learners))
    train(adviser=adviser, steps=300, advice={"budget": 8}, out=tmp_path, resume=True)
    assert len(adviser.questions) == len(saved_answers(tmp_path)) == 8
    train(adviser=adviser, advice={"budget": 2}, out=tmp_path, force=True)
    assert len(saved_answers(tmp_path)) == 2


def test_a_run_never_imports_its_adviser_again_by_itself(tmp_path, caplog):
    code = tmp_path / "helping.py"
    code.write_text("def echo(obs, info, proposal):\n    return proposal\n")
    _, before = train(adviser=f"{code}:echo", out=tmp_path / "run")
    stored = b"".join(path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file())
    assert before["advice/given"] and b"helping" not in stored
    train(steps=200, out=tmp_path / "run", resume=True)
    assert "questions left, but nobody to ask" in caplog.text


def test_answers_can_be_cloned_and_a_damaged_file_is_set_aside(tmp_path, caplog):
    train(adviser=right, out=tmp_path)
    obs, info = Workshop().reset(seed=0)
    assert gs.clone(tmp_path / "advice.demo").act(obs, info) in Workshop.action_space
    (tmp_path / "advice.demo").write_text("damaged")
    train(adviser=right, steps=300, out=tmp_path, resume=True)
    assert (tmp_path / "advice-kept.demo").read_text() == "damaged" and len(saved_answers(tmp_path))


def test_a_recording_that_the_run_did_not_write_is_left_alone(tmp_path):
    (tmp_path / "advice.demo").write_text("mine")
    with pytest.raises(StorageError, match="a file that it did not write"):
        train(adviser=right, out=tmp_path, force=True)
    assert (tmp_path / "advice.demo").read_text() == "mine"


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send itself Ctrl-C")
def test_one_ctrl_c_ends_a_wait_for_an_answer_and_saves(tmp_path):
    def waiting(*_):
        signal.raise_signal(signal.SIGINT)
        pytest.fail("The adviser went on waiting.")

    agent, _ = train(adviser=waiting, out=tmp_path)
    assert agent.interrupted and gs.load(tmp_path).trained_steps > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"adviser": 3}, "no function"),
        ({"adviser": "you"}, 'or "me"'),
        ({"adviser": "nowhere.py:f"}, "There is no file"),
        ({"adviser": "math:missing"}, "defines no 'missing'"),
        ({"adviser": lambda obs: 0}, "three arguments"),
        ({"ray": "auto"}, "Ray"),
        ({"settings": {"threaded": True}}, "threaded"),
        ({"settings": {"network_settings": {"memory": {"sequence_length": 2}}}}, "memory"),
        ({"algorithm": "ppo", "advice": {"method": "qdp"}}, "twin critics"),
        ({"algorithm": "maddpg"}, "advice.method to random"),
        ({"advice": {"budget": -1}}, "budget"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        train(**{"adviser": right, "out": tmp_path / "run"} | options)
    assert not (tmp_path / "run").exists()


def test_a_budget_too_large_to_keep_is_refused():
    class Seeing(Workshop):
        observation_space = gym.spaces.Box(0, 1, (50_000,))

        def _observe(self):
            return np.zeros(50_000, np.float32), {}

    with pytest.raises(ConfigError, match=r"at most 5,3\d\d answers"):
        train(Seeing, adviser=right, advice={"budget": 6000})


def test_learn_refuses_advice(tmp_path):
    (tmp_path / "a.yaml").write_text("behaviors: {A: {advice: {budget: 3}}}")
    with pytest.raises(ConfigError, match="Only `train` takes advice"):
        read_run_settings(tmp_path / "a.yaml", {})


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        ("unsure", {"ask_share": 0.6, "replay_share": 0, "strength": 9, "fade_steps": 5, "method": "random"}),
        ("qdp", {"window": 1, "return_below": -1, "margin": 2, "strength": 9, "fade_steps": 5}),
    ],
)
def test_each_setting_changes_a_run_or_gets_a_warning(method, changes, caplog):
    def played(**changed):
        env = Workshop()
        _, figures = train(env, steps=110, adviser=right, advice={"method": method, "budget": 6} | changed)
        return env.done, figures.get("advice/advantage_loss")

    usual = played()
    assert played() == usual and not caplog.text
    assert [key for key, value in changes.items() if played(**{key: value}) == usual] == []
    idle = {"ask_share": 0.6, "replay_share": 0} if method == "qdp" else {"window": 1, "return_below": 1, "margin": 2}
    assert played(**idle) == usual and caplog.text.count("ignored, because") == len(idle)


def test_settings_with_nobody_to_give_advice_get_a_warning(caplog):
    train(steps=50, advice={})
    assert "advice: ignored, because there was no `adviser=`" in caplog.text
