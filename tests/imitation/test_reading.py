import json
import subprocess
import sys
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gearstick.cli import main
from gearstick.core import ActionSpec, BehaviorSpec, ObservationSpec, StorageError
from gearstick.demos import load_recordings
from tests.imitation.files import (
    HYBRID,
    UNITY_DATA,
    brain,
    demo,
    hybrid_records,
    needs_unity_data,
    record,
    write,
)

PICTURE = np.arange(6 * 8 * 3, dtype=np.uint8).reshape(6, 8, 3)


def read(folder, data, spec=None):
    return load_recordings(write(folder, data), spec)[0]


def spec_of(shape, continuous, branches):
    return BehaviorSpec((ObservationSpec(shape),), ActionSpec(continuous, branches))


def test_an_observation_is_paired_with_the_action_of_the_next_record(tmp_path):
    found = read(tmp_path, demo(HYBRID, hybrid_records()))
    assert found.decided.tolist() == [True, True, True, False, True, False]
    assert found.obs[0][found.decided, 0].tolist() == [0, 1, 2, 4]
    assert_allclose(found.continuous[found.decided, 0], [0.1, 0.2, 0.3, 0.5])
    assert found.discrete[found.decided, 0].tolist() == [1, 2, 0, 2]
    assert (found.behavior, found.terminated.nonzero()[0].tolist()) == ("Walker", [3])


@pytest.mark.parametrize("generation", [1, 2])
@pytest.mark.parametrize("branches", [(), (3, 4)])
def test_older_generations_hold_their_actions_as_floats(tmp_path, generation, branches):
    records = [record([t], [t / 4 if not branches else t, 1], generation=generation) for t in range(3)]
    found = read(tmp_path, demo(brain(2, branches, generation=generation, vector_size=generation == 1), records))
    assert found.spec.action_spec == (ActionSpec(0, branches) if branches else ActionSpec(2, ()))
    actions = found.discrete if branches else 4 * found.continuous[:, :1]
    assert actions[:2, 0].tolist() == [1, 2]


def test_a_converted_file_holds_each_action_in_its_own_record(tmp_path):
    records = [record([0], [0.25], generation=2), record([1], [0.5], generation=2), record([2], generation=2)]
    found = read(tmp_path, demo(brain(1, generation=2, vector_size=1), records, trailer=False))
    assert found.continuous[:2, 0].tolist() == [0.25, 0.5]


def first_generation_with_a_camera():
    records = [record([t], [], [t], generation=1, images=[PICTURE], forbidden=[1, 0, 0]) for t in range(3)]
    return demo(brain(0, [3], generation=1, vector_size=1, camera=(8, 6)), records)


def test_the_first_generation_has_its_pictures_before_its_vector(tmp_path):
    found = read(tmp_path, first_generation_with_a_camera())
    assert_array_equal(found.obs[0][1], PICTURE.transpose(2, 0, 1))
    assert (found.obs[1][:, 0].tolist(), found.mask[0].tolist()) == ([0, 1, 2], [False, True, True])


def test_a_time_limit_is_not_a_termination(tmp_path):
    found = read(tmp_path, demo(HYBRID, [record([0], [0], [0]), record([1], [0], [0], done=True, timed_out=True)]))
    assert (found.ended.tolist(), found.terminated.tolist()) == ([False, True], [False, False])


def test_the_actions_of_actuators_count_although_the_brain_leaves_them_out(tmp_path, caplog):
    data = demo(brain(1), [record([t], [0.5, -0.5], [t % 2]) for t in range(3)])
    assert read(tmp_path, data, spec_of((1,), 2, (5,))).spec.action_spec == ActionSpec(2, (5,))
    assert not caplog.text
    assert read(tmp_path, data).spec.action_spec == ActionSpec(2, (2,))
    assert "does not say how many choices" in caplog.text


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (record([2, 1], [0], [-1]), r"record 2: discrete.0 is -1, but its choices run from 0 to 2"),
        (record([2, 1], [0], [3]), r"record 2: discrete.0 is 3"),
        (record([2, 1], [np.nan], [0]), r"record 2: continuous.0 is nan"),
        (record([2, 1], [0, 0], [0]), r"record 2 has 2 continuous actions, but the agent has 1"),
        (record([2, 1], [0]), r"record 2 has 0 discrete actions, but the agent has 1"),
        (record([2, 1, 0], [0], [0]), r"record 2: .* sent \[\(3,\)"),
        (record([np.inf, 1], [0], [0]), r"record 2, sensor 0: .* infinity"),
        (b"\xff\xff\xff", r"record 2 is damaged"),
    ],
    ids=range(8),
)
def test_a_bad_record_is_named_with_its_file(tmp_path, bad, message):
    records = hybrid_records()
    records[2] = bad
    with pytest.raises(StorageError, match=rf"play\.demo, {message}"):
        read(tmp_path, demo(HYBRID, records))


def test_an_action_that_a_person_forced_through_a_mask_or_bound_is_a_warning(tmp_path, caplog):
    records = [record([0], [0], [0], forbidden=[0, 1, 1]), record([1], [1.5], [1])]
    assert read(tmp_path, demo(HYBRID, records)).mask[0].tolist() == [True, True, False]
    assert "record 1: the action's discrete.0 is masked" in caplog.text
    assert "record 1: the action's continuous.0 is beyond its bounds" in caplog.text


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (spec_of((3,), 1, (3,)), r"observes \[2\], but the behaviour observes \[3\]"),
        (spec_of((2,), 1, (4,)), r"branches \[3\], but the behaviour has 1 continuous actions and the branches \[4\]"),
        (spec_of((2,), 2, (3,)), r"has 1 continuous .* but the behaviour has 2"),
    ],
)
def test_a_mismatch_with_the_behaviour_gives_both_sides(tmp_path, spec, message):
    with pytest.raises(StorageError, match=rf"play\.demo.*{message}"):
        read(tmp_path, demo(HYBRID, hybrid_records()), spec)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (demo(HYBRID, []), "holds no records"),
        (demo(HYBRID, [], closed=False), "holds no records"),
        (demo(HYBRID, [record([0], [0], [0], done=True)] * 2), "none followed by an action"),
        (b"", "is empty"),
        (b"behaviors:\n  Walker: {trainer_type: ppo}\n" * 3, "is not a .demo file"),
    ],
    ids=range(5),
)
def test_a_file_with_nothing_to_learn_from_is_refused(tmp_path, data, message):
    with pytest.raises(StorageError, match=rf"play\.demo .*{message}"):
        read(tmp_path, data)


@pytest.mark.parametrize(("closed", "cut", "zeros", "kept"), [(0, 0, 0, 6), (0, 3, 0, 5), (0, 0, 99, 6), (1, 15, 0, 5)])
def test_a_file_that_was_cut_off_loads_up_to_the_cut(tmp_path, caplog, closed, cut, zeros, kept):
    data = demo(HYBRID, hybrid_records(), closed=closed)
    assert len(read(tmp_path, data[: len(data) - cut] + bytes(zeros))) == kept
    assert f"play.demo was cut off, or never closed. Its first {kept} records" in caplog.text


def test_a_folder_gives_its_files_apart_and_passes_over_an_empty_one(tmp_path, caplog):
    for name, count in (("b.demo", 3), ("a.demo", 2), ("c.demo", 0), ("notes.txt", 4)):
        write(tmp_path, demo(HYBRID, hybrid_records(count)), name)
    assert [len(each) for each in load_recordings(tmp_path)] == [2, 3]
    assert "c.demo holds no records" in caplog.text
    write(tmp_path, demo(brain(1, [4]), hybrid_records()), "d.demo")
    with pytest.raises(StorageError, match=r"d\.demo.* but .*a\.demo has"):
        load_recordings(tmp_path)


def test_a_path_with_no_recording_says_where_it_looked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StorageError, match=r"holds no \.demo files"):
        load_recordings(".")
    with pytest.raises(StorageError, match="starts from the working directory") as caught:
        load_recordings("Demos/a.demo")
    assert str(tmp_path / "Demos" / "a.demo") in str(caught.value)


def test_a_name_that_starts_with_a_tilde_is_only_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, demo(HYBRID, hybrid_records()), "~old.demo")
    assert len(load_recordings("~old.demo")[0]) == 6


DAMAGE = st.tuples(st.floats(0, 1), st.integers(0, 4), st.binary(max_size=4) | st.just(b"\xff\xff\xff\xff\x07"))


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(which=st.integers(0, 2), damage=st.lists(DAMAGE, min_size=1, max_size=3))
def test_damaged_bytes_load_or_are_refused_in_little_memory(aim_demo, which, damage):
    sound = [demo(HYBRID, hybrid_records()), first_generation_with_a_camera(), aim_demo.read_bytes()[:900]]
    data = bytearray(sound[which])
    for place, removed, inserted in damage:
        data[int(place * len(data)) : int(place * len(data)) + removed] = inserted
    tracemalloc.start()
    try:
        with suppress(StorageError):
            found = read(aim_demo.parents[1], bytes(data))
            assert all(np.isfinite(column).all() for column in (*found.obs, found.continuous, found.reward))
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("declared", [brain(2**31 - 1), brain(0, [2**31 - 1]), brain(-1, [3]), brain(2**19, [3])])
def test_vast_actions_are_refused_before_anything_is_allocated(tmp_path, declared):
    with pytest.raises(StorageError, match=r"play\.demo"):
        read(tmp_path, demo(declared, hybrid_records()))


def test_check_describes_a_recording_without_torch(tmp_path):
    code = "import sys; from gearstick.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    path = write(tmp_path, demo(HYBRID, hybrid_records()))
    output = subprocess.check_output([sys.executable, "-c", code, "check", path, "--json"])
    expected = {"records": 6, "episodes_ended": 1, "reward_sum": 15, "continuous_size": 1, "discrete_branches": [3]}
    assert expected.items() <= json.loads(output).items()


@needs_unity_data
@pytest.mark.parametrize(
    ("name", "records", "ended", "reward", "continuous", "branches"),
    [
        ("Balance.demo", 202, 3, 0, 63, []),
        ("Spot.demo", 4000, 4, 6908.89, 12, []),
        ("testhybridvis.demo", 25, 0, 4.0, 3, [2]),
        ("test_3DBall.demo", 2144, 21, 213.4, 2, []),
        ("folder", 75, 0, 7.2, 2, []),
        ("ExpertFood.demo", 551, 0, 6.0, 0, [3, 3, 3, 2]),
        ("ExpertHallway.demo", 4395, 90, 79.128, 0, [5]),
        ("ExpertPushBlock.demo", 2558, 95, 472.443, 0, [7]),
        ("ExpertPyramid.demo", 1751, 9, 16.264, 0, [5]),
        ("Expert3DBall.demo", 549, 0, 54.8, 2, []),
        ("ExpertBasic.demo", 73, 10, 9.28, 0, [3]),
        ("testdcvis.demo", 38, 0, 0, 0, [3, 3, 3, 2]),
        ("gen1_test.demo", 57, 1, 4.5, 2, []),
        ("gen1_ExpertGrid.demo", 326, 96, 93.71, 0, [5]),
        ("gen1b_testdcvis.demo", 38, 0, 0, 0, [3, 3, 3, 2]),
    ],
)
def test_unitys_own_recordings(capsys, name, records, ended, reward, continuous, branches):
    assert main(["check", str(UNITY_DATA / "demos" / name), "--json"]) == 0
    output, warnings = capsys.readouterr()
    found = json.loads(output)
    assert (found["records"], found["episodes_ended"], warnings) == (records, ended, "")
    assert (found["continuous_size"], found["discrete_branches"]) == (continuous, branches)
    assert found["reward_sum"] == pytest.approx(reward, abs=0.005)


@needs_unity_data
@pytest.mark.parametrize("name", ["test_3DBall.demo", "Expert3DBall.demo"])
def test_a_recorded_action_explains_how_the_platform_tilts_next(name):
    (found,) = load_recordings(UNITY_DATA / "demos" / name)
    rows = np.flatnonzero(found.decided)
    tilt = found.obs[0][rows + 1, 0] - found.obs[0][rows, 0]
    assert np.corrcoef(tilt, found.continuous[rows, 0])[0, 1] > 0.99


@needs_unity_data
def test_a_converted_recording_reads_as_its_original_does():
    (original,), (converted,) = (load_recordings(UNITY_DATA / "demos" / f"{a}testdcvis.demo") for a in ("gen1b_", ""))
    assert_array_equal(original.discrete, converted.discrete)
    assert_array_equal(original.obs[0], converted.obs[0])
