"""The search, its verdict and its folder, with a known landscape in place of training."""

import csv
import json
from statistics import median

import pytest
import yaml
from filelock import FileLock

import gearstick as gs
from gearstick.tuning.verdict import Confirmation, t_quantile

RATE = "hyperparameters.learning_rate"


def written(result):
    return yaml.safe_load(result.path.read_text(encoding="utf-8"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def test_the_search_climbs_and_prunes_only_what_is_below_the_median(tune, landscape):
    result = tune(trials=16, confirm=2)
    assert result.trials[0].values == {}
    scores = [trial.score for trial in result.trials]
    assert median(scores[10:]) > median(scores[:6])
    assert result.best.score == max(scores)
    assert written(result) == result.settings
    assert result.settings["hyperparameters"]["learning_rate"] == result.best.values[RATE]
    assert any(trial.state == "pruned" for trial in result.trials)
    for trial in result.trials:
        finished = [each.score for each in result.trials[: trial.number] if each.state == "finished"]
        assert (trial.state == "pruned") == (len(finished) >= 4 and trial.score < median(finished))


def test_a_study_that_is_stopped_twice_ends_as_one_that_never_was(tune, landscape, tmp_path):
    whole = tune(trials=9, confirm=2, out=tmp_path / "whole")
    plans, landscape.plans = landscape.plans, []
    for landscape.stop_at in (7, 10):  # in the search, and in the confirmation
        with pytest.raises(KeyboardInterrupt):
            tune(trials=9, confirm=2)
        assert "not been confirmed" in (tmp_path / "study" / "best.yaml").read_text()
    landscape.stop_at = None
    resumed = tune(trials=9, confirm=2)
    assert landscape.plans == plans
    assert (resumed.trials, resumed.confirmation) == (whole.trials, whole.confirmation)
    assert len(tune(trials=10).trials) == 10 and len(landscape.plans) == len(plans) + 1


def test_the_confirmation_pairs_the_best_with_the_defaults_on_seeds_that_no_trial_had(tune, landscape):
    result = tune(confirm=3)
    searched, fresh = landscape.plans[:3], landscape.plans[3:]
    assert [plan.values for plan in fresh] == [result.best.values, {}] * 3
    assert [plan.seed for plan in fresh[::2]] == [plan.seed for plan in fresh[1::2]]
    assert len({plan.seed for plan in searched + fresh}) == 6


@pytest.mark.parametrize(
    ("gains", "verdict", "keeps_tuned"),
    [
        ([4, 5, 6], "better", True),
        ([-1, 1, 3], "unclear", True),
        ([-3, -1, 1], "unclear", False),
        ([-4, -5, -6], "worse", False),
        ([9, None, 9], "unclear", False),
    ],
)
def test_fresh_seeds_and_not_the_search_decide_what_best_yaml_holds(tune, landscape, gains, verdict, keeps_tuned):
    left = iter(gains)
    landscape.score = lambda plan: 0 if not plan.values else next(left) if plan.confirming else 100
    result = tune(confirm=3)
    assert result.confirmation.verdict == verdict
    assert ("hyperparameters" in written(result)) == keeps_tuned
    assert ("within the noise" in result.path.read_text()) == (verdict == "unclear" and None not in gains)


def test_without_a_confirmation_the_defaults_stay_if_no_trial_beat_them(tune, landscape):
    landscape.score = lambda plan: -len(plan.values)
    assert "hyperparameters" not in written(tune())


def test_the_margin_is_that_of_a_paired_t_test():
    assert [t_quantile(n) for n in (1, 2, 4, 30)] == pytest.approx([12.706, 4.303, 2.776, 2.042], abs=1e-3)
    confirmation = Confirmation(tuned=[11, 22, 33], defaults=[10, 20, 30])  # Differences of 1, 2, 3 spread by 1.
    assert (confirmation.gain, confirmation.margin) == pytest.approx((2, 4.303 / 3**0.5), abs=1e-3)


def test_failed_trials_are_listed_as_text_and_the_search_turns_away_from_them(tune, landscape):
    landscape.score = lambda plan: None if landscape.log_of_rate(plan) > 0 else 1.0
    result = tune(trials=20)
    failed = [trial.state == "failed" for trial in result.trials]
    assert any(failed) and sum(failed[10:]) < 5
    with result.path.with_name("trials.csv").open(newline="") as file:
        assert [row["error"] for row in csv.DictReader(file)] == ["Failed with =Diverged" * each for each in failed]


def test_a_study_in_which_everything_fails_stops_early_and_may_start_again(tune, landscape, tmp_path):
    landscape.score = lambda plan: None
    with pytest.raises(gs.GearstickError, match=r"Every trial so far has failed.*Diverged"):
        tune(trials=50)
    assert len(landscape.plans) == 5 and not (tmp_path / "study" / "best.yaml").exists()
    landscape.score = lambda plan: 1.0
    assert [trial.state for trial in tune(steps=300).trials] == ["finished"] * 3


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"env": "CartPole-v1"}, "env"),
        ({"steps": 400}, "max_steps"),
        ({"algorithm": "sac"}, "trainer_type"),
        ({"seed": 1}, "seed"),
        ({"eval_episodes": 3}, "eval_episodes"),
        ({"env_kwargs": {"max_episode_steps": 3}}, "env_kwargs.max_episode_steps"),
        ({"settings": {"hyperparameters": {"beta": 0.123}}}, "hyperparameters.beta"),
        ({"search": {RATE: (0.1, 0.2)}}, f"search.{RATE}"),
    ],
)
def test_another_study_is_refused_and_left_as_it_is(tune, landscape, change, named):
    folder = tune(trials=1).path.parent
    before = contents(folder)
    with pytest.raises(gs.GearstickError, match=f"holds another study: its {named} is"):
        tune(**change)
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["best.yaml", "notes.txt", "study.json"])
def test_a_folder_with_a_file_of_the_user_is_refused_and_left_as_it_is(tune, tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(gs.GearstickError, match=name):
        tune(out=tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, '{"mine": 1}')]


def test_an_edited_best_yaml_is_kept(tune, landscape):
    path = tune().path
    path.write_text("# mine")
    tune(trials=5)
    assert sorted(contents(path.parent)) == ["best-kept.yaml", "best.yaml", "study.json", "trials.csv"]
    assert path.with_name("best-kept.yaml").read_text() == "# mine"


def test_a_stored_trial_cannot_bring_in_a_setting_that_is_not_searched(tune, landscape):
    path = tune().path.with_name("study.json")
    record = json.loads(path.read_text())
    record["trials"][1]["values"]["eval_env"] = "other.py:Env"
    path.write_text(json.dumps(record))
    with pytest.raises(gs.GearstickError, match="does not vary"):
        tune(confirm=2)


def test_a_folder_in_use_is_refused(tune, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(gs.GearstickError, match="Another trainer"):
        tune(out=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"trials": 0}, "1 or more"),
        ({"trials": "1M"}, "at most 1,000"),
        ({"confirm": 1}, "2 or more"),
        ({"eval_every": 0}, "cannot be 0"),
        ({"callback": print}, "no argument 'callback'"),
        ({"eval_env": "CartPole-v1"}, "held-out"),
        ({"search": [RATE]}, "Give a dict"),
        ({"search": {"eval_episodes": (1, 5)}}, "name a setting under"),
        ({"search": {"hyperparameters.betta": (0.1, 1)}}, "beta"),
        ({"search": {"hyperparameters.lambd": (0.5, 2)}}, "lambd"),
        ({"search": {RATE: (0.2, 0.1)}}, "to a larger one"),
        ({"search": {RATE: 0.1}}, "two ends of a range"),
        ({"search": {RATE: (0.1, 0.2)}, "settings": {"hyperparameters": {"learning_rate": 0.1}}}, "also fix it"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tune, tmp_path, arguments, message):
    with pytest.raises(gs.GearstickError, match=message):
        tune(**arguments)
    assert not list(tmp_path.iterdir())


def test_without_optuna_the_message_names_the_extra(tune, monkeypatch):
    monkeypatch.setattr("gearstick.tuning.study.find_spec", lambda name: None)
    with pytest.raises(gs.GearstickError, match="`tune` extra"):
        tune()
