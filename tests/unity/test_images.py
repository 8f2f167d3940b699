import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from gearstick.core import ActionSpec
from gearstick.unity import UnityObservationException
from gearstick.unity.records import RecordDecoder
from tests.unity.client import record
from tests.unity.scenes import vector

# Nine colour planes of 4 rows and 5 columns, smooth enough that the encoder uses PNG's filters.
PLANES = (np.arange(180).reshape(9, 4, 5) + np.random.default_rng(0).integers(0, 3, (9, 4, 5))).astype(np.uint8)


def files(planes, mode="RGB", **options):
    data = io.BytesIO()
    for start in range(0, len(planes), 3):
        Image.fromarray(planes[start : start + 3].transpose(1, 2, 0)).convert(mode).save(data, "PNG", **options)
    return data.getvalue()


def camera(data, shape=(3, 4, 5), mapping=(), properties=(1, 2, 2)):
    about = {"shape": shape, "channel_mapping": mapping, "dimension_properties": properties, "name": "eye"}
    return about | {"compression": 1, "png": data}


def decode(*sensors, agents=1, **options):
    sent = record(7, *sensors)
    return RecordDecoder("Walker", ActionSpec(1, ()), sent, **options).decode([sent] * agents).obs


@pytest.mark.parametrize(
    ("package", "layout", "shape", "properties", "channels_last"),
    [
        ("1.0.8", "auto", (4, 5, 3), (), True),
        ("2.3.0-exp.3", "auto", (4, 5, 3), (2, 2, 1), True),
        ("3.0.0-exp.1", "auto", (3, 4, 5), (1, 2, 2), True),
        ("4.0.0", "auto", (3, 4, 5), (1, 2, 2), True),
        ("4.0.1", "auto", (3, 4, 5), (1, 2, 2), False),
        ("4.0.0", "chw", (3, 4, 5), (1, 2, 2), False),
        ("4.1.0", "hwc", (3, 4, 5), (1, 2, 2), True),
    ],
)
def test_uncompressed_images_are_read_in_their_packages_order(package, layout, shape, properties, channels_last):
    floats = (PLANES[:3].transpose(1, 2, 0) if channels_last else PLANES[:3]).ravel().tolist()
    sensor = {"shape": shape, "dimension_properties": properties, "floats": {"data": floats}}
    (images,) = decode(sensor, package_version=package, image_layout=layout)
    np.testing.assert_array_equal(images[0], PLANES[:3])


@pytest.mark.parametrize(
    ("sensor", "expected"),
    [
        (camera(files(PLANES[:3])), PLANES[:3]),
        (camera(files(PLANES[:3], "RGBA")), PLANES[:3]),
        (camera(files(PLANES[:3]), (4, 5, 3), properties=(2, 2, 1)), PLANES[:3]),
        (camera(files(PLANES[:3]), (1, 4, 5)), PLANES[:3].mean(0, keepdims=True)),
        (camera(files(PLANES[:6]), (5, 4, 5)), PLANES[:5]),
        (camera(files(PLANES[:6]), (2, 4, 5), [0, 0, 0, 1, 1, 1]), PLANES[:6].reshape(2, 3, 4, 5).mean(1)),
        (camera(files(PLANES[:6]), (4, 4, 5), [0, 1, -1, 2, 3, -1]), PLANES[[0, 1, 3, 4]]),
        (
            camera(
                files(PLANES * (np.arange(9) > 2)[:, None, None]), (8, 4, 5), [0, 1, 2, 3, -1, -1, 4, 5, 6, 7, -1, -1]
            ),
            np.concatenate([np.zeros((4, 4, 5)), PLANES[3:7]]),
        ),
        (camera(files(PLANES[:3]), (3, 5, 4)), PLANES[:3].transpose(0, 2, 1)),
    ],
    ids=["rgb", "rgba", "hwc", "grey", "unmapped", "stacked grey", "stacked grid", "short history", "oblong grid"],
)
def test_every_png_form_gives_its_channels(sensor, expected):
    (floats,) = decode(sensor, png_dtype="float32")
    (integers,) = decode(sensor)
    assert (floats.dtype, integers.dtype) == (np.float32, np.uint8)
    np.testing.assert_allclose(floats[0], expected / 255, atol=1e-6)
    np.testing.assert_array_equal(integers[0], expected.round())


def test_several_cameras_keep_their_places_among_the_vectors():
    left, middle, right = decode(camera(files(PLANES[:3])), vector([4]), camera(files(PLANES[3:6])), agents=2)
    np.testing.assert_array_equal(left, [PLANES[:3]] * 2)
    np.testing.assert_array_equal(right, [PLANES[3:6]] * 2)
    assert middle.tolist() == [[4], [4]]


def test_the_letters_iend_among_the_pixels_do_not_end_a_file():
    planes = PLANES[:6].copy()
    planes[:3] = np.frombuffer(b"IEND\xaeB`\x82".ljust(60), np.uint8).reshape(4, 5, 3).transpose(2, 0, 1)
    rows = [row.tobytes() for row in planes[:3].transpose(1, 2, 0)]
    data = with_pixels(zlib.compress(b"".join(b"\0" + row for row in rows), 0)) + files(planes[3:])
    assert data.count(b"IEND") == 3
    np.testing.assert_array_equal(decode(camera(data, (6, 4, 5)))[0][0], planes)


def test_pixels_may_span_several_chunks():
    planes = np.random.default_rng(0).integers(0, 256, (3, 200, 200), np.uint8)
    data = files(planes)
    assert data.count(b"IDAT") > 1
    np.testing.assert_array_equal(decode(camera(data, planes.shape))[0][0], planes)


def with_pixels(compressed, width=5, height=4, alpha=False):
    header = struct.pack(">IIBBBBB", width, height, 8, 6 if alpha else 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + compressed, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"GIF89a", "is not a PNG"),
        (files(PLANES[:3])[:40], "was cut short"),
        (files(PLANES[:3]).replace(b"IDAT", b"IDAt"), "is a damaged PNG"),
        (with_pixels(b"not zlib"), "is a damaged PNG"),
        (with_pixels(b"not zlib", alpha=True), "is a damaged PNG"),
        (with_pixels(zlib.compress(bytes(20))), "is a damaged PNG"),
        (with_pixels(zlib.compress(bytes(10**6)), 60_000, 60_000), "is 60000×60000 pixels, but its sensor declares"),
        (files(PLANES[:3])[:33] + with_pixels(b"", 60_000, 60_000)[8:], "is a damaged PNG"),
    ],
    ids=["foreign", "short", "checksum", "deflate", "deflate with alpha", "few pixels", "enormous", "second header"],
)
def test_a_bad_png_names_its_agent_and_sensor(data, expected):
    with pytest.raises(UnityObservationException, match=rf"sensor 0 \('eye'\): the image of agent 7 .*{expected}"):
        decode(camera(data))


@pytest.mark.parametrize(
    ("sensor", "agents", "expected"),
    [
        (camera(files(PLANES[:3]), (6, 4, 5)), 1, "the 2 PNG files that its 6 channels need"),
        (camera(files(PLANES[:3]), mapping=[0, 1, 7]), 1, "channel mapping"),
        (camera(b"x", (5000, 1, 1)), 1, "limit of 4,096"),
        (camera(b"x", (3, 4096, 4096)), 50, "limit of 2,147,483,648 bytes"),
    ],
)
def test_images_that_cannot_fill_their_shape_or_fit_in_memory_are_refused(sensor, agents, expected):
    with pytest.raises(UnityObservationException, match=expected):
        decode(sensor, agents=agents)
