"""What both forms of export share: inputs to try a model on, and the test that it must pass before it is written."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gearstick.core import StorageError
from gearstick.networks import Normaliser, Policy
from gearstick.runtime import Isolation
from gearstick.runtime.sessions import open_session
from gearstick.runtime.tracer import Function, one_thread
from gearstick.runtime.values import UntranslatableError

ROWS = 8
_MAY_DIFFER = 2  # rows; rounding can tip a near tie between two choices


@contextmanager
def exporting(policy: Policy, path: Path) -> Iterator[Policy]:
    """Gives the policy on the CPU, and turns a failure into a message for the user."""
    try:
        if not all(weights.isfinite().all() for weights in policy.state_dict().values()):
            raise UntranslatableError("its weights are no longer finite")
        on_cpu = all(weights.device.type == "cpu" for weights in policy.parameters())
        with Isolation(), torch.no_grad(), one_thread():
            yield policy if on_cpu else copy.deepcopy(policy).cpu()
    except (UntranslatableError, TypeError) as error:  # PyTorch raises the second for a dtype that it lacks
        raise StorageError(f"{path} was not written, because the policy cannot be exported: {error}.") from error


def example_batch(policy: Policy) -> dict[str, np.ndarray]:
    """Rows of "obs.<i>", "mask" and "memory", near enough to real ones that no normaliser clips them all alike."""
    rng, spec = np.random.default_rng(0), policy.spec
    layers = dict(zip(policy.inputs.columns, policy.inputs.layers, strict=True))
    batch = {}
    for i, observation in enumerate(spec.observation_specs):
        values = rng.random((ROWS, *observation.shape))
        if isinstance(layer := layers.get(f"obs.{i}"), Normaliser):
            values = layer.shift.numpy() + layer.scale.numpy() * (4 * values - 2)
        elif observation.categories:
            values = np.floor(values * observation.categories)
        elif len(observation.shape) == 2:
            values *= rng.random((ROWS, observation.shape[0], 1)) < 0.7  # some entities are padding
        batch[f"obs.{i}"] = values.astype(np.float32)
    branches = [rng.random((ROWS, size)) for size in spec.action_spec.discrete_branches]
    if branches:
        batch["mask"] = np.concatenate([x >= np.minimum(x.max(1, keepdims=True), 0.3) for x in branches], 1)
    return batch | {"memory": rng.uniform(-1, 1, (ROWS, policy.memory_size)).astype(np.float32)}


def check_model(model: bytes, function: Function, examples: Mapping[str, np.ndarray], sampled: set[str]) -> None:
    """Refuse a model that does not compute `function`. Its `sampled` outputs need only be finite."""
    expected = function({name: torch.from_numpy(array) for name, array in examples.items()})
    session = open_session(model)
    try:
        outputs = session.run(list(expected), dict(examples))
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise UntranslatableError(f"ONNX Runtime cannot run it ({error})") from error
    for (name, live), output in zip(expected.items(), outputs, strict=True):
        if output.shape != live.shape or not np.isfinite(output).all():
            raise UntranslatableError(f"the model's {name} has the wrong shape or is not finite")
        if name not in sampled and _differing_rows(output, live) > _MAY_DIFFER:
            raise UntranslatableError(f"the model's {name} differs from the live policy's")


def _differing_rows(output: np.ndarray, live: Tensor) -> int:
    expected = live.numpy().astype(np.float64).reshape(len(live), -1)
    # The square is for a value without bounds, whose mapping magnifies rounding as the value grows.
    tolerance = 1e-5 + 1e-3 * abs(expected).max() + 1e-6 * expected**2
    return int((abs(output.reshape(expected.shape) - expected) > tolerance).any(1).sum())
