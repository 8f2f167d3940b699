"""A replay buffer that is saved, and loaded at the same or another size."""

import json

import numpy as np
import pytest
import safetensors.numpy

from gearstick.core import StorageError
from gearstick.experience import NO_ROW, Table
from gearstick.experience.storage import load_table, save_table
from tests.algorithms.known_answers import Everything
from tests.algorithms.suite import make_learner, train
from tests.algorithms.test_replay import SPEC, chain, play
from tests.algorithms.test_runs import weights

HEADER = {"format_version": "1", "signature": "spaces"}
NORMALISERS = ("policy.inputs.layers.0", "signals.rnd.inputs.layers.0")


def reloaded(table, capacity, path):
    save_table(table, path, "spaces")
    load_table(table := Table(capacity, ring=True), path, "spaces")
    return table


def held(table):
    return table.get("obs.0", np.arange(table.start, table.end))[:, 0].tolist()


@pytest.mark.parametrize(
    ("rows", "capacities", "first"),
    [(5, [50], 0), (21, [50], 13), (21, [10], 13), (21, [3], 18), (21, [50, 100], 13), (21, [3, 50, 9], 18)],
)
def test_a_resized_ring_holds_only_rows_that_were_written(rows, capacities, first, tmp_path):
    table = chain(8, rows)
    for capacity in capacities:
        table = reloaded(table, capacity, tmp_path / "replay")
    assert held(table) == list(range(first, rows))
    assert table.transitions == rows - first - 1


def test_an_enlarged_ring_fills_up_and_then_wraps(tmp_path):
    table = reloaded(chain(8, 21), 12, tmp_path / "replay")
    for row in range(21, 30):
        table.append({"age": np.array([row]), "obs.0": np.float32([[row]])}, np.array([row - 1]))
        assert held(table) == list(range(max(13, row - 11), row + 1))


def test_blank_rows_that_the_release_saved_after_a_resize_are_left_out(tmp_path):
    columns = {"next": np.array([NO_ROW] * 3 + [4, 5, NO_ROW]), "obs.0": np.float32([0, 0, 0, 3, 4, 5])[:, None]}
    safetensors.numpy.save_file(columns, tmp_path / "replay", HEADER | {"end": "6"})
    load_table(table := Table(8, ring=True), tmp_path / "replay", "spaces")
    assert held(table) == [3, 4, 5]


@pytest.mark.parametrize(("size", "warm_up"), [(5000, 200), (500, 200), (5000, 700)])
def test_the_normalisers_see_each_row_once_across_a_resume(size, warm_up, tmp_path):
    def run(steps, buffer_size, **options):
        replay = {"buffer_size": buffer_size, "buffer_init_steps": warm_up, "steps_per_update": 32}
        settings = {"hyperparameters": replay | {"save_replay_buffer": True}, "reward_signals": {"rnd": {}}}
        train(Everything, "sac", steps, settings, out=tmp_path, compile=False, **options)
        with safetensors.safe_open(tmp_path / "replay.safetensors", "numpy") as file:
            return weights(tmp_path), int(file.metadata()["end"])

    before, first_end = run(640, 500)
    after, end = run(1400, size, resume=True)
    # A run that stopped before its first update has not yet seen the rows that it saved.
    new_rows = end - first_end + (500 if warm_up > 640 else 0)
    for name in NORMALISERS:
        assert after[f"{name}.mean"][0] == pytest.approx(1e4, abs=20)
        assert new_rows - 256 <= after[f"{name}.count"] - before[f"{name}.count"] <= new_rows


@pytest.mark.parametrize("peer_keeps_replay", [True, False])
def test_a_mate_is_seen_only_if_its_row_came_back(peer_keeps_replay, tmp_path):
    own, peer = (make_learner(SPEC, "maddpg", name=name) for name in ("own", "peer"))
    earlier = make_learner(SPEC, "maddpg", settings={"hyperparameters": {"buffer_size": 64}})
    play(earlier, [1000], 100)
    save_table(earlier.algorithm.table, tmp_path / "replay", "spaces")
    for learner in (own, peer) if peer_keeps_replay else (own,):
        load_table(learner.algorithm.table, tmp_path / "replay", "spaces")
    own.meet(peer)
    play(peer, [1000], 100)
    rows = np.array([40, 41])
    own.algorithm.table.link("mates.peer", rows, np.array([[35], [36]]))  # 36 was the oldest to be saved
    real = own.algorithm._mates_at(rows[None])[1][1].at(0)
    assert real[:, 0].tolist() == [0, peer_keeps_replay]


@pytest.mark.parametrize(
    ("end", "columns"),
    [
        (10**30, {}),
        (-5, {}),
        (1, {}),
        (2, {"next": np.array([7, NO_ROW])}),
        (2, {"next": np.zeros(0, np.int64)}),
        (2, {"obs.0": np.zeros((0, 10**12), np.float32)}),
        (2, {"obs.0": np.zeros((2, 10**6), np.float32)}),
    ],
    ids=["endless", "negative", "too few", "a link to nowhere", "empty", "a wide header", "too wide for this ring"],
)
def test_a_saved_replay_that_makes_no_sense_is_refused(end, columns, tmp_path):
    columns = {"next": np.array([1, NO_ROW])} | columns
    safetensors.numpy.save_file(columns, tmp_path / "replay", HEADER | {"end": json.dumps(end)})
    with pytest.raises(StorageError, match="cannot be read"):
        load_table(table := Table(10**6, ring=True), tmp_path / "replay", "spaces")
    assert table.end == 0
