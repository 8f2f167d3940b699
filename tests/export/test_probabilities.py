from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf
from numpy.testing import assert_allclose, assert_array_equal

import gearstick as gs
from gearstick.cli import main
from gearstick.envs import Codec
from gearstick.export import export_model, export_policy
from tests.export.policies import make_policy, open_model, unity_spec


@pytest.mark.parametrize("algorithm", ["ppo", "pdqn"])
def test_probabilities_follow_the_usual_outputs_and_are_the_softmax_of_what_is_legal(algorithm, tmp_path):
    space = Dict(doors=MultiBinary(1), grid=MultiDiscrete([2, 3]), move=OneOf([Box(0, 1, (2,)), Discrete(2, start=5)]))
    codec = replace(Codec.of(Box(0, 1, (3,)), space), masked=True)
    policy, rng = make_policy(codec.spec, algorithm, memory={"memory_size": 4}), np.random.default_rng(0)
    export_policy(policy, codec, tmp_path / "plain.onnx")
    export_policy(policy, codec, tmp_path / "more.onnx", probabilities=True)
    obs, memory = (rng.random((5, size), np.float32) for size in (3, policy.memory_size))
    mask = np.arange(11) != rng.integers(11, size=(5, 1))
    inputs = {"obs": obs, "action_mask": mask, "memory_in": memory}
    plain, more = open_model(tmp_path / "plain.onnx")(inputs), open_model(tmp_path / "more.onnx")(inputs)
    assert list(more) == [*plain, *(f"probabilities.{part}" for part in ("doors", "grid", "move.index", "move.1"))]
    for name, output in plain.items():
        assert_array_equal(more[name], output)

    batch = {"obs.0": obs, "mask": mask, "memory": memory}
    logits = policy({name: torch.tensor(x) for name, x in batch.items()})[0].logits.detach().numpy()
    odds = np.split(np.exp(logits.astype(float)) * mask, [2, 4, 7, 9], axis=1)
    door, short, long, index, arm = (each / each.sum(1, keepdims=True) for each in odds)
    grid = np.stack([np.pad(short, [(0, 0), (0, 1)]), long], 1)
    for part, expected in {"doors": door[:, None], "grid": grid, "move.index": index, "move.1": arm}.items():
        assert_allclose(more[f"probabilities.{part}"], expected, atol=1e-4)


def test_the_flag_exports_what_explain_says(tmp_path):
    agent = gs.train("CartPole-v1", steps=100, progress=False, compile=False)
    agent.save(tmp_path / "agent")
    assert main(["export", str(tmp_path / "agent"), str(tmp_path / "model.onnx"), "--probabilities"]) == 0
    obs = np.float32([0.1, -0.2, 0.03, 0.4])
    outputs = open_model(tmp_path / "model.onnx")({"obs": obs[None]})
    assert_allclose(outputs["probabilities"][0], agent.explain(obs).probabilities["action"], rtol=1e-5)


def test_probabilities_are_refused_where_a_model_cannot_have_them(tmp_path):
    codec = Codec.of(Box(0, 1, (3,)), Box(0, 1, (1,)))
    for spec, spaces, message in [(codec.spec, codec, "no discrete part"), (unity_spec([(3,)]), None, "Unity")]:
        with pytest.raises(gs.GearstickError, match=message):
            export_model(make_policy(spec), spaces, tmp_path / "model.onnx", barracuda=False, probabilities=True)
    assert not list(tmp_path.iterdir())
