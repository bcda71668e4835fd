import io
import re
import sys

import av
import cv2
import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from videos import picture

from vrf_perception.errors import DataError
from vrf_perception.media.encodings import decode_compressed
from vrf_perception.media.ffmpeg import padded_packet
from vrf_perception.media.images import read_image
from vrf_perception.media.packets import PacketDecoder
from vrf_perception.media.video import BgrConverter, VideoReader

SCAN, END = b"\xff\xda", b"\xff\xd9"
BGR = picture(0, 192, 160)
PLAIN = cv2.imencode(".jpg", BGR)[1].tobytes()
RESTARTS = cv2.imencode(".jpg", BGR, [cv2.IMWRITE_JPEG_RST_INTERVAL, 6])[1].tobytes()


def opencv(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)


def padded(data, filler):
    return re.sub(b"\xff[\xd0-\xd7\xd9]", lambda marker: filler + marker[0], data)


def zeros_in_scan_header(data):
    at = data.index(SCAN) + 11
    return data[:at] + bytes(3) + data[at + 3 :]


HABITS = {
    "none": lambda data: data,
    "zeros after the end": lambda data: data + bytes(999),
    "an old frame after the end": lambda data: data + data[2000:],
    "zeros before markers": lambda data: padded(data, bytes(300)),
    "fill before markers": lambda data: padded(data, b"\xff" * 30),
    "stale bytes before markers": lambda data: padded(data, bytes(range(1, 10))),
    "bytes between headers": lambda data: data.replace(b"\xff\xdb", b"abc\xff\xdb"),
    "no Huffman tables": lambda data: (
        data[: data.index(b"\xff\xc4")] + data[re.search(b"\xff[\xda\xdd]", data).start() :]
    ),
    "two start markers": lambda data: data[:2] + data,
    "no end marker": lambda data: data[:-2],
    "zeros in the scan's header": zeros_in_scan_header,
}
DAMAGE = {
    "a lost chunk": lambda data: data[:4000] + data[9000:],
    "a repeated chunk": lambda data: data[:9000] + data[4000:],
    "zeros": lambda data: data[:4000] + bytes(5000) + data[9000:],
}


def write_mjpeg(path, frames, rotation=0):
    with av.open(str(path), "w") as container:
        video = container.add_stream("mjpeg", 10, height=BGR.shape[0], width=BGR.shape[1], pix_fmt="yuvj420p")
        if rotation:
            video.set_display_rotation(rotation)
        for index, data in enumerate(frames):
            packet = padded_packet(data)
            packet.stream, packet.pts, packet.dts, packet.time_base = video, index, index, 1 / video.average_rate
            container.mux(packet)
    return path


@pytest.mark.parametrize("data", [PLAIN, RESTARTS], ids=["plain", "restarts"])
@pytest.mark.parametrize("habit", HABITS)
def test_a_cameras_habits_change_no_pixel_and_hide_no_damage(data, habit):
    np.testing.assert_array_equal(decode_compressed(HABITS[habit](data)), opencv(data))
    for damage in DAMAGE.values():
        with pytest.raises(DataError, match="corrupt"):
            decode_compressed(damage(HABITS[habit](data)))


def test_padding_does_not_stand_in_for_lost_data():
    with pytest.raises(DataError, match="corrupt"):
        decode_compressed(PLAIN[:4000] + PLAIN[5000:-2] + bytes(5000) + END)


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_files_streams_and_videos_refuse_what_topics_do(tmp_path, damage):
    frames = [PLAIN, damage(PLAIN), padded(PLAIN, bytes(99))]
    (tmp_path / "a.jpg").write_bytes(frames[1])
    with pytest.raises(DataError, match=r"a\.jpg .* corrupt"):
        read_image(tmp_path / "a.jpg")

    decoder, shown = PacketDecoder(av.CodecContext.create("mjpeg", "r")), []
    for data, is_whole in zip(frames, (True, False, True), strict=True):
        shown += map(BgrConverter().upright, decoder.decode(padded_packet(data)))
        assert bool(decoder.loss) != is_whole
    np.testing.assert_array_equal(shown, [opencv(PLAIN)] * 2)

    stamps = []
    with pytest.raises(DataError, match="2 frames were read, about 1 lost"):
        for stamp, _ in VideoReader(write_mjpeg(tmp_path / "a.avi", frames)):
            stamps.append(stamp)
    assert stamps == pytest.approx([0, 0.2])


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="this PyAV cannot write a rotation")
def test_a_turned_mjpeg_video_is_upright(tmp_path):
    frames = VideoReader(write_mjpeg(tmp_path / "a.mov", [PLAIN] * 2, rotation=90))
    assert [bgr.shape for _, bgr in frames] == [(192, 160, 3)] * 2


@pytest.mark.parametrize("orientation", range(10))
def test_a_photo_is_turned_as_opencv_turns_it(tmp_path, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    PIL.Image.fromarray(BGR).save(path := tmp_path / "a.jpg", exif=exif)
    np.testing.assert_array_equal(read_image(path), cv2.imread(str(path)))


@pytest.mark.parametrize("mode", ["L", "CMYK", "RGB"])
@pytest.mark.parametrize("options", [{"progressive": True}, {"optimize": True, "subsampling": 1}, {"subsampling": 0}])
def test_every_form_has_opencvs_pixels(mode, options):
    PIL.Image.fromarray(BGR[:45, :67]).convert(mode).save(file := io.BytesIO(), "JPEG", **options)
    np.testing.assert_allclose(decode_compressed(file.getvalue()), opencv(file.getvalue()), atol=2 * (mode == "CMYK"))


def test_an_unusual_subsampling_is_decoded():
    at = PLAIN.index(b"\xff\xc0") + 11
    data = PLAIN[:at] + b"\x21" + PLAIN[at + 1 : at + 3] + b"\x13" + PLAIN[at + 4 :]  # as many blocks a unit as before
    np.testing.assert_array_equal(decode_compressed(data), opencv(data))


def test_a_missing_simplejpeg_is_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    with pytest.raises(DataError, match=r"^JPEG needs simplejpeg, which is not installed: .*pip install.*$"):
        decode_compressed(PLAIN)


@given(st.lists(st.tuples(st.integers(2, 700), st.integers(0, 255)), max_size=4))
def test_damaged_headers_give_a_picture_or_a_data_error(changes):
    data = bytearray(padded(RESTARTS, bytes(20)))
    for at, value in changes:
        data[at] = value
    try:
        assert decode_compressed(data).shape[2] == 3
    except DataError as error:
        assert changes and re.search("corrupt|size", str(error))
