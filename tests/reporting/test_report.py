"""What a report shows, for each kind of run, and what it refuses."""

import base64
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gearstick as gs
from gearstick.cli import main
from gearstick.reporting.levels import MOST_POINTS, spread
from gearstick.reporting.wording import amount, short_count
from gearstick.storage.manifest import Manifest
from tests.learn.project import Project
from tests.reporting.made import report, train_quiz, write_run

SAVED = Path(__file__).parents[1] / "saved_runs"
CARD = "div[@class='card']"


def test_seeds_are_averaged_over_those_that_got_that_far():
    seeds = spread([np.array([[100, 1], [200, 3], [300, 5]]), np.array([[100, 3], [250, 0]])])
    assert seeds.steps.tolist() == [100, 200, 250, 300]
    assert (seeds.low.tolist(), seeds.mean.tolist(), seeds.high.tolist()) == ([1, 1, 0, 5], [2, 2, 2, 5], [3, 3, 4, 5])


def test_numbers_are_written_for_people():
    assert [amount(x) for x in (0.012345, -1234.5, 99.96, -0.0, 2.5e-7)] == [
        "0.0123",
        "\N{MINUS SIGN}1,234",
        "100",
        "0",
        "2.5e-07",
    ]
    assert [short_count(x) for x in (0, 950, 12_500, 999_900, 2e6)] == ["0", "950", "12.5k", "1M", "2M"]


def test_runs_that_differ_only_in_seed_are_one_group_and_the_other_differences_are_listed(tmp_path):
    for name, seed, rate, score in (("a", 0, 0.1, 1), ("b", 1, 0.1, 3), ("c", 0, 0.2, 7), ("d", 0, 0.1, 9)):
        write_run(tmp_path / name, {"return": [score]}, seed=seed, hyperparameters={"learning_rate": rate, "beta": 0})
    page = report(tmp_path, tmp_path)
    assert page.texts(f"{CARD}/h3") == ["a, b", "c", "d"]  # d repeats a's seed, so something else must differ
    assert page.texts("dd") == ["2 1 to 3", "7", "9"]
    assert page.texts("tbody/tr", "Settings") == [
        "hyperparameters. learning_rate 0.1 0.2 0.1",
        "env Some-v0",
        "hyperparameters. beta 0",
    ]


def test_two_folders_of_seeds_stay_apart_without_runs_that_are_named_twice_or_have_only_begun(tmp_path):
    for folder, seed in (("after", 2), ("after", 10), ("before", 0), ("before", 1)):
        write_run(tmp_path / folder / f"seed-{seed}", {"return": [seed]}, seed=seed)
    begun = tmp_path / "before/seed-2"
    Manifest(begun, "train").write(begun / "settings.yaml", b"seed: 2")
    page = report([tmp_path, tmp_path / "after/seed-2"], tmp_path)
    assert page.texts(f"{CARD}/h3") == ["after", "before"]
    assert page.texts("tbody/tr/th", "Results") == ["after/seed-2", "after/seed-10", "before/seed-0", "before/seed-1"]


def test_a_run_is_reported_while_it_trains_once_it_has_stopped_and_after_a_resume(tmp_path):
    run, pages = tmp_path / "run", []

    def stop_halfway(progress):
        if progress.steps == 128:
            pages.append(report(run, tmp_path))
        return progress.steps < 128

    train_quiz(run, steps=256, callback=stop_halfway)
    pages.append(report(run, tmp_path))
    for page in pages:
        assert page.texts(f"{CARD}/p") == [
            "PPO · seed 0 · 128 steps",
            "At 128 of 256 steps: still going, or stopped early.",
        ]
    # The first read them from settings.yaml, and the second from a checkpoint.
    assert pages[0].texts("tr", "Settings") == pages[1].texts("tr", "Settings")
    train_quiz(run, steps=256, resume=True)
    assert report(run, tmp_path).texts(f"{CARD}/p") == ["PPO · seed 0 · 256 steps"]

    for checkpoint in run.glob("checkpoints/*/checkpoint.json"):
        checkpoint.write_text("{")
    with (run / "metrics.csv").open("a") as table:
        table.write("agent,999,0.")  # as a crash leaves it
    assert report(run, tmp_path).texts(f"{CARD}/p") == ["PPO · seed 0 · 256 steps"]


def test_runs_of_learn_are_grouped_by_unitys_seed(tmp_path):
    project = Project(tmp_path)
    project.configure({"size": {"sampler_type": "uniform", "sampler_parameters": {"min_value": 1, "max_value": 2}}})
    for seed in (1, 2):
        assert project.learn("--run-id", f"try{seed}", "--seed", seed, "--no-compile") == 0
    page = report(project.results, tmp_path)
    assert page.texts(f"{CARD}/h3") == ["try1, try2"]
    assert page.texts(f"{CARD}/p") == ["PPO · 2 seeds · 640 steps"]
    assert page.texts("figcaption", "Choices")[0] == "discrete.0"
    assert any(row.endswith("sampler_parameters. max_value 2.0") for row in page.texts("tr", "Settings"))

    # As when mlagents-learn began the run.
    shutil.copytree(project.results / "try1", tmp_path / "theirs/gearstick")
    (tmp_path / "theirs/configuration.yaml").write_text("env_settings: {seed: 7}")
    page = report(tmp_path / "theirs", tmp_path)
    assert page.texts(f"{CARD}/h3") + page.texts(f"{CARD}/p") == ["theirs", "PPO · seed 1 · 640 steps"]


@pytest.mark.parametrize("folder", ["format-1", "format-2"])
def test_stored_runs_with_no_table_are_reported_from_their_checkpoints(folder, tmp_path):
    page = report(SAVED / folder, tmp_path)
    assert set(page.texts(f"{CARD}/h3")) == {run.name for run in (SAVED / folder).glob("*/")}
    assert "Behaviour Duel" in page.texts("h2") and "PPO · seed 0 · 192 steps" in page.texts(f"{CARD}/p")
    assert "Return in training" in page.texts("dt")


def test_each_behaviour_has_its_own_part_of_the_page_and_is_named_in_its_warnings(tmp_path):
    rows = [f"{name},{steps},{kl}" for steps in range(1, 9) for name, kl in (("cat", 0.01), ("'=mouse", 5))]
    (tmp_path / "metrics.csv").write_text("\n".join(["behavior,steps,approx_kl", *rows]))
    (warning,) = gs.report(tmp_path, tmp_path / "report.html")
    assert warning.startswith(f"=mouse in {tmp_path.name}: too large a KL.")
    page = report(tmp_path, tmp_path)
    assert page.texts("nav/a") == ["cat", "=mouse 1 warning"]
    targets = [page.texts(f"h2[@id='{link.get('href')[1:]}']") for link in page.root.iter("a")]
    assert targets == [["Behaviour cat"], ["Behaviour =mouse"]]


def test_a_long_run_is_thinned_and_a_wide_one_says_what_it_leaves_out(tmp_path):
    page = report(write_run(tmp_path / "long", {"return": np.arange(20_000)}), tmp_path)
    (line,) = page.root.findall(".//path[@class='line']")
    assert len(line.get("d").split()) == 2 * MOST_POINTS and page.texts("dd") == ["19,000"]
    page = report(write_run(tmp_path / "wide", {f"env/{n}": [n] for n in range(50)}), tmp_path)
    assert page.texts("p", "From the environment")[-1].startswith("2 more are left out")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[0], [5, 5], ["nan", "inf", 1], [1e308, -1e308, 2], [1e-320, 0], [1e6, 1e6 + 2]])
def test_any_column_gets_an_axis_with_distinct_labels(values, tmp_path):
    page = report(write_run(tmp_path, {"env/x": values}), tmp_path)
    labels = page.texts("span[@class='y']")
    assert len(set(labels)) == len(labels) >= 2
    assert not any("nan" in path.get("d") for path in page.root.iter("path"))


def test_a_table_that_a_spreadsheet_sorted_and_saved_gives_the_same_page(tmp_path):
    run = write_run(tmp_path / "run", {"return": [0.5, 1.25, 2.5], "choice/a/0": [0.5, 0.25, 1]})
    gs.report(run, tmp_path / "before.html")
    header, *rows = (run / "metrics.csv").read_text().replace(",", ";").replace(".", ",").splitlines()
    (run / "metrics.csv").write_text("\r\n".join([header, *reversed(rows)]), encoding="utf-8-sig", newline="")
    gs.report(run, tmp_path / "after.html")
    assert (tmp_path / "after.html").read_bytes() == (tmp_path / "before.html").read_bytes()


def test_cells_that_a_spreadsheet_has_formatted_are_not_left_out_in_silence(tmp_path):
    (tmp_path / "metrics.csv").write_text('behavior,steps,return\nagent,500,(0.5)\nagent,900,2\nagent,"1,300",3\n')
    (warning,) = gs.report(tmp_path, tmp_path / "report.html")
    assert warning.endswith("2 cells of metrics.csv could not be read, such as '(0.5)' under return.")


def test_the_gifs_of_a_run_are_in_the_page_as_far_as_there_is_room(tmp_path, monkeypatch):
    run = write_run(tmp_path / "run", {"return": [1]})
    for name in ("a", "c"):
        Image.new("P", (4, 4)).save(run / f"{name}.gif")
    gif = (run / "a.gif").read_bytes()
    (run / "b.gif").write_text("<")
    monkeypatch.setattr("gearstick.reporting.page.videos.MOST_VIDEO_BYTES", len(gif) + 1)
    page = report(run, tmp_path)
    assert [base64.b64decode(image.get("src").partition(",")[2]) for image in page.root.iter("img")] == [gif]
    assert page.texts("p", "Video")[0].endswith(": run/c.gif.")


@pytest.mark.skipif(sys.platform == "win32", reason="making a link needs a privilege")
def test_a_gif_that_is_a_link_to_another_file_stays_off_the_page(tmp_path):
    Image.new("P", (4, 4)).save(tmp_path / "private.gif")
    (write_run(tmp_path / "run", {"return": [1]}) / "play.gif").symlink_to(tmp_path / "private.gif")
    assert not list(report(tmp_path / "run", tmp_path).root.iter("img"))


def test_nothing_that_a_run_names_is_imported(tmp_path, monkeypatch):
    (tmp_path / "theirs.py").write_text("open('ran', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    names = {"env": "theirs:Env", "eval_env": "theirs.py:Env", "network_settings": {"encoder": "theirs:Net"}}
    assert report(write_run(tmp_path, {"return": [1]}, **names), tmp_path).texts("h1") == ["Training on Env"]
    assert not (tmp_path / "ran").exists()


def test_a_report_replaces_a_report_and_no_other_file(tmp_path, capsys):
    command = ["report", str(write_run(tmp_path, {"return": [1]}))]
    assert (main(command), main(command)) == (0, 0)
    mine = "<!DOCTYPE html>\n<p>My notes on a page that says: Made by gearstick"
    (tmp_path / "report.html").write_text(mine)
    assert main(command) == 1 and "not a .html file that gearstick wrote" in capsys.readouterr().err
    assert (tmp_path / "report.html").read_text() == mine


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "nowhere does not exist"),
        ("run empty", "empty has nothing in checkpoints/ and no row in metrics.csv"),
        ("run --out run/metrics.csv", "End it in .html"),
        ("run --choices a", "has no `=`"),
        ("run --choices b=x,y", "--choices names 'b', which is no discrete part of the action. The runs have a."),
        ("run --choices a=x", "a has 2 choices, but --choices names 1"),
    ],
)
def test_a_mistake_gets_a_message_and_no_page(arguments, message, tmp_path, monkeypatch, capsys):
    write_run(tmp_path / "run", {"choice/a/0": [1], "choice/a/1": [0]})
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    assert main(["report", *arguments.split()]) == 1
    assert message in capsys.readouterr().err and not list(tmp_path.rglob("*.html"))


@pytest.mark.parametrize(
    ("limit", "message"), [("runs.MOST_TABLE_BYTES", "metrics.csv is over"), ("page.document.MOST_RUNS", "That is 2")]
)
def test_too_much_is_refused(limit, message, tmp_path, monkeypatch):
    runs = [write_run(tmp_path / name, {"return": [1]}) for name in "ab"]
    monkeypatch.setattr(f"gearstick.reporting.{limit}", 1)
    with pytest.raises(gs.GearstickError, match=message):
        report(runs, tmp_path)
