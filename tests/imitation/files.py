""".demo files built byte by byte, as Unity's recorders of each generation write them."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.unity.encoding import delimited, varint

UNITY_DATA = Path(__file__).parents[3] / "shared" / "unity" / "data"
needs_unity_data = pytest.mark.skipif(not UNITY_DATA.is_dir(), reason="Unity's files are not beside the repository")


def number(field, value):
    return varint(field << 3) + varint(int(value) % 2**64) if value else b""


def real(field, value):
    return varint(field << 3 | 5) + struct.pack("<f", value) if value else b""


def floats(field, values):
    return delimited(field, np.asarray(values, "<f4").tobytes()) if len(values) else b""


def integers(field, values):
    return delimited(field, b"".join(varint(int(value) % 2**64) for value in values)) if len(values) else b""


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def sensor(values, shape=None, properties=()):
    values = np.asarray(values)
    return integers(1, shape or values.shape) + delimited(4, floats(1, values.ravel())) + integers(6, properties)


def outcome(reward=0.0, done=False, timed_out=False, forbidden=()):
    return real(7, reward) + number(8, done) + number(9, timed_out) + number(10, -7) + integers(11, forbidden)


def record(obs, continuous=(), discrete=(), *, generation=3, images=(), **flags):
    """`obs` is a vector, or a sensor's bytes."""
    if generation == 1:
        pictures = b"".join(delimited(2, png(image)) for image in images)
        return floats(1, obs) + pictures + floats(4, [*continuous, *discrete]) + outcome(**flags)
    info = outcome(**flags) + delimited(13, obs if isinstance(obs, bytes) else sensor(obs))
    action = floats(6, continuous) + integers(7, discrete) if generation == 3 else floats(1, [*continuous, *discrete])
    return delimited(1, info) + delimited(2, action)


def brain(continuous=0, branches=(), *, generation=3, vector_size=0, camera=None):
    if generation == 3:
        actions = delimited(9, number(1, continuous) + number(2, len(branches)) + integers(3, branches))
    else:
        actions = integers(3, branches or [continuous]) + number(6, not branches)
    cameras = delimited(4, number(1, camera[0]) + number(2, camera[1])) if camera else b""
    return number(1, vector_size) + cameras + delimited(7, b"Walker?team=0") + actions


def demo(brain, records, *, closed=True, trailer=True):
    meta = number(1, 1) + delimited(2, b"Test") + (number(3, len(records)) + number(4, 1) if closed else b"")
    body = b"".join(varint(len(message)) + message for message in (brain, *records))
    return (varint(len(meta)) + meta).ljust(33, b"\0") + body + (meta if closed and trailer else b"")


def hybrid_records(count=6):
    """Record t observes t, and holds the action (t / 10, t % 3) that led to it. The fourth ends an episode."""
    return [record([t, 1], [t / 10], [t % 3], reward=t, done=t == 3) for t in range(count)]


HYBRID = brain(1, [3])


def write(folder, data, name="play.demo"):
    (folder / name).write_bytes(data)
    return folder / name
