"""One sensor of a behaviour: its spec, and how its data becomes an array with images as (C, H, W)."""

import math
import re
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np

from gearstick.core import DimensionProperty, ObservationSpec, ObservationType
from gearstick.unity.errors import UnityObservationException
from gearstick.unity.png import BadImage, read_files

MAX_OBSERVATION_VALUES = 1 << 26  # enough for a 4096×4096 picture in four channels
MAX_PNG_CHANNELS = 4096
CHANNELS_LAST, CHANNELS_FIRST = (2, 2, 1), (1, 2, 2)  # the dimension properties of an image


def version_numbers(version: str) -> tuple[int, ...]:
    """(3, 0, 0) for "3.0.0-exp.1"; () where there is no version."""
    match = re.match(r"\d{1,9}(\.\d{1,9})*", version)
    return tuple(map(int, match[0].split("."))) if match else ()


def float_layout(package_version: str, image_layout: str) -> str:
    """The order of an uncompressed image's floats: "hwc", "chw", or "declared" for that of its shape."""
    if image_layout != "auto":
        return image_layout
    # Packages 3.0.0 to 4.0.0 declare channels first, but still write them last.
    return "hwc" if version_numbers(package_version) < (4, 0, 1) else "declared"


class ImageOrder(NamedTuple):
    """Whether an image's channels come last: in the shape that it declares, and in its floats."""

    shape_last: bool
    floats_last: bool

    @classmethod
    def of(cls, shape_last: bool, layout: str) -> "ImageOrder":
        return cls(shape_last, shape_last if layout == "declared" else layout == "hwc")


def package_order(observation: Any, package_version: str, layout: str) -> ImageOrder:
    """The order of a live player's image. Where the sensor does not say, packages before 3.0 declare channels last."""
    properties = tuple(observation.dimension_properties)
    if properties in (CHANNELS_LAST, CHANNELS_FIRST):
        return ImageOrder.of(properties == CHANNELS_LAST, layout)
    return ImageOrder.of(version_numbers(package_version) < (3,), layout)


class Sensor:
    """Described by the first `Observation` it sent.

    `order` counts only for an image. `png_dtype` uint8 keeps 0..255; float32 gives [0, 1].
    """

    def __init__(self, first: Any, place: str, order: ImageOrder, png_dtype: Literal["float32", "uint8"]) -> None:
        self.place = f"{place} ({first.name!r})" if first.name else place
        self.declared_shape = shape = tuple(first.shape)
        self.is_png = first.compression != 0
        self._check_shape(first)
        self.float_count = 0 if self.is_png else math.prod(shape)

        properties = tuple(first.dimension_properties) or (0,) * len(shape)
        self._floats_channels_last = len(shape) == 3 and order.floats_last
        if len(shape) == 3 and order.shape_last:
            shape, properties = (shape[2], *shape[:2]), (properties[2], *properties[:2])
        self.spec = ObservationSpec(
            shape,
            tuple(map(DimensionProperty, properties)),
            ObservationType.GOAL_SIGNAL if first.observation_type == 1 else ObservationType.DEFAULT,
            first.name,
            png_dtype if self.is_png else "float32",
        )
        self.nbytes = math.prod(shape) * np.dtype(self.spec.dtype).itemsize  # of one agent's, once decoded
        if self.is_png:
            self._map_planes(list(first.channel_mapping))

    def from_floats(self, floats: np.ndarray) -> np.ndarray:
        """(N, float_count) as (N, *shape)."""
        if self._floats_channels_last:
            channels, height, width = self.spec.shape
            floats = floats.reshape(len(floats), height, width, channels).transpose(0, 3, 1, 2)
        return floats.copy().reshape(len(floats), *self.spec.shape)

    def from_png(self, data: bytes) -> np.ndarray:
        """One agent's files as (C, H, W)."""
        channels, height, width = self.spec.shape
        wanted = math.ceil(len(self._channel_of_plane) / 3)
        # Without a mapping, Unity may send more files than the channels need. With one, that is an error.
        files = list(islice(read_files(data, height, width), wanted + 1 if self._has_mapping else wanted))
        if not files or len(files) > wanted or (len(files) < wanted and not self._has_mapping):
            raise BadImage(f"does not consist of the {wanted} PNG files that its {channels} channels need")
        # A stacked sensor starts an episode with one black file a frame, even if a frame takes several.
        missing = [np.zeros_like(files[0])] * (wanted - len(files))
        planes = files[0] if wanted == 1 else np.concatenate(missing + files)
        if self._averages:
            sources = (np.flatnonzero(self._channel_of_plane == channel) for channel in range(channels))
            image = np.stack([planes[source].mean(axis=0, dtype=np.float32) for source in sources])
            image = image.round() if self.spec.dtype == "uint8" else image
        else:
            image = planes[self._plane_of_channel]
        return image if self.spec.dtype == "uint8" else image / np.float32(255)

    def _check_shape(self, first: Any) -> None:
        shape, problem = self.declared_shape, ""
        if not 1 <= len(shape) <= 3 or min(shape) < 0:
            problem = "only vectors, entity lists and images are supported"
        elif math.prod(side or 1 for side in shape) > MAX_OBSERVATION_VALUES:
            problem = f"that is over the limit of {MAX_OBSERVATION_VALUES:,} values"
        elif self.is_png and (first.compression != 1 or len(shape) != 3 or min(shape) == 0):
            problem = "only images can be compressed, and only as PNG"
        elif len(first.dimension_properties) not in (0, len(shape)):
            problem = f"it describes {len(first.dimension_properties)} axes"
        if problem:
            raise UnityObservationException(f"{self.place} has shape {shape}: {problem}. Change the sensor.")

    def _map_planes(self, mapping: list[int]) -> None:
        """`mapping` gives the channel of each colour plane, or -1 for a plane that is only padding."""
        channels = self.spec.shape[0]
        if channels > MAX_PNG_CHANNELS:
            raise UnityObservationException(
                f"{self.place} has {channels:,} channels, over the limit of {MAX_PNG_CHANNELS:,}. Change the sensor."
            )
        self._has_mapping = bool(mapping)
        mapping = mapping or ([0, 0, 0] if channels == 1 else list(range(channels)))
        if set(mapping) - {-1} != set(range(channels)) or len(mapping) > 3 * channels:
            raise UnityObservationException(
                f"{self.place} has {channels} channels, which its channel mapping does not match. "
                "Correct the sensor's CompressionSpec."
            )
        self._channel_of_plane = np.array(mapping, np.int16)
        used = np.argsort(mapping)[mapping.count(-1) :].astype(np.int16)  # in the channels' order
        self._averages = len(used) > channels  # as red, green and blue are averaged for grey
        self._plane_of_channel = slice(channels) if used.tolist() == [*range(channels)] else used  # a slice is quicker
