"""The model in the form that Unity's ML-Agents package loads."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor

from gearstick.core import write_atomically
from gearstick.export.checks import check_model, example_batch, exporting
from gearstick.export.graph import batched_model, with_separate_outputs
from gearstick.export.importers import OPERATORS, UNITY_OPSET, lower
from gearstick.networks import Policy

logger = logging.getLogger(__name__)

MODEL_VERSION = 3
_warned_of: WeakSet[Policy] = WeakSet()


def export_for_unity(policy: Policy, path: Path, *, barracuda: bool) -> None:
    """Write `path`, once the model has been seen to act as `policy` does. `barracuda`: for a package before 3.0."""
    if barracuda:
        warn_of_barracuda(policy)
    with exporting(policy, path) as live:
        function, examples = partial(_act, live, barracuda), _examples(live)
        model = batched_model(function, examples, UNITY_OPSET, lower, OPERATORS)
        model = with_separate_outputs(model)  # Barracuda may be led astray by an output that feeds later layers.
        check_model(model, function, examples, sampled={"continuous_actions", "discrete_actions"})
    write_atomically(path, model)


def warn_of_barracuda(policy: Policy) -> None:
    """Once for each policy, since a run exports it many times."""
    continuous, branches = policy.spec.action_spec
    if policy.settings.condition_on_choice and continuous and branches and policy not in _warned_of:
        _warned_of.add(policy)
        logger.warning(
            "Barracuda 3.0, which ML-Agents package 2.3 runs models on, has given wrong actions with "
            "condition_on_choice. Check how the model plays in Unity, or turn that setting off, or use package 3.0 "
            "or later."
        )


def _act(policy: Policy, barracuda: bool, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    spec = policy.spec.action_spec
    batch = {f"obs.{i}": inputs[f"obs_{i}"] for i in range(len(policy.spec.observation_specs))}
    if barracuda:  # It fills a buffer sensor's input transposed.
        batch |= {name: x.transpose(1, 2).reshape(x.shape) for name, x in batch.items() if x.dim() == 3}
    batch["memory"] = inputs["recurrent_in"].flatten(1) if policy.memory_size else torch.zeros(len(batch["obs.0"]), 0)
    if spec.discrete_size:
        batch["mask"] = inputs["action_masks"] > 0.5
    greedy = policy.act(batch, None)
    # What the two calls have in common is written once.
    sampled = greedy if policy.settings.deterministic else policy.act(batch, torch.Generator())

    outputs = {"version_number": _constant([MODEL_VERSION]), "memory_size": _constant([policy.memory_size])}
    if spec.continuous_size:
        outputs["continuous_actions"] = sampled["scaled"]
        outputs["continuous_action_output_shape"] = _constant([spec.continuous_size])
        outputs["deterministic_continuous_actions"] = greedy["scaled"]
    if spec.discrete_size:
        outputs["discrete_actions"] = sampled["discrete"]
        outputs["discrete_action_output_shape"] = _constant([spec.discrete_branches])
        outputs["deterministic_discrete_actions"] = greedy["discrete"]
    if policy.memory_size:
        outputs["recurrent_out"] = greedy["next_memory"][:, None]
    return outputs


def _constant(numbers: list) -> Tensor:
    return torch.tensor(numbers, dtype=torch.float32)


def _examples(policy: Policy) -> dict[str, np.ndarray]:
    batch = example_batch(policy)
    examples = {name.replace(".", "_"): array for name, array in batch.items() if name.startswith("obs.")}
    if "mask" in batch:
        examples["action_masks"] = batch["mask"].astype(np.float32)
    if policy.memory_size:
        examples["recurrent_in"] = batch["memory"][:, None]
    for array in examples.values():
        array[0] = 0  # Unity tries a model on zeros as it loads it.
    return examples
