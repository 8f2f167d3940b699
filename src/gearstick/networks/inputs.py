"""From stored observations to features: normalised vectors, one-hot categories, and images in [0, 1]."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from gearstick.core import ActionLayout, ActionSpec, BehaviorSpec, ObservationSpec
from gearstick.core.actions import OPEN_BOUND
from gearstick.maths import ActionStructure
from gearstick.networks.encoder_inputs import holds_floats
from gearstick.networks.outliers import OUTLIER_WITHOUT_SCALE, SMALLEST_OUTLIER, OutlierFilter
from gearstick.networks.user_encoder import EncodedSpec, EncoderFactory
from gearstick.settings.networks import EncoderSettings, NetworkSettings

ArrayT = TypeVar("ArrayT", Tensor, np.ndarray)
_CLIP = 5.0


class Normaliser(nn.Module):
    """Standardises by the mean and variance of everything observed so far but outliers, and clips to ±5.

    Without `magnify` it never divides by less than 1.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, size: int, name: str = "the observation", *, magnify: bool = True) -> None:
        super().__init__()
        self._least_scale = 0.0 if magnify else 1.0
        self._filter = OutlierFilter(name, size)
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))
        # The float32 form of the statistics, which is all that a compiled or exported graph reads.
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.shift) / self.scale).clamp(-_CLIP, _CLIP)

    def observe(self, rows: np.ndarray, *, cover: bool = False) -> None:
        """Merge in the statistics of `rows` (Chan et al. 1979). `cover` widens the variance until none is clipped."""
        count, mean, variance = int(self.count), self.mean.numpy(force=True), self.variance.numpy(force=True)
        rows = rows.astype(np.float64, order="F")  # Work on a feature is many times quicker when it is contiguous.
        self._replace_outliers(rows, count, mean, variance)
        count += len(rows)
        share = len(rows) / count
        mean_of_rows = rows.sum(0) / len(rows)
        gap = mean_of_rows - mean
        mean = mean + share * gap
        least = (np.maximum(rows.max(0) - mean, mean - rows.min(0)) / _CLIP) ** 2 if cover else 0.0
        rows -= mean_of_rows
        variance = (1 - share) * (variance + share * gap**2) + np.square(rows, out=rows).sum(0) / count
        variance = np.maximum(variance, least)
        self.set_statistics(count, mean, variance)

    def set_statistics(self, count: int, mean: np.ndarray, variance: np.ndarray) -> None:
        # The floor keeps float32 rounding of a constant feature from being magnified into a signal.
        scale = np.sqrt(variance + (1e-6 * mean) ** 2 + 1e-16).clip(min=self._least_scale)
        self.count.fill_(count)
        for buffer, values in ((self.mean, mean), (self.variance, variance), (self.shift, mean), (self.scale, scale)):
            buffer.copy_(torch.from_numpy(values))

    def _replace_outliers(self, rows: np.ndarray, count: int, mean: np.ndarray, variance: np.ndarray) -> None:
        """Put the centre in place of each outlier: a value that would by itself widen the std tenfold."""
        if count:
            centre, spread = mean, np.sqrt(variance)
        else:
            centre, spread = np.median(rows, axis=0), _typical_deviation(rows)
        limit = np.maximum(10 * math.sqrt(count + len(rows)) * spread, SMALLEST_OUTLIER)
        far = (rows > centre + limit) | (rows < centre - limit)
        if np.count_nonzero(far):
            # A feature that mostly rests on one value has shown little of its range, and a constant one nothing.
            limit = np.where(_typical_deviation(rows) > 0, limit, 100 * limit)
            limit = np.where(spread > 1e-6 * abs(centre), limit, OUTLIER_WITHOUT_SCALE * np.maximum(abs(centre), 1))
            far &= abs(rows - centre) >= limit
        outliers = self._filter.outliers(rows, far)
        if np.count_nonzero(outliers):
            np.copyto(rows, centre, where=outliers)


def _typical_deviation(rows: np.ndarray) -> np.ndarray:
    """How far three quarters of `rows` stay from their median, for each feature."""
    return np.quantile(abs(rows - np.median(rows, axis=0)), 0.75, axis=0, method="lower")


class OneHot(nn.Module):
    def __init__(self, categories: tuple[int, ...]) -> None:
        super().__init__()
        self.structure = ActionStructure(ActionLayout.plain(ActionSpec(0, categories)))

    def forward(self, indices: Tensor) -> Tensor:
        return self.structure.one_hot(indices.long())


class ItemNormaliser(nn.Module):
    """Standardises the items of a flagged list by the statistics of the real ones, and keeps their flags."""

    def __init__(self, features: int, name: str, *, magnify: bool) -> None:
        super().__init__()
        self.items = Normaliser(features - 1, name, magnify=magnify)

    def forward(self, rows: Tensor) -> Tensor:
        return torch.cat([rows[..., :1], self.items(rows[..., 1:])], -1)

    def observe(self, rows: np.ndarray, *, cover: bool = False) -> None:
        if len(real := rows[rows[..., 0] > 0]):
            self.items.observe(real[:, 1:], cover=cover)


class Pixels(nn.Module):
    def forward(self, image: Tensor) -> Tensor:
        return image.float() / 255 if image.dtype == torch.uint8 else image


class StretchedPixels(Pixels):
    """Divides each channel by the largest value observed in it, and clips to ±5. Bounds often overstate that."""

    peak: Tensor  # 0 until the channel has shown something

    def __init__(self, channels: int, name: str = "the image") -> None:
        super().__init__()
        self._filter = OutlierFilter(f"the channels of {name}", channels)
        self.register_buffer("peak", torch.zeros(channels, 1, 1))

    def forward(self, image: Tensor) -> Tensor:
        return (super().forward(image) / torch.where(self.peak > 0, self.peak, 1.0)).clamp(-_CLIP, _CLIP)

    def observe(self, rows: np.ndarray) -> None:
        extremes = np.stack([rows.min((2, 3)), rows.max((2, 3))])
        peaks = super().forward(torch.from_numpy(extremes)).abs().amax(0).numpy()
        known = self.peak.flatten().cpu().numpy()
        usual = np.where(known > 0, known, np.quantile(peaks, 0.75, axis=0, method="lower"))
        limit = np.where(usual > 0, SMALLEST_OUTLIER * np.maximum(usual, 1), OUTLIER_WITHOUT_SCALE)
        peak = np.where(self._filter.outliers(peaks, peaks >= limit), 0, peaks).max(0)
        self.peak.clamp_(min=torch.from_numpy(peak)[:, None, None].to(self.peak.device))


class Inputs(nn.Module):
    """Prepares the columns "obs.0", "obs.1", ... once, for the policy and for every critic beside it.

    Changing bounds are features too: the policy picks a point between them, so it has to know where they are.
    What goes to a user's encoder stays as it is stored, except that vectors of floats may be normalised.
    """

    def __init__(self, spec: BehaviorSpec, settings: EncoderSettings) -> None:
        super().__init__()
        sources = {f"obs.{i}": observation for i, observation in enumerate(spec.observation_specs)}
        if spec.bounded:
            sources |= dict.fromkeys(("low", "high"), ObservationSpec((spec.layout.bounds_size,), name="action_bounds"))
        sources = {column: source for column, source in sources.items() if all(source.shape)}
        self.columns = list(sources)
        self.specs: list[ObservationSpec] = []
        self.layers = nn.ModuleList()
        self.factory = (
            EncoderFactory(spec, settings) if isinstance(settings, NetworkSettings) and settings.encoder else None
        )
        for leaf in self.factory.leaves if self.factory else ():
            self.specs.append(EncodedSpec(leaf.spec.shape, name=leaf.name, factory=self.factory))
            is_measured = holds_floats(leaf) and len(leaf.spec.shape) == 1
            self.layers.append(_preparation(leaf.spec, settings) if is_measured else nn.Identity())
        for source in list(sources.values())[len(self.specs) :]:
            self.specs.append(replace(source, shape=(sum(source.categories),)) if source.categories else source)
            self.layers.append(_preparation(source, settings))

    def forward(self, batch: Mapping[str, Tensor]) -> list[Tensor]:
        return [layer(_finite(column, batch[column])) for column, layer in zip(self.columns, self.layers, strict=True)]

    def observe(self, batch: Mapping[str, np.ndarray], *, cover: bool = False) -> None:
        """Update the running statistics with new rows. With `cover`, even the rarest of them stay unclipped."""
        for column, layer in zip(self.columns, self.layers, strict=True):
            if isinstance(layer, Normaliser | ItemNormaliser) and len(batch[column]):
                layer.observe(_finite(column, batch[column]), cover=cover)
            elif isinstance(layer, StretchedPixels) and len(batch[column]):
                layer.observe(batch[column])
        if self.factory and (encoder := next(iter(self.factory.with_statistics), None)):
            device = encoder.statistics()[0].device
            features = self({column: torch.tensor(batch[column], device=device) for column in self.columns})
            self.factory.observe(features[: len(self.factory.leaves)], last=cover)


def _preparation(spec: ObservationSpec, settings: EncoderSettings) -> nn.Module:
    name = repr(spec.name) if spec.name else "the observation"
    if spec.categories:
        return OneHot(spec.categories)
    if len(spec.shape) == 3:
        return StretchedPixels(spec.shape[0], name) if settings.stretch_images else Pixels()
    if spec.flagged and settings.normalize:
        return ItemNormaliser(spec.shape[1], name, magnify=settings.magnify)
    if settings.normalize and len(spec.shape) == 1:
        return Normaliser(spec.shape[0], name, magnify=settings.magnify)
    return nn.Identity()


def _finite(column: str, values: ArrayT) -> ArrayT:
    """An open bound reads as 0."""
    if column not in ("low", "high"):
        return values
    return values.clip(-OPEN_BOUND, OPEN_BOUND) * (abs(values) < OPEN_BOUND)
