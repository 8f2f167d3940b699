"""dqn runs pdqn's code, so the tests over every algorithm are not repeated for it."""

import pytest

import gearstick as gs
from tests.algorithms import known_answers as tasks
from tests.algorithms.seeds import assert_median_above


def test_its_defaults_learn_cartpole():
    def score(seed):
        agent = gs.train("CartPole-v1", algorithm="dqn", steps=12_000, seed=seed, progress=False)
        return agent.evaluate(episodes=4).mean_return

    assert_median_above(400, score)


@pytest.mark.parametrize(
    ("task", "message"),
    [(tasks.Combination, r"such as action\.2, .* Use 'pdqn'"), (tasks.AwkwardUnits, "pdqn .* Use 'sac' or 'td3'")],
)
def test_continuous_values_are_refused_with_an_algorithm_that_takes_them(task, message, tmp_path):
    with pytest.raises(gs.GearstickError, match=message):
        gs.train(task, algorithm="dqn", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
