import os

import numpy as np
import PIL.Image
import pytest
from videos import picture

from vrf_perception.datasets import read_dataset
from vrf_perception.errors import DataError
from vrf_perception.media.images import read_image, write_image
from vrf_perception.media.sources import FrameSource

GPS, ORIENTATION, MAKE = 0x8825, 0x0112, 0x010F
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="%d" drone-dji:RelativeAltitude="+40.10"/></x:xmpmeta>'


def geotagged(path, orientation=1):
    exif = PIL.Image.Exif()
    exif.update({ORIENTATION: orientation, MAKE: "DJI", GPS: {1: "N", 2: (46.0, 50.0, 33.5)}})
    PIL.Image.fromarray(picture(0)).save(path, "JPEG", exif=exif)
    segment = b"http://ns.adobe.com/xap/1.0/\0" + XMP % orientation
    head, tables, rest = path.read_bytes().partition(b"\xff\xdb")
    path.write_bytes(head + b"\xff\xe1" + (len(segment) + 2).to_bytes(2, "big") + segment + tables + rest)
    return path


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
def test_a_copy_keeps_the_geotags_and_is_not_turned_twice(tmp_path, suffix, orientation):
    original = geotagged(tmp_path / "original.jpg", orientation)
    for name in ("copy" + suffix, "copy of the copy.jpg"):
        bgr, copy = read_image(original), tmp_path / name
        write_image(copy, bgr, original)
        with PIL.Image.open(copy) as image:
            assert (image.getexif()[MAKE], image.getexif().get_ifd(GPS)[2]) == ("DJI", (46, 50, 33.5))
            assert image.info.get("xmp", XMP % 1) == XMP % 1  # as Pillow parses it, from version 11
        assert XMP % 1 in copy.read_bytes()
        assert read_image(copy).shape == ((64, 96, 3) if orientation == 1 else (96, 64, 3))
        original = copy


@pytest.mark.parametrize("suffix", [".jpg", ".jfif", ".png", ".bmp", ".tiff", ".webp", ".ppm", ".avif"])
def test_each_format_is_read_or_named_also_under_a_latin_1_name(tmp_path, suffix):
    if suffix == ".avif":
        pytest.importorskip("PIL.AvifImagePlugin")
    orange, errors = np.full((16, 24, 3), (30, 120, 220), np.uint8), []
    write_image(tmp_path / os.fsdecode(b"\xe9t\xe9" + suffix.encode()), orange)
    frames = list(FrameSource(tmp_path, errors.append))
    if errors:  # an OpenCV that was built without AVIF
        assert ".avif is not a readable image" in str(errors[0])
    else:
        np.testing.assert_allclose(frames[0].bgr, orange, atol=4)


def test_pictures_that_cannot_be_read_are_named_and_a_raw_twin_is_no_loss(tmp_path, caplog):
    geotagged(tmp_path / "a.JPG")
    for name in ("a.DNG", "b.DNG", "c.HEIC", "d.MP4"):
        PIL.Image.new("RGB", (8, 8)).save(tmp_path / name, "TIFF")  # like the thumbnail in a raw file
    errors = []
    assert [frame.name for frame in FrameSource(tmp_path, errors.append)] == ["a.JPG"]
    assert [str(error).split()[0] for error in errors] == [str(tmp_path / name) for name in ("b.DNG", "c.HEIC")]
    assert "a.DNG" in caplog.text and "d.MP4" in caplog.text
    assert len(read_dataset(tmp_path)) == 1 and "c.HEIC" in caplog.text
    with pytest.raises(DataError, match="convert it to JPEG"):
        list(FrameSource(tmp_path / "b.DNG"))


def test_a_jpeg_that_is_cut_short_is_not_painted_grey(tmp_path):
    path = geotagged(tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(DataError, match="truncated"):
        read_image(path)
