"""Smooth drawing in a task's own coordinates. Points are complex numbers, and y points up."""

from collections.abc import Iterable

import numpy as np

BACKGROUND, GROUND, FAINT = "#f6f4ee", "#3d4451", "#c9c6bc"
AGENT, TRAIL, RIVAL = "#2673d9", "#9dbfee", "#e0523f"
TARGET, TARGET_AREA = "#2f9e63", "#cbe8d5"

_OVERSAMPLING = 3  # Pillow does not anti-alias, so draw large and shrink.


class Canvas:
    """A picture, `width` pixels wide, of the rectangle between two corners."""

    def __init__(self, bottom_left: complex, top_right: complex, width: int) -> None:
        from PIL import Image, ImageDraw

        extent = top_right - bottom_left
        height = 2 * round(width * extent.imag / extent.real / 2)  # Video codecs want even sizes.
        self._top_left = complex(bottom_left.real, top_right.imag)
        self._scale = _OVERSAMPLING * width / extent.real
        self._image = Image.new("RGB", (_OVERSAMPLING * width, _OVERSAMPLING * height), BACKGROUND)
        self._pen = ImageDraw.Draw(self._image)

    def disc(self, centre: complex, radius: float, colour: str) -> None:
        self._pen.circle(self._pixel(centre), radius * self._scale, colour)

    def box(self, bottom_left: complex, size: complex, colour: str, rounding: float = 0) -> None:
        (left, bottom), (right, top) = self._pixel(bottom_left), self._pixel(bottom_left + size)
        self._pen.rounded_rectangle((left, top, right, bottom), round(rounding * self._scale), colour)

    def line(self, points: Iterable[complex], colour: str, pixels: int = 2) -> None:
        self._pen.line([self._pixel(point) for point in points], colour, pixels * _OVERSAMPLING, "curve")

    def body(self, centre: complex, radius: float, heading: float, colour: str) -> None:
        """A disc with an eye on the side that it faces."""
        self.disc(centre, radius, colour)
        self.disc(centre + 0.55 * radius * np.exp(1j * heading), 0.28 * radius, "white")

    def frame(self) -> np.ndarray:
        return np.array(self._image.reduce(_OVERSAMPLING))

    def _pixel(self, point: complex) -> tuple[int, int]:
        offset = (point - self._top_left) * self._scale
        return round(offset.real), round(-offset.imag)
