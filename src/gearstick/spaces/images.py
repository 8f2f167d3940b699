"""Which observations are images. A space does not say, so we choose, and the setting `observations` overrules us."""

import numpy as np
from gymnasium.spaces import Box, MultiBinary, Space

from gearstick.spaces.structure import shape_of

IMAGE, VECTOR = "image", "vector"
# A grid whose values stay this low holds codes. Scaled as brightness, they would all but vanish.
_MAX_GRID_CODE = 15
_MIN_PIXEL_SIDE = 5
# Below this no convolution is used by default, and a vector has the advantage of being standardised.
_MIN_GRID_SIDE = 20
# For a shape and bounds that a table of features is as likely to have.
_MIN_DOUBTFUL_SIDE = 32
_MIN_TALL_SIDE = 64


def can_be_image(space: Space) -> bool:
    return isinstance(space, Box | MultiBinary) and 2 <= len(shape_of(space)) <= 4


def image_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The order that puts frames and channels first, and height and width last."""
    rank = len(shape)
    axes = tuple(range(rank))
    if rank == 2:
        return axes
    first, middle, last = shape[-3:]
    channels_last = first == middle or (middle != last and last <= first)
    return (*axes[:-3], rank - 1, rank - 3, rank - 2) if channels_last else axes


def holds_pixels(space: Space) -> bool:
    """Whether it is bytes of brightness, which are stored as they are."""
    return isinstance(space, Box) and space.dtype == np.uint8 and space.high.max() > _MAX_GRID_CODE


def brightness_scale(space: Space) -> float:
    """The factor that brings any other image within ±1. Codes and open bounds are left alone."""
    if not isinstance(space, Box) or holds_pixels(space):
        return 1.0
    brightest = max(float(space.high.max()), -float(space.low.min()))
    return 1 / brightest if _MAX_GRID_CODE < brightest <= np.iinfo(np.uint16).max else 1.0


def usual_reading(space: Space) -> str:
    """Floats may be measurements, which need standardising, so only a large grid of them is an image."""
    if not isinstance(space, Box) or former_reading(space) == VECTOR:
        return VECTOR
    if np.dtype(space.dtype).kind != "f":
        return IMAGE
    if len(space.shape) > 2:
        return IMAGE if _sides(space)[0] >= _MIN_GRID_SIDE else VECTOR
    # A frame is mostly square or wide, while a window over time mostly has more steps than features.
    height, width = space.shape
    least = _MIN_GRID_SIDE
    if height != width:
        least = _MIN_DOUBTFUL_SIDE if height < width else _MIN_TALL_SIDE
    return IMAGE if min(height, width) >= least else VECTOR


def former_reading(space: Space) -> str:
    """The looser rule of runs and recordings that store no readings. It must never change."""
    if not (isinstance(space, Box) and can_be_image(space)):
        return VECTOR
    short, long = _sides(space)
    low, high = space.low.min(), space.high.max()
    if short < _MIN_PIXEL_SIDE or (space.low != low).any() or (space.high != high).any():
        return VECTOR
    if space.dtype == np.uint8:
        plausible = True
    elif len(space.shape) == 2:
        plausible = low == 0 and high in (1, 255) and (long < 2 * short or short >= _MIN_DOUBTFUL_SIDE)
    else:
        plausible = (float(low) >= -1 and float(high) <= 255) or short >= _MIN_DOUBTFUL_SIDE
    return IMAGE if plausible else VECTOR


def _sides(box: Box) -> list[int]:
    """Height and width, the shorter first."""
    return sorted(box.shape[axis] for axis in image_axes(box.shape)[-2:])
