"""The examples and the docs' code run, and the docs' links lead somewhere."""

import re
import runpy
import sys
from pathlib import Path

import pytest

import gearstick as gs

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
BLOCKS = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(BLOCK.findall(page.read_text(encoding="utf-8")), 1)
}
# tests/algorithms/test_example.py runs the one that registers an algorithm.
EXAMPLES = sorted(path for path in ROOT.glob("examples/*.py") if path.stem != "new_algorithm")


@pytest.fixture
def trained(monkeypatch, tmp_path):
    """Cuts every run short, and lists the agents that are trained."""
    train, agents = gs.train, []

    def briefly(env, *, steps, **options):
        agents.append(train(env, steps=min(steps, 400), **options))
        return agents[-1]

    monkeypatch.setattr(gs, "train", briefly, raising=False)
    monkeypatch.setattr(sys, "argv", ["example"])
    monkeypatch.chdir(tmp_path)
    return agents


@pytest.mark.parametrize("name", BLOCKS)
def test_the_code_of_a_page_runs(name, trained):
    Path("block.py").write_text(BLOCKS[name], encoding="utf-8")
    runpy.run_path("block.py", run_name="__main__")
    assert len(trained) == BLOCKS[name].count("gs.train(")


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_trains_and_reports(example, trained, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert trained and capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_links_of_a_page_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
