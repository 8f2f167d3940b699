"""The model in the form that Godot's RL Agents plugin loads: one row of numbers, in the order of the action's parts."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from gearstick.compiler.values import UntranslatableError
from gearstick.core import NO_OWNER, write_atomically
from gearstick.envs import Codec
from gearstick.export.checks import ROWS, check_model, example_batch, exporting
from gearstick.export.encoder import general_model
from gearstick.export.observations import encoded, examples_for
from gearstick.godot.agents import is_camera
from gearstick.networks import Policy, decision
from gearstick.spaces.observations import ObservationLeaf

_STATE = "state_ins"  # The plugin insists on it, but always feeds it 1.


def export_for_godot(policy: Policy, codec: Codec, path: Path, *, old_decoder: bool) -> None:
    """Write `path`, once the model has been seen to act as `policy` does."""
    with exporting(policy, path) as live:
        if obstacle := _obstacle(live, codec, old_decoder):
            raise UntranslatableError(f"Godot's plugin {obstacle}. For other programs, export with `form=` general")
        function, examples = partial(_act, live, codec, old_decoder), _examples(live, codec)
        model = general_model(live, function, examples)
        check_model(model, function, examples, sampled=set())
    write_atomically(path, model)


def _obstacle(policy: Policy, codec: Codec, old_decoder: bool) -> str | None:
    layout = codec.spec.layout
    if policy.memory_size:
        return "keeps no memory for a model"
    for leaf in codec.observations.leaves:
        if not isinstance(leaf.space, Box | Discrete) or is_camera(leaf.space) or leaf.under:
            return f"feeds a model only lists of numbers, which {leaf.name} is not"
    if codec.masked or codec.bounded or layout.rules or any(branch.start for branch in layout.branches):
        return "knows no masks, bounds or rules, and counts choices from 0"
    if any(part.owner != NO_OWNER for parts in (layout.branches, layout.dimensions) for part in parts):
        return "has no OneOf"
    if any(part.low < -1 or part.high > 1 for part in layout.dimensions):
        return "takes only values from -1 to 1"
    if old_decoder and (wide := [branch.name for branch in layout.branches if branch.size > 2]):
        return f"must be updated to read {wide[0]}: its older copies clamp a model's choices to 0 or 1"
    return None


def _input_name(leaf: ObservationLeaf) -> str:
    return ".".join(map(str, leaf.path)) or "obs"


def _act(policy: Policy, codec: Codec, old_decoder: bool, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    rows, layout = len(inputs[_STATE]), codec.spec.layout
    batch = {"memory": torch.zeros(rows, 0)}
    for i, leaf in enumerate(codec.observations.leaves):
        batch[f"obs.{i}"] = encoded(leaf, {leaf.name: inputs[_input_name(leaf)].reshape(rows, *leaf.shape)})
    distribution, memory = policy(batch)
    decided = decision(distribution, distribution.greedy(), memory)

    slots = []
    for part in codec.actions.leaves:
        if isinstance(part.space, Box):
            values = decided["scaled"][:, part.dimensions]
            # Beside a choice, the newer decoder skips as many slots again, which it takes for log stds.
            slots += [values, values * 0] if layout.branches and not old_decoder else [values]
        for branch in range(part.branches.start, part.branches.stop):
            start, size = int(layout.starts[branch]), int(layout.sizes[branch])
            if old_decoder:  # It rounds the first of the slots.
                slots += [decided["discrete"][:, branch : branch + 1].float()] * size
            else:  # Some copies look for the largest logit only above 0. The shift changes no probability.
                logits = distribution.log_probs_given(decided["discrete"])[:, start : start + size]
                slots.append(logits - logits.amax(1, keepdim=True) + 1)
    return {"output": torch.cat(slots, 1), "state_outs": inputs[_STATE]}


def _examples(policy: Policy, codec: Codec) -> dict[str, np.ndarray]:
    batch = example_batch(policy)
    examples = {
        _input_name(leaf): examples_for(leaf, batch[f"obs.{i}"])[leaf.name].reshape(ROWS, -1).astype(np.float32)
        for i, leaf in enumerate(codec.observations.leaves)
    }
    return examples | {_STATE: np.ones(ROWS, np.float32)}
