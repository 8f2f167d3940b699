from math import log

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import gearstick as gs
from gearstick.envs import Codec
from gearstick.experience import NO_ROW, Replay, Table
from gearstick.experience.replay import experience_around
from gearstick.rewards.gail import Bottleneck
from gearstick.rewards.model import RowPairs
from gearstick.storage.agents import find_checkpoint
from tests.algorithms.seeds import assert_median_above
from tests.imitation.games import Aim, Workshop, make_learner, train, work

AIM = Codec.of(Aim.observation_space, Aim.action_space).spec
SMALL = {"network_settings": {"hidden_units": 16}}
ROWS = np.arange(64)


def steps_between(before, after, *, terminated=False, choice=0, ring=False):
    """A table in which row i leads to row 64 + i, with a reward of 2."""
    table, rows = Table(128, ring=ring), np.full(64, NO_ROW)
    for obs, ends in ((before, False), (after, terminated)):
        columns = {
            "obs.0": np.broadcast_to(np.float32(obs), 64)[:, None],
            "discrete": np.broadcast_to(choice, 64)[:, None],
            "continuous": np.zeros((64, 1), np.float32),
            "reward": np.full(64, 2, np.float32),
            "terminated": np.full(64, ends),
        }
        rows = table.append(columns, rows)
    return table


def signals_of(signals, algorithm="ppo", *, compile=False, seed=0, **hyperparameters):
    sizes = {"batch_size": 64, "buffer_size": 64} | hyperparameters
    settings = {"reward_signals": signals, "hyperparameters": sizes}
    return make_learner(AIM, settings, algorithm, compile=compile, seed=seed).algorithm.signals


def learn(signals, table):
    settings = signals._settings
    return signals.learn(experience_around(table, settings, signals._rng, settings.hyperparameters.num_epoch), 64)


def every_signal(demo_path, **more):
    gail = {"demo_path": demo_path, "use_actions": True, "use_vail": True}
    return {"curiosity": SMALL | more, "rnd": SMALL | more, "gail": SMALL | gail | more}


@torch.no_grad()
def make_constant(layer, value):
    layer.weight.zero_()
    layer.bias.fill_(value)


def test_each_signal_has_its_own_gamma_and_only_novelty_outlives_an_ending(aim_demo):
    gail = {"gamma": 0.6, "demo_path": aim_demo}
    signals = signals_of(
        {"extrinsic": {"gamma": 0.9}, "curiosity": {"gamma": 0.8}, "rnd": {"gamma": 0.7}, "gail": gail}
    )
    assert signals.names == ["extrinsic", "curiosity", "rnd", "gail"]
    assert_allclose(signals.discounts(steps_between(0, 0), ROWS)[0], [0.9, 0.8, 0.7, 0.6])
    assert_allclose(signals.discounts(steps_between(0, 0, terminated=True), ROWS)[0], [0, 0.8, 0.7, 0])


def test_rewards_by_hand(aim_demo):
    signals = signals_of(
        {
            "extrinsic": {"strength": 3},
            "curiosity": SMALL | {"strength": 0.01},
            "rnd": {"strength": 0.5, "network_settings": {"hidden_units": 4, "num_layers": 1, "activation": "relu"}},
            "gail": {"strength": 2, "demo_path": aim_demo},
        }
    )
    table = steps_between(0.1, 0.2)
    assert not signals.rewards(table, ROWS)[:, 1].any()  # Curiosity waits for its first update.
    learn(signals, table)
    flat = [signals.curiosity.encoder.body.layers[-2], signals.rnd.target.body.layers[0]]
    constants = [(flat[0], 0), (signals.curiosity.forward_model[-1], 2), (flat[1], 1), (signals.gail.output, log(3))]
    for layer, value in [*constants, (signals.rnd.predictor[-1], 4)]:
        make_constant(layer, value)
    expected = [3 * 2, 0.01 * 0.5 * 16 * 2**2, 0.5 * 4 * 3**2, -2 * log(1 - 0.75)]
    assert_allclose(signals.rewards(table, ROWS.reshape(2, 32)), np.broadcast_to(expected, (2, 32, 4)), rtol=1e-6)
    make_constant(signals.curiosity.forward_model[-1], 20)
    assert signals.rewards(table, ROWS)[0, 1] == 1


@pytest.mark.parametrize("name", ["curiosity", "rnd"])
def test_a_bonus_fades_for_stored_steps_but_not_for_new_ones(name):
    familiar, strange = steps_between(0.5, 0.6), steps_between(-0.9, -0.8, choice=1)

    def fading(seed):
        signals = signals_of({name: SMALL | {"learning_rate": 0.01}}, num_epoch=20, seed=seed)
        learn(signals, familiar)
        early = signals.rewards(familiar, ROWS)[0, 1]
        for _ in range(4):
            learn(signals, familiar)
        return min(early, signals.rewards(strange, ROWS)[0, 1]) / signals.rewards(familiar, ROWS)[0, 1]

    assert_median_above(10, fading)


def test_remembered_steps_keep_an_old_place_familiar():
    def bonus_after_moving_on(remembered_steps, seed):
        rnd = SMALL | {"learning_rate": 0.01, "remembered_steps": remembered_steps}
        signals = signals_of({"rnd": rnd}, num_epoch=50, seed=seed)
        old, new = steps_between(0.5, 0.6), steps_between(-0.9, -0.8)
        for table in (old, new, new, new):
            learn(signals, table)
        return signals.rewards(old, ROWS)[0, 1]

    assert_median_above(10, lambda seed: bonus_after_moving_on(0, seed) / bonus_after_moving_on(1000, seed))


@pytest.mark.parametrize("name", ["curiosity", "rnd"])
def test_a_normalised_bonus_averages_its_strength(name):
    signals = signals_of({name: SMALL | {"learning_rate": 0, "normalize_bonus": True, "strength": 0.25}})
    table = steps_between(np.linspace(-1, 1, 64), np.linspace(1, -1, 64))
    learn(signals, table)
    assert signals.rewards(table, ROWS)[:, 1].mean() == pytest.approx(0.25, rel=0.1)


@pytest.mark.parametrize(("use_actions", "use_vail"), [(False, False), (True, False), (True, True)])
def test_gail_tells_a_demonstrated_choice_from_another_only_if_it_sees_actions(aim_demo, use_actions, use_vail):
    gail = {"demo_path": aim_demo, "use_actions": use_actions, "use_vail": use_vail, "gradient_penalty": 0.1}
    targets = np.linspace(-0.2, 0.2, 64)
    like, unlike = (steps_between(targets, 0, choice=(sign * targets > 0).astype(np.int64)) for sign in (1, -1))

    def ratio(seed):
        signals = signals_of({"gail": SMALL | gail | {"learning_rate": 0.01}}, num_epoch=150, compile=True, seed=seed)
        metrics = learn(signals, unlike)
        assert metrics["gail_expert_estimate"] > metrics["gail_policy_estimate"]
        assert ("gail_kl_loss" in metrics) == use_vail
        return signals.rewards(like, ROWS)[:, 1].mean() / signals.rewards(unlike, ROWS)[:, 1].mean()

    if use_actions:
        assert_median_above(2, ratio)
    else:
        assert ratio(0) == 1


def test_gails_loss_and_penalty_by_hand(aim_demo):
    network = {"hidden_units": 1, "num_layers": 1, "activation": "relu"}
    gail = signals_of({"gail": {"demo_path": aim_demo, "network_settings": network}}).gail
    # The logit is 2 (x + 1) - 2, so where x is 0, D is 1/2 and its slope 2/4.
    torch.nn.utils.vector_to_parameters(torch.tensor([1.0, 1.0]), gail.encoder.parameters())
    torch.nn.utils.vector_to_parameters(torch.tensor([2.0, -2.0]), gail.output.parameters())
    padded = torch.tensor([[0.0], [9.0]])
    loss, metrics = gail.loss([RowPairs({"obs.0": padded}, {})] * 2, torch.tensor([1.0, 0.0]))
    assert metrics["gail_gradient_loss"].item() == pytest.approx(10 * (0.5 - 1) ** 2, rel=1e-5)
    assert loss.item() == pytest.approx(2 * log(2) + 2.5, rel=1e-5)


def test_vails_price_rises_with_the_information_over_its_allowance():
    bottleneck, mean = Bottleneck(4), torch.full((1, 128), 0.5)
    price, metrics = bottleneck.loss(mean, 0 * mean, torch.ones(1))
    assert metrics["gail_kl_loss"].item() == pytest.approx(128 * 0.5 * 0.25, rel=1e-4)
    assert (bottleneck.beta.item(), price.item()) == pytest.approx((0.0005 * 15.5, 0.0005 * 15.5**2), rel=1e-4)


def test_an_absorbed_ending_is_worth_as_much_as_going_on(aim_demo):
    signals = signals_of({"extrinsic": None, "gail": {"demo_path": aim_demo, "absorb_endings": True, "gamma": 0.9}})
    make_constant(signals.gail.output, 0)
    going_on, ending = (signals.rewards(steps_between(0, 0, terminated=ends), ROWS)[0, 0] for ends in (False, True))
    assert (going_on, ending) == pytest.approx((log(2), log(2) / (1 - 0.9)))


def test_compiled_and_plain_models_learn_alike_with_vail_and_the_gradient_penalty(aim_demo, caplog):
    caplog.set_level("INFO")
    table, found = steps_between(np.linspace(-1, 1, 64), 0.3, choice=ROWS % 2), []
    for compile in (False, True):
        signals = signals_of(every_signal(aim_demo), compile=compile)
        found.append((learn(signals, table), signals.rewards(table, ROWS)))
    assert "uncompiled" not in caplog.text
    assert found[0][0]["gail_kl_loss"] > 0 and found[0][0]["gail_gradient_loss"] > 0
    assert found[0][0] == pytest.approx(found[1][0], rel=1e-3)
    assert_allclose(found[0][1], found[1][1], rtol=1e-2, atol=1e-5)


def test_with_replay_the_models_keep_their_own_pace_and_owe_nothing_for_the_past(monkeypatch):
    signals = signals_of({"rnd": SMALL}, "sac", reward_signal_steps_per_update=10)
    replay, calls = Replay(steps_between(0, 1, ring=True), signals._settings, signals._rng), []
    monkeypatch.setattr(signals.rnd, "learn", lambda experience, rows: calls.append(len(rows)) or {})
    for steps in range(1_000_000, 1_000_101, 4):
        signals.learn(replay, steps)
    assert calls == [64] * 11


@pytest.mark.parametrize("algorithm", ["ppo", "poca", "sac", "pdqn"])
def test_every_bonus_reaches_the_policy(aim_demo, algorithm):
    def trained(**strengths):
        signals = {name: block | {"strength": strengths.get(name, 0)} for name, block in every_signal(aim_demo).items()}
        rollouts = {"batch_size": 32, "buffer_size": 32, "num_epoch": 1}
        replay = {"batch_size": 16, "steps_per_update": 4, "reward_signal_steps_per_update": 16}
        settings = {"reward_signals": signals, "hyperparameters": rollouts if algorithm in ("ppo", "poca") else replay}
        agent, metrics = train(Aim, 112, settings, algorithm=algorithm, compile=False)
        assert {f"value/{name}" for name in signals} <= metrics[-1].keys()
        return agent.act([0.5])[1][0]

    assert len({trained(), trained(curiosity=1), trained(rnd=1), trained(gail=1)}) == 4


def test_everything_together_compiles_with_pictures_masks_bounds_and_memory(tmp_path, caplog):
    gs.record(Workshop, work, demo := tmp_path / "a.demo", episodes=5)
    settings = {
        "network_settings": {"memory": {"sequence_length": 2, "memory_size": 8}, "hidden_units": 8},
        "reward_signals": every_signal(demo),
        "behavioral_cloning": {"demo_path": demo, "steps": 0},
    }
    with caplog.at_level("INFO"):
        _, metrics = train(Workshop, 130, settings)
    assert "uncompiled" not in caplog.text
    assert {"curiosity_inverse_loss", "rnd_loss", "gail_beta", "cloning_loss", "reward/gail"} <= metrics[-1].keys()


def test_a_resumed_run_has_its_reward_models_back(aim_demo, tmp_path):
    settings = {"reward_signals": every_signal(aim_demo), "behavioral_cloning": {"demo_path": aim_demo}}
    train(Aim, 200, settings, out=tmp_path, compile=False)
    before = find_checkpoint(tmp_path).behaviors["agent"]
    train(Aim, before.steps + 1, None, out=tmp_path, resume=True, compile=False)
    after = find_checkpoint(tmp_path).behaviors["agent"]
    assert after.steps > before.steps
    assert before.tensors["signals.rnd.usual_error"] > 0 and before.tensors["signals.cloning.optimiser.square0"].any()
    for name in (name for name in before.tensors if name.startswith("signals.")):
        assert_array_equal(after.tensors[name], before.tensors[name], name)


def test_a_recording_that_does_not_fit_is_refused_before_anything_is_written(aim_demo, tmp_path):
    with pytest.raises(gs.GearstickError, match=r"aim\.demo.*observes \[1\], but the behaviour observes"):
        train(Workshop, 100, {"reward_signals": {"gail": {"demo_path": aim_demo}}}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_gail_alone_learns_the_teachers_play(aim_demo):
    settings = {"reward_signals": {"extrinsic": None, "gail": {"demo_path": aim_demo}}}
    # Random play scores 0.2.
    assert_median_above(0.8, lambda seed: train(Aim, 15_000, settings, seed=seed)[0].evaluate().mean_return)
