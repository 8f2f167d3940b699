import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import gearstick as gs
from gearstick.cli import main
from gearstick.core import StorageError
from gearstick.demos import is_recording, load_recordings
from gearstick.envs import Codec

ACTIONS = Dict([("throttle", Box(-1, 1, (2,))), ("gear", Discrete(3)), ("aim", Box(-1, 1, (1,)))])
SPEC = Codec.of(Dict(obs=Box(-np.inf, np.inf, (3,))), ACTIONS).spec
EPISODES = [
    [[[0, 0.5, True], [1, 0.5, False], [2, 0.5, False]], [[0.25, -0.5, 2.0, 0.75], [0, 0, 1, -1]]],
    [[[9, 9, 9]], []],
    [[[3, 0, 0], [4, 0, 0]], [[1, 1, 0, 0]]],
]


def written(path, episodes=EPISODES, encoding="utf-8", **style):
    path.write_text(json.dumps(episodes, **style), encoding=encoding)
    return path


@pytest.mark.parametrize("style", [{}, {"encoding": "utf-8-sig", "indent": "\t"}, {"encoding": "utf-16"}])
def test_a_flat_action_is_split_in_the_order_of_the_space(tmp_path, style):
    path = written(tmp_path / "expert.json", **style)
    (recording,) = load_recordings(path, SPEC)
    assert is_recording(str(path))
    assert recording.obs[0][:, 0].tolist() == [0, 1, 2, 3, 4] and recording.obs[0][0].tolist() == [0, 0.5, 1]
    assert recording.decided.tolist() == [True, True, False, True, False]
    assert recording.discrete[recording.decided].tolist() == [[2], [1], [0]]
    assert recording.continuous[recording.decided].tolist() == [[0.25, -0.5, 0.75], [0, 0, -1], [1, 1, 0]]


def test_a_folder_gives_its_recordings_and_no_other_json(tmp_path, capsys):
    for name in ("a.json", "b.JSON"):
        written(tmp_path / name)
    assert not is_recording(str(written(tmp_path / "settings.json", {"max_steps": 5})))
    assert len(load_recordings(tmp_path, SPEC)) == 2
    assert main(["check", str(tmp_path / "a.json"), "--json"]) == 0
    summary = {"records": 5, "episodes_ended": 2, "observation_size": 3, "action_size": 4, "files": 1}
    assert json.loads(capsys.readouterr().out) == summary


@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        ({"obs": []}, "not a recording from Godot"),
        ([], "no finished episode"),
        ([EPISODES[0], [[[0, 0, 0]], [[0, 0, 0, 0]]]], "episode 1: expected"),
        (
            [EPISODES[0], [[[0, 0, 0], [0, None, 0]], [[0, 0, 0, 0]]]],
            r"episode 1, step 1: the observation\[1\] is null",
        ),
        ([EPISODES[0], [[[0, 0, 0], [0, 0]], [[0, 0, 0, 0]]]], r"step 1: the observation has shape \(2,\)"),
        ([[[[0, 0, 0]] * 2, [[0, 0, 0, 1e99]]]], r"the action\[3\] is inf"),
        ([[[[0, 0]] * 2, [[0, 0, 0, 0]]]], r"observes \[2\], but the behaviour observes \[3\]"),
        ([[[[0, 0, 0]] * 2, [[0, 0, 0]]]], "actions of 3 numbers, but action.throttle, action.gear, action.aim take 4"),
        ([[[[0, 0, 0]] * 2, [[1, 0, 0.5, 0]]]], "action.gear is 0.5"),
        ([[[[0, 0, 0]] * 2, [[1, 0, -1, 0]]]], "action.gear is -1, but its choices run from 0 to 2"),
    ],
)
def test_a_recording_that_does_not_fit_is_refused(tmp_path, episodes, message):
    with pytest.raises(StorageError, match=message):
        load_recordings(written(tmp_path / "expert.json", episodes), SPEC)


def test_a_cut_or_huge_file_is_refused(tmp_path, monkeypatch):
    path = written(tmp_path / "expert.json")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(StorageError, match="is not JSON"):
        load_recordings(path, SPEC)
    monkeypatch.setattr("gearstick.demos.godot.MAX_JSON_BYTES", 50)
    with pytest.raises(StorageError, match="over the limit of 50"):
        load_recordings(path, SPEC)


def test_an_expert_is_cloned_for_its_game_and_imitated_in_training(mock, tmp_path):
    obs = [[cue, agent, 0] for agent in range(4) for cue in range(3)]
    path = written(tmp_path / "expert.json", [[[*obs, obs[0]], [[0.5, 0, cue, -0.5] for cue, *_ in obs]]] * 10)
    with pytest.raises(StorageError, match="does not say what its actions are"):
        gs.clone(path)
    clone = gs.clone(path, env=mock.game)
    assert [clone.act({"obs": [cue, 1, 0]})["gear"] for cue in range(3)] == [0, 1, 2]
    assert clone.act({"obs": [1, 1, 0]})["aim"] == pytest.approx([-0.5], abs=0.1)

    settings = {"behavioral_cloning": {"demo_path": str(path)}, "reward_signals": {"gail": {"demo_path": str(path)}}}
    seen = {}
    options = {"callback": lambda report: seen.update(report.metrics), "progress": False, "compile": False}
    gs.train(mock.game, steps=200, settings=settings, **options)
    assert any("cloning" in name for name in seen) and any("gail" in name for name in seen)
