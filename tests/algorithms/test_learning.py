"""Every algorithm on tasks with known answers. The table in docs/algorithms.md says which ones it must solve."""

import re
from contextlib import nullcontext
from pathlib import Path

import pytest

import gearstick as gs
from gearstick.acting.actor import Actor
from gearstick.acting.collector import Collector
from gearstick.training.loop import Loop
from tests.algorithms import known_answers as tasks
from tests.algorithms.seeds import assert_median_above
from tests.algorithms.suite import CONTINUOUS_ONLY, REPLAYING, TESTED, every_algorithm, make_learner, suited, train

GOOD = 0.85
SPACES = {
    "Continuous": tasks.AwkwardUnits,
    "Discrete": tasks.Pick,
    "Hybrid": tasks.Combination,
    "Parameterised": tasks.Arms,
    "Many branches": tasks.Switches,
    "Masks": tasks.Masked,
}
FEATURES = {"Bounds": tasks.Bounded, "Images": tasks.Picture}
TESTED_BELOW = {"Memory", "Time limits", "Asynchronous agents", "Resume", "Export"}


def documented():
    """{row: {algorithm: whether the page promises it}}"""
    page = (Path(__file__).parents[2] / "docs" / "algorithms.md").read_text(encoding="utf-8")
    table = re.search(r"^\| +\| `ppo`.*?\n\n", page, re.MULTILINE | re.DOTALL)[0]
    header, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.strip().splitlines())
    return {
        re.match(r"\*\*(.+?)\*\*", label)[1]: {
            name: cell == "yes" for name, cell in zip(header[1:], cells, strict=True)
        }
        for label, *cells in rows
    }


def budget(algorithm):
    return 2400 if algorithm in REPLAYING else 4000


def assert_learns(task, algorithm, steps, settings=None, **options):
    def score(seed):
        return train(task, algorithm, steps, settings, seed=seed, **options).evaluate(episodes=32).mean_return

    assert_median_above(GOOD, score)


@pytest.mark.parametrize(("scores", "passes"), [([1, 1], True), ([0, 1, 1], True), ([1, 0, 0], False), ([0, 0], False)])
def test_one_seed_in_three_decides_nothing(scores, passes):
    with nullcontext() if passes else pytest.raises(AssertionError):
        assert_median_above(GOOD, scores.__getitem__)


def test_the_table_has_every_algorithm_and_no_row_without_a_test():
    table = documented()
    assert set(table) == {*SPACES, *FEATURES, *TESTED_BELOW}
    assert all(set(row) == set(TESTED) for row in table.values())
    assert all(all(table[label].values()) for label in (*FEATURES, *TESTED_BELOW))


@every_algorithm
@pytest.mark.parametrize("label", SPACES)
def test_an_action_space_is_learned_or_else_refused_with_an_algorithm_that_takes_it(label, algorithm):
    promised = documented()[label]
    if promised[algorithm]:
        assert_learns(SPACES[label], algorithm, budget(algorithm))
        return
    with pytest.raises(gs.GearstickError, match=f"but {algorithm} .* Use '") as refusal:
        train(SPACES[label], algorithm, budget(algorithm))
    assert all(promised[name] for name in re.findall(r"'(\w+)'", str(refusal.value).split("Use")[1]))


@every_algorithm
@pytest.mark.parametrize("label", FEATURES)
def test_a_feature_is_learned_from(label, algorithm):
    # The place of the best value within moving bounds is a finer thing to learn than a cue.
    steps = budget(algorithm) * (2 if label == "Bounds" else 1)
    assert_learns(suited(FEATURES[label], algorithm), algorithm, steps)


def test_single_pass_p_dqn_learns_too():
    assert_learns(tasks.Arms, "pdqn", 1600, {"hyperparameters": {"multi_pass": False}})


@pytest.mark.parametrize("algorithm", ["sac", "pdqn"])
def test_a_reward_that_depends_only_on_a_combination_of_branches_is_learned(algorithm):
    assert_learns(tasks.Parity, algorithm, 1500)


@every_algorithm
def test_a_cue_is_recalled_six_steps_later(algorithm):
    settings = {"network_settings": {"memory": {"sequence_length": 8, "memory_size": 16}}}
    if algorithm in REPLAYING:
        # The ring wraps. With so few updates, the reward needs longer targets to travel back.
        settings["hyperparameters"] = {"buffer_size": 1500, "steps_per_update": 12, "n_step": 3}
    assert_learns(suited(tasks.Recall, algorithm), algorithm, 4 * budget(algorithm), settings, envs=32)


@every_algorithm
def test_a_time_limit_bootstraps_from_the_final_observation(algorithm):
    settings = {"reward_signals": {"extrinsic": {"gamma": 0.9}}}
    if algorithm in REPLAYING:
        settings["hyperparameters"] = {"tau": 0.5}

    def closeness(seed):
        reports, task = [], suited(tasks.TimeLimit, algorithm)
        train(task, algorithm, 2 * budget(algorithm), settings, seed=seed, callback=reports.append)
        # A and B are worth 9 and 10. The usual mistakes give a mean of 0.5 or 5.
        return -abs(reports[-1].metrics["value/extrinsic"] - 9.5)

    assert_median_above(-1, closeness)


@every_algorithm
def test_agents_that_come_go_and_decide_when_they_like_get_their_own_credit(algorithm):
    assert_median_above(GOOD, lambda seed: score_in_a_crowd(algorithm, seed))


def score_in_a_crowd(algorithm, seed):
    hybrid = algorithm not in CONTINUOUS_ONLY
    env = tasks.Crowd(hybrid)
    spec = env.behaviors["crowd"]
    learner = make_learner(spec, algorithm, 2 * budget(algorithm), name="crowd", compile=True, seed=seed)
    Loop(env, lambda *_: learner, [], lambda: False).run()

    policy, env, returns = learner.algorithm.policy, tasks.Crowd(hybrid), []
    collector = Collector(Actor(policy, learner.context, deterministic=True))
    while len(returns) < 30:
        ((stream, report),) = env.receive().reports.items()
        actions, episodes, _ = collector.step(report)
        env.send({stream: actions})
        returns += list(episodes.returns) if episodes else []
    return sum(returns) / len(returns)
