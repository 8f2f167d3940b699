"""From stored observations to features: normalised vectors, one-hot categories, and images in [0, 1]."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.core import ActionLayout, ActionSpec, BehaviorSpec, ObservationSpec
from gearstick.maths import ActionStructure
from gearstick.maths.ranges import OPEN_BOUND
from gearstick.settings.networks import EncoderSettings

ArrayT = TypeVar("ArrayT", Tensor, np.ndarray)
_CLIP = 5.0


class Normaliser(nn.Module):
    """Standardises by the mean and variance of everything observed so far, and clips to ±5."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))
        # The float32 form of the statistics, which is all that a compiled or exported graph reads.
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.shift) / self.scale).clamp(-_CLIP, _CLIP)

    def observe(self, rows: np.ndarray) -> None:
        """Merge in the statistics of `rows` (Chan et al. 1979)."""
        count = int(self.count) + len(rows)
        share = len(rows) / count
        mean, variance = self.mean.cpu().numpy(), self.variance.cpu().numpy()
        gap = rows.mean(0, dtype=np.float64) - mean
        variance = (1 - share) * (variance + share * gap**2) + share * rows.var(0, dtype=np.float64)
        self.set_statistics(count, mean + share * gap, variance)

    def cover(self, rows: np.ndarray) -> None:
        """Widen the variance until none of `rows` is clipped."""
        mean = self.mean.cpu().numpy()
        reach = np.maximum(rows.max(0) - mean, mean - rows.min(0))
        self.set_statistics(int(self.count), mean, np.maximum(self.variance.cpu().numpy(), (reach / _CLIP) ** 2))

    def set_statistics(self, count: int, mean: np.ndarray, variance: np.ndarray) -> None:
        # The floor keeps float32 rounding of a constant feature from being magnified into a signal.
        scale = np.sqrt(variance + (1e-6 * mean) ** 2 + 1e-16)
        self.count.fill_(count)
        for buffer, values in ((self.mean, mean), (self.variance, variance), (self.shift, mean), (self.scale, scale)):
            buffer.copy_(torch.from_numpy(values))


class OneHot(nn.Module):
    def __init__(self, categories: tuple[int, ...]) -> None:
        super().__init__()
        self.structure = ActionStructure(ActionLayout.plain(ActionSpec(0, categories)))

    def forward(self, indices: Tensor) -> Tensor:
        return self.structure.one_hot(indices.long())


class Pixels(nn.Module):
    def forward(self, image: Tensor) -> Tensor:
        return image.float() / 255 if image.dtype == torch.uint8 else image


class StretchedPixels(Pixels):
    """Divides each channel by the largest value observed in it, and clips to ±5. Bounds often overstate that."""

    peak: Tensor  # 0 until the channel has shown something

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("peak", torch.zeros(channels, 1, 1))

    def forward(self, image: Tensor) -> Tensor:
        return (super().forward(image) / torch.where(self.peak > 0, self.peak, 1.0)).clamp(-_CLIP, _CLIP)

    def observe(self, rows: np.ndarray) -> None:
        extremes = np.stack([rows.min((0, 2, 3)), rows.max((0, 2, 3))])
        peak = super().forward(torch.from_numpy(extremes)).abs().amax(0)
        self.peak.clamp_(min=peak[:, None, None].to(self.peak.device))


class Inputs(nn.Module):
    """Prepares the columns "obs.0", "obs.1", ... once, for the policy and for every critic beside it.

    Changing bounds are features too: the policy picks a point between them, so it has to know where they are.
    """

    def __init__(self, spec: BehaviorSpec, settings: EncoderSettings) -> None:
        super().__init__()
        sources = {f"obs.{i}": observation for i, observation in enumerate(spec.observation_specs)}
        if spec.bounded:
            sources |= dict.fromkeys(("low", "high"), ObservationSpec((spec.action_spec.continuous_size,)))
        sources = {column: source for column, source in sources.items() if all(source.shape)}
        self.columns = list(sources)
        self.specs = [
            replace(source, shape=(sum(source.categories),)) if source.categories else source
            for source in sources.values()
        ]
        self.layers = nn.ModuleList(_preparation(source, settings) for source in sources.values())

    def forward(self, batch: Mapping[str, Tensor]) -> list[Tensor]:
        return [layer(_finite(column, batch[column])) for column, layer in zip(self.columns, self.layers, strict=True)]

    def observe(self, batch: Mapping[str, np.ndarray], *, cover: bool = False) -> None:
        """Update the running statistics with new rows. With `cover`, even the rarest of them stay unclipped."""
        for column, layer in zip(self.columns, self.layers, strict=True):
            if isinstance(layer, Normaliser | StretchedPixels) and len(batch[column]):
                layer.observe(rows := _finite(column, batch[column]))
                if cover and isinstance(layer, Normaliser):
                    layer.cover(rows)


def _preparation(spec: ObservationSpec, settings: EncoderSettings) -> nn.Module:
    if spec.categories:
        return OneHot(spec.categories)
    if len(spec.shape) == 3:
        return StretchedPixels(spec.shape[0]) if settings.stretch_images else Pixels()
    return Normaliser(spec.shape[0]) if settings.normalize and len(spec.shape) == 1 else nn.Identity()


def _finite(column: str, values: ArrayT) -> ArrayT:
    """An open bound reads as 0."""
    if column not in ("low", "high"):
        return values
    return values.clip(-OPEN_BOUND, OPEN_BOUND) * (abs(values) < OPEN_BOUND)
