"""The code of an encoder runs only when the user names it, or trusts the run that does."""

import copy
import pickle
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from torch import nn

import gearstick as gs
from gearstick.cli import main
from gearstick.core import ConfigError
from tests.networks.encoders import Anything, Cards

pytestmark = pytest.mark.usefixtures("uncompiled")

CODE = """
from pathlib import Path
from tests.networks.encoders import Anything

Path("imported").touch()

class Net(Anything):
    def __init__(self, space, width, weights=None):
        super().__init__(space, width)
"""
OBS = Cards().reset(seed=0)[0]
NAMED = {"network_settings": {"encoder": "their_net.py:Net"}}


def train(steps=70, **options):
    return gs.train(Cards, steps=steps, envs=1, compile=False, progress=False, **options)


def forget():
    sys.modules.pop("their_net", None)
    Path("imported").unlink(missing_ok=True)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    (folder / "their_net.py").write_text(CODE)
    (folder / "config.yaml").write_text("network_settings:\n  encoder: their_net.py:Net\n  hidden_units: 4\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", list(sys.path))
        flags = ["--config", "config.yaml", "--set", "network_settings.encoder_args.width=5", "--out", "trained"]
        assert (
            main(["train", "tests.networks.encoders:Cards", "--steps", "70", "--envs", "1", "--no-compile", *flags])
            == 0
        )
    return folder


@pytest.fixture
def run(home, monkeypatch, tmp_path):
    monkeypatch.chdir(home)
    monkeypatch.setattr(sys, "path", list(sys.path))
    forget()
    yield Path(shutil.copytree("trained", tmp_path / "run"))
    forget()


WAYS = {
    "load": lambda run, **trust: gs.load(run, **trust),
    "resume": lambda run, **trust: train(80, out=run, resume=True, **trust),
    "init_path": lambda run, **trust: train(settings={"init_path": run}, **trust),
    "its settings": lambda run, **trust: train(settings=run / "settings.yaml", **trust),
    "a copy of them": lambda run, **trust: train(settings=shutil.copy(run / "settings.yaml", run.parent), **trust),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_runs_encoder_is_imported_only_on_trust(run, way):
    with pytest.raises(ConfigError, match=r"their_net.py:Net', which has not been imported.*trust=True"):
        WAYS[way](run)
    assert not Path("imported").exists()
    assert WAYS[way](run, trust=True).act(OBS) in Cards.action_space
    assert Path("imported").exists()


def test_naming_the_encoder_needs_no_trust(run):
    assert train(80, out=run, resume=True, settings=NAMED).act(OBS) == gs.load(run, encoder="their_net:Net").act(OBS)


def test_the_commands_take_trust_or_the_encoder(run, capsys):
    assert main(["export", str(run), str(run / "again.onnx")]) == 1
    assert "(--trust). Or name it yourself (--encoder)" in capsys.readouterr().err
    assert not Path("imported").exists()
    assert main(["export", str(run), str(run / "again.onnx"), "--trust"]) == 0
    assert (
        main(["eval", str(run), "--episodes", "1", "--encoder", "their_net.py:Net", "--encoder-args", "{width: 5}"])
        == 0
    )


def test_an_encoder_gets_raw_observations_unless_normalize_is_asked_for(run):
    network = yaml.safe_load((run / "settings.yaml").read_text())["network_settings"]
    assert (network["normalize"], network["encoder_args"]) == (False, {"width": 5})


def test_stored_arguments_that_could_name_a_file_need_trust_too(run):
    network = NAMED["network_settings"] | {"encoder_args": {"width": 5, "weights": "someone/model"}}
    train(settings={"network_settings": network}).save(run.parent / "saved")
    with pytest.raises(ConfigError, match="have not been used: weights"):
        gs.load(run.parent / "saved", encoder="their_net.py:Net")
    assert gs.load(run.parent / "saved", encoder="their_net.py:Net", encoder_args={"weights": None}).trained_steps


def test_arguments_that_are_not_plain_data_serve_the_run_and_are_asked_for_later(tmp_path):
    args = {"activation": nn.Tanh}
    agent = train(settings={"network_settings": {"encoder": Anything, "encoder_args": args}}, out=tmp_path)
    with pytest.raises(ConfigError, match=r"could not store .*: activation"):
        gs.load(tmp_path, trust=True)
    twins = gs.load(tmp_path, trust=True, encoder_args=args), copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))
    assert [twin.act(OBS) for twin in twins] == [agent.act(OBS)] * 3


def test_a_class_that_does_not_match_the_saved_weights_is_refused(run):
    with pytest.raises(ConfigError, match=r"does not fit the saved weights: size mismatch for layers\.0\.weight"):
        gs.load(run, encoder=Anything, encoder_args={"width": 9})
    with pytest.raises(ConfigError, match="Cannot resume"):
        train(
            80, out=run, resume=True, settings={"network_settings": {"encoder": Anything, "encoder_args": {"width": 9}}}
        )


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"encoder": "Net"}, "expected an nn.Module class"),
        ({"encoder": nn.Identity()}, "expected an nn.Module class"),
        ({"encoder": "nowhere.py:Net"}, "There is no file"),
        ({"encoder": "nowhere:Net"}, "There is no module"),
        ({"encoder": "their_net.py:Nett"}, "defines no encoder 'Nett'. It has Anything, Net"),
        ({"encoder": "their_net.py:Path"}, "not a subclass of torch.nn.Module"),
        ({"encoder": Anything, "encoder_args": {"depth": 2}}, "unexpected keyword argument 'depth'"),
        ({"encoder": Anything, "encoder_args": [2]}, "encoder_args: expected a block"),
    ],
)
def test_bad_input_gets_a_message(run, network, message):
    with pytest.raises(ConfigError, match=message):
        train(settings={"network_settings": network})


def test_a_clone_has_the_encoder_and_trains_on(run):
    gs.record(Cards, train(), run.parent / "play.demo", episodes=5)
    settings = {"network_settings": NAMED["network_settings"] | {"encoder_args": {"width": 3}}}
    clone = gs.clone(run.parent / "play.demo", settings=settings, out=run.parent / "clone")
    assert gs.load(run.parent / "clone", trust=True).act(OBS) == clone.act(OBS)
    assert train(out=run.parent / "clone", resume=True, trust=True).trained_steps >= 70
