import functools

import av
import cv2
import numpy as np
import pytest
from cameras import encode
from videos import picture

from vrf_perception.errors import DataError
from vrf_perception.media.ffmpeg import padded_packet
from vrf_perception.media.packets import PacketDecoder
from vrf_perception.media.video import VideoReader

DATAGRAM_BYTES = 50


@functools.cache
def stream(codec, extra):
    """Two groups of twelve pictures, which is enough for the decoder to use its buffers again."""
    pictures = (cv2.resize(picture(index, 32, 24), (320, 240)) for index in range(24))
    return [data for _, data in encode(codec, pictures, key_interval=12, extra=f"qp=30:{extra}")]


def decoder_for(codec):
    context = av.CodecContext.create(codec, "r")
    context.thread_count = 4  # as on any machine with several cores
    return PacketDecoder(context)


def without_last_slice(data):
    return data[: data.rindex(b"\0\0\1")]


@pytest.mark.parametrize("extra", ["", "slices=4", "cabac=0"])
def test_a_datagram_lost_within_an_h264_picture_is_noticed(extra):
    first, second = stream("h264", extra)[:2]
    starts = range(DATAGRAM_BYTES, len(second) // 2, DATAGRAM_BYTES)
    unnoticed = 0
    for start in starts:
        decoder = decoder_for("h264")
        assert decoder.decode(padded_packet(first))
        unnoticed += len(decoder.decode(padded_packet(second[:start] + second[start + DATAGRAM_BYTES :])))
    assert len(starts) > 10 and unnoticed < len(starts) / 5


@pytest.mark.parametrize("damaged", [1, 20])
@pytest.mark.parametrize(("codec", "extra"), [("h264", "slices=4"), ("hevc", "pools=1:wpp=1:slices=2")])
def test_a_picture_with_undecoded_blocks_is_held_back_and_no_other_is_changed(tmp_path, codec, extra, damaged):
    packets, plain = list(stream(codec, extra)), av.CodecContext.create(codec, "r")
    clean = [frame.to_ndarray() for data in packets for frame in plain.decode(padded_packet(data))]
    packets[damaged] = without_last_slice(packets[damaged])
    decoder = decoder_for(codec)
    kept = {index: frame for index, data in enumerate(packets) for frame in decoder.decode(padded_packet(data))}
    assert list(kept) == ([0, *range(12, 24)] if damaged == 1 else [*range(20)])
    assert all(np.array_equal(frame.to_ndarray(), clean[index]) for index, frame in kept.items())

    (path := tmp_path / f"flight.{codec}").write_bytes(b"".join(packets))
    with pytest.raises(DataError, match="have errors"):
        list(VideoReader(path))


def test_a_buffer_that_the_decoder_uses_again_is_marked_too():
    packets, decoder = stream("hevc", "pools=1:wpp=1:slices=2"), decoder_for("hevc")
    assert all(decoder.decode(padded_packet(data)) for data in packets[:-1])
    assert not decoder.decode(padded_packet(without_last_slice(packets[-1])))


@pytest.mark.parametrize("form", ["yuv420p", "yuvj420p", "yuv422p", "yuv444p", "yuv420p10le", "gray"])
def test_black_and_saturated_h265_is_whole(form):
    encoder = av.CodecContext.create("libx265", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 70, 66, form
    encoder.options = {"preset": "ultrafast", "tune": "zerolatency", "x265-params": "log-level=none:pools=none"}
    decoder = decoder_for("hevc")
    for colour in [(blue, green, red) for blue in (0, 255) for green in (0, 255) for red in (0, 255)] * 2:
        (packet,) = encoder.encode(av.VideoFrame.from_ndarray(np.full((66, 70, 3), colour, np.uint8), "bgr24"))
        assert decoder.decode(packet)
