"""`--adviser me`."""

import io

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, OneOf, Tuple

from gearstick.cli import main
from gearstick.core import SpaceError
from gearstick.envs import Codec
from gearstick.envs.adapter import Original
from gearstick.training.advice.adviser import Question
from gearstick.training.advice.person import Person, read_action
from tests.advice.workshop import Workshop, saved_answers, train

NESTED = Codec.of(Discrete(2), Tuple([OneOf([Discrete(3, start=-1), Box(0, 9, (2,))]), Dict(doors=MultiBinary(2))]))


class Unbroken(Workshop):
    def _observe(self):
        obs, info = super()._observe()
        obs["broken"], info["action_mask"]["tool"] = 2, np.array([True, False, True])
        return obs, info | {"shout": "\x1b[2J"}


def test_a_person_may_answer_err_pass_agree_and_leave(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("3 1.5\n2 1\n1 9\nleft\n1 0,5\n(1, [2])\n\ny\nq\n3 3\n"))
    flags = ["--steps", "200", "--no-compile", "--out", str(tmp_path), "--set", "advice.budget=50"]
    assert main(["train", "tests.advice.test_person:Unbroken", "--adviser", "me", *flags]) == 0
    shown = capsys.readouterr().out
    assert shown.count("Question") == 5 and "Question 5 of 50" in shown and "Trained for 200 steps" in shown
    assert "  action.tool: 1, 3\n  action.force: 0 to 8\n" in shown and "obs.broken: 2" in shown and "\x1b" not in shown
    for mistake in ("mask rules out", "nearest legal value is 8", "'left' is no number", "decimals with a point"):
        assert mistake in shown
    answers, proposals = saved_answers(tmp_path)[:, 1:], [line[10:] for line in shown.split("\n") if "Proposal" in line]
    assert answers.tolist() == [[3, 1.5], [1, 2], pytest.approx(list(map(float, proposals[3].split())), rel=1e-3)]


def test_a_person_is_never_asked_about_one_state_twice(tmp_path, monkeypatch, capsys):
    class Same(Unbroken):
        def _observe(self):
            obs, info = super()._observe()
            obs["size"][0] = self.time / 4
            return obs, info

    monkeypatch.setattr("sys.stdin", io.StringIO("3 5\n" * 99))
    env = Same()
    train(env, adviser="me", advice={"ask_share": 1}, out=tmp_path)
    train(Same, adviser="me", steps=200, out=tmp_path, resume=True)
    assert capsys.readouterr().out.count("Question") == 4 and sum(step[1:] == (3, 5) for step in env.done) > 20


def test_the_end_of_the_input_ends_the_questions_but_not_the_run(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO())
    agent, figures = train(adviser="me")
    assert (agent.trained_steps, figures["advice/asked"], figures["advice/given"]) == (100, 1, 0)


@pytest.mark.parametrize(
    ("typed", "discrete", "continuous"),
    [
        ("0 -1 1 0", [0, 0, 1, 0], [0, 0]),
        ("1, 2.5, 3, 0, 1", [1, 0, 0, 1], [2.5, 3]),
        ("((1, [2.5, 3]), {'doors': [0, 1]})", [1, 0, 0, 1], [2.5, 3]),
    ],
)
def test_numbers_fill_the_parts_in_order_and_only_the_chosen_arm(typed, discrete, continuous):
    action = NESTED.actions.encode([read_action(typed, NESTED)])
    assert (action.discrete[0].tolist(), action.continuous[0].tolist()) == (discrete, continuous)


@pytest.mark.parametrize("typed", ["2 0 0 0", "nan", "0.5 0 0 0", "1 2 0 1", "{", "{1: exit()}", "{[]: 1}", ","])
def test_what_is_no_action_is_refused(typed):
    with pytest.raises(SpaceError):
        read_action(typed, NESTED)


def test_a_part_that_comes_after_another_is_shown_for_each_choice_of_that(monkeypatch, capsys):
    space = Dict(unit=Discrete(2, start=1), target=Discrete(9))
    codec = Codec.of(Discrete(2), space, None, {"action.target": {"after": "action.unit"}})
    info = {"action_mask": {"target": np.array([np.arange(9) != 7, np.arange(9) == 3])}}
    monkeypatch.setattr("sys.stdin", io.StringIO("2 4\n2 3\n"))
    action = Person().answer(
        Question(Original(0, info), {"unit": 1, "target": 0}, codec, codec.encode(0, info), 1, 1, 1)
    )
    shown = capsys.readouterr().out
    assert "action.target (after action.unit 1): 0..6, 8\n  action.target (after action.unit 2): 3\n" in shown
    assert "action.target is ruled out" in shown and action.discrete.tolist() == [[1, 3]]
