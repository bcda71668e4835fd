import contextlib
import struct

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from raw_frames import RAW_ENCODINGS, image_fields

from vrf_perception.errors import DataError
from vrf_perception.media.encodings import ENCODINGS, decode_compressed, decode_raw

YUV = ("uyvy", "yuv422", "yuyv", "yuv422_yuy2", "nv12", "nv21")


def noise(width, height):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def compress(bgr, suffix=".jpg", *options):
    return cv2.imencode(suffix, bgr, options)[1].tobytes()


def test_every_encoding_of_the_table_is_tested():
    assert {name.lower() for name in RAW_ENCODINGS} | {"nv24", "16sc1"} == set(ENCODINGS)


@pytest.mark.parametrize("encoding", RAW_ENCODINGS)
def test_padded_rows_byte_order_and_portrait_frames_do_not_garble_the_picture(encoding):
    for size in [(64, 48), (30, 70)] + [(33, 21)] * (encoding not in YUV):
        for padding, big_endian in ((0, False), (3, True), (64, False)):
            fields, expected = image_fields(noise(*size), encoding, padding, big_endian)
            np.testing.assert_array_equal(decode_raw(**fields), expected)


@pytest.mark.parametrize("encoding", [name for name in RAW_ENCODINGS if "mono" not in name and "UC1" not in name])
def test_colours_are_not_swapped(encoding):
    orange = np.full((8, 8, 3), (30, 120, 220), np.uint8)
    np.testing.assert_allclose(decode_raw(**image_fields(orange, encoding)[0]), orange, atol=3)


@pytest.mark.parametrize("encoding", YUV)
def test_an_odd_size_is_the_even_picture_less_its_last_row_and_column(encoding):
    fields, expected = image_fields(noise(34, 22), encoding, padding=2)
    rows = np.frombuffer(fields["data"], np.uint8).reshape(-1, fields["step"])
    odd = fields | {"width": 33, "height": 21, "data": np.delete(rows, 21, axis=0).tobytes()}
    np.testing.assert_array_equal(decode_raw(**odd), expected[:21, :33])


def test_an_odd_yuyv_row_that_stops_in_mid_pair_keeps_its_colour():
    fields, expected = image_fields(np.full((4, 6, 3), (30, 120, 220), np.uint8), "yuyv")
    rows = np.frombuffer(fields["data"], np.uint8).reshape(4, 12)[:, :10]
    np.testing.assert_array_equal(decode_raw(rows.tobytes(), "yuyv", 5, 4, 10), expected[:, :5])


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_16_bit_frame_that_uses_only_its_low_bits_is_not_black(bits):
    bgr = noise(16, 16)
    deep = (bgr / 255 * (2**bits - 1)).round().astype("<u2")
    opaque = np.dstack([deep, np.full((16, 16), 65535, "<u2")])
    np.testing.assert_array_equal(decode_raw(deep[..., 0].tobytes(), "mono16", 16, 16, 32)[..., 1], bgr[..., 0])
    np.testing.assert_array_equal(decode_raw(opaque.tobytes(), "bgra16", 16, 16, 128), bgr)
    np.testing.assert_array_equal(decode_compressed(compress(deep, ".png")), bgr)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"data": bytes(100)}, "truncated"),
        ({"encoding": "nv12", "step": 8, "data": bytes(64)}, "truncated"),
        ({"data": bytes(8 * 32)}, "too long"),  # rows that are padded, or have four channels, without saying so
        ({"data": bytes(10 * 30)}, "too long"),  # a larger picture
        ({"encoding": "mono8", "step": 8}, "too long"),
        ({"encoding": "nv21", "step": 8}, "too long"),
        ({"encoding": "nv24", "step": 8, "data": bytes(96)}, "truncated"),
        ({"width": 0}, "zero size"),
        ({"step": 8}, "step"),
        ({"encoding": "32FC1"}, "unknown encoding '32FC1'"),
        ({"width": 8193, "step": 3 * 8193}, "size limit"),
        ({"width": 8000, "height": 8000, "step": 24000}, "size limit"),
    ],
)
def test_a_malformed_frame_is_refused_with_its_cause(change, cause):
    with pytest.raises(DataError, match=cause):
        decode_raw(**image_fields(noise(8, 8), "bgr8")[0] | change)


@given(st.sampled_from(RAW_ENCODINGS), *[st.integers(0, 9)] * 2, st.integers(0, 80), st.integers(0, 700), st.booleans())
def test_any_fields_give_a_picture_of_their_size_or_a_data_error(encoding, width, height, step, length, big_endian):
    with contextlib.suppress(DataError):
        assert decode_raw(bytes(length), encoding, width, height, step, big_endian).shape == (height, width, 3)


@pytest.mark.parametrize(
    "how", [(".jpg",), (".jpg", cv2.IMWRITE_JPEG_PROGRESSIVE, 1), (".jpg", cv2.IMWRITE_JPEG_RST_INTERVAL, 1), (".png",)]
)
def test_compressed_frames_match_opencv_also_with_a_drivers_padding(how):
    for bgr in (noise(65, 47), noise(65, 47)[..., 0]):
        data = compress(bgr, *how)
        expected = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
        np.testing.assert_array_equal(decode_compressed(data + bytes(100)), expected)


def test_image_transports_mosaics_and_rgb_order_are_honoured():
    fields, expected = image_fields(noise(16, 12), "bayer_grbg8")
    mosaic = compress(np.frombuffer(fields["data"], np.uint8).reshape(12, 16), ".png")
    np.testing.assert_array_equal(decode_compressed(mosaic, "bayer_grbg8; png compressed "), expected)
    grey = compress(expected[..., 0], ".png")
    np.testing.assert_array_equal(
        decode_compressed(grey, "bayer_grbg8; jpeg compressed mono8")[..., 2], expected[..., 0]
    )
    data = compress(expected, ".png")
    np.testing.assert_array_equal(decode_compressed(data, "rgb8; png compressed bgr8"), expected)
    np.testing.assert_array_equal(decode_compressed(data, "rgb8; png compressed rgb8"), expected[..., ::-1])


def test_an_exif_orientation_does_not_move_boxes_out_of_the_cameras_pixels():
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0)
    data = compress(noise(64, 32))
    turned = data[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + data[2:]
    assert cv2.imdecode(np.frombuffer(turned, np.uint8), cv2.IMREAD_COLOR).shape == (64, 32, 3)
    assert decode_compressed(turned).shape == (32, 64, 3)


@given(st.sampled_from([".jpg", ".png"]), st.floats(0, 0.97))
def test_a_truncated_file_is_refused_and_not_painted_grey(suffix, fraction):
    data = compress(noise(64, 48), suffix)
    with pytest.raises(DataError):
        decode_compressed(data[: int(fraction * len(data))])


def test_a_jpeg_with_garbage_inside_is_refused():
    data = compress(noise(64, 64))
    with pytest.raises(DataError, match="corrupt"):
        decode_compressed(data[:1500] + np.random.default_rng(0).bytes(1000) + data[2500:])


def test_a_huge_compressed_frame_is_refused_from_its_header():
    jpeg, png = bytearray(compress(noise(8, 8))), bytearray(compress(noise(8, 8), ".png"))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 30000, 30000)
    struct.pack_into(">II", png, 16, 30000, 30000)
    tiff = compress(np.zeros((2, 30000), np.uint8), ".tif")
    for data in (jpeg, png, tiff):
        with pytest.raises(DataError, match=r"30000x\d+ is past the size limit"):
            decode_compressed(data)


@pytest.mark.parametrize(("step", "padding"), [(12, 0), (16, 4), (36, 0)])
def test_nv24_has_the_colours_of_nv12_at_every_pixel(step, padding):
    fields, expected = image_fields(noise(12, 10), "nv12")
    planes = np.frombuffer(fields["data"], np.uint8).reshape(15, 12)
    chroma = planes[10:].reshape(5, 6, 2).repeat(2, 0).repeat(2, 1).reshape(10, 24)
    data = np.pad(planes[:10], ((0, 0), (0, padding))).tobytes() + np.pad(chroma, ((0, 0), (0, 2 * padding))).tobytes()
    np.testing.assert_allclose(decode_raw(data, "nv24", 12, 10, step), expected, atol=1)


def test_signed_16_bit_grey_keeps_its_order_across_zero():
    grey = noise(16, 16)[..., 0]
    shown = decode_raw((grey.astype("<i2") - 100).tobytes(), "16SC1", 16, 16, 32)
    np.testing.assert_allclose(shown[..., 0], grey, atol=6)


@pytest.mark.parametrize("encoding", ["bgr8", "nv21"])
def test_a_buffer_that_hardware_padded_to_a_page_or_to_16_rows_is_read(encoding):
    fields, expected = image_fields(noise(64, 54), encoding)
    paged = fields["data"] + bytes(-len(fields["data"]) % 4096)
    taller, taller_expected = image_fields(noise(64, 64), encoding)
    np.testing.assert_array_equal(decode_raw(**fields | {"data": paged}), expected)
    np.testing.assert_array_equal(decode_raw(**taller | {"height": 54}), taller_expected[:54])
