"""The inputs that a general model has for each leaf of the observation, and the codec's work on them as tensors."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.networks.inputs import OneHot
from gearstick.spaces.observations import ObservationLeaf, SequenceLeaf, TextLeaf
from gearstick.spaces.text import TEXT_FEATURES, buckets


def encoded(leaf: ObservationLeaf, inputs: Mapping[str, Tensor]) -> Tensor:
    """(B, *leaf.spec.shape), as `leaf.encode` gives it."""
    if isinstance(leaf, SequenceLeaf):
        values = _sequence(leaf, inputs)
    elif isinstance(leaf, TextLeaf):
        values = _text(inputs[leaf.name])
    else:
        values = _numbers(leaf, inputs[leaf.name])
    for index, arm in leaf.under:
        chosen = (inputs[index] == arm).reshape(-1, *[1] * len(leaf.spec.shape))
        values = torch.where(chosen, values, 0)
    return values


def _numbers(leaf: ObservationLeaf, values: Tensor) -> Tensor:
    if leaf.start is not None:
        values = _indices(leaf, values.reshape(len(values), -1))
    values = values.to(getattr(torch, leaf.spec.dtype))
    if leaf.axes is not None:
        values = values.permute(0, *(axis + 1 for axis in leaf.axes))
    values = values.reshape(len(values), *leaf.spec.shape)
    return values if leaf.scale == 1 else values * leaf.scale


def _indices(leaf: ObservationLeaf, values: Tensor) -> Tensor:
    indices = values.long() - torch.tensor(leaf.start)
    return indices.clamp(min=0).minimum(torch.tensor(leaf.spec.categories) - 1)


def _text(codes: Tensor) -> Tensor:
    """codes: (B, L) code points, padded with zeros."""
    counts, real = torch.zeros(len(codes), TEXT_FEATURES), (codes != 0).float()
    for index in buckets(nn.functional.pad(codes.long(), (1, 1)), torch.arange(codes.shape[1])):
        counts = counts.scatter_add(1, index, real)
    return counts


def _sequence(leaf: SequenceLeaf, inputs: Mapping[str, Tensor]) -> Tensor:
    """Each leaf of an item has an input (B, longest, ...). Whatever its padding holds is ignored."""
    positions = torch.arange(leaf.longest)
    real = (positions < inputs[leaf.length_name][:, None])[..., None]
    columns = [real.float(), real.float() * positions[:, None].float()]
    for item in leaf.items:
        values = inputs[item.name].reshape(len(real), leaf.longest, -1)
        if item.start is not None:
            values = OneHot(item.spec.categories)(_indices(item, values))
        columns.append(torch.where(real, values.float(), 0))
    return torch.cat(columns, -1)


def examples_for(leaf: ObservationLeaf, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Rows for the leaf's inputs, which they also name and give a shape and a type. `rows` are encoded ones."""
    rng = np.random.default_rng(0)
    if isinstance(leaf, SequenceLeaf):
        examples = {leaf.length_name: np.linspace(0, leaf.longest, len(rows), dtype=np.int64)}
        for item in leaf.items:
            items = rng.random((len(rows) * leaf.longest, *item.spec.shape)) * (item.spec.categories or 2)
            examples[item.name] = examples_for(item, items)[item.name].reshape(len(rows), leaf.longest, *item.shape)
        return examples
    if isinstance(leaf, TextLeaf):
        codes = rng.integers(ord("a"), ord("z"), (len(rows), leaf.longest), np.int32)
        return {leaf.name: np.tril(codes)}  # of several lengths
    values = rows * (255 if leaf.spec.dtype == "uint8" else 1 / leaf.scale)
    if leaf.start is not None:
        values = values.astype(np.int64) + leaf.start
    elif np.dtype(leaf.space.dtype).kind != "f":
        values = values.round()
    return {leaf.name: values.reshape(len(rows), *leaf.shape).astype(leaf.space.dtype)}
