"""What a study varies."""

import itertools

import pytest

import gearstick as gs
from gearstick.algorithms import ALGORITHMS
from gearstick.algorithms.ppo import PPO, PPOHyperparameters
from gearstick.api.defaults import tuned_settings
from gearstick.settings.document import merge
from gearstick.settings.fields import Integer, Real, setting
from gearstick.tuning import study
from gearstick.tuning.space import Range

BATCH, BUFFER = "hyperparameters.batch_size", "hyperparameters.buffer_size"
ENVS = {"td3": "Pendulum-v1", "ddpg": "Pendulum-v1", "dqn": "CartPole-v1"}


@pytest.fixture
def space_of(tune, landscape, monkeypatch):
    """The task and the space with which a study begins."""
    made, make = [], study.Space
    monkeypatch.setattr(study, "Space", lambda task, search: made.append((task, make(task, search))) or made[-1][1])

    def space_of(*env, **arguments):
        tune(*env, **{"trials": 1, "steps": 50_000} | arguments)
        return made[-1]

    return space_of


def check_corners(task, space):
    """Every value is at its lowest or its highest, and the two sizes in all four ways."""
    ((spec, settings),) = task.behaviors.values()
    for rest, batch, buffer in itertools.product(("low", "high"), repeat=3):
        ends = {key: {BATCH: batch, BUFFER: buffer}.get(key, rest) for key in space.dimensions}
        positions = {key: each.position(getattr(each, ends[key])) for key, each in space.dimensions.items()}
        overrides = task.overrides
        for key, value in space.values_at(positions).items():
            overrides = overrides.with_value(key, value, "test")
        tuned_settings(overrides, settings.trainer_type, spec, task.steps)


@pytest.mark.parametrize("algorithm", list(ALGORITHMS))
def test_every_range_holds_its_default_and_gives_only_settings_that_count(space_of, algorithm, caplog):
    task, space = space_of(ENVS.get(algorithm, "gearstick/Platform-v0"), algorithm=algorithm)
    assert len(space.dimensions) >= 7
    for key, each in space.dimensions.items():
        assert each.low <= space.defaults[key] <= each.high
        assert each.value(each.position(space.defaults[key])) == pytest.approx(space.defaults[key], rel=0.01)
    check_corners(task, space)
    assert "ignored" not in caplog.text


@pytest.mark.parametrize(
    "settings",
    [
        {"hyperparameters": {"batch_size": 500}},
        {"hyperparameters": {"buffer_size": 100}},
        {"network_settings": {"memory": {"sequence_length": 100}, "hidden_units": [8, 8]}},
        {"reward_signals": {"extrinsic": None, "rnd": {}}},
    ],
)
def test_what_the_user_fixes_is_not_varied_and_the_rest_fits_it(space_of, settings):
    task, space = space_of(settings=settings)
    ((heading, block),) = settings.items()
    assert not any(key.startswith(f"{heading}.{name}") for name in block if block[name] != {} for key in space.defaults)
    check_corners(task, space)
    assert task.config({})[heading] == block


class OwnHyperparameters(PPOHyperparameters):
    temperature: Real = setting(3.0, "", gt=0)
    decay: Real = setting(0.97, "", ge=0, le=1)
    share: Real = setting(0.5, "", gt=0, lt=1)
    heads: Integer = setting(4, "")


class Own(PPO):
    Hyperparameters = OwnHyperparameters

    @staticmethod
    def tuned_defaults(spec, steps):
        return merge(PPO.tuned_defaults(spec, steps), {"hyperparameters": {"learning_rate": 0.05}})


def test_the_ranges_of_a_users_algorithm_follow_its_defaults_and_bounds(space_of, monkeypatch):
    monkeypatch.setitem(ALGORITHMS, "own", "gearstick.algorithms:Own")
    monkeypatch.setattr("gearstick.algorithms.Own", Own, raising=False)
    _, space = space_of(algorithm="own")
    ranges = {key.removeprefix("hyperparameters."): each for key, each in space.dimensions.items()}
    assert ranges["learning_rate"] == Range(0.01, 0.25, "log")
    assert ranges["temperature"] == Range(1.0, 9.0, "log")
    assert ranges["decay"] == Range(0.91, 0.99, "near_one")
    assert ranges["share"] == Range(0.167, 0.75, "log")
    assert "heads" not in ranges


def test_a_users_ranges_and_choices_are_what_the_trials_get(tune, landscape):
    search = {
        "hyperparameters.learning_rate": ("1e-7", 1e-5),
        "hyperparameters.num_epoch": (20, 22),
        "network_settings.hidden_units": [[8], [16, 4]],
    }
    trials = tune(trials=9, search=search).trials[1:]
    rates, epochs, widths = ([trial.values[key] for trial in trials] for key in search)
    assert min(rates) >= 1e-7 and max(rates) <= 1e-5 and len(set(rates)) > 4
    assert set(epochs) <= {20, 21, 22}
    assert set(map(tuple, widths)) == {(8,), (16, 4)}


def test_settings_that_leave_nothing_to_vary_are_refused(tune, landscape, tmp_path):
    landscape.score = lambda plan: len(plan.values)
    with pytest.raises(gs.GearstickError, match="fix everything"):
        tune(settings=tune().path, out=tmp_path / "again")
