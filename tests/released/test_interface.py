"""A program written against a release keeps working."""

import importlib
import json
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml

import gearstick as gs
from gearstick.algorithms import ALGORITHMS
from gearstick.settings import TRAINERS
from tests.algorithms.known_answers import Masked
from tests.released import interface

HERE = Path(__file__).parent
# Their default is None, so that settings or a resumed run can speak. The test of their meaning is below.
NONE_MEANS_THE_SAME = {("gearstick.train", "algorithm"), ("gearstick.train", "seed"), ("gearstick.clone", "seed")}


@pytest.fixture(params=sorted(HERE.glob("interface-*.json")), ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def test_every_public_name_is_still_there(released):
    assert released["names"].keys() <= interface.names().keys()


def test_every_call_still_means_the_same(released):
    names = interface.names()
    for name, before in released["names"].items():
        if before is None:
            continue
        now = {parameter: (place, kind, default) for place, (parameter, kind, default) in enumerate(names[name])}
        for place, (parameter, kind, default) in enumerate(before):
            new_place, new_kind, new_default = now.pop(parameter)
            assert kind == "KEYWORD_ONLY" or (new_place, new_kind) == (place, kind), (name, parameter)
            if (name, parameter) not in NONE_MEANS_THE_SAME:
                assert default in (interface.REQUIRED, new_default), (name, parameter)
        assert interface.REQUIRED not in [default for *_, default in now.values()], name


def test_the_algorithm_is_ppo_and_the_seed_is_0_unless_something_says_otherwise(tmp_path):
    gs.train(Masked, steps=8, out=tmp_path / "run", progress=False)
    gs.clone(HERE.parent / "saved_runs/format-1/platform.demo", out=tmp_path / "clone")
    for folder in ("run", "clone"):
        settings = yaml.safe_load((tmp_path / folder / "settings.yaml").read_text())
        assert (settings["trainer_type"], settings["seed"]) == ("ppo", 0)


def test_every_flag_takes_what_it_did(released):
    assert released["flags"].items() <= interface.flags().items()


def test_every_setting_keeps_its_default(released):
    now = interface.settings()
    assert {key: now.get(key, "gone") for key in released["settings"]} == released["settings"]


def test_the_released_example_algorithm_learns_resumes_and_exports(tmp_path):
    with patch.dict(ALGORITHMS), patch.dict(TRAINERS):
        importlib.reload(importlib.import_module("tests.released.new_algorithm"))  # It registers itself.

        options = {"algorithm": "rwr", "out": tmp_path, "progress": False}
        gs.train(Masked, steps=3000, settings={"hyperparameters": {"temperature": 0.9}}, **options)
        assert gs.load(tmp_path).evaluate(Masked, episodes=16).mean_return > 0.85
        assert gs.train(Masked, steps=3600, resume=True, **options).trained_steps >= 3600
    assert (tmp_path / "model.onnx").exists()
