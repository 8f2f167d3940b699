"""Policies whose every weight matters, and ways to run their models."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from gearstick.algorithms import find_algorithm
from gearstick.core import ActionSpec, BehaviorSpec, ObservationSpec, ObservationType
from gearstick.networks import Normaliser
from gearstick.settings import BehaviorSettings

REAL_MODELS = Path(__file__).parents[3] / "shared" / "unity" / "data" / "onnx"
needs_real_models = pytest.mark.skipif(not REAL_MODELS.is_dir(), reason="Unity's files are not beside the repository")


def unity_spec(shapes, continuous=2, branches=(3, 3, 2), goal=None):
    sensors = [ObservationSpec(shape, observation_type=ObservationType(i == goal)) for i, shape in enumerate(shapes)]
    return BehaviorSpec(sensors, ActionSpec(continuous, branches))


def behavior_settings(algorithm="ppo", hyperparameters=None, **network):
    network = {"hidden_units": 16, "normalize": True} | network
    return BehaviorSettings(trainer_type=algorithm, hyperparameters=hyperparameters or {}, network_settings=network)


def make_policy(spec, algorithm="ppo", hyperparameters=None, **network):
    """As if trained: no bias is zero, and no normaliser is idle."""
    torch.manual_seed(0)
    policy = find_algorithm(algorithm).make_policy(spec, behavior_settings(algorithm, hyperparameters, **network))
    with torch.no_grad():
        for weights in policy.parameters():
            weights += torch.randn_like(weights) * 0.5 / max(weights[:1].numel(), 4) ** 0.5
    for layer in policy.modules():
        if isinstance(layer, Normaliser):
            layer.observe(np.random.default_rng(0).normal(0.5, 0.3, (9, len(layer.mean))))
    return policy


def open_model(path, check=True):
    """A function from named inputs to named outputs, for a file that ONNX's own checker accepts."""
    if check:
        onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path.read_bytes(), options)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def declared(values):
    """{name: (dtype, shape)} for a graph's inputs or outputs."""
    return {
        value.name: (
            onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name,
            [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim],
        )
        for value in values
    }
