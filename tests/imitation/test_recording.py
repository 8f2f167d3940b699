import json
import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from numpy.testing import assert_allclose, assert_array_equal

import gearstick as gs
from gearstick.cli import main
from gearstick.demos import load_recordings
from tests.imitation.games import Aim, Workshop, aim, work

MLAGENTS_PYTHON = os.environ.get("MLAGENTS_PYTHON")
THEIR_LOADER = """
import json, sys
from mlagents.trainers.buffer import BufferKey
from mlagents.trainers.demo_loader import demo_to_buffer
from mlagents.trainers.trajectory import ObsUtil
spec, buffer = demo_to_buffer(sys.argv[1], 1)
obs = [[row.tolist() for row in column] for column in ObsUtil.from_buffer(buffer, len(spec.observation_specs))]
actions = [[list(row) for row in buffer[key]] for key in (BufferKey.DISCRETE_ACTION, BufferKey.CONTINUOUS_ACTION)]
print(json.dumps([obs, *actions]))
"""


def test_nested_spaces_pictures_masks_and_bounds_come_back_as_they_were_played(tmp_path):
    env = Workshop()
    assert gs.record(env, work, tmp_path / "a.demo", episodes=5) == 5
    (found,) = load_recordings(tmp_path / "a.demo")
    rows, codec = np.flatnonzero(found.decided), found.codec
    assert (codec.observation_space, codec.action_space) == (env.observation_space, env.action_space)
    assert (len(rows), found.ended.sum(), found.terminated.sum(), found.reward.sum()) == (20, 5, 0, 5)
    for row, (obs, action) in zip(rows, env.log, strict=True):
        for column, seen in zip(found.obs, codec.encode(obs).obs, strict=True):
            assert_array_equal(column[row], seen[0])
        played = codec.decode(gs.ActionTuple(found.continuous[[row]], found.discrete[[row]]))[0]
        assert data_equivalence(played, action)
        assert found.mask[row].sum() == 8
        assert found.high[row] - found.low[row] == 20
        assert action["tool"][0] == 1 or action["tool"][1] == found.low[row] + 5


@pytest.mark.skipif(not MLAGENTS_PYTHON, reason="set MLAGENTS_PYTHON to a Python that has mlagents")
def test_ml_agents_reads_what_we_write(tmp_path):
    gs.record(Workshop, work, tmp_path / "a.demo", episodes=3)
    output = subprocess.check_output([MLAGENTS_PYTHON, "-c", THEIR_LOADER, tmp_path / "a.demo"])
    obs, discrete, continuous = json.loads(output.splitlines()[-1])
    (ours,) = load_recordings(tmp_path / "a.demo")
    for theirs, column in zip(obs, ours.obs, strict=True):
        assert_allclose(theirs, column[:-1] / (255 if column.dtype == np.uint8 else 1), rtol=1e-6)
    # It takes each action for that of the record that holds it.
    assert_array_equal(discrete[1:], ours.discrete[:-2])
    assert_array_equal(continuous[1:], ours.continuous[:-2])


def player_that(step, does):
    calls = iter(range(1, 1000))
    return lambda obs: does() if next(calls) == step else aim(obs)


def press_ctrl_c():
    raise KeyboardInterrupt


def test_ctrl_c_keeps_what_was_played(tmp_path):
    assert gs.record(Aim, player_that(9, press_ctrl_c), tmp_path / "a.demo") == 3
    (found,) = load_recordings(tmp_path / "a.demo")
    assert (found.decided.sum(), found.ended.sum(), found.terminated.sum()) == (8, 3, 2)


def test_a_recorder_that_is_killed_leaves_its_whole_episodes(tmp_path, caplog):
    def copy_the_file():
        (tmp_path / "killed.demo").write_bytes((tmp_path / "a.demo").read_bytes())
        press_ctrl_c()

    gs.record(Aim, player_that(8, copy_the_file), tmp_path / "a.demo")
    assert load_recordings(tmp_path / "killed.demo")[0].decided.sum() == 6
    assert "never closed" in caplog.text


def test_an_illegal_action_is_refused_and_the_steps_before_it_are_kept(tmp_path):
    with pytest.raises(gs.GearstickError, match=r"At step 5 the player chose \(-1, \[3\]\): action.0 is -1"):
        gs.record(Aim, player_that(5, lambda: (-1, [3])), tmp_path / "a.demo")
    assert load_recordings(tmp_path / "a.demo")[0].decided.sum() == 4
    with pytest.raises(gs.GearstickError, match=r"the mask rules out that action\.tool\.index"):
        gs.record(Workshop, lambda obs: {"tool": (1, 0), "lamps": [0, 0]}, tmp_path / "b.demo")


def test_a_value_beyond_its_bounds_is_recorded_as_the_environment_got_it(tmp_path):
    gs.record(Aim, lambda obs: (0, [12.0]), tmp_path / "a.demo", episodes=1)
    assert load_recordings(tmp_path / "a.demo")[0].continuous[:3, 0].tolist() == [10, 10, 10]


def test_a_file_is_replaced_only_on_request_and_only_by_something(tmp_path):
    gs.record(Aim, aim, path := tmp_path / "a.demo", episodes=1)
    earlier = path.read_bytes()
    with pytest.raises(gs.GearstickError, match="already exists"):
        gs.record(Aim, aim, path)
    with pytest.raises(ZeroDivisionError):
        gs.record(Aim, lambda obs: 1 / 0, path, force=True)
    assert path.read_bytes() == earlier
    assert gs.record(Aim, aim, path, episodes=2, force=True) == load_recordings(path)[0].ended.sum() == 2
    path.write_bytes(b"precious")
    with pytest.raises(gs.GearstickError, match="is not a recording"):
        gs.record(Aim, aim, path, force=True)
    assert path.read_bytes() == b"precious"
    with pytest.raises(gs.GearstickError, match=r"ends in \.demo"):
        gs.record(Aim, aim, tmp_path / "a.txt")


def test_a_recorded_agent_is_paired_with_its_own_actions(tmp_path, capsys):
    agent = gs.train("gearstick/Platform-v0", steps=64, progress=False, compile=False)
    agent.save(tmp_path / "run")
    assert main(["record", str(tmp_path / "run"), str(tmp_path / "a.demo"), "--episodes", "7"]) == 0
    assert "Wrote 7 episodes" in capsys.readouterr().out
    (found,) = load_recordings(tmp_path / "a.demo")
    assert (found.env, found.ended.sum()) == ("gearstick/Platform-v0", 7)
    for row in np.flatnonzero(found.decided):
        arm, value = agent.act(found.obs[0][row])
        assert (arm, value[0]) == (found.discrete[row, 0], pytest.approx(found.continuous[row, arm], rel=1e-4))


def test_the_agents_of_a_game_are_recorded_one_after_another(tmp_path):
    pytest.importorskip("pettingzoo")
    agent = gs.train("gearstick/Heist-v0", steps=64, progress=False, compile=False)
    episodes = gs.record(None, agent, tmp_path / "a.demo", episodes=2)
    (found,) = load_recordings(tmp_path / "a.demo")
    assert found.ended.sum() == episodes > 2
    for row in np.flatnonzero(found.decided)[:20]:
        action = found.codec.encode_actions([agent.act(found.obs[0][row])])
        assert_allclose(action.continuous[0] * (action.continuous[0] != 0), found.continuous[row], atol=1e-4)
        assert_array_equal(action.discrete[0], found.discrete[row])


class Shelves(gym.Env):
    """Its keys are not in sorted order, as Minari's are."""

    observation_space = gym.spaces.Dict([("z", gym.spaces.Box(0, 9, (1,))), ("a", gym.spaces.Box(0, 9, (1,)))])
    action_space = gym.spaces.Dict([("shelf", gym.spaces.Discrete(3)), ("drawer", gym.spaces.Discrete(2))])

    def reset(self, *, seed=None, options=None):
        return {"z": np.float32([7]), "a": np.float32([1])}, {}

    def step(self, action):
        return self.reset()[0], float(action == {"shelf": 2, "drawer": 0}), True, False, {}


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episode = {
        "observations": {"z": np.float32([[7], [7]]), "a": np.float32([[1], [1]])},
        "actions": {"shelf": np.array([2]), "drawer": np.array([0])},
        "rewards": [1.0],
        "terminations": [True],
        "truncations": [False],
    }
    with pytest.warns(UserWarning):  # It asks for an author.
        minari.create_dataset_from_buffers(
            "ours/shelves-v0",
            [EpisodeBuffer(**episode) for _ in range(10)],
            observation_space=Shelves.observation_space,
            action_space=Shelves.action_space,
        )
    return "ours/shelves-v0"


def test_a_minari_dataset_is_found_by_id_or_folder(dataset, tmp_path, capsys):
    for source in (dataset, tmp_path / dataset, tmp_path / dataset / "data"):
        assert main(["check", str(source), "--json"]) == 0
        found = json.loads(capsys.readouterr().out)
        assert (found["records"], found["episodes_ended"], found["reward_sum"]) == (20, 10, 10)
    with pytest.raises(gs.GearstickError, match="minari download ours/absent-v0"):
        load_recordings("ours/absent-v0")


def test_a_minari_datasets_keys_are_matched_by_name(dataset):
    from gearstick.envs import Codec

    (found,) = load_recordings(dataset, Codec.of(Shelves.observation_space, Shelves.action_space).spec)
    assert ([column[0, 0] for column in found.obs], found.discrete[0].tolist()) == ([7, 1], [2, 0])
    assert gs.clone(dataset, env=Shelves).evaluate(episodes=1).mean_return == 1


def test_without_minari_the_error_says_how_to_get_it(dataset, monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(gs.GearstickError, match=r"pip install \"minari"):
        load_recordings(dataset)
