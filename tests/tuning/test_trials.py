"""Studies that really train."""

import os
import runpy
import signal
import sys
from pathlib import Path

import gymnasium as gym
import pytest

import gearstick as gs
from gearstick.algorithms import ALGORITHMS
from gearstick.cli import main
from gearstick.tuning import sampling

RATE = "hyperparameters.learning_rate"


class Fixed(gym.Env):
    """Each episode is one step that pays `pay`, or else a number that only the seed decides."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Tuple((gym.spaces.Discrete(2), gym.spaces.Box(-1, 1, (1,))))

    def __init__(self, pay=None, on_step=None):
        self.pay, self.on_step = pay, on_step

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.low.copy(), {}

    def step(self, action):
        if self.on_step:
            self.on_step()
        return self.observation_space.low.copy(), self.pay or self.np_random.random(), True, False, {}


def test_best_yaml_repeats_the_best_trial_through_train(tmp_path, capsys):
    out, quick = tmp_path / "study", ["CartPole-v1", "--no-compile", "--envs", "2", "--eval-episodes", "3"]
    arguments = ["--steps", "200", "--trials", "2", "--confirm", "0", "--env-arg", "max_episode_steps=60"]
    arguments += ["--set", "hyperparameters.num_epoch=2", "--search", "network_settings.activation=[relu,swish]"]
    assert main(["tune", *quick, *arguments, "--search", f"{RATE}=0.01..0.02", "--out", str(out)]) == 0
    assert str(out / "best.yaml") in capsys.readouterr().out

    # The same study, so this only reads it.
    search = {"network_settings.activation": ["relu", "swish"], RATE: (0.01, 0.02)}
    shared = {"envs": 2, "eval_episodes": 3, "compile": False, "progress": False}
    task = {"steps": 200, "env_kwargs": {"max_episode_steps": 60}, "settings": {"hyperparameters": {"num_epoch": 2}}}
    result = gs.tune("CartPole-v1", out=out, trials=2, confirm=0, search=search, **shared, **task)
    winner = max(result.trials, key=lambda trial: trial.rank)
    returns = {}

    def note(report):
        returns[report.steps] = report.metrics.get("eval/return")

    gs.train("CartPole-v1", settings=out / "best.yaml", seed=winner.seed, eval_every=40, callback=note, **shared)
    assert [returns[steps] for steps in (40, 80, 120, 160, 200)] == winner.returns
    assert result.settings["hyperparameters"]["num_epoch"] == 2


def test_trials_are_scored_on_the_held_out_environment_and_can_be_pruned(tune, monkeypatch):
    monkeypatch.setattr(sampling, "is_hopeless", lambda space, ended, returns: len(returns) == 2)
    result = tune(Fixed, trials=2, steps=80, env_kwargs={"pay": 1}, eval_env_kwargs={"pay": 7})
    assert [(trial.state, trial.returns) for trial in result.trials] == [("finished", [7] * 5), ("pruned", [7] * 2)]
    assert result.settings["eval_env_kwargs"] == {"pay": 7}


def test_the_confirmation_plays_episodes_that_no_trial_has_met(tune):
    result = tune(Fixed, trials=2, confirm=2, steps=80)
    assert result.trials[0].score == result.trials[1].score
    assert result.confirmation.tuned == result.confirmation.defaults
    assert len({result.best.score, *result.confirmation.tuned}) == 3


def test_a_trial_that_diverges_does_not_end_the_study(tune):
    result = tune(steps=140, search={RATE: (1e30, 1e31)})
    assert [trial.state for trial in result.trials] == ["finished", "failed", "failed"]
    assert result.best is None and "hyperparameters" not in result.settings


def test_an_algorithm_that_cannot_learn_the_task_is_refused_at_once(tune):
    with pytest.raises(gs.GearstickError, match="td3") as caught:
        tune("CartPole-v1", algorithm="td3")
    assert "Every trial" not in str(caught.value)


@pytest.mark.parametrize("simulator_dies", [False, True])
def test_ctrl_c_in_a_trial_ends_the_study_and_the_trial_is_not_counted(tune, tmp_path, simulator_dies):
    armed = [True]

    def press_in_the_second_trial():
        if (tmp_path / "study" / "best.yaml").exists() and armed and armed.pop():
            signal.raise_signal(signal.SIGINT)
            if simulator_dies:
                raise BrokenPipeError

    arguments = {"trials": 2, "steps": 80, "env_kwargs": {"on_step": press_in_the_second_trial}}
    with pytest.raises(KeyboardInterrupt):
        tune(Fixed, **arguments)
    assert len(tune(Fixed, **arguments | {"trials": 1}).trials) == 1
    assert [len(trial.returns) for trial in tune(Fixed, **arguments).trials] == [5, 5]


def test_jobs_train_as_this_process_does_and_outlive_a_crash(tune, tmp_path, monkeypatch):
    """With an algorithm and an environment that no other process could import."""
    example = Path(__file__).parents[2] / "examples" / "new_algorithm.py"
    monkeypatch.setitem(ALGORITHMS, "rwr", "")
    monkeypatch.setattr(sys.modules["__main__"], "RWR", runpy.run_path(str(example))["RWR"], raising=False)
    ALGORITHMS["rwr"] = "__main__:RWR"
    parent, study, crashed = os.getpid(), tmp_path / "study", tmp_path / "crashed"

    def make():
        if os.getpid() != parent and (study / "best.yaml").exists() and not crashed.exists():
            crashed.touch()
            os._exit(3)
        return gym.make("CartPole-v1")

    arguments = {"algorithm": "rwr", "settings": {"hyperparameters": {"buffer_size": 64}}, "trials": 3}
    alone = tune(make, out=tmp_path / "alone", **arguments)
    trials = tune(make, jobs=2, **arguments).trials
    assert [trial.number for trial in trials] == [0, 1, 2]
    failed = [trial for trial in trials if trial.error]
    assert failed and all("exit code 3" in trial.error for trial in failed)
    # The first two were drawn before any had ended, as they are in one process.
    pairs = [(one, other) for one, other in zip(trials[:2], alone.trials, strict=False) if not one.error]
    assert pairs and all((one.values, one.returns) == (other.values, other.returns) for one, other in pairs)


def test_a_malformed_range_gets_a_message(tmp_path, capsys):
    assert main(["tune", "CartPole-v1", "--out", str(tmp_path), "--search", f"{RATE}=0.1"]) == 1
    assert "expected a range such as" in capsys.readouterr().err


def test_ctrl_c_stops_a_sweep_that_is_written_as_the_manual_says(monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "tuning.md").read_text(encoding="utf-8")
    sweep = page.rpartition("```python\n")[2].partition("```")[0].replace("n_trials=1", "n_trials=3")
    train, runs = gs.train, []

    def interrupted(env, *, steps, settings):
        runs.append(settings)
        return train(env, steps=400, compile=False, callback=lambda _: signal.raise_signal(signal.SIGINT))

    monkeypatch.setattr(gs, "train", interrupted, raising=False)
    with pytest.raises(KeyboardInterrupt):
        exec(sweep, {})
    assert len(runs) == 1
