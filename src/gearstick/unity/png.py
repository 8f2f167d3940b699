"""Unity's compressed observations: PNG files back to back, each with three colour planes."""

import io
import struct
import zlib
from collections.abc import Iterator

import numpy as np
from PIL import Image

_SIGNATURE = b"\x89PNG\r\n\x1a\n"


class BadImage(ValueError):
    """Its text continues the sentence "The image ..."."""


def read_files(data: bytes, height: int, width: int) -> Iterator[np.ndarray]:
    """Each file in `data` as (3, height, width) uint8. A file of another size is refused unopened."""
    start = 0
    while start < len(data):
        (columns, rows), end = measure_file(data, start)
        if (rows, columns) not in ((height, width), (width, height)):
            raise BadImage(f"is {columns}×{rows} pixels, but its sensor declares {width}×{height}")
        try:
            image = Image.open(io.BytesIO(data[start:end]), formats=["PNG"]).convert("RGB")
        except Exception as error:  # Pillow raises all kinds.
            raise BadImage("is a damaged PNG") from error
        planes = np.asarray(image).transpose(2, 0, 1)
        # A grid sensor declares (x, z), but draws z rows of x columns.
        yield planes if rows == height else planes.transpose(0, 2, 1)
        start = end


def measure_file(data: bytes, start: int = 0) -> tuple[tuple[int, int], int]:
    """The width and height of the file at `start`, and where it ends.

    Its chunks are walked, since the letters IEND, which end a file, can also occur among the pixels.
    """
    if not data.startswith(_SIGNATURE, start):
        raise BadImage("is not a PNG")
    offset, size = start + len(_SIGNATURE), None
    while offset + 12 <= len(data):  # a chunk is a length, a kind, the content and a checksum
        length, kind = struct.unpack_from(">I4s", data, offset)
        end = offset + 12 + length
        if end > len(data):
            break
        if zlib.crc32(data[offset + 4 : end - 4]) != int.from_bytes(data[end - 4 : end]):
            raise BadImage("is a damaged PNG")
        if kind == b"IHDR":
            if size or length != 13:  # A second header could claim another size.
                raise BadImage("is a damaged PNG")
            size = struct.unpack_from(">II", data, offset + 8)
        elif kind == b"IEND" and size:
            return size, end
        offset = end
    raise BadImage("is a PNG that was cut short")
