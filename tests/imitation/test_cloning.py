import json
from math import log

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box
from numpy.testing import assert_allclose
from torch.testing import assert_close

import gearstick as gs
from gearstick.api.defaults import tuned_settings
from gearstick.cli import main
from gearstick.core import ActionSpec, BehaviorSpec, ObservationSpec
from gearstick.demos import load_recordings
from gearstick.envs import Codec, EnvConfig
from gearstick.imitation.cloning import cloning_loss
from gearstick.imitation.demonstrations import episode_starts, read_demonstrations
from gearstick.imitation.offline import Scorer, split
from gearstick.networks import Policy
from gearstick.settings import NetworkSettings, read_overrides, resolve_behavior
from gearstick.training.loop import Loop
from tests.algorithms.seeds import assert_median_above
from tests.imitation.files import HYBRID, UNITY_DATA, demo, hybrid_records, needs_unity_data, record, write
from tests.imitation.games import Aim, Line, Recall, Rememberer, Workshop, make_learner, train, work

SPEC = BehaviorSpec((ObservationSpec((2,)),), ActionSpec(1, (3,)))
AIM = Codec.of(Aim.observation_space, Aim.action_space).spec


def blank_policy():
    """Uniform choices, and a standard normal value."""
    policy = Policy(SPEC, NetworkSettings())
    for parameter in policy.parameters():
        parameter.data.zero_()
    return policy


def test_no_step_leads_out_of_an_episode_or_a_file(tmp_path):
    for name in ("a.demo", "b.demo"):
        write(tmp_path, demo(HYBRID, hybrid_records()), name)
    table = read_demonstrations(tmp_path, blank_policy())
    assert table["next"].tolist() == [1, 2, 3, -1, 5, -1, 7, 8, 9, -1, 11, -1]
    assert (table.transitions, episode_starts(table).tolist()) == (8, [0, 4, 6, 10])
    assert_allclose(table["continuous"][:3, 0], [0.3, 0.6, 0.9], rtol=1e-6)  # The game gets a third of a raw sample.


@pytest.mark.parametrize("head", ["gaussian", "tanh_gaussian", "beta", "discretised"])
def test_a_demonstrated_value_is_the_one_that_the_policy_would_send(tmp_path, head):
    gs.record(Workshop, work, tmp_path / "a.demo", episodes=3)
    (found,) = load_recordings(tmp_path / "a.demo")
    policy = Policy(found.spec, NetworkSettings(continuous_head=head, bins=5, vis_encode_type="match3"))
    table = read_demonstrations(tmp_path / "a.demo", policy)
    batch = {name: torch.tensor(table[name]) for name in table.columns}
    sent = policy(batch)[0].to_env(batch["continuous"]).numpy()
    used = found.decided & (found.mask.argmin(1) == found.spec.layout.dimensions[0].owner + 1)
    assert used.any()
    assert_allclose(sent[used], found.continuous[used], atol=1e-4)


def test_the_loss_is_the_cross_entropy_plus_that_of_a_slightly_spread_value():
    distribution, _ = blank_policy()({"obs.0": torch.zeros(1, 2), "memory": torch.zeros(1, 0)})
    loss = cloning_loss(distribution, gs.Action(torch.tensor([[2]]), torch.tensor([[1.5]])))
    assert_close(loss, torch.tensor([log(3) + (1.3**2 + 1.7**2) / 4]))
    loss = cloning_loss(distribution, gs.Action(torch.tensor([[2]]), torch.tensor([[1.5]])), robust=True)
    assert_close(loss, torch.tensor([log(3) + (1 + (1.3**2 + 1.7**2) / 2) ** 0.5]))


def test_scores_and_baselines_by_hand(tmp_path):
    actions = [([0.0], [0]), ([0.0], [0]), ([0.6], [1]), ([0.6], [1]), ([0.0], [1])]
    policy = blank_policy()
    table = read_demonstrations(write(tmp_path, demo(HYBRID, [record([0, 0], *each) for each in actions])), policy)
    scores = Scorer(policy, make_learner(SPEC, {}).context).score(table)
    assert (scores.episodes, scores.steps, scores.accuracy, scores.baseline_accuracy) == (1, 4, 0.25, 0.75)
    assert (scores.continuous_error, scores.baseline_continuous_error) == pytest.approx((0.18**0.5, 0.3))


def test_whole_episodes_are_held_out_or_else_the_end_of_each(aim_demo, tmp_path):
    rng = np.random.default_rng(0)
    seen, unseen = split(read_demonstrations(aim_demo, Policy(AIM, NetworkSettings())), 0.2, rng)
    assert (seen.transitions, unseen.transitions, len(episode_starts(unseen))) == (240, 60, 20)
    assert not ((seen["next"] >= 0) & (unseen["next"] >= 0)).any()
    one_episode = write(tmp_path, demo(HYBRID, [record([0, 0], [0], [0])] * 11))
    _, unseen = split(read_demonstrations(one_episode, blank_policy()), 0.2, rng)
    assert np.flatnonzero(unseen["next"] >= 0).tolist() == [8, 9]


def test_a_clone_plays_well_and_stays_good_when_it_is_trained_further(aim_demo, tmp_path, capsys):
    def least_margin(seed):
        run = str(tmp_path / str(seed))
        assert main(["clone", str(aim_demo), "--out", run, "--seed", str(seed), "--json"]) == 0
        scores = json.loads(capsys.readouterr().out)
        assert scores["baseline_accuracy"] < 0.7
        assert main(["eval", run, "--json"]) == 0
        cloned = json.loads(capsys.readouterr().out)["mean_return"]
        trained = gs.train(Aim, steps=2000, seed=seed, out=run, resume=True, progress=False).evaluate().mean_return
        return min(scores["accuracy"] - 0.9, 0.05 - scores["continuous_error"], cloned - 0.9, trained - 0.85)

    assert_median_above(0, least_margin)


def test_a_clone_is_a_run_that_another_can_start_from(aim_demo, tmp_path, capsys, caplog):
    run = str(tmp_path / "run")
    assert main(["clone", str(aim_demo), "--out", run]) == 0
    assert main(["clone", str(aim_demo), "--out", run]) == 1
    assert "already holds a run" in capsys.readouterr().err

    imitation = {"reward_signals": {"gail": {"demo_path": aim_demo}}, "behavioral_cloning": {"demo_path": aim_demo}}
    started = gs.train(Aim, steps=8, settings={"init_path": run} | imitation, progress=False)
    assert started.act([0.3])[1] == gs.load(run).act([0.3])[1]
    fresh = caplog.text.partition("start fresh:")[2]
    assert "signals.gail" in fresh and "policy" not in fresh


def test_a_clone_of_a_unity_recording_writes_unitys_model_at_the_demonstrated_size(tmp_path):
    sides = np.random.default_rng(0).choice([-1, 1], 201)
    records = [record([sides[t], 0], [0.9 * sides[t - 1]], [1 + sides[t - 1]]) for t in range(201)]
    recording = write(tmp_path, demo(HYBRID, records))
    inputs = {"obs_0": np.float32([[-1, 0], [1, 0]]), "action_masks": np.ones((2, 3), np.float32)}

    def closeness(seed):
        assert gs.clone(recording, out=tmp_path / str(seed), seed=seed).held_out.accuracy == 1
        session = onnxruntime.InferenceSession(tmp_path / str(seed) / "model.onnx")
        values, choices = session.run(["deterministic_continuous_actions", "deterministic_discrete_actions"], inputs)
        assert choices.tolist() == [[0], [2]]
        return -np.abs(values[:, 0] - [-0.9, 0.9]).max()

    assert_median_above(-0.02, closeness)


def test_a_clone_keeps_nested_spaces_masks_and_bounds(tmp_path):
    gs.record(Workshop, work, tmp_path / "a.demo", episodes=40)

    def score(seed):
        agent = gs.clone(tmp_path / "a.demo", settings={"network_settings": {"hidden_units": 16}}, seed=seed)
        return agent.evaluate(episodes=10).mean_return

    assert_median_above(0.9, score)


def test_a_cue_is_remembered_beyond_one_training_sequence(tmp_path):
    gs.record(Recall, Rememberer(), tmp_path / "a.demo", episodes=40)
    memory = {"memory": {"sequence_length": 3, "memory_size": 16}, "hidden_units": 16}

    def score(seed):
        agent = gs.clone(tmp_path / "a.demo", settings={"network_settings": memory}, seed=seed)
        return min(agent.held_out.accuracy, agent.evaluate(episodes=20).mean_return)

    assert_median_above(0.99, score)


@pytest.mark.parametrize("algorithm", ["ppo", "sac", "poca"])
def test_cloning_beside_rl_teaches_what_no_reward_does(aim_demo, algorithm):
    settings = {
        "reward_signals": {"extrinsic": {"strength": 0}},
        "behavioral_cloning": {"demo_path": aim_demo, "steps": 0, "num_epoch": 20},
        "hyperparameters": {"learning_rate_schedule": "linear"},
    }

    def score(seed):
        agent, metrics = train(Aim, 1500, settings, algorithm=algorithm, seed=seed)
        assert any("cloning_loss" in each for each in metrics)
        return agent.evaluate().mean_return

    assert_median_above(0.85, score)


def cloning_rates(algorithm, monkeypatch):
    """A list that gains the learning rate of each step of cloning."""
    rates = []
    monkeypatch.setattr(algorithm.signals.cloning.optimiser, "minimise", lambda loss, rate: rates.append(float(rate)))
    return rates


@pytest.mark.parametrize(
    ("keys", "steps", "rate"),
    [
        ({}, 3 * 4, 3e-4),
        ({"batch_size": 100, "num_epoch": 2, "strength": 0.5}, 2 * 3, 1.5e-4),
        ({"samples_per_update": 130, "steps": 4000}, 3 * 2, 0.75 * 3e-4),
        ({"samples_per_update": 63}, 3 * 4, 3e-4),
        ({"steps": 1000}, 0, None),
    ],
)
def test_ml_agents_keys_set_the_number_and_size_of_the_steps(aim_demo, monkeypatch, keys, steps, rate):
    settings = {"hyperparameters": {"batch_size": 64}, "behavioral_cloning": {"demo_path": aim_demo} | keys}
    algorithm = make_learner(AIM, settings).algorithm
    rates = cloning_rates(algorithm, monkeypatch)
    algorithm.signals.learn(algorithm.experience, 1000)
    assert rates == pytest.approx([rate] * steps)


@pytest.mark.parametrize(("keys", "rounds"), [({}, 16), ({"interval": 4}, 4), ({"interval": 64}, 0)])
def test_with_replay_cloning_keeps_up_with_every_gradient_step_of_a_burst(aim_demo, monkeypatch, keys, rounds):
    cloning = {"demo_path": aim_demo, "num_epoch": 1, "batch_size": 1000} | keys
    settings = {"hyperparameters": {"steps_per_update": 2}, "behavioral_cloning": cloning}
    algorithm = make_learner(AIM, settings, "sac").algorithm
    algorithm.signals.learn(algorithm.experience, 1000)
    rates = cloning_rates(algorithm, monkeypatch)
    algorithm.signals.learn(algorithm.experience, 1032)
    assert len(rates) == rounds


def test_train_clones_once_in_64_gradient_steps_also_in_a_run_that_was_stored_without_the_key(aim_demo):
    block = {"behavioral_cloning": {"demo_path": aim_demo}}
    stored = resolve_behavior(read_overrides(block), "sac", {})
    new = tuned_settings(read_overrides(block), "sac", AIM, 1000)
    resumed = tuned_settings(read_overrides({}), "sac", AIM, 1000, stored)
    assert (new.behavioral_cloning.interval, resumed.behavioral_cloning.interval) == (64, 64)


@pytest.mark.parametrize(("shape", "batch_size", "rate"), [((1,), 8, 5e-3), ((20, 20, 1), 16, 3e-4)])
def test_under_learns_defaults_cloning_outweighs_gails_pull_to_linger(tmp_path, shape, batch_size, rate):
    path = str(tmp_path / "line.demo")
    gs.record(Line(shape), lambda obs: int(obs.max() > 0), path, episodes=20)
    sizes = {"batch_size": batch_size, "buffer_size": 5000, "buffer_init_steps": 100}
    settings = {
        "max_steps": 500,
        "hyperparameters": sizes | {"learning_rate": rate, "tau": 0.01, "init_entcoef": 0.01},
        "network_settings": {"num_layers": 1, "hidden_units": 16},
        "reward_signals": {"gail": {"demo_path": path, "encoding_size": 32}},
        "behavioral_cloning": {"demo_path": path, "steps": 1000},
    }
    for seed in range(2):
        line = Line(shape)
        env = EnvConfig(line, seed=seed, observations={"obs": "image"} if len(shape) == 3 else {}).open()
        learner = make_learner(env.behaviors["agent"], settings, "sac", compile=True, seed=seed)
        Loop(env, lambda *_, learner=learner: learner, [], lambda: False).run()
        assert line.outcomes[-20:] == [1] * 20


def test_a_deterministic_actor_is_cloned_with_its_noise_left_alone(tmp_path):
    class Power(Aim):
        action_space = Box(0, 10, (1,))

        def step(self, action):
            return self._next(), 0.0, True, False, {}

    gs.record(Power, lambda obs: 5 + 4 * obs, tmp_path / "a.demo", episodes=60)

    def closeness(seed):
        agent = gs.clone(tmp_path / "a.demo", algorithm="td3", seed=seed)
        spread = np.std([agent.act([0.0], deterministic=False) for _ in range(400)])
        assert spread == pytest.approx(5 * 0.2, rel=0.25)
        return -abs(agent.act([0.5])[0] - 7)

    assert_median_above(-0.2, closeness)


def test_cloning_is_refused_where_choices_come_from_a_critic(aim_demo):
    with pytest.raises(gs.GearstickError, match="pdqn chooses by its critic"):
        make_learner(AIM, {"behavioral_cloning": {"demo_path": aim_demo}}, "pdqn")


@needs_unity_data
def test_a_clone_of_unitys_push_block_beats_the_commonest_action():
    def lead(seed):
        scores = gs.clone(UNITY_DATA / "demos" / "ExpertPushBlock.demo", seed=seed).held_out
        return scores.accuracy - scores.baseline_accuracy

    assert_median_above(0.05, lead)
