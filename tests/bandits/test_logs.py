"""Fitting a log, and estimating from one."""

import json
from dataclasses import astuple

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete

import gearstick as gs
from gearstick.bandits import estimators
from gearstick.bandits.estimation import _among
from gearstick.cli import main


def profit(segment, channel, price):
    """It rises with the price for firms, and peaks at 14 for students, who also prefer the app."""
    return np.where(segment == "firm", price / 10, 2 - abs(price - 14) / 4 + (channel == "app"))


def shop(rows, seed):
    """Students were offered 10 to 20, and firms 30 to 40."""
    rng = np.random.default_rng(seed)
    segment, channel = rng.choice(["student", "firm"], rows), rng.choice(["app", "mail"], rows)
    price = rng.uniform(10, 20, rows) + 20 * (segment == "firm")
    columns = {"segment": segment, "age": rng.uniform(18, 80, rows), "channel": channel, "price": price}
    return pd.DataFrame(columns | {"profit": profit(segment, channel, price) + rng.normal(0, 0.5, rows), "p": 0.05})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    shop(3000, 0).to_csv(folder / "log.csv", index=False)
    flags = ["--action", "price", "channel", "--reward", "profit", "--density", "p", "--out", str(folder / "run")]
    assert main(["fit", str(folder / "log.csv"), *flags]) == 0
    return folder / "run"


@pytest.fixture(scope="module")
def fitted(run):
    return gs.Bandit.load(run)


def test_the_estimators_give_what_they_do_on_paper():
    weights, rewards = np.array([2.0, 0, 4, 0]), np.array([1.0, 5, 3, 7])
    reach = 1.96 * np.sqrt((1.5**2 + 3.5**2 + 8.5**2 + 3.5**2) / 3) / 2
    assert astuple(estimators.ips(weights, rewards)) == pytest.approx((3.5, 3.5 - reach, 3.5 + reach))
    assert estimators.snips(weights, rewards).value == pytest.approx(14 / 6)
    assert estimators.doubly_robust(weights, rewards - 2, np.full(4, 3.0)).value == pytest.approx(3 + (-2 + 4) / 4)
    assert estimators.effective_rows(weights) == pytest.approx(36 / 20)


def test_a_fitted_bandit_takes_and_gives_the_values_of_its_log(fitted, caplog):
    best = fitted.best({"Segment": "STUDENT", "age": 20, "other": 1})
    assert best == {"price": pytest.approx(14, abs=1), "channel": "app"} and best == fitted.best(["student", 20])
    assert fitted.best(["student", 20], bounds={"price": (16, 18)}, mask={"channel": [0, 1]})["channel"] == "mail"
    fitted.best({"segment": "pensioner", "age": 70})
    assert "The log had no 'pensioner'" in caplog.text
    with pytest.raises(gs.GearstickError, match="lacks age"):
        fitted.best({"segment": "firm"})


def test_it_stays_where_the_log_has_support():
    log = shop(3000, 0)
    bandit = gs.fit(log.assign(profit=log.price), "price", "profit", context="segment")
    students = pd.DataFrame({"segment": ["student"] * 1024})
    assert 19 < bandit.best_batch(students)[0] < 22 and bandit.choose_batch(students).action.max() < 22


def test_fit_writes_a_picture_and_a_model(run, fitted):
    assert (run / "response.png").read_bytes().startswith(b"\x89PNG")
    inputs = {"obs.segment": np.array([fitted.columns.context[0].labels.index("student")]), "obs.age": np.float32([20])}
    (price,) = onnxruntime.InferenceSession(run / "bandit.onnx").run(["action.price"], inputs)
    assert price[0] == pytest.approx(fitted.best(["student", 20])["price"], abs=0.3)


def test_fit_replaces_a_bandit_only_when_forced_and_never_another_file(run, tmp_path, capsys):
    flags = ["fit", str(run.parent / "log.csv"), "--action", "price", "--reward", "profit", "--out"]
    assert main([*flags, str(run)]) == 1 and "--force" in capsys.readouterr().err
    (tmp_path / "response.png").write_text("mine")
    assert main([*flags, str(tmp_path), "--force"]) == 1 and (tmp_path / "response.png").read_text() == "mine"


def test_the_estimate_is_near_the_truth(run, fitted, tmp_path, capsys):
    log = shop(4000, 1)
    log.to_csv(tmp_path / "new.csv", index=False)
    assert main(["estimate", str(run), str(tmp_path / "new.csv"), "--json"]) == 0
    result, best = json.loads(capsys.readouterr().out), fitted.best_batch(log)
    truth = profit(log.segment, best["channel"], best["price"]).mean()
    assert result["dr"]["value"] == pytest.approx(truth, rel=0.05)
    assert all(result[key]["low"] < truth < result[key]["high"] for key in ("ips", "snips", "dr"))
    assert 100 < result["effective_rows"] < 2000 and not (result["refitted_rows"] or result["estimated_densities"])


def test_a_policy_gets_no_credit_for_the_luck_of_its_own_log():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"shop": rng.integers(20, size=1000), "arm": rng.integers(10, size=1000), "p": 0.1})
    log["luck"] = rng.normal(size=1000)
    bandit = gs.fit(log, "arm", "luck", "p", categories="shop")
    assert log.luck[bandit.best_batch(log) == log.arm].mean() > 0.2
    result = gs.estimate(bandit, log.sample(frac=1, random_state=0))
    assert result.refitted_rows == 1000 and result.dr.value < 0.2


def test_rows_that_match_only_by_chance_are_not_taken_for_its_own():
    rng = np.random.default_rng(0)
    may, june = rng.integers(2**64, dtype=np.uint64, size=50_000)[rng.integers(50_000, size=(2, 2000))]
    assert np.isin(june, may).any() and not _among(may, june).any()
    assert _among(may, np.concatenate([june, may[:500]]))[-500:].all()


def test_without_densities_they_are_estimated():
    rng = np.random.default_rng(0)
    sick = rng.random(3000) < 0.5
    treated = rng.random(3000) < np.where(sick, 0.8, 0.2)
    log = {
        "sick": sick,
        "care": np.where(treated, "drug", "none"),
        "health": treated - 3 * sick + rng.normal(size=3000),
    }
    result = gs.estimate(lambda row: "drug", log, action="care", reward="health")
    assert result.estimated_densities and "densities are estimated" in str(result) and not result.warnings
    # The treated average -1.4, because most of them were sick.
    assert [result.ips.value, result.snips.value, result.dr.value] == pytest.approx([1 - 1.5] * 3, abs=0.2)


def test_a_log_whose_action_follows_from_the_context_cannot_tell():
    log = shop(2000, 0).drop(columns=["channel", "p"]).assign(price=lambda rows: rows.age / 2)
    result = gs.estimate(lambda row: row["age"] / 2 + 5, log, action="price", reward="profit")
    assert "the context all but fixes it" in result.warnings[0] and "only 0 of its rows" in result.warnings[1]
    with pytest.raises(gs.GearstickError, match="price is 5 in every row"):
        gs.fit(log.assign(price=5), "price", "profit")


def test_densities_in_other_units_are_noticed_and_any_bandit_can_be_scored():
    rng = np.random.default_rng(0)
    log = {"x": rng.random(1000), "arm": rng.integers(2, size=1000), "reward": rng.random(1000), "p": 0.05}
    result = gs.estimate(gs.Bandit(Box(0, 1, (1,)), Discrete(2)), log, action="arm", reward="reward", density="p")
    assert "densities do not fit the log" in result.warnings[0] and result.snips.value == pytest.approx(0.5, abs=0.05)
