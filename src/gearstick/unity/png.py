"""Unity's compressed observations: PNG files back to back, each with three colour planes."""

import io
import struct
import zlib
from collections.abc import Iterator

import numpy as np
from PIL import Image

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK_START = struct.Struct(">I4s")
_PLAIN_RGB = bytes([8, 2, 0, 0, 0])  # the rest of the header, for 8 bits a channel and no interlacing


class BadImage(ValueError):
    """Its text continues the sentence "The image ..."."""


def read_files(data: bytes, height: int, width: int) -> Iterator[np.ndarray]:
    """Each file in `data` as (3, height, width) uint8. A file of another size is refused unopened."""
    start = 0
    while start < len(data):
        header, pixels, end = _read_chunks(data, start)
        columns, rows = struct.unpack_from(">II", header)
        if (rows, columns) not in ((height, width), (width, height)):
            raise BadImage(f"is {columns}×{rows} pixels, but its sensor declares {width}×{height}")
        try:
            if header[8:] == _PLAIN_RGB:  # several times quicker than opening it as a file
                image = Image.frombytes("RGB", (columns, rows), pixels, "zip", "RGB")
            else:
                image = Image.open(io.BytesIO(data[start:end]), formats=["PNG"]).convert("RGB")
        except (OSError, ValueError, SyntaxError) as error:
            raise BadImage("is a damaged PNG") from error
        planes = np.frombuffer(image.tobytes(), np.uint8).reshape(rows, columns, 3).transpose(2, 0, 1)
        # A grid sensor declares (x, z), but draws z rows of x columns.
        yield planes if rows == height else planes.transpose(0, 2, 1)
        start = end


def first_size(data: bytes) -> tuple[int, int]:
    """The width and height of the first file in `data`."""
    return struct.unpack_from(">II", _read_chunks(data, 0)[0])


def _read_chunks(data: bytes, start: int) -> tuple[bytes, bytes, int]:
    """The header and compressed pixels of the file at `start`, and where it ends.

    Chunks are walked, since the letters IEND can also occur among the pixels.
    """
    if not data.startswith(_SIGNATURE, start):
        raise BadImage("is not a PNG")
    offset, header, pixels = start + len(_SIGNATURE), b"", []
    while offset + 12 <= len(data):
        size, kind = _CHUNK_START.unpack_from(data, offset)
        end = offset + 8 + size
        if end + 4 > len(data):
            break
        if zlib.crc32(data[offset + 4 : end]) != int.from_bytes(data[end : end + 4]):
            raise BadImage("is a damaged PNG")
        if kind == b"IDAT":
            pixels.append(data[offset + 8 : end])
        elif kind == b"IHDR":
            if header or size != 13:
                raise BadImage("is a damaged PNG")
            header = data[offset + 8 : end]
        elif kind == b"IEND" and header:
            return header, b"".join(pixels), end + 4
        offset = end + 4
    raise BadImage("is a PNG that was cut short")
