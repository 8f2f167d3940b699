"""A model whose encoder has an operator that our table lacks. PyTorch exports the encoder, and we all around it."""

import contextlib
import importlib.util
import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from gearstick.compiler.tracer import Function
from gearstick.compiler.values import UntranslatableError
from gearstick.export.graph import batched_model
from gearstick.networks import Policy
from gearstick.networks.user_encoder import UserEncoder

logger = logging.getLogger(__name__)

_OPSET = 18  # the earliest that PyTorch's exporter writes
_PREFIX = "encoder/"
_FEATURES = "features"


def general_model(policy: Policy, function: Function, examples: Mapping[str, np.ndarray]) -> bytes:
    """`function`, which calls `policy`, as a model."""
    try:
        return batched_model(function, examples)
    except UntranslatableError as error:
        if (encoder := policy.body.encoder.user) is None:
            raise
        if not importlib.util.find_spec("onnxscript"):
            raise UntranslatableError(
                f'{error}, so its encoder needs PyTorch\'s own exporter: pip install "gearstick[export]"'
            ) from None
        logger.info("PyTorch's exporter writes the encoder, which takes some seconds: %s.", error)
    return _joined(encoder, function, examples)


class _Gap(nn.Module):
    """Stands where the encoder was: it notes what it is given, and answers with `features`."""

    features: Tensor

    def forward(self, obs: Any) -> Tensor:
        self.given, self.structure = tree_flatten(obs)
        return self.features


class _FlatInputs(nn.Module):
    def __init__(self, module: nn.Module, structure: Any) -> None:
        super().__init__()
        self.module, self._structure = module, structure

    def forward(self, given: list[Tensor]) -> Tensor:
        return self.module(tree_unflatten(given, self._structure)).float()


def _joined(encoder: UserEncoder, function: Function, examples: Mapping[str, np.ndarray]) -> bytes:
    import onnx

    module, gap = encoder.module, _Gap()

    def around(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        gap.features = inputs[_PREFIX + _FEATURES]
        return dict(function(inputs)) | {f"{_PREFIX}in{i}": x for i, x in enumerate(gap.given)}

    features = np.zeros((len(next(iter(examples.values()))), encoder.size), np.float32)
    encoder.module = gap
    try:
        model = onnx.load_from_string(batched_model(around, {**examples, _PREFIX + _FEATURES: features}))
    finally:
        encoder.module = module
    model = onnx.version_converter.convert_version(model, _OPSET)
    theirs = onnx.compose.add_prefix(_by_pytorch(_FlatInputs(module, gap.structure), gap.given), _PREFIX)
    _fill_gap(model.graph, theirs.graph)
    model.ir_version = theirs.ir_version
    return model.SerializeToString()


def _by_pytorch(module: _FlatInputs, given: list[Tensor]) -> Any:
    with _quietly():
        try:
            program = torch.onnx.export(
                module,
                ([x.contiguous() for x in given],),
                input_names=[f"in{i}" for i in range(len(given))],
                output_names=[_FEATURES],
                dynamic_shapes=([{0: torch.export.Dim.DYNAMIC} for _ in given],),
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
        except Exception as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0].rstrip(".")
            raise UntranslatableError(f"PyTorch's exporter refuses its encoder too ({cause:.300})") from error
    assert program is not None
    return program.model_proto


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter is talkative, also about packages that have nothing to do with this model."""
    with contextlib.ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        for theirs in map(logging.getLogger, ("torch.onnx", "onnxscript")):
            stack.callback(theirs.setLevel, theirs.level)
            theirs.setLevel(logging.ERROR)
        yield


def _fill_gap(ours: Any, theirs: Any) -> None:
    """Their nodes go before the first of ours that needs the features."""
    before, after, late = [], [], {_PREFIX + _FEATURES}
    for node in ours.node:
        if late.isdisjoint(node.input):
            before.append(node)
        else:
            after.append(node)
            late.update(node.output)
    del ours.node[:]
    ours.node.extend([*before, *theirs.node, *after])
    ours.initializer.extend(theirs.initializer)
    for declared in (ours.input, ours.output):
        for value in [value for value in declared if value.name.startswith(_PREFIX)]:
            declared.remove(value)
    del ours.value_info[:]
    for node in ours.node:
        del node.metadata_props[:]  # stack traces, with the paths of the user's files
