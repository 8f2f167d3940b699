import numpy as np
import onnx
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, OneOf

from gearstick.core import ActionTuple, ConfigError, StorageError
from gearstick.envs import Codec
from gearstick.export import export_model
from tests.export.policies import declared, make_policy, open_model
from tests.godot import decoders

HYBRID = {"throttle": ("continuous", 2), "gear": ("discrete", 5), "aim": ("continuous", 1), "fire": ("discrete", 2)}
VALUES = {"turn": ("continuous", 1), "move": ("continuous", 2)}
CHOICES = {"gear": ("discrete", 3)}
VECTOR = Dict(obs=Box(-np.inf, np.inf, (4,)))


def codec_of(space, observations=VECTOR):
    parts = [(name, Discrete(n) if kind == "discrete" else Box(-1, 1, (n,))) for name, (kind, n) in space.items()]
    return Codec.of(observations, Dict(parts))


def export(policy, codec, path, **options):
    export_model(policy, codec, path, barracuda=False, **options)
    return open_model(path)


@pytest.mark.parametrize(
    ("form", "space", "algorithm"),
    [
        *[("godot", HYBRID, algorithm) for algorithm in ("ppo", "sac", "pdqn")],
        ("godot", VALUES, "td3"),
        ("godot", CHOICES, "ppo"),
        ("godot-old", HYBRID | {"gear": ("discrete", 2)}, "ppo"),
        ("godot-old", VALUES, "td3"),
    ],
)
def test_each_decoder_finds_the_policys_action(form, space, algorithm, tmp_path):
    decode = decoders.newer if form == "godot" else decoders.older
    codec = codec_of(space)
    policy = make_policy(codec.spec, algorithm, **({"condition_on_choice": True} if algorithm == "ppo" else {}))
    model = export(policy, codec, tmp_path / "model.onnx", form=form)
    obs = np.random.default_rng(0).normal(0.5, 1, (20, 4)).astype(np.float32)
    decided = policy.act({"obs.0": torch.tensor(obs), "memory": torch.zeros(20, 0)}, None)
    expected = codec.decode(ActionTuple(decided["scaled"].numpy(), decided["discrete"].numpy()))
    assert "gear" not in space or len({action["gear"] for action in expected}) > 1
    for row, wanted in zip(obs, expected, strict=True):
        action = decode(model({"obs": row[None], "state_ins": np.ones(1, np.float32)})["output"][0], space)
        for name in space:
            np.testing.assert_allclose(action[name], wanted[name], atol=1e-5)


def test_the_model_has_the_plugins_names_and_the_policys_probabilities(tmp_path):
    codec = codec_of(HYBRID, Dict([("obs", Box(-1, 1, (4,))), ("floor", Discrete(3)), ("grid", Box(-1, 1, (2, 3)))]))
    policy, path = make_policy(codec.spec), tmp_path / "model.onnx"
    model = export(policy, codec, path, env="godot://game")
    file = onnx.load(path)
    assert file.ir_version <= 8 and file.opset_import[0].version <= 17  # what the plugin's own models have
    widths = {"obs": [4], "floor": [1], "grid": [6], "state_ins": []}
    assert declared(file.graph.input) == {name: ("float32", ["batch", *width]) for name, width in widths.items()}
    assert declared(file.graph.output) == {"output": ("float32", ["batch", 13]), "state_outs": ("float32", ["batch"])}

    inputs = {name: np.ones((1, *width), np.float32) for name, width in widths.items()}
    batch = {f"obs.{i}": torch.tensor(inputs[name]) for i, name in enumerate(["obs", "floor", "grid"])}
    distribution, _ = policy(batch | {"memory": torch.zeros(1, 0)})
    expected = distribution.log_probs_given(distribution.greedy_choices())[0, :5].exp().detach()
    torch.testing.assert_close(torch.tensor(model(inputs)["output"][0, 4:9]).softmax(0), expected)


@pytest.mark.parametrize(
    ("codec", "network", "message"),
    [
        (codec_of(HYBRID), {"memory": {"memory_size": 8}}, "keeps no memory"),
        (codec_of(HYBRID, Dict(eye_2d=Box(0, 255, (20, 20, 3), np.uint8))), {}, "only lists of numbers"),
        (Codec.of(VECTOR, Box(-2, 2, (1,))), {}, "only values from -1 to 1"),
        (Codec.of(VECTOR, Discrete(3, start=1)), {}, "counts choices from 0"),
        (Codec.of(VECTOR, OneOf([Discrete(2), Box(-1, 1, (1,))])), {}, "no OneOf"),
    ],
)
def test_a_model_that_the_plugin_would_misread_is_not_written(codec, network, message, tmp_path):
    with pytest.raises(StorageError, match=f"{message}.*`form=` general"):
        export(make_policy(codec.spec, **network), codec, tmp_path / "model.onnx", form="godot")
    assert not list(tmp_path.iterdir())


def test_the_older_decoder_gets_no_choice_that_it_would_clamp(tmp_path):
    codec = codec_of(HYBRID)
    with pytest.raises(StorageError, match=r"must be updated to read action\.gear"):
        export(make_policy(codec.spec), codec, tmp_path / "model.onnx", form="godot-old")


def test_the_general_form_can_still_be_had(tmp_path):
    codec = codec_of(CHOICES)
    policy, path = make_policy(codec.spec), tmp_path / "model.onnx"
    model = export(policy, codec, path, env="godot://", form="general")
    assert list(model({"obs.obs": np.zeros((1, 4), np.float32)})) == ["action.gear"]
    with pytest.raises(ConfigError, match="Give one of general, godot, godot-old"):
        export(policy, codec, path, form="unreal")
    with pytest.raises(ConfigError, match="fixed outputs"):
        export(policy, codec, path, env="godot://", probabilities=True)
