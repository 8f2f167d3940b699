"""The model for any program that runs ONNX: raw observations in, the greedy action in the environment's units out."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from gearstick.acting.explanation import choice_probabilities
from gearstick.core import ActionLayout, ConfigError, write_atomically
from gearstick.envs import Codec
from gearstick.export.checks import ROWS, check_model, example_batch, exporting
from gearstick.export.encoder import general_model
from gearstick.export.observations import encoded, examples_for
from gearstick.networks import Policy, decision
from gearstick.spaces.actions import ActionPart
from gearstick.spaces.bounds import EMPTY
from gearstick.spaces.structure import shape_of


def export_policy(policy: Policy, codec: Codec, path: Path, *, probabilities: bool = False) -> None:
    """Write `path`, once the model has been seen to act as `policy` does."""
    if probabilities and not codec.spec.layout.branches:
        raise ConfigError("The action has no discrete part, and so no probabilities. Leave out `probabilities=`.")
    with exporting(policy, path) as live:
        function, examples = partial(_act, live, codec, probabilities), _examples(live, codec)
        model = general_model(live, function, examples)
        check_model(model, function, examples, sampled=set())
    write_atomically(path, model)


def _act(policy: Policy, codec: Codec, probabilities: bool, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The codec's work on tensors, around the policy's."""
    batch = {f"obs.{i}": encoded(leaf, inputs) for i, leaf in enumerate(codec.observations.leaves)}
    batch["memory"] = inputs.get("memory_in", torch.zeros(len(batch["obs.0"]), 0))
    if "action_mask" in inputs:
        batch["mask"] = inputs["action_mask"]
    if "action_low" in inputs:
        batch["low"], batch["high"] = _bounds(codec, inputs["action_low"], inputs["action_high"])
    if probabilities:
        distribution, memory = policy(batch)
        decided = decision(distribution, distribution.greedy(), memory)
        by_part = choice_probabilities(codec.actions, distribution)
    else:
        decided, by_part = policy.act(batch, None), {}
    outputs = {part.name: _action(part, decided) for part in codec.actions.leaves if all(shape_of(part.space))}
    if policy.memory_size:
        outputs["memory_out"] = decided["next_memory"]
    return outputs | {name.replace("action", "probabilities", 1): values for name, values in by_part.items()}


def _bounds(codec: Codec, low: Tensor, high: Tensor) -> list[Tensor]:
    """Inside the action space, and whole numbers where it holds integers."""
    least, most = map(torch.tensor, codec.spec.layout.widest)
    is_integer = np.zeros(len(least), bool)
    for leaf in codec.actions.leaves:
        is_integer[leaf.bounds] = np.dtype(leaf.space.dtype).kind != "f"
    if is_integer.any():
        integer = torch.tensor(is_integer)
        low, high = torch.where(integer, low.ceil(), low), torch.where(integer, high.floor(), high)
    inside = [side.clamp(least, most) for side in (low, high)]
    if not codec.spec.layout.rules:
        return inside
    # An empty range rules out the choices that lead to it, so it must stay empty.
    empty = torch.maximum(low, least) > torch.minimum(high, most)
    return [torch.where(empty, mark, side) for mark, side in zip(EMPTY, inside, strict=True)]


def _action(part: ActionPart, decided: Mapping[str, Tensor]) -> Tensor:
    space = part.space
    if not isinstance(space, Box):
        values = decided["discrete"][:, part.branches] + torch.tensor(np.asarray(part.start, np.int64))
    elif space.dtype == np.float32:
        values = decided["scaled"][:, part.dimensions]
    else:  # float32 cannot express every bound of another type
        low, high = (torch.tensor(side.astype(np.float64).ravel()) for side in (space.low, space.high))
        values = decided["scaled"][:, part.dimensions].double().clamp(low, high)
    return values.reshape(len(values), *shape_of(space)).to(getattr(torch, np.dtype(space.dtype).name))


def _mask_with_tables(layout: ActionLayout) -> np.ndarray:
    """The first row allows everything, and each of the others less."""
    return np.random.default_rng(0).random((ROWS, layout.mask_size)) >= np.linspace(0, 0.4, ROWS)[:, None]


def _examples(policy: Policy, codec: Codec) -> dict[str, np.ndarray]:
    """Rows for each of the model's inputs, which they also name and give a shape and a type."""
    batch, layout = example_batch(policy), codec.spec.layout
    examples: dict[str, np.ndarray] = {}
    for i, leaf in enumerate(codec.observations.leaves):
        examples |= examples_for(leaf, batch[f"obs.{i}"])
    if codec.masked and "mask" in batch:
        examples["action_mask"] = _mask_with_tables(layout) if layout.rules else batch["mask"]
    if codec.bounded:
        examples["action_low"], examples["action_high"] = (np.tile(side, (ROWS, 1)) for side in layout.widest)
    return examples | ({"memory_in": batch["memory"]} if policy.memory_size else {})
