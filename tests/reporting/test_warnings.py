"""Each warning fires on a run that has the fault, and on no healthy one."""

import numpy as np
import pytest

import gearstick as gs
from gearstick.cli import main
from gearstick.core import ActionLayout, Branch
from gearstick.reporting.choices import Fate, fate
from gearstick.reporting.history import History
from tests.reporting.made import Page, report, train_quiz, write_run

EVALUATION = {"eval_every": 128, "eval_episodes": 16}


def titles(runs, folder):
    return report(runs, folder).texts("h3", "Warnings")


def ramp(*values, noise=0.0, rows=40, seed=0):
    line = np.interp(np.linspace(0, 1, rows), np.linspace(0, 1, len(values)), values)
    return line + np.random.default_rng(seed).normal(0, noise, rows)


def test_healthy_seeds_get_no_warning_though_they_end_sure_of_themselves_and_leave_two_choices_out(tmp_path, capsys):
    for seed in range(3):
        train_quiz(tmp_path / f"quiz/seed-{seed}", seed, eval_env_kwargs={"prize": 0.9}, **EVALUATION)
    assert main(["report", str(tmp_path / "quiz"), "--choices", "action.answer=no, yes,foolish,forbidden"]) == 0
    assert capsys.readouterr().out == f"Wrote {tmp_path / 'quiz/report.html'}\n"
    page = Page(tmp_path / "quiz/report.html")
    everything = "No sign of: overfitting, collapsed entropy, too large a KL, a choice never made."
    assert page.texts("p", "Warnings") == [everything]
    _, _, foolish, forbidden = page.texts("li", "Choices")
    assert foolish.endswith("tried, then given up") and forbidden == "forbidden 0% masked throughout"
    assert page.texts("div[@class='card']/p") == ["PPO · 3 seeds · 1.28k steps"]
    assert page.texts("dd")[1] == "0.9 in every seed"
    assert page.texts("figcaption", "From the environment") == ["stake"]


def test_a_run_that_learns_the_wrong_answers_for_the_held_out_quiz_has_overfitted(tmp_path, capsys):
    train_quiz(tmp_path, eval_env_kwargs={"edition": 1}, **EVALUATION)
    assert main(["report", str(tmp_path)]) == 0
    assert f"Warning: {tmp_path.name}: overfitting. " in capsys.readouterr().out
    assert Page(tmp_path / "report.html").texts("h3", "Warnings") == ["Overfitting"]


def test_a_huge_learning_rate_shows_as_a_large_kl_and_collapsed_entropy(tmp_path):
    hot = {"hyperparameters": {"learning_rate": 1}, "summary_freq": 64, "checkpoint_interval": 10_000}
    gs.train("CartPole-v1", steps=1500, envs=8, settings=hot, out=tmp_path, compile=False, progress=False)
    assert titles(tmp_path, tmp_path) == ["Collapsed entropy", "Too large a KL"]


def test_a_fine_tuned_policy_never_tries_the_choice_that_has_become_the_best(tmp_path):
    second = train_quiz(
        tmp_path / "second", steps=384, init_path=train_quiz(tmp_path / "first"), env_kwargs={"folly": 5}
    )
    warnings = gs.report(second, tmp_path / "report.html", choices={"action.answer": ["a", "b", "c", "d"]})
    assert warnings[-1].endswith("Of action.answer, allowed but never made in the log of 384 steps: c.")


@pytest.mark.parametrize(
    ("held_out", "expected"),
    [
        pytest.param((0, 0), ["Overfitting"], id="never gains"),
        pytest.param((0, 90, 50, 45), ["Overfitting"], id="gains, then falls"),
        pytest.param((0, 70), [], id="gains a little less"),
        pytest.param((-500, -400), [], id="is harder throughout"),
        pytest.param((90, 90), [], id="is good from the first evaluation"),
    ],
)
def test_overfitting_is_a_held_out_return_that_does_not_follow(held_out, expected, tmp_path):
    for seed in range(5):
        columns = {"return": ramp(0, 100, noise=4, seed=seed), "eval/return": ramp(*held_out, noise=4, seed=seed + 9)}
        assert titles(write_run(tmp_path, columns, eval_env="Other-v0"), tmp_path) == expected


def test_noise_alone_is_seldom_taken_for_overfitting(tmp_path):
    for seed in range(100):
        columns = {"return": ramp(0, 20, noise=15, seed=seed), "eval/return": ramp(0, 20, noise=15, seed=seed + 100)}
        write_run(tmp_path / f"seed-{seed}", columns, eval_env="Other-v0", seed=seed)
    assert len(gs.report(tmp_path, tmp_path / "report.html")) <= 2


def test_poor_greedy_play_in_the_training_environment_is_not_called_overfitting(tmp_path):
    page = report(write_run(tmp_path, {"return": ramp(0, 100), "eval/return": ramp(0, 0)}), tmp_path)
    assert page.texts("p", "Warnings")[0].startswith("Not checked: overfitting, which needs")
    assert page.texts("dt") == ["Return in training", "In evaluation, last", "In evaluation, best"]


def test_a_sure_policy_that_has_gained_a_little_is_warned_of_only_beside_a_better_run_of_its_task(tmp_path):
    sure = {"entropy": ramp(1, 0, 0, 0), "entropy/a": ramp(1, 0, 0, 0), "choice/a/0": ramp(0.5, 1, 1, 1)}
    stuck = write_run(tmp_path / "stuck", sure | {"return": ramp(0, 20, 20, 20, noise=1)})
    elsewhere = write_run(tmp_path / "elsewhere", {"return": ramp(0, 100, noise=1)}, env="Other-v0")
    better = write_run(tmp_path / "better", {"return": ramp(0, 100, noise=1)})
    assert titles([stuck, elsewhere], tmp_path) == []
    assert titles([stuck, better], tmp_path) == ["Collapsed entropy"]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        pytest.param({"entropy/speed": ramp(1.4, -3, -3, -3)}, ["Collapsed entropy"], id="continuous"),
        pytest.param({"entropy/speed": ramp(1.4, -1)}, [], id="narrower, as is usual"),
        pytest.param({"entropy/a": ramp(0, 0), "choice/a/0": ramp(1, 1)}, [], id="one legal choice"),
        pytest.param({"entropy/speed": ramp(1.4, -3, -3, -3), "elo": ramp(1200, 1500)}, [], id="self-play"),
        pytest.param({"entropy/speed": ramp(1.4, -3, -3, -3), "entropy": [""] * 40}, [], id="explores by noise"),
    ],
)
def test_with_a_level_return_low_entropy_is_a_collapse_unless_something_explains_it(columns, expected, tmp_path):
    run = write_run(tmp_path, {"return": ramp(0, 0, noise=1), "entropy": ramp(1, 0)} | columns)
    assert titles(run, tmp_path) == expected


@pytest.mark.parametrize(
    ("kl", "fires"), [([0.02] * 39 + [0.3], False), ([0.02] * 35 + [0.15] * 5, True), ([0.0] * 39 + [50], True)]
)
def test_a_kl_is_too_large_if_it_is_so_often_or_once_by_far(kl, fires, tmp_path):
    assert titles(write_run(tmp_path, {"approx_kl": kl}), tmp_path) == ["Too large a KL"] * fires


@pytest.mark.parametrize(
    ("masked", "every", "remark"),
    [
        (0, 1000, "allowed, but never made"),
        (0.5, 1000, "allowed, but never made"),
        (1, 1000, "masked throughout"),
        pytest.param(0.999, 1000, "not seen in the log", id="hardly ever allowed"),
        pytest.param("", 1000, "not seen in the log", id="masks are not logged"),
        pytest.param(0, 50_000, "not seen in the log", id="the log begins late"),
    ],
)
def test_a_choice_counts_as_never_made_only_if_the_log_shows_that_it_had_its_chances(masked, every, remark, tmp_path):
    columns = {"choice/a/0": [1] * 10, "choice/a/1": [0] * 10, "masked/a/1": [masked] * 10}
    page = report(write_run(tmp_path, columns, every=every), tmp_path)
    assert page.texts("em") == [remark]
    assert page.texts("h3", "Warnings") == ["A choice never made"] * remark.startswith("allowed")


@pytest.mark.parametrize(("arm_share", "expected"), [(0.5, Fate.NEVER_MADE), (0.01, Fate.UNSEEN)])
def test_a_choice_inside_an_arm_has_chances_only_while_the_arm_is_chosen(arm_share, expected, tmp_path):
    # Ten rows of 256 steps, and two choices: 640 chances, or 13.
    shares = {"choice/arm/5": 1 - arm_share, "choice/arm/6": arm_share, "choice/inner/0": 1, "choice/inner/1": 0}
    figures = {name: np.array([[1000 * row, share] for row in range(1, 11)]) for name, share in shares.items()}
    layout = ActionLayout((Branch("arm", 2, start=5), Branch("inner", 2, owner=1)))
    history = History(tmp_path, "run", "agent", figures, layout=layout, may_have_masks=False)
    assert fate(history, "inner", "1") is expected
