"""What the forms of export share: inputs to try a model on, and the test that it must pass before it is written."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gearstick.compiler import Isolation
from gearstick.compiler.sessions import open_session
from gearstick.compiler.tracer import Function, one_thread
from gearstick.compiler.values import UntranslatableError
from gearstick.core import StorageError
from gearstick.networks import Normaliser, Policy
from gearstick.networks.encoder_inputs import example_rows
from gearstick.networks.user_encoder import all_finite

ROWS = 8
_NEAR_TIE = 1e-4  # the share of their size by which rounding may move two choices' scores
_TIPPINGS = 64  # enough to meet every outcome of a few ties in one row


@contextmanager
def exporting(policy: Policy, path: Path) -> Iterator[Policy]:
    """Gives the policy on the CPU, and turns a failure into a message for the user."""
    try:
        if not all_finite(policy.state_dict()):
            raise UntranslatableError("its weights are no longer finite")
        on_cpu = all(weights.device.type == "cpu" for weights in policy.parameters())
        with Isolation(), torch.no_grad(), one_thread():
            yield policy if on_cpu else copy.deepcopy(policy).cpu()
    except (UntranslatableError, TypeError) as error:  # PyTorch raises the second for a dtype that it lacks
        raise StorageError(f"{path} was not written, because the policy cannot be exported: {error}.") from error
    except Exception as error:
        if policy.inputs.factory is None:
            raise
        # A user's code may raise anything, which must not cost them the end of their run.
        raise StorageError(f"{path} was not written, because exporting its encoder raised {error!r:.500}.") from error


def example_batch(policy: Policy) -> dict[str, np.ndarray]:
    """Rows of "obs.<i>", "mask" and "memory", near enough to real ones that no normaliser clips them all alike."""
    rng, spec = np.random.default_rng(0), policy.spec
    layers = dict(zip(policy.inputs.columns, policy.inputs.layers, strict=True))
    batch = {}
    for i, observation in enumerate(spec.observation_specs):
        values = rng.random((ROWS, *observation.shape))
        if isinstance(layer := layers.get(f"obs.{i}"), Normaliser):
            values = layer.shift.numpy() + layer.scale.numpy() * (4 * values - 2)
        elif policy.inputs.factory:
            values = example_rows(policy.inputs.factory.leaves[i], ROWS, rng) / (
                255 if observation.dtype == "uint8" else 1
            )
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
    """Refuse a model that does not compute `function`. Its `sampled` outputs need only be finite.

    Rounding can tip a near tie, so a row may also be what `function` gives when its ties are tipped another way.
    """
    inputs = {name: torch.from_numpy(array) for name, array in examples.items()}
    expected = function(inputs)
    session = open_session(model)
    try:
        outputs = dict(zip(expected, session.run(list(expected), dict(examples)), strict=True))
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise UntranslatableError(f"ONNX Runtime cannot run it ({error})") from error
    for name, output in outputs.items():
        if output.shape != expected[name].shape or not np.isfinite(output).all():
            raise UntranslatableError(f"the model's {name} has the wrong shape or is not finite")
    outputs = {name: output for name, output in outputs.items() if name not in sampled}

    agreeing = {name: _rows_between(output, expected[name], expected[name]) for name, output in outputs.items()}
    explained = _in_all(agreeing.values())
    for seed in range(_TIPPINGS):
        if explained.all():
            return
        with _Tipping(seed, rounding=-1):
            low = function(inputs)
        with _Tipping(seed, rounding=1):
            high = function(inputs)
        explained = explained | _in_all(_rows_between(x, low[name], high[name]) for name, x in outputs.items())
    if not explained.all():
        name = next(name for name, rows in agreeing.items() if (~rows & ~explained).any())
        raise UntranslatableError(f"the model's {name} differs from the live policy's")


class _Tipping(TorchFunctionMode):
    """Settles near ties between choices at random, and those between whole numbers in the direction of `rounding`."""

    def __init__(self, seed: int, rounding: int) -> None:
        super().__init__()
        self._noise, self._rounding = torch.Generator().manual_seed(seed), rounding

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if func in (torch.argmax, Tensor.argmax):
            scores = args[0]
            noise = 2 * torch.rand(scores.shape, generator=self._noise) - 1
            args = (scores + _NEAR_TIE * (1 + scores.abs()) * noise, *args[1:])
        elif func in (torch.round, Tensor.round):
            values = args[0]
            args = (values + self._rounding * torch.from_numpy(_tolerance(values.numpy())).float(), *args[1:])
        return func(*args, **(kwargs or {}))


def _rows_between(output: np.ndarray, low: Tensor, high: Tensor) -> np.ndarray:
    """Which rows lie between `low` and `high`: exactly if they are whole numbers, and otherwise but for rounding."""
    least, most = low.numpy().astype(np.float64), high.numpy().astype(np.float64)
    tolerance = _tolerance(most) if high.is_floating_point() else 0
    between = (output >= least - tolerance) & (output <= most + tolerance)
    return np.all(between.reshape(len(output), -1), axis=1)


def _in_all(rows: Iterable[np.ndarray]) -> np.ndarray:
    """The rows that every output has. An output that is a constant has one row, which stands for all."""
    return np.all(np.broadcast_arrays(*rows), axis=0)


def _tolerance(rows: np.ndarray) -> np.ndarray:
    size = abs(rows).astype(np.float64)
    # The square is for a value without bounds, whose mapping magnifies rounding as the value grows.
    return 1e-5 * (1 + size.max()) + 1e-3 * size.max(0) + np.minimum(1e-6 * size**2, size / 2)
