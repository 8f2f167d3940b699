"""A recording may come from anyone: it is refused before it spends our memory, and nothing in it is run."""

import io
import json
import sys
import tracemalloc
import warnings
from contextlib import contextmanager

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from PIL import Image

from gearstick.core import StorageError
from gearstick.demos import DemoWriter, load_recordings
from gearstick.envs import Codec
from tests.imitation.files import HYBRID, demo, hybrid_records, integers, number, png, record, write
from tests.unity.encoding import delimited, varint

CODEC = Codec.of(Box(0, 1, (2,)), Discrete(2))
needs_sparse_files = pytest.mark.skipif(sys.platform == "win32", reason="its files are not sparse by default")


@contextmanager
def refused_in_little_memory(message):
    tracemalloc.start()
    try:
        with pytest.raises(StorageError, match=message):
            yield
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


def sparse(folder, start, size, name="play.demo"):
    with write(folder, start, name).open("r+b") as file:
        file.truncate(size)
    return folder / name


@needs_sparse_files
@pytest.mark.parametrize(
    ("start", "size", "message"),
    [
        (demo(HYBRID, hybrid_records()), 7 << 30, "7,516,192,768 bytes, over the limit of 4,294,967,296"),
        (b"\xff" * 99, 1 << 30, "is not a .demo file"),
        (bytes(33) + varint(1 << 29), 1 << 30, "is not a .demo file"),
        (demo(HYBRID, [], closed=False) + varint(3 << 28), 1 << 30, "a record of 805,306,368 bytes, over the limit"),
    ],
    ids=["7 GiB", "no demo", "vast brain", "vast record"],
)
def test_a_vast_file_is_refused_unread(tmp_path, start, size, message):
    path = sparse(tmp_path, start, size)
    with refused_in_little_memory(message):
        load_recordings(path)


@needs_sparse_files
def test_the_files_of_a_folder_share_one_limit_on_disk(tmp_path):
    for name in "abcde":
        sparse(tmp_path, demo(HYBRID, hybrid_records()), 1 << 30, f"{name}.demo")
    with refused_in_little_memory("5,368,709,120 bytes, over the limit"):
        load_recordings(tmp_path)


def test_the_files_of_a_folder_share_one_limit_once_decoded(tmp_path):
    black = integers(1, (3, 2048, 2048)) + number(2, 1) + delimited(3, png(np.zeros((2048, 2048, 3), np.uint8)))
    data = demo(HYBRID, [record(black + integers(6, [1, 2, 2]), [0], [0])] * 20)  # 240 MiB in 250 kB
    for name in range(35):
        write(tmp_path, data, f"{name}.demo")
    with refused_in_little_memory("decodes to 8,808,038,400 bytes or more, over the limit of 8,589,934,592"):
        load_recordings(tmp_path)


def test_records_are_limited_however_small_they_are(tmp_path, monkeypatch):
    monkeypatch.setattr("gearstick.demos.limits.MAX_RECORDS", 10)
    write(tmp_path, demo(HYBRID, hybrid_records(6), closed=False), "a.demo")
    assert len(load_recordings(tmp_path)[0]) == 6
    write(tmp_path, demo(HYBRID, hybrid_records(6)), "b.demo")
    with pytest.raises(StorageError, match="more than the limit of 10 records"):
        load_recordings(tmp_path)


@pytest.mark.parametrize("shape", [(2**31 - 1,), (0, 2**31 - 1, 2**31 - 1)])
def test_a_sensor_that_claims_billions_of_values_is_refused(tmp_path, shape):
    observation = integers(1, shape) + integers(6, [1, 2, 2][: len(shape)])
    with refused_in_little_memory("over the limit of 67,108,864 values"):
        load_recordings(write(tmp_path, demo(HYBRID, [record(observation, [0], [0])] * 2)))


def with_notes(folder, env=None, **spaces):
    notes = json.dumps({"format_version": 1, "codec": CODEC.to_json() | spaces, "env": env}).encode()
    described = delimited(7, b"agent") + delimited(9, number(2, 1) + integers(3, [2])) + delimited(100, notes)
    return write(folder, demo(described, [record([0, 1], [], [1])] * 2))


@pytest.mark.parametrize(
    "claim",
    [
        {"observation_space": {"type": "Box", "shape": [10**4, 10**4], "dtype": "uint8", "low": [0], "high": [1]}},
        {"observation_space": {"type": "Tuple", "spaces": [{"type": "MultiBinary", "n": 5 * 10**7}] * 2}},
        {"action_space": {"type": "Discrete", "shape": [], "dtype": "int64", "n": [10**7], "start": [0]}},
    ],
    ids=["box", "parts", "choices"],
)
def test_spaces_that_claim_too_much_are_never_built(tmp_path, claim):
    with refused_in_little_memory(r"play\.demo claims .* over the limit"):
        load_recordings(with_notes(tmp_path, **claim))


@pytest.fixture
def trap(tmp_path, monkeypatch):
    """The file that appears if the module `trap` is imported."""
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path / "ran"
    sys.modules.pop("trap", None)


def test_the_environment_that_a_demo_names_is_not_imported(tmp_path, trap):
    (found,) = load_recordings(with_notes(tmp_path, env="trap:Env"))
    assert (found.env, trap.exists()) == ("trap:Env", False)


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    """The data folder of one episode of pictures."""
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    pictures = np.full((2, 32, 40, 3), 99, np.uint8)
    episode = EpisodeBuffer(observations=pictures, actions=[1], rewards=[1.0], terminations=[True], truncations=[False])
    with warnings.catch_warnings(action="ignore"):  # It asks for an author.
        minari.create_dataset_from_buffers(
            "seen-v0", [episode], observation_space=Box(0, 255, (32, 40, 3), np.uint8), action_space=Discrete(2)
        )
    return tmp_path / "seen-v0" / "data"


def change_metadata(dataset, **changes):
    metadata = json.loads((dataset / "metadata.json").read_text()) | changes
    (dataset / "metadata.json").write_text(json.dumps({k: v for k, v in metadata.items() if v is not None}))


@contextmanager
def first_episode(dataset):
    with pytest.importorskip("h5py").File(dataset / "main_data.hdf5", "a") as file:
        yield file["episode_0"]


def test_the_environment_that_a_dataset_names_is_never_made(dataset, trap):
    env_spec = json.dumps({"id": "Trap-v0", "entry_point": "trap:Env", "additional_wrappers": []})
    change_metadata(dataset, env_spec=env_spec)
    (found,) = load_recordings(dataset)
    assert (found.env, found.obs[0].shape) == (None, (2, 3, 32, 40))
    change_metadata(dataset, action_space=None)
    with pytest.raises(StorageError, match="does not state its spaces"):
        load_recordings(dataset)
    assert not trap.exists()


@pytest.mark.parametrize(
    "claim",
    [
        {"total_episodes": 10**8},
        {"total_steps": 3 * 10**6},
        {"observation_space": json.dumps({"type": "MultiBinary", "n": [10**4, 10**4]})},
    ],
    ids=["episodes", "steps", "space"],
)
def test_a_dataset_that_claims_too_much_is_refused(dataset, claim):
    change_metadata(dataset, **claim)
    with refused_in_little_memory("the limit of"):
        load_recordings(dataset)


def test_an_array_that_takes_no_room_on_disk_counts_in_full(dataset, monkeypatch):
    with first_episode(dataset) as episode:
        episode.require_group("infos").create_dataset("unwritten", (10**8,), np.uint8, chunks=True)
    monkeypatch.setattr("gearstick.demos.limits.MAX_DECODED_BYTES", 10**7)
    with refused_in_little_memory("over the limit of 10,000,000"):
        load_recordings(dataset)


def test_a_dataset_cannot_bring_in_another_file(dataset, tmp_path):
    (tmp_path / "private").write_bytes(bytes(8))
    with first_episode(dataset) as episode:
        del episode["rewards"]
        episode.create_dataset("rewards", (1,), np.float64, external=[(str(tmp_path / "private"), 0, 8)])
    with pytest.raises(StorageError, match="rewards from another file"):
        load_recordings(dataset)


@pytest.mark.parametrize(("size", "kind", "message"), [((4000, 4000), "JPEG", "4000×4000"), ((40, 32), "BMP", "image")])
def test_a_datasets_pictures_are_jpeg_of_the_declared_size(dataset, size, kind, message):
    Image.new("RGB", size).save(file := io.BytesIO(), kind)
    with first_episode(dataset) as episode:
        del episode["observations"]
        episode["observations"] = [np.frombuffer(file.getvalue(), np.uint8)] * 2
    with refused_in_little_memory(message):
        load_recordings(dataset)


def play(writer, steps=2):
    for _ in range(steps):
        writer.add_states(CODEC.encode(np.zeros(2)))
    writer.close()


def test_a_recording_replaces_another_only_when_told_to(tmp_path):
    path = write(tmp_path, demo(HYBRID, hybrid_records()))
    with pytest.raises(StorageError, match="already exists"):
        DemoWriter(path, "agent", CODEC, None)
    play(DemoWriter(path, "agent", CODEC, None, replace=True), steps=3)
    assert len(load_recordings(path)[0]) == 3


@pytest.mark.parametrize("content", [b"", bytes(99), b"My notes on this level.\n" * 99], ids=["empty", "zeros", "text"])
@pytest.mark.parametrize("options", [{}, {"replace": True}])
def test_another_kind_of_file_is_never_replaced_even_if_it_appears_meanwhile(tmp_path, content, options):
    writer = DemoWriter(tmp_path / "play.demo", "agent", CODEC, None, **options)
    path = write(tmp_path, content)
    with pytest.raises(StorageError, match="another name"):
        play(writer)
    with pytest.raises(StorageError, match="another name"):
        DemoWriter(path, "agent", CODEC, None, **options)
    assert path.read_bytes() == content
