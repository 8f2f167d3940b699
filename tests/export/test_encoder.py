"""An encoder that has an operator which our table lacks."""

import numpy as np
import onnxruntime
import pytest
from torch import nn

import gearstick as gs
from tests.networks.encoders import Cards


class Sorted(nn.Linear):
    """Our table has no sort."""

    def __init__(self, space):
        super().__init__(2, 3)

    def forward(self, obs):
        return super().forward(obs["purse"].sort(1).values) + obs["hand"]


def test_what_cannot_compile_is_said_once_and_pytorch_exports_it(tmp_path, caplog):
    pytest.importorskip("onnxscript")
    agent = gs.train(Cards, steps=130, settings={"network_settings": {"encoder": Sorted}}, out=tmp_path, progress=False)
    assert caplog.text.count("uncompiled") == caplog.text.count("uncompiled: aten.sort") == 1
    observations = [Cards().reset(seed=seed)[0] for seed in range(5)]
    inputs = {f"obs.{key}": np.stack([obs[key] for obs in observations]) for key in observations[0]}
    _, bets = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    np.testing.assert_allclose(bets, [agent.act(obs)[1] for obs in observations], atol=1e-5)
    assert b"test_encoder.py" not in (tmp_path / "model.onnx").read_bytes()
