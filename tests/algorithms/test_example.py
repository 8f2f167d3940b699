"""The example algorithm, and the plain `nn.Module` that the first release had in its place."""

import importlib
from unittest.mock import patch

import pytest
import torch

import gearstick as gs
from gearstick.algorithms import ALGORITHMS
from gearstick.settings import TRAINERS
from tests.algorithms.known_answers import Masked
from tests.algorithms.seeds import assert_median_above
from tests.algorithms.suite import make_learner
from tests.algorithms.test_actors import SPEC, assert_a_copy_acts_alike, same_noise  # noqa: F401
from tests.teams.scripted import run
from tests.teams.test_self_play import matches, side

FORMS = ["examples.new_algorithm", "tests.released.new_algorithm"]


@pytest.fixture(params=FORMS)
def rwr(request):
    with patch.dict(ALGORITHMS), patch.dict(TRAINERS):
        importlib.reload(importlib.import_module(request.param))  # It registers itself.
        yield


@pytest.mark.parametrize("rwr", FORMS[:1], indirect=True)
def test_the_example_algorithm_learns_a_masked_hybrid_task_and_is_saved_and_exported(rwr, tmp_path):
    def score(seed):
        gs.train(Masked, algorithm="rwr", steps=3000, seed=seed, out=tmp_path / str(seed), progress=False)
        assert (tmp_path / str(seed) / "model.onnx").exists()
        return gs.load(tmp_path / str(seed)).evaluate(Masked, episodes=16).mean_return

    assert_median_above(0.85, score)


@pytest.mark.parametrize("threaded", [False, True])
def test_it_trains_with_every_reward_model_and_cloning(rwr, threaded, tmp_path):
    demo = tmp_path / "masked.demo"
    gs.record(Masked, gs.train(Masked, steps=16, progress=False), demo, episodes=16)
    settings = {
        "threaded": threaded,
        "hyperparameters": {"buffer_size": 64},
        "reward_signals": {"extrinsic": {}, "rnd": {}, "curiosity": {}, "gail": {"demo_path": demo}},
        "behavioral_cloning": {"demo_path": demo},
    }
    reports = []
    gs.train(
        Masked, algorithm="rwr", steps=300, settings=settings, callback=reports.append, compile=False, progress=False
    )
    assert {"policy_loss", "rnd_loss", "curiosity_forward_loss", "gail_loss", "cloning_loss"} <= reports[
        0
    ].metrics.keys()


@pytest.mark.usefixtures("same_noise")
def test_a_copy_of_its_actor_acts_alike(rwr):
    assert_a_copy_acts_alike(make_learner(SPEC, "rwr", settings={"reward_signals": {"extrinsic": {}, "rnd": {}}}))


def test_it_starts_from_another_runs_networks_but_not_its_optimiser(rwr):
    source, learner = (make_learner(SPEC, "rwr", seed=seed) for seed in (1, 2))
    saved = source.algorithm.state_dict()
    saved["optimiser.mean0"].add_(1)
    learner.initialise(saved, "there")
    own = learner.algorithm.state_dict()
    assert torch.equal(own["policy.logits.weight"], saved["policy.logits.weight"])
    assert not own["optimiser.mean0"].any()


def test_it_takes_turns_with_its_snapshots_in_self_play(rwr):
    settings = {"hyperparameters": {"buffer_size": 16, "batch_size": 16}}
    learner = side("a", 100, settings, "rwr", team_change=40, save_steps=20)
    run(matches, [learner])
    play = learner.self_play
    assert play.turn == 2 and play.opponents.keys() == {0, 1}
    assert not torch.equal(play.pool[0].weights["logits.weight"], learner.algorithm.policy.logits.weight)


def test_it_plays_itself_in_a_thread(rwr):
    game = pytest.importorskip("pettingzoo.classic.tictactoe_v3")
    settings = {"threaded": True, "self_play": {"team_change": 64}, "hyperparameters": {"buffer_size": 64}}
    reports = []
    gs.train(game.env, algorithm="rwr", steps=400, envs=2, settings=settings, callback=reports.append, progress=False)
    assert {"policy_loss", "elo"} <= reports[-1].metrics.keys()
