"""Only files that a run wrote are ever replaced or deleted, and trained work only under force."""

import json
import shutil
import sys
from pathlib import Path

import gymnasium
import pytest

import gearstick as gs
from gearstick.cli import main
from tests.learn.project import Project
from tests.learn.test_starting import write_run_of_mlagents
from tests.released.test_folders import learn
from tests.storage.runs import contents, put, train

DEMO = Path(__file__).parents[1] / "saved_runs/format-1/platform.demo"
THEIRS = [
    "checkpoints/64/state.pt",
    "checkpoints/128/notes.txt",
    "checkpoints/384/state.pt",
    "best/notes.txt",
    "model-shipped.onnx",
    "settings-prod.yaml",
    "replay-old.safetensors",
    "events.out.tfevents.1700000000.laptop.12.0",
]


@pytest.mark.parametrize("flag", ["resume", "force"])
def test_other_files_outlive_a_resume_and_a_new_run(any_run, flag):
    for name in THEIRS:
        put(any_run / name)
    put(any_run / "model-copy.onnx", model := (any_run / "model.onnx").read_bytes())
    train(any_run, 384, settings={"keep_checkpoints": 1}, **{flag: True})
    assert [(any_run / name).read_bytes() for name in THEIRS] == [b"mine"] * len(THEIRS)
    assert (any_run / "model-copy.onnx").read_bytes() == model != (any_run / "model.onnx").read_bytes()
    assert [path.parent.name for path in any_run.glob("checkpoints/*/checkpoint.json")] == ["384"]
    assert len(list(any_run.glob("events.*"))) == (3 if flag == "resume" else 2)
    assert not list(any_run.glob("*kept*"))


@pytest.mark.parametrize("flags", [{}, {"resume": True}, {"force": True}])
@pytest.mark.parametrize(
    "name",
    [
        "model.onnx",
        "settings.yaml",
        "metrics.csv",
        "curve.png",
        "best/checkpoint.json",
        "checkpoints/9/checkpoint.json",
    ],
)
def test_someone_elses_file_under_one_of_our_names_is_refused_before_training(tmp_path, name, flags):
    put(tmp_path / name)
    with pytest.raises(gs.GearstickError, match="a file that it did not write"):
        train(tmp_path, **flags)
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_another_programs_lock_is_not_emptied(tmp_path):
    put(tmp_path / ".lock")
    with pytest.raises(gs.GearstickError, match="another program's lock"):
        train(tmp_path)
    assert (tmp_path / ".lock").read_bytes() == b"mine"


@pytest.mark.parametrize("flag", ["resume", "force"])
def test_our_files_are_kept_once_someone_has_changed_them(run, flag, caplog):
    edited = (run / "settings.yaml").read_bytes().replace(b"lambd: 0.9", b"lambd: 0.5")
    put(run / "settings.yaml", edited)
    put(run / "model.onnx", b"quantised")
    train(run, 320, **{flag: True})
    assert (run / "settings-kept.yaml").read_bytes() == edited != (run / "settings.yaml").read_bytes()
    assert (run / "model-kept.onnx").read_bytes() == b"quantised"
    assert "It is kept as settings-kept.yaml" in caplog.text


def test_a_resume_with_no_checkpoint_left_names_best_and_changes_nothing(any_run):
    shutil.rmtree(any_run / "checkpoints")
    before = contents(any_run)
    with pytest.raises(gs.GearstickError, match=r"no checkpoint to resume.*best"):
        train(any_run, resume=True)
    assert contents(any_run) == before


def test_a_run_that_is_killed_before_its_first_checkpoint_can_be_resumed(tmp_path):
    def copy_it(report):
        shutil.copytree(tmp_path / "run", tmp_path / "killed", dirs_exist_ok=True)

    train(tmp_path / "run", 512, settings={"checkpoint_interval": 1000}, callback=copy_it)
    assert (tmp_path / "run/best").exists() and not (tmp_path / "killed/checkpoints").exists()
    assert train(tmp_path / "killed", 64, resume=True).trained_steps == 64


@pytest.mark.parametrize("part", ["best", "checkpoints", "checkpoints/256", "checkpoints/999"])
def test_nothing_is_written_into_a_part_of_a_run(any_run, part):
    agent, before = gs.load(any_run), contents(any_run)
    for write in (agent.save, lambda out: train(out, force=True), lambda out: gs.clone(DEMO, out=out, force=True)):
        with pytest.raises(gs.GearstickError, match="is part of the run"):
            write(any_run / part)
    assert contents(any_run) == before


def test_a_saved_agent_and_a_run_never_hide_each_other(run, tmp_path):
    agent = gs.load(run)
    agent.save(tmp_path / "saved")
    with pytest.raises(gs.GearstickError, match="holds a saved agent"):
        train(tmp_path / "saved")
    train(tmp_path / "saved", 64, force=True)
    assert gs.load(tmp_path / "saved").trained_steps == 64
    agent.save(tmp_path / "mine/checkpoints/1000")
    with pytest.raises(gs.GearstickError, match="a file that it did not write"):
        train(tmp_path / "mine", force=True)


def test_save_replaces_only_a_saved_agent(run, tmp_path):
    agent = gs.load(run)
    for folder in ("best", "checkpoints/5") * 2:
        agent.save(tmp_path / "mine" / folder)
    put(tmp_path / "other/checkpoint.json", b"{}")
    shutil.copytree(run / "checkpoints/256", tmp_path / "backup")
    for folder in ("other", "backup"):
        with pytest.raises(gs.GearstickError, match=r"not written by agent\.save"):
            agent.save(tmp_path / folder)


def test_a_run_inside_another_outlives_force(run):
    train(run / "inner", 64)
    inner = contents(run / "inner")
    train(run, 64, force=True)
    assert contents(run / "inner") == inner


@pytest.mark.skipif(sys.platform == "win32", reason="makes symbolic links")
def test_a_manifest_that_someone_sent_cannot_claim_files_elsewhere(run, tmp_path):
    other = shutil.copytree(run, tmp_path / "other")
    (run / "link").symlink_to(other)
    (run / ".model.onnx.partial").symlink_to(other / "model.onnx")
    manifest = json.loads((run / ".manifest.json").read_text())
    manifest["files"] += ["../other/model.onnx", "link/curve.png", str(other / "metrics.csv")]
    (run / ".manifest.json").write_text(json.dumps(manifest))
    before = contents(other)
    train(run, 64, force=True)
    assert contents(other) == before


@pytest.mark.parametrize("flags", [{}, {"force": True}, {"resume": True}])
def test_of_two_trainers_that_start_together_the_second_is_refused(run, tmp_path, flags):
    def slow_to_open():
        shutil.copytree(run, tmp_path / "shared", dirs_exist_ok=True)
        return gymnasium.make("gearstick/Platform-v0")

    with pytest.raises(gs.GearstickError, match="Another trainer"):
        train(tmp_path / "shared", env=slow_to_open, **flags)
    assert list(contents(tmp_path / "shared").values()) == list(contents(run).values())


def test_a_clone_is_refused_if_a_run_has_appeared_meanwhile(run, tmp_path):
    def slow_to_open():
        shutil.copytree(run, tmp_path / "shared")
        return gymnasium.make("gearstick/Platform-v0")

    with pytest.raises(gs.GearstickError, match="Another trainer"):
        gs.clone(DEMO, env=slow_to_open, out=tmp_path / "shared")
    assert gs.load(tmp_path / "shared").trained_steps == 256


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("export RUN FILE", "agent.onnx"),
        ("eval RUN --episodes 1 --video FILE", "play.gif"),
        ("record RUN FILE --episodes 1 --force", "play.demo"),
        *[("plot RUN --out FILE", f"curve.{kind}") for kind in ("png", "svg", "pdf", "jpg")],
    ],
)
def test_a_command_replaces_its_own_file_and_no_other(run, tmp_path, command, name):
    arguments = [{"RUN": str(run), "FILE": str(tmp_path / name)}.get(word, word) for word in command.split()]
    assert (main(arguments), main(arguments)) == (0, 0)
    put(tmp_path / name, b"import gearstick")
    assert main(arguments) == 1
    assert (tmp_path / name).read_bytes() == b"import gearstick"


def test_the_curve_and_the_model_of_any_run_can_be_made_again(any_run):
    assert main(["plot", str(any_run)]) == main(["export", str(any_run), str(any_run / "model.onnx")]) == 0


@pytest.mark.parametrize("flag", ["--resume", "--force"])
def test_learn_spares_other_files_and_other_runs_in_its_folder(released_results, run, tmp_path, flag):
    results = released_results
    theirs = [put(results / "Quiz" / name) for name in THEIRS]
    inner = contents(shutil.copytree(run, results / "inner", ignore=shutil.ignore_patterns(".*")))
    project = Project(tmp_path)
    assert learn(project, flag, max_steps=192 if flag == "--force" else 384) == 0
    assert [path.read_bytes() for path in theirs] == [b"mine"] * len(theirs)
    assert contents(results / "inner") == inner
    assert project.saved().steps == (192 if flag == "--force" else 384)
    assert not list(results.rglob("*kept*"))


def test_a_released_run_of_learn_resumes_although_its_status_is_damaged(released_results, tmp_path):
    put(released_results / "run_logs/training_status.json", b"{")
    project = Project(tmp_path)
    assert learn(project, "--resume", max_steps=320) == 0
    assert project.status()["Quiz"]["final_checkpoint"]["steps"] == 320


def test_learn_and_train_do_not_take_each_others_folders(released_results, run, tmp_path, capsys):
    before = contents(released_results)
    with pytest.raises(gs.GearstickError, match="is part of the run"):
        train(released_results / "Quiz", force=True)
    with pytest.raises(gs.GearstickError, match="gearstick learn"):
        train(released_results, resume=True)
    with pytest.raises(gs.GearstickError, match="is a run folder"):
        gs.load(run).save(released_results)
    assert contents(released_results) == before

    project, inner = Project(tmp_path), contents(shutil.copytree(run, tmp_path / "results/next/Quiz"))
    assert project.learn("--run-id", "next", "--force") == project.learn("--run-id", "next/Quiz", "--resume") == 1
    errors = capsys.readouterr().err
    assert "holds another run" in errors and "gearstick train" in errors
    assert contents(tmp_path / "results/next/Quiz") == inner


def test_learn_does_not_resume_over_a_model_whose_checkpoints_are_gone(released_results, tmp_path, capsys):
    shutil.rmtree(released_results / "Quiz/checkpoints")
    model = (released_results / "Quiz.onnx").read_bytes()
    assert learn(Project(tmp_path), "--resume") == 1
    assert "no checkpoint to resume" in capsys.readouterr().err
    assert (released_results / "Quiz.onnx").read_bytes() == model


def test_force_writes_beside_a_run_of_mlagents(tmp_path):
    project = Project(tmp_path)
    write_run_of_mlagents(project.run)
    theirs = contents(project.run)
    assert project.learn() == 1
    assert project.learn("--force") == 0
    assert theirs.items() <= contents(project.run).items()
    assert project.saved().steps == 640 and (project.run / "gearstick/Quiz.onnx").exists()
