"""Logs as people save them."""

import numpy as np
import pandas as pd
import pytest

import gearstick as gs
from gearstick.bandits.arguments import Roles
from gearstick.bandits.logs import files, table
from gearstick.bandits.logs.reading import read_log

ROWS = 200


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    price = rng.uniform(900, 1500, ROWS).round(2)
    return pd.DataFrame(
        {
            "income": rng.integers(20_000, 90_000, ROWS),
            "city": rng.choice(["Zürich", "Köln", "Paris"], ROWS),
            "price": price,
            "revenue": price * (rng.random(ROWS) < 0.4),
            "density": 0.00167,
        }
    )


@pytest.fixture
def read(tmp_path):
    def read(log, **roles):
        if isinstance(log, str | bytes):
            (tmp_path / "log.csv").write_bytes(log.encode() if isinstance(log, str) else log)
            log = tmp_path / "log.csv"
        return read_log(log, Roles(**{"action": ["price"], "reward": "revenue", "density": "density"} | roles))

    return read


def as_csv(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


def grouped(frame, thousands, decimal):
    marks = str.maketrans({",": thousands, ".": decimal})
    return frame.map(lambda cell: cell if isinstance(cell, str) else f"{cell:,}".translate(marks))


SAVED = {
    "plain": as_csv,
    "semicolons and decimal commas": lambda frame: as_csv(frame, sep=";", decimal=","),
    "quoted decimal commas": lambda frame: as_csv(frame, decimal=","),
    "commas for thousands": lambda frame: as_csv(grouped(frame, ",", ".")),
    "points for thousands": lambda frame: as_csv(grouped(frame, ".", ","), sep=";"),
    "spaces for thousands": lambda frame: as_csv(grouped(frame, "\N{NO-BREAK SPACE}", ","), sep=";"),
    "currency": lambda frame: as_csv(frame.assign(price=frame.price.map("${:,.2f}".format))),
    "percent": lambda frame: as_csv(frame.assign(density="0.167%")),
    "tabs in UTF-16": lambda frame: as_csv(frame, sep="\t").encode("utf-16"),
    "byte-order mark and CRLF": lambda frame: as_csv(frame).replace("\n", "\r\n").encode("utf-8-sig"),
    "accents as marks of their own": lambda frame: as_csv(frame).replace("ö", "o\N{COMBINING DIAERESIS}", 9),
    "dates with points": lambda frame: as_csv(frame.assign(day="31.12.2025")),
    "title": lambda frame: 'Sales, by price\n"May"\n\n' + as_csv(frame),
    "empty rows and columns": lambda frame: as_csv(frame).replace("\n", ",,\n\n,,,,,,\n"),
    "other case": lambda frame: as_csv(frame.rename(columns=str.upper)).replace("Paris", " PARIS ", 9),
    "with the index": lambda frame: frame.to_csv(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_gives_what_its_table_does(way, frame, read):
    ours, expected = read(SAVED[way](frame)), read(frame)
    assert [each.name.lower() for each in ours.columns.context] == ["income", "city"]
    np.testing.assert_array_equal(ours.fingerprints(), expected.fingerprints())
    np.testing.assert_array_equal(ours.reward, frame.revenue)
    np.testing.assert_allclose(ours.density, frame.density)


def test_a_code_page_must_be_declared(frame, read):
    saved = as_csv(frame).encode("cp1252")
    with pytest.raises(gs.GearstickError, match=r"not text in UTF-8.*`encoding=`"):
        read(saved)
    np.testing.assert_array_equal(read(saved, encoding="cp1252").fingerprints(), read(frame).fingerprints())
    assert set(read(as_csv(frame).replace("Paris", "绑哄禾玻")).values["city"]) == {"Zürich", "Köln", "绑哄禾玻"}


def test_a_row_of_totals_is_no_decision(frame, read):
    totals = f"{frame.income.sum()},Total,{frame.price.sum():.0f},{frame.revenue.sum():.0f},0.334"
    with pytest.raises(gs.GearstickError, match=r"line 202: revenue .* the sum of all the others"):
        read(as_csv(frame) + totals)


def test_parquet_gives_what_its_table_does(frame, read):
    pytest.importorskip("pyarrow")
    np.testing.assert_array_equal(read(frame.to_parquet()).fingerprints(), read(frame).fingerprints())
    with pytest.raises(gs.GearstickError, match="cannot be read as Parquet"):
        read(frame.to_parquet()[:-20])


def test_a_mark_that_could_be_either_must_be_declared(frame, read):
    whole = frame.assign(price=frame.price.round(), revenue=frame.revenue.round(), density=1)
    text = as_csv(grouped(whole.astype({"price": int, "revenue": int}), ".", ","), sep=";")
    with pytest.raises(gs.GearstickError, match=r"line \d+: revenue is '1\.\d{3}', whose mark .* `decimal=`"):
        read(text)
    np.testing.assert_array_equal(read(text, decimal=",").values["income"], frame.income)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("n/a,Paris,1000,0,0.1", "line 9: income is 'n/a', which is not a number"),
        ('"1,5",Paris,1000,0,0.1', "line 9: income is '1,5'"),
        ("5 kg,Paris,1000,0,0.1", "line 9: income is '5 kg'"),
        ("5,Paris,,0,0.1", "line 9: price is empty"),
        ("5,Paris,1000,,0.1", "line 9: revenue is empty.*missing_reward=0"),
        ("5,Paris,1000,0,0", "line 9: density is '0'"),
        ("5,Paris,1000,1e99,0.1", "line 9: revenue is '1e99', which is too large"),
        ("5,Paris,1000,5,0,0.1", "line 9: the row has 6 cells"),
        ("5,Paris", "line 9: revenue is empty"),
        ('5,"Paris,1000,0,0.1', "line 9: a quote is never closed"),
    ],
)
def test_a_bad_row_is_named_with_its_line(row, message, frame, read):
    lines = ["A title", *as_csv(frame).splitlines()]
    lines[5:5] = [""]
    lines[8:8] = [row]
    with pytest.raises(gs.GearstickError, match=message):
        read("\n".join(lines))


def test_lines_are_counted_through_a_cell_that_has_several(frame, read):
    odd = frame.assign(revenue=frame.revenue.where(frame.index != 3))
    odd.loc[1, "city"] = "New\nYork"
    with pytest.raises(gs.GearstickError, match="line 6: revenue is empty"):
        read(as_csv(odd))
    assert read(as_csv(odd), missing_reward=-1).reward[3] == -1


def test_ids_and_times_are_left_out_unless_named(frame, read, caplog):
    rows = np.arange(ROWS)
    extras = {
        "customer_id": rows * 7919 % 1009,
        "visit": rows[::-1] + 1,
        "email": [f"{row}@example.org" for row in rows],
        "when": pd.date_range("2024-01-01", periods=ROWS, freq="h").strftime("%d/%m/%Y"),
        "seen": 1.7e9 + 60 * rows,
    }
    text = as_csv(frame.assign(**extras, store_id=rows % 4 * 10))
    context = read(text).columns.context
    assert [(each.name, len(each.labels)) for each in context] == [("income", 0), ("city", 3), ("store_id", 4)]
    assert all(f"{name} is left out" in caplog.text for name in extras)
    assert [each.name for each in read(text, context=["seen"]).columns.context] == ["seen"]


@pytest.mark.parametrize(
    "outcome",
    [
        lambda frame: (frame.revenue > 0).astype(int),
        lambda frame: np.where(frame.revenue > 0, "bought", "left"),
        lambda frame: (frame.revenue > 0) * (frame.price - frame.income / 100),
    ],
)
def test_an_outcome_is_not_taken_as_context(outcome, frame, read, caplog):
    assert len(read(frame.assign(result=outcome)).columns.context) == 2
    assert "result is left out of the context: it gives the reward away" in caplog.text


def test_a_density_is_not_taken_as_context(frame, read, caplog):
    assert len(read(frame, density=None).columns.context) == 2 and "`density=`" in caplog.text


def test_a_few_prices_are_choices_and_many_whole_ones_are_a_range(frame, read):
    (few,) = read(frame.assign(price=np.resize([9.99, 4.5], ROWS))).columns.action
    (many,) = read(frame.assign(price=np.resize(range(5, 55), ROWS))).columns.action
    assert few.labels == [4.5, 9.99] and (many.labels, many.low, many.high, many.integer) == ((), 5, 54, True)


def test_vowpal_wabbit_lines_name_their_own_columns(read):
    lines = "".join(
        f"ca {row}.5:-2:0.25 'tag |user age:{row % 7} vip |:2 hour:3\nca 1:1:0.5 | hour:1\n" for row in range(30)
    )
    log = read(lines, action=(), reward=None, density=None, context=["user^age", "user^vip", "hour"])
    first = {name: values[2:4].tolist() for name, values in log.values.items()}
    assert first == {"action": [1.5, 1], "user^age": [1, 0], "user^vip": [1, 0], "hour": [6, 1]}
    assert (log.reward[:2].tolist(), log.density[:2].tolist()) == ([2, -1], [0.25, 0.5])
    with pytest.raises(gs.GearstickError, match="line 61: 'age:old' is not name:number"):
        read(lines + "ca 1:1:1 | age:old")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("price", "prize"), "no column 'price'. The nearest are 'prize'"),
        (lambda text: text.replace("income", "City"), "two columns named"),
        (lambda text: "", "is empty"),
        (lambda text: text.splitlines()[0], "has no rows"),
        (lambda text: "\n".join(text.splitlines()[:9]), "8 rows, too few"),
        (lambda text: b"PK\x03\x04", "Save it as CSV"),
    ],
)
def test_a_file_that_is_no_log_says_why(change, message, frame, read):
    with pytest.raises(gs.GearstickError, match=message):
        read(change(as_csv(frame)))


@pytest.mark.parametrize(("module", "limit", "message"), [(files, "MAX_BYTES", "MiB"), (table, "MAX_ROWS", "100 rows")])
def test_a_log_over_a_limit_is_refused(module, limit, message, frame, read, monkeypatch):
    monkeypatch.setattr(module, limit, 100)
    with pytest.raises(gs.GearstickError, match=message):
        read(as_csv(frame))
