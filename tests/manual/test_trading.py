"""The worked example's market. test_manual.py runs the whole of it."""

from datetime import date, timedelta

import numpy as np
import pytest

from examples.trading import BUY, EPISODE_DAYS, HOLD, Trader, read_prices


def write_prices(path, prices, order=1):
    rows = [f"{date(2001, 1, 1) + timedelta(day)},7,{price}" for day, price in enumerate(prices)]
    path.write_text("\n".join(["Date,Open,Close", *rows[::order]]), encoding="utf-8-sig")
    return path


def order(kind, dollars=0.0):
    return {"order": kind, "dollars": np.array([dollars])}


def test_the_parts_follow_each_other_in_time_though_the_file_begins_with_the_newest(tmp_path):
    path = write_prices(tmp_path / "prices.csv", range(1, 801), order=-1)
    # From a price of n to n + 1, the change is 1 / n.
    days = [(1 / Trader(path, part=part).changes).round().tolist() for part in ("train", "validation", "test")]
    assert days == [list(range(1, 400)), list(range(401, 600)), list(range(601, 800))]


def test_an_order_is_paid_by_a_change_that_the_agent_has_not_seen(tmp_path):
    env = Trader(write_prices(tmp_path / "prices.csv", range(1, 801)))
    obs, _ = env.reset(seed=0)
    price = round(1 / obs[1]) + 1
    assert env.step(order(BUY, 4000))[1] == pytest.approx(4000 / price - 2)


def test_never_trading_earns_nothing_in_a_rising_market(tmp_path):
    env = Trader(write_prices(tmp_path / "prices.csv", range(1, 801)))
    env.reset(seed=0)
    steps = [env.step(order(HOLD)) for _ in range(EPISODE_DAYS)]
    assert {step[1] for step in steps} == {0} and [step[3] for step in steps].index(True) == EPISODE_DAYS - 1


@pytest.mark.parametrize(
    "row", ["01/02/2001,7,5", "2001-01-01,7,5", "2001-01-02,7,null", "2001-01-02,7,0", "2001-01-02,7,1,234.5"]
)
def test_a_row_that_could_be_misread_is_refused_by_its_line(row, tmp_path):
    (tmp_path / "prices.csv").write_text(f"Date,Open,Close\n2001-01-01,7,5\n{row}\n")
    with pytest.raises(ValueError, match="line 3"):
        read_prices(tmp_path / "prices.csv", "Close")
