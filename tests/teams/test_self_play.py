from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from gearstick.core import Report, Stream
from gearstick.storage.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from gearstick.training.league import expected_score
from gearstick.training.loop import Observer
from tests.teams.scripted import make_learner, run, steps_of

SYMMETRIC = (Stream("a", 0), Stream("a", 1))
ASYMMETRIC = (Stream("a", 0), Stream("b", 1))
FIXED = {"hyperparameters": {"buffer_size": 100_000}}


def matches(streams=SYMMETRIC, rewards=(1, -1), games=4, terminated=True):
    """One-step games with set results. An agent observes its team."""
    ids = {stream: 100 * stream.team + np.arange(games) for stream in streams}
    yield {stream: Report(None, steps_of(ids[stream], stream.team)) for stream in streams}
    while True:
        yield {
            stream: Report(
                steps_of(ids[stream], stream.team, reward, terminated=terminated), steps_of(ids[stream], stream.team)
            )
            for stream, reward in zip(streams, rewards, strict=False)
        }


def side(name, steps, settings=FIXED, algorithm="ppo", **self_play):
    return make_learner(name, algorithm, steps, settings | {"self_play": self_play})


class EachTick(Observer):
    def __init__(self, look):
        self.look, self.seen = look, []

    def on_tick(self, loop):
        self.seen.append(self.look())


def test_expected_score_is_ten_to_one_at_400_points():
    assert expected_score(1600, 1200) == pytest.approx(10 / 11)


@pytest.mark.parametrize("reset", [True, False])
def test_teams_take_turns_and_only_the_learning_one_is_stored_and_counted(reset):
    learner = side("a", 60, team_change=20, reset_on_team_change=reset)
    loop = run(matches, [learner])
    table = learner.algorithm.table
    stored = table["obs.0"][table["next"] >= 0, 0]
    assert learner.steps == 60
    # A handover loses the steps that were under way.
    turn = 20 if reset else 16
    assert stored.tolist() == [0] * 20 + [1] * turn + [0] * turn
    assert loop.env.resets == (2 if reset else 0)
    assert learner.statistics.recent_returns.tolist() == [1] * 20 + [-1] * 20 + [1] * 20


def test_a_win_moves_one_point_times_the_surprise_from_the_snapshot_to_the_learner():
    learner = side("a", 2, play_against_latest_model_ratio=0, swap_steps=1)
    learner.self_play.advance(0)
    run(partial(matches, games=1), [learner])
    gain = 0.5 + (1 - 1 / (1 + 10 ** (-1 / 400)))
    assert learner.elo == pytest.approx(1200 + gain)
    assert [old.rating for old in learner.self_play.pool] == pytest.approx([1200 - gain])


@pytest.mark.parametrize(("ratio", "terminated"), [(1, True), (0, False)])
def test_games_against_itself_or_cut_short_move_no_rating(ratio, terminated):
    learner = side("a", 100, play_against_latest_model_ratio=ratio, swap_steps=1)
    run(partial(matches, terminated=terminated), [learner])
    assert learner.elo == pytest.approx(1200)


@pytest.mark.parametrize(("rewards", "warned"), [((1, 1), True), ((1, 0), True), ((1, -1), False), ((0, 0), False)])
def test_results_that_do_not_mirror_each_other_get_one_warning_with_the_win_rule(rewards, warned, caplog):
    run(partial(matches, rewards=rewards, games=50), [side("a", 500)])
    assert caplog.text.count("won if its last reward is positive") == warned


def test_one_team_alone_is_warned_about_and_never_reset(caplog):
    loop = run(partial(matches, SYMMETRIC[:1]), [side("a", 100, swap_steps=8, team_change=8)])
    assert "every agent is on one team" in caplog.text
    assert loop.env.resets == 0


def test_asymmetric_teams_each_train_their_own_policy_and_trade_rating():
    a, b = side("a", 20, team_change=8), side("b", 60, team_change=12)
    watch = EachTick(lambda: (a.steps, b.steps))
    run(partial(matches, ASYMMETRIC), [a, b], [watch])
    # Once a has finished, b keeps the turn.
    assert {(8, 0), (8, 12), (16, 12), (16, 24), (20, 24), (20, 60)} <= set(watch.seen)
    assert a.elo > 1200 > b.elo


@pytest.mark.parametrize("algorithm", ["ppo", "poca", "sac", "maddpg"])
def test_opponents_keep_a_snapshot_while_the_policy_moves_on(algorithm):
    settings = {
        "hyperparameters": {"buffer_size": 32, "batch_size": 16},
        "network_settings": {"hidden_units": 8, "memory": {"memory_size": 4, "sequence_length": 2}},
    }
    settings["hyperparameters"] |= {"num_epoch": 1} if algorithm in ("ppo", "poca") else {"steps_per_update": 16}
    options = {"save_steps": 40, "window": 3, "swap_steps": 8, "team_change": 60, "reset_on_team_change": False}
    learner = side("a", 200, settings, algorithm, play_against_latest_model_ratio=0, **options)
    play = learner.self_play

    def seated():
        opponent = play.opponent(1 - play.learning_team)
        if opponent.snapshot is not play.latest:
            assert_close(opponent.actor.policy.state_dict(), opponent.snapshot.weights)
        return opponent.snapshot

    watch = EachTick(seated)
    run(matches, [learner], [watch])
    assert len(play.pool) == 3
    assert len(set(watch.seen)) > 3
    assert not torch.equal(play.pool[0].weights["logits.weight"], learner.algorithm.policy.logits.weight)


@pytest.mark.parametrize("streams", [SYMMETRIC, ASYMMETRIC])
def test_a_resume_just_after_a_team_change_brings_everything_back(streams, tmp_path):
    def learners():
        settings = {"hyperparameters": {"buffer_size": 16, "batch_size": 16, "num_epoch": 1}}
        options = {"save_steps": 12, "team_change": 40, "swap_steps": 28, "play_against_latest_model_ratio": 0}
        return [side(name, 100, settings, **options) for name in dict.fromkeys(name for name, _ in streams)]

    first, second = learners(), learners()
    run(partial(matches, streams), first, until=lambda: first[0].self_play.turn == 1)
    save_checkpoint(Checkpoint({learner.name: learner.saved() for learner in first}), tmp_path)
    for old, new in zip(first, second, strict=True):
        new.resume(load_checkpoint(tmp_path).behaviors[new.name])
        assert new.saved().state == old.saved().state
        assert_close([each.weights for each in new.self_play.pool], [each.weights for each in old.self_play.pool])
    assert (len(second[0].self_play.pool), second[0].steps) == (4, 40)
    assert second[0].elo > 1200
    run(partial(matches, streams), second, until=lambda: sum(learner.steps for learner in second) >= 48)
    assert set(second[-1].algorithm.table["obs.0"][:, 0]) == {1}


def test_a_resumed_run_whose_learning_team_is_gone_moves_on():
    learner = side("a", 20, team_change=8)
    learner.self_play.learning_team = 5
    run(matches, [learner])
    assert learner.steps == 20


def test_a_behaviour_that_has_not_had_its_turn_is_still_saved():
    class Saves(Observer):
        def on_checkpoint(self, loop, learner):
            saved.append((learner.name, learner.steps))

    saved, learners = [], [side("a", 100), side("b", 100)]
    run(partial(matches, ASYMMETRIC), learners, [Saves()], until=lambda: learners[0].steps >= 8)
    assert saved == [("a", 8), ("b", 0)]
