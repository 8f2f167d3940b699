"""Every algorithm through a run's life: compiled or not, stopped, resumed and exported."""

import logging

import numpy as np
import onnxruntime
import pytest
import torch

import gearstick as gs
from gearstick.storage.agents import find_checkpoint
from tests.algorithms.known_answers import Answer, Everything, Picture
from tests.algorithms.seeds import assert_median_above
from tests.algorithms.suite import CONTINUOUS_ONLY, REPLAYING, every_algorithm, suited, train

MEMORY = {"network_settings": {"hidden_units": 8, "memory": {"sequence_length": 2, "memory_size": 8}}}


def weights(run):
    (saved,) = find_checkpoint(run).behaviors.values()
    return saved.tensors


def gradient_steps(run):
    return int(weights(run)["replay.gradient_steps"])


@every_algorithm
def test_compiled_and_eager_steps_agree(algorithm, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    few_slow_updates = {"steps_per_update": 16} if algorithm in REPLAYING else {"num_epoch": 1}
    settings = {"hyperparameters": few_slow_updates | {"learning_rate": 1e-3}}
    for compile in (True, False):
        train(suited(Everything, algorithm), algorithm, 320, settings, compile=compile, out=tmp_path / str(compile))
    assert "uncompiled" not in caplog.text
    compiled, eager = weights(tmp_path / "True"), weights(tmp_path / "False")
    assert any(x.abs().max() > 0 for name, x in compiled.items() if "optimiser.mean" in name)
    torch.testing.assert_close(compiled, eager, atol=2e-4, rtol=1e-3)


@every_algorithm
def test_the_live_the_loaded_and_the_exported_agent_agree_for_100_steps(algorithm, tmp_path):
    make = suited(Everything, algorithm)
    agent = train(make, algorithm, 400, MEMORY)
    agent.save(tmp_path / "agent")
    agent.export(tmp_path / "agent.onnx")
    loaded, session = gs.load(tmp_path / "agent"), onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    memory = np.zeros((1, next(x.shape[1] for x in session.get_inputs() if x.name == "memory_in")), np.float32)
    env = make()
    obs, info = env.reset(seed=0)
    for _ in range(100):
        low, high = np.float32(info["action_bounds"]["value"])[:, None, None]
        feed = {"obs": obs[None], "action_low": low, "action_high": high, "memory_in": memory}
        if algorithm not in CONTINUOUS_ONLY:
            feed["action_mask"] = info["action_mask"]["choice"][None].astype(bool)
        outputs = dict(zip((x.name for x in session.get_outputs()), session.run(None, feed), strict=True))
        action, again, memory = agent.act(obs, info), loaded.act(obs, info), outputs["memory_out"]
        for part, value in action.items():
            assert again[part] == value
            assert outputs[f"action.{part}"][0] == pytest.approx(value, abs=1e-5)
        obs, *_, info = env.step(action)
    assert memory.any()


@every_algorithm
def test_a_resumed_run_goes_on_where_it_stopped_and_does_not_collapse(algorithm, tmp_path):
    make, first = suited(Answer, algorithm), 1200 if algorithm in REPLAYING else 3000

    def score(seed):
        run = tmp_path / str(seed)
        train(make, algorithm, first, seed=seed, out=run)
        before = weights(run)
        agent = train(make, algorithm, first + 800, seed=seed, out=run, resume=True)
        after = weights(run)
        decays = [name for name in before if name.endswith("optimiser.decay")]
        assert decays and all((after[name] <= before[name]).all() for name in decays)
        assert any((after[name] < before[name]).all() for name in decays)
        assert after["policy.inputs.layers.0.count"] > before["policy.inputs.layers.0.count"]
        return agent.evaluate(episodes=16).mean_return

    assert_median_above(0.8, score)


@pytest.mark.parametrize("kept", [True, False])
def test_a_resumed_run_owes_no_updates_and_waits_only_if_its_replay_is_gone(kept, tmp_path):
    settings = {"hyperparameters": {"save_replay_buffer": kept, "steps_per_update": 8}}
    train(Answer, "sac", 800, settings, out=tmp_path)
    before = gradient_steps(tmp_path)
    assert before == pytest.approx((800 - 200) / 8, abs=3)
    assert (tmp_path / "replay.safetensors").exists() == kept
    train(Answer, "sac", 1600, settings, out=tmp_path, resume=True)
    refill = 0 if kept else 10 * 64
    assert gradient_steps(tmp_path) - before == pytest.approx((800 - refill) / 8, abs=3)
    assert not any("next" in name or "obs" in name for name in weights(tmp_path))


def test_a_damaged_replay_file_costs_only_the_replay(tmp_path, caplog):
    settings = {"hyperparameters": {"save_replay_buffer": True, "steps_per_update": 50}}
    train(Answer, "sac", 300, settings, out=tmp_path)
    file = tmp_path / "replay.safetensors"
    file.write_bytes(file.read_bytes()[:-10])
    assert train(Answer, "sac", 400, settings, out=tmp_path, resume=True).trained_steps >= 400
    assert "replay.safetensors cannot be read" in caplog.text


def test_a_buffer_that_cannot_fit_is_refused_with_its_size_before_anything_is_written(tmp_path):
    settings = {"hyperparameters": {"buffer_size": 10**9}}
    with pytest.raises(gs.GearstickError, match=r"1,000,000,000 steps at 21,216 bytes each takes 19,758\.\d GiB"):
        train(lambda: Picture(side=84), "sac", 100, settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("algorithm", ["sac", "td3", "pdqn"])
def test_convolutions_and_a_second_reward_signal_are_trained(algorithm):
    reports = []
    settings = {"reward_signals": {"extrinsic": {}, "rnd": {"strength": 0.1}}, "hyperparameters": {"batch_size": 8}}
    train(suited(Picture, algorithm, side=20), algorithm, 250, settings, callback=reports.append)
    assert {"value/extrinsic", "value/rnd", "q1_loss", "policy_loss"} <= set(reports[-1].metrics)


@pytest.mark.parametrize("algorithm", ["sac", "td3"])
def test_a_head_that_an_algorithm_cannot_train_is_refused(algorithm):
    with pytest.raises(gs.GearstickError, match=r"continuous_head is 'beta'.*use 'ppo'"):
        train(suited(Answer, algorithm), algorithm, 100, {"network_settings": {"continuous_head": "beta"}})
