"""`gearstick learn`, end to end over a real socket."""

import io
import re
import signal
import sys
from contextlib import redirect_stdout

import numpy as np
import onnxruntime
import pytest
import yaml

import gearstick as gs
from gearstick.cli import main
from gearstick.unity.players import UnityPlayers
from tests.learn.project import Project, curriculum


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A hybrid behaviour and a late one that finishes first, on two players."""
    project = Project(tmp_path_factory.mktemp("trained"))
    parameters = {
        "mass": {"sampler_type": "uniform", "sampler_parameters": {"min_value": 1, "max_value": 2}},
        "height": curriculum([1, 2], behavior="Hybrid", measure="progress", threshold=0.7, require_reset=True),
        "wind": {"sampler_type": "gaussian", "sampler_parameters": {"mean": 0, "st_dev": 3}},
    }
    behaviors = {"Hybrid": {"max_steps": 10_000, "checkpoint_interval": 2000, "keep_checkpoints": 2}}
    project.configure(parameters, behaviors, max_steps=3000, summary_freq=1000)
    with redirect_stdout(io.StringIO()) as console:
        assert project.learn("--num-envs=2", "--time-s=5", "--no-graphics-monitor", game="--scene late") == 0
    project.console = console.getvalue().splitlines()
    return project


def test_both_behaviours_learn_their_games(trained):
    for report in trained.build.reports():
        assert report["mean_return"]["Hybrid"] > 0.85  # random: 0.5
        assert report["mean_return"]["Late"] > 0.85  # random: 0.33
        assert report["ended"] == "closed"


def test_players_get_the_flags_the_seeds_and_each_lesson(trained):
    first, second = trained.build.reports()
    assert (first["seed"], second["seed"]) == (1, 2)
    assert ("-nographics" in first["arguments"], "-nographics" in second["arguments"]) == (False, True)
    for report in (first, second):
        assert (report["engine"]["time_scale"], report["engine"]["resolution"]) == (5, [84, 84])
        assert (report["parameters"]["height"], report["resets"]) == ([1, 2], 1)
        # One seed for each lesson in the file, counted from the run's.
        assert report["parameters"]["mass"] == [{"uniform": [1, 2], "seed": 1}] * 2
        assert report["parameters"]["wind"] == [{"gaussian": [0, 3], "seed": 4}] * 2


def test_the_results_are_laid_out_as_by_ml_agents(trained):
    assert {path.name for path in trained.run.glob("[!.]*")} == {
        *("configuration.yaml", "run_logs", "Hybrid", "Hybrid.onnx", "Late", "Late.onnx", "best", "curve.png")
    }
    logs = {path.name for path in (trained.run / "run_logs").iterdir()}
    assert logs == {"training_status.json", "timers.json", "Player-0.log", "Player-1.log"}
    status = trained.status()
    steps = [entry["steps"] for entry in status["Hybrid"]["checkpoints"]]
    assert [step // 1000 for step in steps] == [8, 10]
    assert {path.name for path in trained.run.glob("Hybrid/*.onnx")} == {f"Hybrid-{step}.onnx" for step in steps}
    assert {path.name for path in trained.run.glob("Hybrid/checkpoints/*")} == set(map(str, steps))
    assert status["Hybrid"]["final_checkpoint"]["file_path"] == str(trained.run / "Hybrid.onnx")
    assert (status["height"], status["metadata"]["stats_format_version"]) == ({"lesson_num": 1}, "0.3.0")


def test_the_configuration_lists_every_behaviour_and_serves_as_a_config(trained, capsys):
    written = yaml.safe_load((trained.run / "configuration.yaml").read_text())
    assert (written["behaviors"]["Late"]["max_steps"], written["engine_settings"]["time_scale"]) == (3000, 5)
    assert main(["check", str(trained.run / "configuration.yaml")]) == 0
    printed = capsys.readouterr()
    assert (yaml.safe_load(printed.out), printed.err) == (written, "")


def test_the_console_has_one_line_for_each_summary(trained):
    number = r"-?\d+\.\d{3}"
    line = rf"\[INFO\] (\w+)\. Step: (\d+)\. Time Elapsed: {number} s\. Mean Reward: {number}\. "
    line += rf"Std of Reward: {number}\. (Training|Not Training)\."
    found = [re.fullmatch(line, each).groups() for each in trained.console]
    assert [(int(step), state) for name, step, state in found if name == "Hybrid"] == [
        (step, "Training") for step in range(1000, 10_001, 1000)
    ]
    assert ("Late", "4000", "Not Training") in found


def test_tensorboard_has_the_tags_of_ml_agents_with_their_meanings(trained):
    tags = trained.events("Hybrid").Tags()
    assert set(tags["scalars"]) >= {
        *("Policy/Entropy", "Policy/Extrinsic Value Estimate", "Losses/Value Loss", "Policy/Beta", "Hybrid/Return")
    }
    assert tags["histograms"] == ["Environment/Cumulative Reward_hist"]
    assert tags["tensors"] == ["Hyperparameters/text_summary"]

    def curve(tag):
        return np.array(list(trained.curve(tag, "Hybrid").values()))

    assert list(trained.curve("Environment/Cumulative Reward", "Hybrid")) == list(range(1000, 10_001, 1000))
    assert curve("Environment/Episode Length") == pytest.approx(3)  # of four steps
    assert curve("Policy/Extrinsic Reward") == pytest.approx(curve("Environment/Cumulative Reward"))
    assert (curve("Losses/Policy Loss") >= 0).all()
    assert curve("Environment/Lesson Number/height")[[5, 7]].tolist() == [0, 1]
    remaining = 1 - np.arange(0.05, 1, 0.1)
    assert curve("Policy/Learning Rate") == pytest.approx(0.01 * remaining, abs=3e-4)
    assert curve("Policy/Epsilon") == pytest.approx(0.1 + 0.1 * remaining, abs=3e-3)


def test_the_final_model_plays_and_the_other_commands_take_the_folder(trained, tmp_path):
    assert main(["export", str(trained.run), str(tmp_path / "late.onnx"), "--name", "Late"]) == 0
    for model in (trained.run / "Late.onnx", tmp_path / "late.onnx"):
        inputs = {"obs_0": np.eye(3, dtype=np.float32), "action_masks": np.ones((3, 3), np.float32)}
        (choices,) = onnxruntime.InferenceSession(model).run(["deterministic_discrete_actions"], inputs)
        assert choices.ravel().tolist() == [0, 1, 2]
    assert 13_000 <= gs.load(trained.run).trained_steps < 13_100
    assert main(["plot", str(trained.run), "--out", str(tmp_path / "curve.png")]) == 0


def test_one_seed_gives_one_result(project):
    for run_id, seed in (("a", 5), ("b", 5), ("c", 6)):
        assert project.learn("--run-id", run_id, "--seed", seed) == 0
    a, b, c = (project.saved(run=project.results / name).tensors["policy.logits.weight"] for name in "abc")
    assert a.equal(b)
    assert not a.equal(c)


def test_a_team_reward_alone_advances_a_curriculum(project, capsys):
    criteria = {"behavior": "Group", "threshold": 0.6, "min_lesson_length": 100}
    project.configure({"level": curriculum([1, 2], **criteria)}, trainer_type="poca", max_steps=4000, summary_freq=500)
    assert project.learn(game="--scene group") == 0
    lessons, returns = (
        project.curve(tag, "Group")
        for tag in ("Environment/Lesson Number/level", "Environment/Group Cumulative Reward")
    )
    assert (lessons[500], lessons[4000]) == (0, 1)
    assert returns[500] < 0.6 < returns[4000]
    assert {"Losses/Baseline Loss", "Policy/Extrinsic Baseline Estimate"} <= {
        *project.events("Group").Tags()["scalars"]
    }
    assert re.search(r"Mean Reward: 0\.000\. Mean Group Reward: 0\.\d{3}\. Training\.$", capsys.readouterr().out)


def test_self_play_shows_its_rating_which_can_end_a_lesson(project, capsys):
    parameters = {"level": curriculum([1, 2], behavior="Duel", measure="elo", threshold=1220)}
    self_play = {"save_steps": 10_000, "swap_steps": 100, "play_against_latest_model_ratio": 0}
    project.configure(parameters, self_play=self_play, max_steps=2560)
    assert project.learn(game="--scene duel") == 0
    assert re.search(r"Training\. ELO: 1\d{3}\.\d{3}\.$", capsys.readouterr().out)
    ratings, lessons = (project.curve(tag, "Duel") for tag in ("Self-play/ELO", "Environment/Lesson Number/level"))
    assert (lessons[320], lessons[2560]) == (0, 1)
    assert project.status()["Duel"]["elo"] == pytest.approx(ratings[2560], abs=1e-3)


def test_sac_has_its_own_tags_and_resumes_with_its_replay(project, caplog):
    hyperparameters = {"buffer_size": 1000, "steps_per_update": 16, "save_replay_buffer": True}
    project.configure(trainer_type="sac", hyperparameters=hyperparameters)
    assert project.learn(game="--scene hybrid") == 0
    assert set(project.events("Hybrid").Tags()["scalars"]) >= {
        *("Losses/Q1 Loss", "Losses/Q2 Loss", "Losses/Policy Loss", "Losses/Value Loss", "Policy/Extrinsic Value"),
        *("Policy/Continuous Entropy Coeff", "Policy/Discrete Entropy Coeff", "Policy/Entropy", "Policy/Learning Rate"),
    }
    project.configure(trainer_type="sac", hyperparameters=hyperparameters, max_steps=704)
    assert project.learn("--resume", game="--scene hybrid") == 0
    assert "goes on with 640 replayed steps" in caplog.text


def test_threaded_learns_and_follows_its_lessons(project):
    parameters = {"level": curriculum([1, 2], behavior="Quiz", threshold=0.6, min_lesson_length=50)}
    project.configure(parameters, threaded=True, max_steps=3200)
    assert project.learn() == 0
    (report,) = project.build.reports()
    assert report["mean_return"]["Quiz"] > 0.85
    assert report["parameters"]["level"] == [1, 2]
    assert "policy_lag" in project.events().Tags()["scalars"]


def test_settings_that_do_not_suit_the_game_get_one_warning_each(project, caplog):
    project.configure(network_settings={"memory": {"sequence_length": 64, "memory_size": 4}}, max_steps=512)
    assert project.learn("--no-compile", game="--scene group") == 0
    assert caplog.text.count("Only poca shares out credit") == 1
    assert caplog.text.count("raise buffer_size to 1024") == 1


def test_an_old_package_gets_its_form_of_the_model_also_from_export(project, tmp_path):
    project.configure(max_steps=64)
    assert project.learn("--run-id", "old", game="--scene entities --package-version 2.0.1") == 0
    assert project.learn("--run-id", "new", game="--scene entities") == 0
    gs.load(project.results / "old").export(tmp_path / "again.onnx")
    old, new = ((project.results / run / "Entities.onnx").read_bytes() for run in ("old", "new"))
    assert (tmp_path / "again.onnx").read_bytes() == old != new


@pytest.mark.parametrize("name", ["../../x", "/x", ".."])
def test_a_behaviours_name_stays_a_name(name, project):
    project.configure(max_steps=64)
    before = set(project.folder.iterdir())
    assert project.learn(game=f"--scene quiz --name {name}") == 0
    assert set(project.folder.iterdir()) == {*before, project.results}
    assert list(project.results.iterdir()) == [project.run]
    assert len(list(project.run.glob("*.onnx"))) == 1
    assert project.saved(name).steps == 64


def test_an_unlisted_behaviour_is_named_and_the_run_can_be_started_again(project, capsys):
    project.config.write_text("behaviors: {quiz: {max_steps: 64}}")
    assert project.learn() == 1
    assert "Unity has the behaviour 'Quiz', but the config lists 'quiz'" in capsys.readouterr().err
    project.config.write_text("behaviors: {Quiz: {max_steps: 64}}")
    assert project.learn() == 0


def test_a_nan_is_named_and_the_model_is_saved_first(project, capsys):
    assert project.learn(game="--scene hybrid --fault nan-observation --fault-tick 20") == 1
    assert re.search(r"error: Behaviour 'Hybrid'.*'target'.*agent 15 sent NaN", capsys.readouterr().err)
    assert project.saved("Hybrid").steps > 256
    assert (project.run / "Hybrid.onnx").exists()


def test_escape_codes_in_a_name_do_not_reach_the_terminal(project, capsys):
    project.configure(max_steps=320)
    assert project.learn(game="--scene quiz --name a\x1bcb") == 0
    printed = capsys.readouterr()
    assert "\x1b" not in printed.out + printed.err and "a\\x1bcb. Step: 320" in printed.out


def test_a_name_that_the_outputs_encoding_lacks_does_not_end_the_run(project):
    project.configure(max_steps=320)
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "cp1252")) as console:
        assert project.learn(game="--scene quiz --name 球") == 0
    assert b"\\u7403. Step: 320" in console.buffer.getvalue()


def test_the_cpu_is_used_unless_another_device_is_asked_for(project, monkeypatch, capsys):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    project.configure(max_steps=64)
    assert project.learn() == 0
    assert "on cpu" in capsys.readouterr().err


def test_a_signal_saves_although_joining_a_cluster_sets_its_own_handler(project, monkeypatch):
    class Joining(UnityPlayers):
        def __init__(self, address, options):
            signal.signal(signal.SIGTERM, lambda *_: sys.exit("killed"))
            super().__init__(options)
            self.ticks = 0

        def receive(self):
            self.ticks += 1
            if self.ticks == 9:
                signal.raise_signal(signal.SIGTERM)
            return super().receive()

    monkeypatch.setattr("gearstick.mlagents.learn.ClusterPlayers", Joining)
    usual = signal.getsignal(signal.SIGTERM)
    try:
        assert project.learn("--ray", "here") == 128 + signal.SIGTERM
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert project.saved().steps > 0
