import functools
import queue
import threading
import time

import av
import numpy as np
import pytest
from cameras import encode, numbered
from hypothesis import given
from hypothesis import strategies as st

from vrf_perception.media import packets as packets_module
from vrf_perception.media.h264 import FrameNumbers
from vrf_perception.media.packets import TOO_SLOW, Coded, DecodingThread, PacketDecoder, codec_named

STREAMS = [
    ("h264", 10, ""),
    ("h264", 17, ""),  # frame_num wraps to 0 just as a key frame is due
    ("h264", 18, ""),  # the pictures on both sides of a key frame have the same frame_num
    ("h264", 40, ""),
    ("h264", 10, "bframes=2"),
    ("h264", 10, "intra-refresh=1"),
    ("h264", 10, "slices=3:cqm=jvt:interlaced=1"),
    ("hevc", 10, ""),
    ("hevc", 10, "open-gop=0"),
]


@functools.cache
def stream(codec, key_interval=10, extra=""):
    return encode(codec, map(numbered, range(85)), key_interval=key_interval, extra=extra)


def packet_of(index, data):
    packet = av.Packet(data)
    packet.pts = index
    return packet


def decoded(codec, packets):
    """Each picture by its index, and whether a loss was ever reported."""
    decoder, pictures, lost = PacketDecoder(av.CodecContext.create(codec, "r")), {}, False
    for index, data in packets:
        pictures |= {frame.pts: frame.to_ndarray() for frame in decoder.decode(packet_of(index, data), index)}
        lost |= bool(decoder.loss)
    return pictures, lost


@pytest.mark.parametrize(("codec", "key_interval", "extra"), STREAMS)
def test_after_a_loss_only_whole_pictures_come_and_they_come_again(codec, key_interval, extra):
    packets = stream(codec, key_interval, extra)
    clean, lost = decoded(codec, packets)
    assert len(clean) >= len(packets) - 2 and not lost
    for start, count in [(0, 3), (23, 1), (24, 1), (2 * key_interval % 80 or 40, 1), (21, 16), (22, 3)]:
        pictures, _ = decoded(codec, packets[:start] + packets[start + count :])
        assert [index for index in pictures if not np.array_equal(pictures[index], clean[index])] == [], (start, count)
        assert max(pictures) == max(clean)


def test_a_truncated_picture_is_held_back_until_the_next_key_frame():
    packets = list(stream("h264")[:30])
    packets[10] = 10, packets[10][1][:-200]
    pictures, lost = decoded("h264", packets)
    assert list(pictures) == [*range(10), *range(20, 30)] and lost


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_joining_between_key_frames_is_no_loss(codec):
    pictures, lost = decoded(codec, stream(codec)[4:15])
    assert list(pictures) == [*range(10, 15)] and not lost


def test_parameter_sets_may_come_in_a_packet_of_their_own():
    packets = []
    for index, data in stream("h264")[:25]:
        cut = max(data.find(b"\0\0\1\x65"), 0)
        packets += [(index, part) for part in (data[:cut], data[cut:]) if part]
    pictures, lost = decoded("h264", packets)
    assert len(packets) == 28 and list(pictures) == [*range(25)] and not lost


@given(st.lists(st.tuples(st.sampled_from([0x67, 0x68, 0x65, 0x41]), st.binary(max_size=40)), max_size=6))
def test_any_bytes_leave_the_frame_numbers_able_to_follow_a_stream(units):
    numbers = FrameNumbers()
    for header, payload in units:
        numbers.follows_gap(b"\0\0\1" + bytes([header]) + payload)
    packets = stream("h264")
    assert [numbers.follows_gap(packets[index][1]) for index in (0, 1, 2, 4)] == [False, False, False, True]


def test_a_decoder_that_lags_skips_to_the_present_and_says_why(monkeypatch):
    monkeypatch.setattr(packets_module, "MAX_LAG_SECONDS", 60)
    decoder, seen, losses = PacketDecoder(av.CodecContext.create("h264", "r")), [], []
    stalled, go_on, recovered = threading.Event(), threading.Event(), threading.Event()

    def on_frame(frame, coded):
        seen.append(frame.pts)
        monkeypatch.setattr(packets_module, "MAX_LAG_SECONDS", 0 if frame.pts == 0 else 60)
        (stalled if frame.pts == 0 else recovered).set()
        go_on.wait()

    thread = DecodingThread(on_frame, lambda *loss: losses.append(loss))
    for index, data in stream("h264")[:31]:
        thread.submit(Coded(decoder, packet_of(index, data), index))
        assert stalled.wait(60)
    time.sleep(0.01)
    go_on.set()
    assert recovered.wait(60)
    thread.stop()
    assert (seen, losses) == ([0, 30], [(29, TOO_SLOW)])


def test_an_exception_in_the_decoder_is_reported_and_pictures_resume_at_the_next_key_frame(monkeypatch):
    decoder, seen, losses, done = PacketDecoder(av.CodecContext.create("h264", "r")), [], [], threading.Event()
    decode = decoder.decode
    monkeypatch.setattr(packets_module, "MAX_LAG_SECONDS", 60)
    monkeypatch.setattr(decoder, "decode", lambda packet, at: 1 / 0 if packet.pts == 3 else decode(packet, at))

    def on_frame(frame, coded):
        seen.append(frame.pts)
        if frame.pts == 12:
            done.set()

    thread = DecodingThread(on_frame, lambda *loss: losses.append(loss))
    for index, data in stream("h264")[:13]:
        thread.submit(Coded(decoder, packet_of(index, data), index))
    assert done.wait(20)
    thread.stop()
    assert seen == [0, 1, 2, 10, 11, 12]
    assert sum(count for count, _ in losses) == 7 and all("ZeroDivisionError" in cause for _, cause in losses)


def test_packets_do_not_pile_up_behind_a_decoder_that_has_stalled(monkeypatch):
    monkeypatch.setattr(packets_module, "MAX_LAG_SECONDS", 60)
    monkeypatch.setattr(packets_module, "MAX_WAITING", 5)
    decoder, seen, losses = PacketDecoder(av.CodecContext.create("h264", "r")), queue.Queue(), []
    go_on = threading.Event()
    thread = DecodingThread(lambda frame, _: seen.put(frame.pts) or go_on.wait(), lambda *loss: losses.append(loss))
    for index, data in stream("h264")[:35]:
        thread.submit(Coded(decoder, packet_of(index, data), index))
        assert index or seen.get(timeout=60) == 0
    go_on.set()
    assert [seen.get(timeout=60) for _ in range(5)] == [30, 31, 32, 33, 34]
    thread.stop()
    assert losses == [(29, TOO_SLOW)]


@pytest.mark.parametrize(
    ("codec", "descriptions"),
    [
        ("h264", ["h264", "H.264", "libx264", "h264_nvenc", "h264;yuv420p;bgr8;rgb8"]),
        ("hevc", ["h265", "hevc_nvenc", "libx265", "hevc;nv12;bgr8;bgr8"]),
        (None, ["jpeg", "bgr8; jpeg compressed bgr8", "vp9", ""]),
    ],
)
def test_formats_as_publishers_spell_them(codec, descriptions):
    assert {codec_named(description) for description in descriptions} == {codec}
