"""The inputs that a general model has for each leaf of the observation, and the codec's work on them as tensors."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.spaces.observations import ObservationLeaf, TextLeaf
from gearstick.spaces.text import TEXT_FEATURES, buckets


def encoded(leaf: ObservationLeaf, inputs: Mapping[str, Tensor]) -> Tensor:
    """(B, *leaf.spec.shape), as `leaf.encode` gives it."""
    values = _text(inputs[leaf.name]) if isinstance(leaf, TextLeaf) else _numbers(leaf, inputs[leaf.name])
    for index, arm in leaf.under:
        chosen = (inputs[index] == arm).reshape(-1, *[1] * len(leaf.spec.shape))
        values = torch.where(chosen, values, 0)
    return values


def _numbers(leaf: ObservationLeaf, values: Tensor) -> Tensor:
    if leaf.start is not None:
        indices = values.long().reshape(len(values), -1) - torch.tensor(leaf.start)
        values = indices.clamp(min=0).minimum(torch.tensor(leaf.spec.categories) - 1)
    values = values.to(getattr(torch, leaf.spec.dtype))
    if leaf.axes is not None:
        values = values.permute(0, *(axis + 1 for axis in leaf.axes))
    values = values.reshape(len(values), *leaf.spec.shape)
    return values if leaf.scale == 1 else values * leaf.scale


def _text(codes: Tensor) -> Tensor:
    """codes: (B, L) code points, padded with zeros."""
    counts, real = torch.zeros(len(codes), TEXT_FEATURES), (codes != 0).float()
    for index in buckets(nn.functional.pad(codes.long(), (1, 1)), torch.arange(codes.shape[1])):
        counts = counts.scatter_add(1, index, real)
    return counts


def examples_for(leaf: ObservationLeaf, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Rows for the leaf's inputs, which they also name and give a shape and a type. `rows` are encoded ones."""
    if isinstance(leaf, TextLeaf):
        codes = np.random.default_rng(0).integers(ord("a"), ord("z"), (len(rows), leaf.longest), np.int32)
        return {leaf.name: np.tril(codes)}  # of several lengths
    values = rows * (255 if leaf.spec.dtype == "uint8" else 1 / leaf.scale)
    if leaf.start is not None:
        values = values.astype(np.int64) + leaf.start
    return {leaf.name: values.reshape(len(rows), *leaf.shape).astype(leaf.space.dtype)}
