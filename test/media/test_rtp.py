import functools
import re

import av
import pytest
from cameras import ENCODERS, Datagrams, encoder_options, numbered
from hypothesis import given
from hypothesis import strategies as st

from vrf_perception.media import rtp

CODECS = st.sampled_from(["h264", "hevc"])


def units(data):
    return [unit.rstrip(b"\0") for unit in data.split(b"\0\0\1")[1:]]


@functools.cache
def sent(codec):
    """FFmpeg's datagrams for pictures of two slices, whose sequence numbers wrap, and each picture's NAL units."""
    datagrams, pictures = [], []
    options = {"packetsize": "200", "rtpflags": "skip_rtcp", "flush_packets": "1"}
    with av.open(Datagrams(datagrams.append), "w", "rtp", container_options=options) as container:
        video = container.add_stream(
            ENCODERS[codec], 30, encoder_options(codec, 5, "qp=12:slices=2" if codec == "h264" else "qp=12")
        )
        video.codec_context.width, video.codec_context.height = 160, 128
        for number in range(30):
            frame = av.VideoFrame.from_ndarray(numbered(number, (160, 128)), "bgr24")
            frame.pts = number
            for packet in video.encode(frame):
                pictures.append(units(bytes(packet)))
                container.mux(packet)
    numbers = [((index - 20) % 65536).to_bytes(2, "big") for index in range(len(datagrams))]
    return [one[:2] + number + one[4:] for one, number in zip(datagrams, numbers, strict=True)], pictures


def arriving(datagrams):
    return (rtp.Datagram(data, place) for place, data in enumerate(datagrams))


def received(codec, datagrams):
    pictures = rtp.pictures(rtp.in_order(rtp.of_type(arriving(datagrams), 96, 60)), codec, 60)
    return [picture.data and units(picture.data) for picture in pictures]


@given(CODECS, st.integers(1, 40), st.integers(1, rtp.REORDERING))
def test_reordered_and_repeated_datagrams_give_the_encoders_pictures_without_waiting_for_the_next(codec, index, delay):
    datagrams, pictures = sent(codec)
    shuffled = [*datagrams[:5], datagrams[3], b"\x80\xc8" + bytes(26), *datagrams[5:]]
    shuffled.insert(index + delay, shuffled.pop(index))
    assert len(datagrams) > 2 * len(pictures) and received(codec, shuffled) == pictures


@given(CODECS, st.integers(1, 40), st.integers(1, 10))
def test_a_loss_is_told_and_no_picture_lacks_a_slice(codec, start, count):
    datagrams, pictures = sent(codec)
    got = received(codec, datagrams[:start] + datagrams[start + count :])
    before, after = got[: got.index(None)], got[got.index(None) + 1 :]
    assert before == pictures[: len(before)] and after[1:] == pictures[1 - len(after) :]
    own = pictures[-len(after)]  # it may lack parameter sets, which came before its slices
    assert after[0] == own[-len(after[0]) :] and len(after[0]) >= (2 if codec == "h264" else 1)


@pytest.mark.parametrize("marks", [False, True], ids=["no marker", "a marker after each slice"])
def test_a_sender_that_misuses_the_marker(marks):
    datagrams, pictures = sent("h264")
    ends_unit = [one[12] & 0x1F != 28 or bool(one[13] & 0x40) for one in datagrams]
    marked = [
        one[:1] + bytes([96 + 128 * (marks and end)]) + one[2:] for one, end in zip(datagrams, ends_unit, strict=True)
    ]
    got = received("h264", marked)
    assert got[-28:] == pictures[1:-1] and (None in got) == marks


def test_extensions_and_padding_are_no_part_of_the_payload():
    header = bytes([0xB1, 96]) + bytes(10) + b"CSRC" + b"\xbe\xde\0\1" + b"EXTN"
    assert rtp.payload(header + b"video" + b"\0\0\3") == b"video"


@given(CODECS, st.lists(st.tuples(st.sampled_from([1, 2, 24, 28, 96, 98]), st.binary(max_size=8)), max_size=8))
def test_any_payload_gives_annex_b_or_nothing(codec, payloads):
    datagrams = [b"\x80\xe0" + bytes(10) + bytes([first]) + rest for first, rest in payloads]
    for picture in rtp.pictures(arriving(datagrams), codec, 60):
        assert picture.data is None or re.match(b"\0\0\0\1.", picture.data, re.DOTALL)
