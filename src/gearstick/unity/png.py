"""Unity's compressed observations: PNG files back to back, each with three colour planes."""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PLAIN_RGB = bytes([8, 2, 0, 0, 0])  # 8 bits a colour, no alpha and no interlacing


class BadImage(ValueError):
    """Its text continues the sentence "The image ..."."""


class PngFile(NamedTuple):
    size: tuple[int, int]  # width and height
    encoding: bytes  # the rest of its header
    pixels: bytes  # compressed
    end: int  # where it ends in the data


def read_files(data: bytes, height: int, width: int) -> Iterator[np.ndarray]:
    """Each file in `data` as (3, height, width) uint8. A file of another size is refused unopened."""
    start = 0
    while start < len(data):
        (columns, rows), encoding, pixels, end = split_file(data, start)
        if (rows, columns) not in ((height, width), (width, height)):
            raise BadImage(f"is {columns}×{rows} pixels, but its sensor declares {width}×{height}")
        try:
            if encoding == _PLAIN_RGB:  # Opening a small file takes longer than decoding it.
                image = Image.frombytes("RGB", (columns, rows), pixels, "zip", "RGB")
            else:
                image = Image.open(io.BytesIO(data[start:end]), formats=["PNG"]).convert("RGB")
        except Exception as error:  # Pillow raises all kinds.
            raise BadImage("is a damaged PNG") from error
        planes = np.frombuffer(image.tobytes(), np.uint8).reshape(rows, columns, 3).transpose(2, 0, 1)
        # A grid sensor declares (x, z), but draws z rows of x columns.
        yield planes if rows == height else planes.transpose(0, 2, 1)
        start = end


def split_file(data: bytes, start: int = 0) -> PngFile:
    """The parts of the file at `start`.

    Its chunks are walked, since the letters IEND, which end a file, can also occur among the pixels.
    """
    if not data.startswith(_SIGNATURE, start):
        raise BadImage("is not a PNG")
    offset, header, pixels = start + len(_SIGNATURE), b"", []
    while offset + 12 <= len(data):  # a chunk is a length, a kind, the content and a checksum
        length, kind = struct.unpack_from(">I4s", data, offset)
        end = offset + 12 + length
        if end > len(data):
            break
        content, checksum = data[offset + 8 : end - 4], data[end - 4 : end]
        if zlib.crc32(kind + content) != int.from_bytes(checksum):
            raise BadImage("is a damaged PNG")
        if kind == b"IHDR":
            if header or length != 13:  # A second header could claim another size.
                raise BadImage("is a damaged PNG")
            header = content
        elif kind == b"IDAT":
            pixels.append(content)
        elif kind == b"IEND" and header:
            return PngFile(struct.unpack_from(">II", header), header[8:], b"".join(pixels), end)
        offset = end
    raise BadImage("is a PNG that was cut short")
