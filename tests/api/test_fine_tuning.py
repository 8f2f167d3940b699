"""`init`: a run that starts from a trained agent."""

import logging
from functools import cache, partial

import numpy as np
import pytest
import torch

import gearstick as gs
from gearstick.cli import main
from gearstick.core import ConfigError
from gearstick.storage.agents import find_checkpoint
from gearstick.training.task_change import is_far_worse
from tests.algorithms.known_answers import Answer, Pick
from tests.algorithms.suite import REPLAYING, every_algorithm, suited, train

pytestmark = pytest.mark.usefixtures("uncompiled")
CUES = [np.float32([-1]), np.float32([1])]
ODD = {
    "network_settings": {"hidden_units": 12, "activation": "swish"},
    "reward_signals": {"extrinsic": {"gamma": 0.5}},
}


@cache
def source(algorithm, hybrid=None):
    task = suited(Answer, algorithm) if hybrid is None else partial(Answer, hybrid=hybrid)
    return train(task, algorithm, 320, ODD, compile=False)


def go_on(task, init, steps=4, **options):
    return gs.train(task, init=init, steps=steps, **{"compile": False, "progress": False} | options)


def saved(agent):
    return agent._checkpoint.saved_for("")


def values(agent):
    return [float(agent.act(cue)["value"][0]) for cue in CUES]


@every_algorithm
def test_it_starts_with_all_that_the_agent_holds_whatever_the_new_defaults(algorithm, caplog):
    old = source(algorithm)
    caplog.clear()
    new = saved(go_on(suited(Answer, algorithm), old))
    assert (new.settings.trainer_type, new.steps <= 8) == (algorithm, True)
    assert new.settings.network_settings == saved(old).settings.network_settings
    assert new.settings.reward_signals.extrinsic.gamma == 0.5
    for name, tensor in saved(old).tensors.items():
        assert name.endswith(".count") or torch.equal(tensor, new.tensors[name]), name
    assert "fresh" not in caplog.text


@pytest.mark.parametrize("algorithm", ["ppo", *REPLAYING])
def test_the_policy_hardly_moves_at_first(algorithm):
    old, steps = source(algorithm), {"batch_size": 16} | ({"steps_per_update": 16} if algorithm != "ppo" else {})
    new = go_on(suited(Answer, algorithm), old, 240, settings={"hyperparameters": steps})
    assert 0 < np.abs(np.subtract(values(new), values(old))).max() < 0.02


@pytest.mark.parametrize("algorithm", ["td3", "pdqn", "maddpg"])
def test_it_does_not_begin_by_acting_at_random(algorithm):
    class Watched(Answer):
        def pay(self, action):
            gaps.append(abs(action["value"][0] - expected[self.cue > 0]))
            return 0

    old, gaps = source(algorithm), []
    expected, quiet = values(old), {"hyperparameters": {"exploration_noise": 0.01}}
    go_on(suited(Watched, algorithm), old, 40, settings=quiet)
    assert np.quantile(gaps, 0.8) < 0.1


@pytest.mark.parametrize(
    ("first", "second", "tolerance"),
    [("ppo", "td3", 1e-5), ("td3", "ppo", 1e-5), ("ppo", "poca", 0), ("ppo", "sac", 0.23), ("sac", "ppo", 0.23)],
)
def test_another_algorithm_takes_over_the_actions(first, second, tolerance):
    """Clipping differs from tanh by up to 0.152 of half the range."""
    old = source(first, hybrid="td3" not in (first, second))
    new = go_on(partial(Answer, hybrid="td3" not in (first, second)), old, algorithm=second)
    assert values(new) == pytest.approx(values(old), abs=tolerance)


@pytest.mark.parametrize(
    ("task", "first", "options"),
    [
        (Answer, "pdqn", {"algorithm": "ppo"}),
        (Answer, "ppo", {"settings": {"network_settings": {"hidden_units": 5}}}),
        (Pick, "ppo", {}),
    ],
)
def test_a_policy_that_cannot_be_kept_gets_a_warning_and_the_usual_defaults(task, first, options, caplog):
    new = go_on(task, source(first), **options)
    assert "no fine-tuning" in caplog.text
    assert saved(new).settings.hyperparameters.policy_warmup_steps == 0


def test_a_source_wider_than_the_defaults_gets_a_lower_learning_rate():
    wide = go_on(Answer, None, settings={"network_settings": {"hidden_units": 256}})
    rates = [saved(go_on(Answer, each)).settings.hyperparameters.learning_rate for each in (source("ppo"), wide)]
    assert rates == pytest.approx([3e-3, 3e-3 / 4])


def test_hyperparameters_of_ppo_still_mean_ppo():
    new = go_on(Answer, source("sac"), settings={"hyperparameters": {"num_epoch": 2}})
    assert saved(new).settings.trainer_type == "ppo"


def test_a_clone_gives_its_policy_and_not_its_untrained_temperatures(tmp_path):
    gs.record(Answer, source("ppo"), tmp_path / "a.demo", episodes=8)
    small = {"network_settings": {"hidden_units": 4}, "hyperparameters": {"learning_rate": 0}}
    clone = gs.clone(tmp_path / "a.demo", env=Answer, algorithm="sac", settings=small)
    new = go_on(Answer, clone)
    assert values(new) == values(clone)
    tenth = saved(clone).settings.hyperparameters.init_entcoef / 10
    assert saved(new).tensors["temperatures.logarithms"].exp().tolist() == pytest.approx([tenth, tenth])


class Reversed(Answer):
    def observe(self):
        return -super().observe()


@pytest.mark.parametrize(("task", "has_changed"), [(Answer, False), (Reversed, True)])
def test_a_task_that_has_changed_is_learned_at_full_pace_and_the_same_one_is_kept(task, has_changed, caplog):
    caplog.set_level(logging.INFO)
    new = go_on(task, trained(), 6000, compile=True)
    assert ("the task has changed" in caplog.text) == has_changed
    assert (saved(new).settings.hyperparameters.policy_warmup_steps == 0) == has_changed
    assert new.evaluate(episodes=16).mean_return > 0.7  # Unchanged, the agent would earn -1 on the reversed task.


@cache
def trained():
    return gs.train(Answer, steps=2000, progress=False)


def test_returns_are_far_worse_only_if_they_hardly_overlap():
    earlier = np.arange(100.0)
    assert is_far_worse(earlier - 70, earlier)
    assert not is_far_worse(earlier - 50, earlier)
    assert not is_far_worse([500] * 20, [500] * 100)


def test_the_flag_and_the_setting_mean_the_same_and_a_resumed_run_keeps_its_settings(tmp_path):
    name = "tests.algorithms.known_answers:Answer"
    source("sac").save(tmp_path / "old")
    command = ["train", name, "--steps", "8", "--no-compile", "--init", str(tmp_path / "old")]
    assert main([*command, "--out", str(tmp_path / "new")]) == 0
    by_flag = find_checkpoint(tmp_path / "new").saved_for("").settings
    assert by_flag == saved(go_on(name, None, 8, settings={"init_path": tmp_path / "old"})).settings
    resumed = go_on(name, tmp_path / "gone", 16, out=tmp_path / "new", resume=True)
    assert saved(resumed).settings.hyperparameters == by_flag.hyperparameters


def test_init_must_be_an_agent_or_a_path():
    with pytest.raises(ConfigError, match="Give an agent, or the folder"):
        go_on(Answer, 3)
