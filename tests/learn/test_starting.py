"""Runs that start from others: --resume, --force, --initialize-from, init_path and --inference."""

import json
import shutil
import signal
import sys

import pytest
import torch

from tests.learn.project import Project, contents, curriculum, wait_until

WEIGHTS = "policy.logits.weight"
NO_UPDATE = {"max_steps": 64}


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("finished"))
    project.configure(max_steps=1920, checkpoint_interval=960)
    assert project.learn() == 0
    return project.run


@pytest.fixture
def earlier(project, finished_run):
    """The last checkpoint of a run of 1,920 steps, which is in the project's results."""
    shutil.copytree(finished_run, project.run)
    return project.saved()


def test_a_used_folder_is_refused_and_so_is_a_start_from_nothing(project, earlier, capsys):
    before = contents(project.run)
    for flags, message in [
        ([], "already holds a run"),
        (["--load"], "already holds a run"),
        (["--resume", "--run-id", "absent"], "no run to resume"),
        (["--force", "--initialize-from", "absent"], "does not exist"),
        (["--force", "--env", "absent"], "no Unity player"),
        (["--force", "--torch-device", "abacus"], "Unknown device"),
    ]:
        assert project.learn(*flags) == 1
        assert message in capsys.readouterr().err
    assert contents(project.run) == before
    assert list(project.results.iterdir()) == [project.run]


def test_resume_goes_on_with_the_weights_the_optimiser_the_step_and_the_curves(project, earlier):
    project.configure(max_steps=2560)
    assert project.learn("--resume") == 0
    later = project.saved()
    assert later.steps == 2560
    # Two updates of 3 epochs with 4 batches each.
    decay = later.tensors["optimiser.decay"] / earlier.tensors["optimiser.decay"]
    assert decay.tolist() == pytest.approx([0.9**24, 0.999**24], rel=1e-4)
    returns = project.curve("Environment/Cumulative Reward")
    assert list(returns) == list(range(320, 2561, 320))
    assert returns[2240] > 0.8
    assert [entry["steps"] for entry in project.status()["Quiz"]["checkpoints"]] == [960, 1920, 2560]


def test_resuming_a_finished_run_says_so_and_restores_its_model(project, earlier, caplog):
    model = (project.run / "Quiz.onnx").read_bytes()
    (project.run / "Quiz.onnx").unlink()
    assert project.learn("--resume") == 0
    assert "Raise max_steps" in caplog.text
    assert (project.run / "Quiz.onnx").read_bytes() == model


def test_resume_falls_back_from_a_damaged_checkpoint(project, earlier, caplog):
    next(project.run.glob("Quiz/checkpoints/1920/*.safetensors")).write_bytes(b"cut short")
    project.configure(max_steps=1024)
    assert project.learn("--resume") == 0
    assert "Trying the one before" in caplog.text
    assert [entry["steps"] for entry in project.status()["Quiz"]["checkpoints"]] == [960, 1024]


def test_resume_with_other_networks_warns_and_keeps_the_old_weights(project, earlier, caplog):
    project.configure(max_steps=1984, keep_checkpoints=1, network_settings={"hidden_units": 8})
    assert project.learn("--resume") == 0
    assert "start fresh: policy" in caplog.text
    assert project.saved().steps == 1984
    assert project.saved(run=project.run / "Quiz/before-change-1920").tensors[WEIGHTS].equal(earlier.tensors[WEIGHTS])


def test_force_starts_again_and_spares_the_users_files(project, earlier):
    (project.run / "Quiz/notes.txt").write_text("mine")
    assert project.learn("--force") == 0
    assert project.saved().steps == 640
    assert len(list(project.run.glob("Quiz/events.*"))) == 1
    assert (project.run / "Quiz/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("run_id", ["next", "ppo"])
def test_initialize_from_takes_the_actor_and_starts_new_parts_and_the_step_afresh(run_id, project, earlier, caplog):
    project.configure(**NO_UPDATE, reward_signals={"curiosity": {}})
    assert project.learn("--initialize-from", "ppo", "--run-id", run_id, "--force") == 0
    later = project.saved(run=project.results / run_id)
    assert later.steps == 64
    assert later.tensors[WEIGHTS].equal(earlier.tensors[WEIGHTS])
    assert "signals.curiosity" in caplog.text


def test_init_path_may_name_a_numbered_checkpoint_as_for_ml_agents(project, earlier, capsys):
    project.configure(behaviors={"Quiz": {"init_path": "Quiz-961.pt"}}, **NO_UPDATE)
    assert project.learn("--initialize-from", "ppo", "--run-id", "next") == 1
    assert "no checkpoint at" in capsys.readouterr().err
    project.configure(behaviors={"Quiz": {"init_path": "Quiz-960.pt"}}, **NO_UPDATE)
    assert project.learn("--initialize-from", "ppo", "--run-id", "next") == 0
    halfway = project.saved(run=project.run / "Quiz/checkpoints/960")
    assert project.saved(run=project.results / "next").tensors[WEIGHTS].equal(halfway.tensors[WEIGHTS])


def test_initialize_from_a_run_of_other_behaviours_is_refused(project, earlier, capsys):
    assert project.learn("--initialize-from", "ppo", "--run-id", "next", game="--scene goal") == 1
    assert "has no checkpoint of 'Goal'" in capsys.readouterr().err


def test_inference_plays_past_max_steps_and_saves_nothing(project, earlier, capsys):
    before = contents(project.run)
    game = "--scene quiz --fault quit --fault-tick 60"
    assert project.learn("--resume", "--inference", "--deterministic", "--max-lifetime-restarts=0", game=game) == 1
    assert capsys.readouterr().out.count("Mean Reward: 1.000. Std of Reward: 0.000. Not Training.") == 2
    changed = {path.name for path, content in contents(project.run).items() if before.get(path) != content}
    assert {name.split(".")[0] for name in changed} == {"events", "Player-0", "Player-0-prev"}


def write_run_of_mlagents(folder):
    """A policy that always names the cue, at step 1,000 and in its second lesson."""
    policy = {
        "network_body._body_endoder.seq_layers.0.weight": 10 * torch.eye(16, 3),
        "network_body._body_endoder.seq_layers.0.bias": torch.zeros(16),
        "action_model._discrete_distribution.branches.0.weight": 10 * torch.eye(3, 16),
        "action_model._discrete_distribution.branches.0.bias": torch.zeros(3),
    }
    status = {"level": {"lesson_num": 1}, "metadata": {"mlagents_version": "1.1.0"}}
    others = ("configuration.yaml", "Quiz.onnx", "Quiz/Quiz-1000.onnx", "run_logs/Player-0.log", "run_logs/timers.json")
    for name, text in (dict.fromkeys(others, "theirs") | {"run_logs/training_status.json": json.dumps(status)}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    step = {"_GlobalSteps__global_step": torch.tensor([1000])}
    torch.save({"Policy": policy, "global_step": step}, folder / "Quiz/checkpoint.pt")


def test_a_run_of_mlagents_is_resumed_and_initialised_from_but_never_overwritten(project):
    write_run_of_mlagents(project.run)
    theirs = contents(project.run)
    parameters = {"level": curriculum([1, 2, 3], behavior="Quiz", threshold=9)}
    project.configure(parameters, max_steps=128)
    assert project.learn("--initialize-from", "ppo", "--run-id", "next") == 0
    assert project.saved(run=project.results / "next").steps == 128
    for max_steps in (1128, 1256):
        project.configure(parameters, max_steps=max_steps)
        assert project.learn("--resume") == 0
        assert project.saved().steps == max_steps
    reports = project.build.reports()
    assert [report["mean_return"]["Quiz"] for report in reports] == [1, 1, 1]
    assert sorted(report["parameters"]["level"] for report in reports) == [[1], [2], [2]]
    assert max(report["agent_steps"] for report in reports) < 200
    assert theirs.items() <= contents(project.run).items()
    assert (project.run / "gearstick/Quiz.onnx").exists()


def test_lessons_survive_kill_9_with_the_policy_that_reached_them(project):
    parameters = {"level": curriculum([1, 2], behavior="Quiz", threshold=0.7, min_lesson_length=50)}
    project.configure(parameters, max_steps=10**6)
    status = project.run / "run_logs/training_status.json"
    with project.running():
        wait_until(lambda: status.exists() and project.status()["level"]["lesson_num"] == 1)
    project.configure(parameters, max_steps=project.saved().steps + 192)
    assert project.learn("--resume") == 0
    (resumed,) = (report for report in project.build.reports() if report["ended"] == "closed")
    assert resumed["parameters"]["level"] == [2]
    assert resumed["mean_return"]["Quiz"] > 0.55


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send these to one process")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exports(number, project, capsys):
    project.configure(max_steps=10**6)
    with project.running() as trainer:
        assert "Step: 320." in trainer.stdout.readline()
        assert project.learn("--resume") == 1
        assert "Another trainer is writing" in capsys.readouterr().err
        trainer.send_signal(number)
        trainer.communicate(timeout=60)
    assert trainer.returncode == 128 + number
    assert project.status()["Quiz"]["final_checkpoint"]["steps"] == project.saved().steps >= 320
    assert (project.run / "Quiz.onnx").exists()
    assert [report["ended"] for report in project.build.reports()] == ["closed"]
