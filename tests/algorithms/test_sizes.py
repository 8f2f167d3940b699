"""Sizes that are too large for the machine, or too small to learn with."""

from dataclasses import replace

import pytest

import gearstick as gs
from gearstick.algorithms import find_algorithm
from gearstick.algorithms.sizes import check_saved_size, count_weights
from gearstick.api.defaults import tuned_settings
from gearstick.core import ActionSpec, BehaviorSpec, ObservationSpec, ObservationType, StorageError
from gearstick.networks.images import SMALLEST_SIDE
from gearstick.settings import read_overrides
from tests.algorithms.known_answers import Answer, Everything, Picture
from tests.algorithms.suite import REPLAYING, every_algorithm, make_learner, suited, train

VECTOR = ObservationSpec((30,))
SPEC = BehaviorSpec((VECTOR,), ActionSpec(2, (3,)))


def network(**keys):
    return {"network_settings": keys}


def hyperparameters(**keys):
    return {"hyperparameters": keys}


@pytest.mark.parametrize(
    ("algorithm", "settings", "key"),
    [
        ("ppo", network(hidden_units=10**6), "hidden_units"),
        ("pdqn", network(hidden_units=10**200), "hidden_units"),
        ("sac", network(hidden_units=1, num_layers=10**7), "num_layers"),
        ("poca", network(memory={"memory_size": 10**6, "sequence_length": 4}), "memory_size"),
        ("ppo", network(continuous_head="discretised", bins=10**10), "bins"),
        ("ppo", hyperparameters(buffer_size=10**12), "buffer_size"),
        ("poca", hyperparameters(buffer_size=10**12), "buffer_size"),
        ("sac", hyperparameters(buffer_size=10**7, batch_size=10**7) | network(hidden_units=4096), "batch_size"),
        ("sac", hyperparameters(policy_delay=10**12), "policy_delay"),
        ("td3", hyperparameters(critics=10**9), "critics"),
        ("sac", hyperparameters(burn_in=10**9) | network(memory={}), "burn_in"),
        ("ppo", {"reward_signals": {"rnd": {"remembered_steps": 10**12}}}, "rnd.remembered_steps"),
        ("ppo", {"reward_signals": {"rnd": network(hidden_units=10**6)}}, "rnd.network_settings"),
        ("sac", {"reward_signals": {"curiosity": {"encoding_size": 10**6}}}, "curiosity.network_settings"),
    ],
)
def test_a_size_that_cannot_fit_is_refused_by_its_name_before_anything_is_written(algorithm, settings, key, tmp_path):
    with pytest.raises(gs.GearstickError, match=key):
        train(suited(Answer, algorithm), algorithm, 100, settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_rollout_of_images_that_cannot_fit_is_refused():
    with pytest.raises(gs.GearstickError, match=r"100,000,000 steps .* Lower hyperparameters\.buffer_size"):
        train(lambda: Picture(side=84), "ppo", 100, hyperparameters(buffer_size=10**8))


@pytest.mark.parametrize(
    ("observation", "keys"),
    [
        (VECTOR, {"num_layers": 3}),
        (VECTOR, {"memory": {"memory_size": 256, "sequence_length": 4}}),
        (VECTOR, {"continuous_head": "discretised", "bins": 500}),
        (replace(VECTOR, observation_type=ObservationType.GOAL_SIGNAL), {}),
        *[(ObservationSpec((3, 60, 44)), {"vis_encode_type": kind, "pad_images": False}) for kind in SMALLEST_SIDE],
    ],
)
def test_weights_are_counted_closely_without_building_them(observation, keys):
    spec = BehaviorSpec((observation,), SPEC.action_spec)
    settings = tuned_settings(read_overrides(network(hidden_units=128, **keys)), "ppo", spec, 1000)
    built = sum(parameter.numel() for parameter in find_algorithm("ppo").make_policy(spec, settings).parameters())
    assert 0.5 * built < count_weights(spec, settings.network_settings) <= built


@pytest.mark.parametrize("claim", [{"hidden_units": 20_000}, {"hidden_units": 5000}, {"num_layers": 10**6}])
def test_a_checkpoint_whose_settings_claim_more_weights_than_it_holds_is_refused(claim):
    settings = make_learner(SPEC, "ppo").settings
    tensors = find_algorithm("ppo").make_policy(SPEC, settings).state_dict()
    check_saved_size(SPEC, settings, tensors)
    settings.network_settings = settings.network_settings.model_copy(update=claim)
    with pytest.raises(StorageError, match="do not fit its settings"):
        check_saved_size(SPEC, settings, tensors)


@pytest.mark.parametrize("algorithm", REPLAYING)
@pytest.mark.parametrize(("task", "envs"), [(Everything, 70), (Everything, 60), (Answer, 32)])
def test_a_replay_buffer_that_its_agents_overwrite_before_it_is_learned_from_is_refused(task, envs, algorithm):
    with pytest.raises(gs.GearstickError, match=r"buffer_size \(64\) is too small"):
        train(suited(task, algorithm), algorithm, 1000, hyperparameters(buffer_size=64), envs=envs, compile=False)


@pytest.mark.parametrize(("envs", "warnings"), [(36, 1), (16, 0)])
def test_a_replay_buffer_that_loses_some_steps_warns_once(envs, warnings, caplog):
    train(Everything, "sac", 600, hyperparameters(buffer_size=64, steps_per_update=64), envs=envs, compile=False)
    assert caplog.text.count("buffer_size (64) is too small") == warnings


def test_a_warm_up_that_outlasts_the_run_warns_at_the_start(caplog):
    make_learner(SPEC, "sac", 1000, hyperparameters(buffer_init_steps=1000))
    assert "buffer_init_steps (1,000)" in caplog.text


@every_algorithm
def test_usual_sizes_pass_without_a_word(algorithm, caplog):
    spec = BehaviorSpec((ObservationSpec((3, 84, 84), dtype="uint8"),), ActionSpec(2, (3,) * (algorithm == "pdqn")))
    make_learner(spec, algorithm, settings=network(hidden_units=512) | hyperparameters(buffer_size=2048))
    assert not caplog.text
