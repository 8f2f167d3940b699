"""The order of a recorded image's axes and values. A .demo file does not name the package that wrote it."""

import logging
from contextlib import suppress
from typing import Any

from gearstick.core import BehaviorSpec, ConfigError, StorageError
from gearstick.unity.png import BadImage, split_file
from gearstick.unity.sensors import CHANNELS_FIRST, CHANNELS_LAST, ImageOrder

logger = logging.getLogger(__name__)


class UnknownImageLayout(StorageError):
    """Neither the file, the behaviour nor the user says how an image is laid out."""


class ImageLayout:
    """What is known from outside the files: the user's `image_layout`, and the behaviour that they are for."""

    def __init__(self, image_layout: str, spec: BehaviorSpec | None) -> None:
        if image_layout not in ("auto", "hwc", "chw"):
            raise ConfigError(f"image_layout is {image_layout!r}. Use 'auto', 'hwc' or 'chw'.")
        self._given, self._spec, self._warned = image_layout, spec, False
        self._float_layout = spec.image_layout if spec and image_layout == "auto" else image_layout

    def order(self, sensor: Any, *, place: str, before_1_7: bool) -> ImageOrder:
        """Of the first `Observation` of one of Unity's sensors, in a file that may be from before package 1.7."""
        shape = tuple(sensor.shape)
        if len(shape) != 3:
            return ImageOrder(False, False)
        shape_last = self._shape_has_channels_last(sensor, before_1_7)
        if shape_last is None:
            raise UnknownImageLayout(
                f"{place} has an image of shape {list(shape)}, and does not say which axis holds the channels. "
                "Give `image_layout=`: hwc if it is the last, and chw if it is the first."
            )
        channels, pixels = (shape[2], shape[0] * shape[1]) if shape_last else (shape[0], shape[1] * shape[2])
        if self._float_layout != "auto":
            return ImageOrder.of(shape_last, self._float_layout)
        # Only packages 3.0 and later declare channels first, and only they disagree about the floats.
        if shape_last or sensor.compression or min(channels, pixels) <= 1:
            return ImageOrder.of(shape_last, "declared")
        if self._spec is None:
            raise UnknownImageLayout(
                f"{place} has an uncompressed image of shape {list(shape)}, and does not say in which order its "
                "values are. Give `image_layout=`: hwc if it was recorded with ML-Agents package 3.0 or 4.0.0, "
                "and chw from 4.0.1."
            )
        if not self._warned:
            self._warned = True
            logger.warning(
                "%s has uncompressed images, which are read channels first, as it and the behaviour declare. "
                "ML-Agents packages 3.0 and 4.0.0 write them in another order: with those, record them as PNG.",
                place,
            )
        return ImageOrder.of(shape_last, "declared")

    def _shape_has_channels_last(self, sensor: Any, before_1_7: bool) -> bool | None:
        """Whether its shape is [H, W, C]. The surest evidence is asked first. None if nothing tells."""
        properties, (first, middle, last) = tuple(sensor.dimension_properties), sensor.shape
        if properties in (CHANNELS_LAST, CHANNELS_FIRST):
            return properties == CHANNELS_LAST
        wanted = {each.shape for each in self._spec.observation_specs} if self._spec else set()
        fits_last, fits_first = (last, first, middle) in wanted, (first, middle, last) in wanted
        if fits_last != fits_first:
            return fits_last
        with suppress(BadImage):  # It is not compressed, or the decoder will say what is wrong.
            size = sorted(split_file(sensor.png).size)
            png_fits_last, png_fits_first = size == sorted((first, middle)), size == sorted((middle, last))
            if png_fits_last != png_fits_first:
                return png_fits_last
        if self._given != "auto":
            return self._given == "hwc"
        if before_1_7:
            return True
        if first == middle == last:  # The shape reads the same both ways, so only the floats are in question.
            return False
        return True if self._spec and not fits_last else None  # It fits neither way, which a later error will show.
