"""The order of a recorded image is taken from what is declared, and never from how its values look."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_array_equal

from gearstick.core import ActionSpec, BehaviorSpec, ConfigError, ObservationSpec, StorageError
from gearstick.demos import DemoWriter, load_recordings
from gearstick.envs import Codec
from gearstick.unity.records import RecordDecoder
from tests.imitation.files import HYBRID, brain, demo, integers, number, png, record, sensor, write
from tests.unity.encoding import delimited

ACTIONS = ActionSpec(1, (3,))
FIRST, LAST = [1, 2, 2], [2, 2, 1]
WRITTEN = {"chw": (0, 1, 2), "hwc": (1, 2, 0)}


def grid(seed=0):
    """One-hot, and so no smoother in its right order than in a wrong one."""
    return np.eye(3, dtype=np.float32)[np.random.default_rng(seed).integers(3, size=(20, 20))].transpose(2, 0, 1)


def recorded(folder, observation):
    return write(folder, demo(HYBRID, [record(observation, [0], [0])] * 2))


def behaviour(observation, **player):
    return RecordDecoder("Walker", ACTIONS, delimited(13, observation), **player).spec


@pytest.mark.parametrize(
    ("written", "player"),
    [
        ("hwc", {"package_version": "3.0.0"}),
        ("chw", {"package_version": "4.0.1"}),
        ("chw", {"package_version": "3.0.0", "image_layout": "chw"}),
        ("hwc", {"package_version": "4.0.1", "image_layout": "hwc"}),
    ],
)
@pytest.mark.parametrize("properties", [FIRST, []])
def test_grids_are_read_as_the_behaviours_players_write_them(tmp_path, caplog, written, player, properties):
    for seed in range(10):
        observation = sensor(grid(seed).transpose(WRITTEN[written]), (3, 20, 20), properties)
        (found,) = load_recordings(recorded(tmp_path, observation), behaviour(observation, **player))
        assert_array_equal(found.obs[0][0], grid(seed))
    assert not caplog.text


@pytest.mark.parametrize(
    ("layout", "shape", "properties"),
    [("chw", (3, 20, 20), FIRST), ("hwc", (3, 20, 20), FIRST), ("chw", (3, 20, 20), []), ("hwc", (20, 20, 3), [])],
)
def test_an_open_question_is_refused_until_image_layout_answers_it(tmp_path, layout, shape, properties):
    path = recorded(tmp_path, sensor(grid().transpose(WRITTEN[layout]), shape, properties))
    with pytest.raises(StorageError, match=r"play\.demo .*does not say.*image_layout"):
        load_recordings(path)
    assert_array_equal(load_recordings(path, image_layout=layout)[0].obs[0][0], grid())


def test_an_unknown_layout_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="image_layout is 'whc'"):
        load_recordings(tmp_path, image_layout="whc")


def test_a_file_that_declares_channels_last_is_believed_under_later_players(tmp_path):
    path = recorded(tmp_path, sensor(grid().transpose(1, 2, 0), properties=LAST))
    for spec in (None, behaviour(sensor(grid(), properties=FIRST), package_version="4.0.1")):
        assert_array_equal(load_recordings(path, spec)[0].obs[0][0], grid())


def test_a_file_from_before_package_1_7_has_channels_last(tmp_path):
    records = [record(sensor(grid().transpose(1, 2, 0)), [0.5], generation=2)] * 2
    (found,) = load_recordings(write(tmp_path, demo(brain(1, generation=2), records)))
    assert_array_equal(found.obs[0][0], grid())


def test_one_channel_has_only_one_order(tmp_path):
    (found,) = load_recordings(recorded(tmp_path, sensor(grid()[:1], properties=FIRST)))
    assert_array_equal(found.obs[0][0], grid()[:1])


@pytest.mark.parametrize("shape", [(3, 20, 20), (20, 20, 3)])
def test_the_size_of_a_png_tells_which_axis_holds_the_channels(tmp_path, shape):
    pixels = (255 * grid()).astype(np.uint8)
    observation = integers(1, shape) + number(2, 1) + delimited(3, png(pixels.transpose(1, 2, 0)))
    assert_array_equal(load_recordings(recorded(tmp_path, observation))[0].obs[0][0], pixels)


def test_a_behaviour_without_players_takes_the_declared_order_and_says_so(tmp_path, caplog):
    spec = BehaviorSpec((ObservationSpec((3, 20, 20)),), ACTIONS)
    assert_array_equal(load_recordings(recorded(tmp_path, sensor(grid())), spec)[0].obs[0][0], grid())
    assert "read channels first" in caplog.text


@pytest.mark.parametrize("reading", ["image", "vector"])
def test_our_own_file_needs_no_layout_and_fits_either_reading_of_its_grid(tmp_path, reading):
    spaces = Box(0, 1, (3, 20, 20)), Discrete(2)
    recorder, reader = Codec.of(*spaces, {"obs": "image"}), Codec.of(*spaces, {"obs": reading})
    writer = DemoWriter(tmp_path / "a.demo", "agent", recorder, None)
    for _ in range(2):
        writer.add_states(recorder.encode(grid()))
    writer.close()
    (found,) = load_recordings(tmp_path / "a.demo", reader.spec, image_layout="hwc")
    assert_array_equal(found.obs[0][0], reader.encode(grid()).obs[0][0])
