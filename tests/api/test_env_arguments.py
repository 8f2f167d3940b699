"""An environment's arguments: how they are spelt, where they go, what a run stores, and what needs trust."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import yaml

import gearstick as gs
from gearstick.api.env_arguments import NOT_STORED, needing_trust, storable
from gearstick.cli import main
from gearstick.settings import read_overrides
from gearstick.settings.command_line import read_env_args
from gearstick.settings.env_values import Dumper
from gearstick.storage.agents import find_checkpoint
from gearstick.storage.checkpoints import save_checkpoint
from tests.training.quick import skip_slow_parts

SHOP = """
import gymnasium as gym
import numpy as np


class Shop(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Dict(item=gym.spaces.Discrete(3), price=gym.spaces.Box(5, 9, (1,)))

    def __init__(self, pay, bonus=0, note=""):
        self.reward = float(np.sum(pay() if callable(pay) else pay) + bonus)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1), {}

    def step(self, action):
        return np.zeros(1), self.reward, True, False, {}


def make(**arguments):
    open("CALLED", "w").close()
    return Shop(**arguments)
"""
ENV = "shop.py:Shop"
QUICK = {"steps": 16, "envs": 2, "progress": False, "compile": False}
RARELY = {"summary_freq": 99, "checkpoint_interval": 99}
FLAGS = ["--steps", "16", "--envs", "2", "--no-compile", *(f"--set={key}={value}" for key, value in RARELY.items())]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("gearstick.imitation.offline._MOST_CHECKS", 1)
    skip_slow_parts(monkeypatch)
    Path("shop.py").write_text(SHOP)
    yield
    sys.modules.pop("shop", None)


def reward(agent, *env, **options):
    return agent.evaluate(*env, episodes=1, **options).mean_return


def recent_return(run):
    return find_checkpoint(Path(run)).behaviors["agent"].state["recent_returns"][-1]


def send(**settings):
    """A run in sent/, whose checkpoint has been given these settings."""
    gs.train(ENV, env_kwargs={"pay": 1}, out="sent", settings=RARELY, **QUICK)
    checkpoint = find_checkpoint(Path("sent"))
    saved = checkpoint.behaviors["agent"]
    saved.settings = saved.settings.model_copy(update=settings)
    checkpoint.run["env"] = saved.settings.env
    save_checkpoint(checkpoint, Path("sent/checkpoints/16"))
    Path("sent/settings.yaml").write_text(yaml.safe_dump(saved.settings.model_dump(mode="json")))


SPELLINGS = {
    "8": 8,
    "-1_000": -1000,
    "1e-3": 0.001,
    ".5": 0.5,
    "False": False,
    "true": True,
    "FALSE": False,
    "None": None,
    "no": "no",
    "0700": "0700",
    "8x8": "8x8",
    "2020-01-01": "2020-01-01",
    "'8'": "8",
    "'1e-3'": "1e-3",
    "'None'": "None",
    "[1, a, {b: 2.5}]": [1, "a", {"b": 2.5}],
}


@pytest.mark.parametrize(("text", "value"), SPELLINGS.items())
def test_a_value_is_read_alike_from_a_flag_and_a_file_and_survives_being_written(text, value):
    Path("typed.yaml").write_text(f"env_kwargs:\n  x: {text}\n")
    Path("written.yaml").write_text(yaml.dump({"env_kwargs": {"x": value}}, Dumper=Dumper))
    overrides = [*map(read_overrides, ("typed.yaml", "written.yaml")), read_overrides(None, [f"env_kwargs.x={text}"])]
    for kwargs in (read_env_args([f"x={text}"]), *(each.get("env_kwargs") for each in overrides)):
        assert repr(kwargs) == repr({"x": value})


def test_text_that_may_be_meant_as_false_gets_a_warning(caplog):
    assert read_env_args(["a=off", "b='no'"]) == {"a": "off", "b": "no"}
    assert ["'off' as text" in message for message in caplog.messages] == [True]


def test_a_typed_path_stays_as_it_is():
    assert read_env_args([r"file=C:\data\a #1: b=c.csv"]) == {"file": r"C:\data\a #1: b=c.csv"}


def test_only_plain_data_of_a_modest_size_is_stored():
    plain = {"shape": (3, np.int64(4)), "names": {"a": None}}
    others = {"array": np.ones(2), "path": Path(), "keys": {1: 2}, "nan": np.nan, "prices": [1.5] * 10_000}
    assert storable(plain | others) == {"shape": [3, 4], "names": {"a": None}} | dict.fromkeys(others, NOT_STORED)


def test_every_command_takes_them_and_a_run_uses_its_own_again(capsys):
    def printed(*arguments):
        capsys.readouterr()
        assert main([*arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    assert printed("check", ENV, "--env-arg", "pay=[1, 2]")["untrained_play"]["mean_return"] == 3
    assert main(["train", ENV, "--env-arg", "pay=3", "--env-arg", "bonus=1", "--seed", "5", "--out", "a", *FLAGS]) == 0
    written = yaml.safe_load(Path("a/settings.yaml").read_text())
    assert (written["env"], written["seed"]) == (f"{Path('shop.py').resolve()}:Shop", 5)
    assert written["env_kwargs"] == {"pay": 3, "bonus": 1}
    assert printed("eval", "a", "--episodes", "1")["mean_return"] == 4
    assert printed("eval", "a", "--episodes", "1", "--env-arg", "pay=10")["mean_return"] == 11
    assert printed("eval", "a", "--episodes", "1", "--env", ENV, "--env-arg", "pay=10")["mean_return"] == 10

    assert main(["train", ENV, "--config", "a/settings.yaml", "--out", "b", "--no-compile"]) == 0
    assert main(["train", ENV, "--out", "a", "--resume", "--env-arg", "bonus=2", *FLAGS, "--steps", "32"]) == 0
    assert (recent_return("a"), recent_return("b")) == (5, 4)

    assert main(["record", "a", "a.demo", "--episodes", "4", "--env-arg", "pay=7"]) == 0
    assert printed("check", "a.demo").items() >= {"reward_sum": 4 * 9, "env": None}.items()
    assert main(["clone", "a.demo", "--out", "c", "--env", ENV, "--env-arg", "pay=6", "--no-compile"]) == 0
    assert reward(gs.load("c")) == 6


def test_what_is_not_plain_reaches_a_worker_and_is_asked_for_again():
    agent = gs.train(ENV, env_kwargs={"pay": lambda: 2, "bonus": 1}, workers=1, out="run", settings=RARELY, **QUICK)
    assert recent_return("run") == reward(agent) == reward(gs.load("run"), env_kwargs={"pay": 2}) == 3
    for use in (
        lambda: reward(gs.load("run")),
        lambda: reward(pickle.loads(pickle.dumps(agent))),
        lambda: gs.train(ENV, out="run", resume=True),
        lambda: gs.train(ENV, settings="run/settings.yaml"),
    ):
        with pytest.raises(gs.GearstickError, match=r"not plain data: pay\. Give them again"):
            use()


@pytest.mark.parametrize("env", ["CartPole-v1", "gearstick/Platform-v0"])
def test_a_registered_id_takes_the_time_limit_of_gymnasium_make(env):
    agent = gs.train(env, env_kwargs={"max_episode_steps": 1}, **QUICK)
    assert agent.evaluate(episodes=4).lengths == [1] * 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train shop.py:Shop", "needs the arguments pay. Give them (--env-arg)"),
        ("train shop.py:Shop --env-arg pay", "such as size=8"),
        ("train shop.py:Shop --env-arg pay=[1", "not valid YAML"),
        ("train shop.py:Shop --env-arg pay=1 --env-arg bonsu=1", "unexpected keyword argument 'bonsu'"),
        ("train FrozenLake-v1 --env-arg slippery=false", "takes no argument slippery. It takes render_mode, desc"),
        ("train FrozenLake-v1 --env-arg map_name=9x9", "arguments map_name: KeyError: '9x9'"),
        ("train CartPole-v1 --env-arg num_envs=3", "as --envs"),
        ("train CartPole-v1 --set env_kwargs=3", "expected a block"),
        ("check settings.yaml --env-arg a=1", "is for an environment"),
    ],
)
def test_a_mistake_gets_one_line_before_training(arguments, message, capsys):
    assert main(arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not Path("runs").exists()


def test_an_instance_cannot_take_any():
    with pytest.raises(gs.GearstickError, match="already made"):
        gs.train(gymnasium.make("CartPole-v1"), env_kwargs={"sutton_barto_reward": True})


def test_only_words_and_files_from_outside_a_run_are_harmless():
    Path("sent").mkdir()
    for file in ("my prices.csv", "sent/model.pkl", "sent/plugin.py"):
        Path(file).touch()
    harmless = [3, None, "", "8x8", "2020-01-01", "my prices.csv", str(Path("shop.py").resolve()), [["SFFG"]]]
    risky = ["sent", "sent/model.pkl", ".", "os:system", "os.system", "print(1)", "-c", "new/file.txt", "//host/share"]
    risky += [[{"target": "os.system"}], {"os.system": 1}]
    kwargs = {repr(value): value for value in harmless + risky}
    assert needing_trust(kwargs, Path("sent")) == [repr(value) for value in risky]


def test_a_stored_argument_that_names_the_runs_own_file_needs_trust():
    send(env_kwargs={"pay": 1, "note": "sent/metrics.csv"})
    gs.load("sent").save("copy")
    more = QUICK | {"steps": 18}
    for use in (
        lambda trust: reward(gs.load("sent", trust=trust)),
        lambda trust: reward(gs.load("copy", trust=trust)),
        lambda trust: reward(gs.train(ENV, settings="sent/settings.yaml", trust=trust, **QUICK)),
        lambda trust: reward(gs.train(ENV, out="sent", resume=True, trust=trust, **more)),
    ):
        with pytest.raises(gs.GearstickError, match=r"have not been used: note\..*trust=True"):
            use(False)
        assert use(True) == 1
    assert reward(gs.load("sent"), env_kwargs={"note": "my own"}) == 1


def test_stored_arguments_go_to_a_stored_function_only_on_trust():
    send(env="shop.py:make", eval_env="shop.py:make", eval_env_kwargs={"pay": 2}, eval_every=8)
    for use in (
        lambda: reward(gs.load("sent")),
        lambda: gs.train(ENV, out="sent", resume=True),
        lambda: gs.train(ENV, settings="sent/settings.yaml"),
    ):
        with pytest.raises(gs.GearstickError, match="neither a registered id nor an environment class"):
            use()
    assert not Path("CALLED").exists()
    assert reward(gs.load("sent", trust=True)) == 1


def test_a_held_out_environment_that_came_with_the_run_is_not_imported():
    send(eval_env="sent/theirs.py:Shop", eval_env_kwargs={"pay": 2}, eval_every=8)
    shutil.copy("shop.py", "sent/theirs.py")
    for options in ({"out": "sent", "resume": True}, {"settings": "sent/settings.yaml"}):
        with pytest.raises(gs.GearstickError, match=r"theirs\.py.*has not been run"):
            gs.train(ENV, **options)
    assert "theirs" not in sys.modules
