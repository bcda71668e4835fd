import os
import re
import struct

import av
import numpy as np
import pytest
from videos import disk_full_after, picture, write_video

from vrf_perception.errors import DataError
from vrf_perception.media.sources import FrameSource
from vrf_perception.media.video import VideoWriter

STEADY = np.arange(60) / 30
SLOWING = [*STEADY[:10], 0.5, 1, 1.5, 3]


def read(path):
    errors = []
    return list(FrameSource(path, errors.append)), "".join(map(str, errors))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_each_frame_has_its_own_time_and_a_slow_stretch_is_no_loss(tmp_path, suffix):
    frames, errors = read(write_video(tmp_path / f"a{suffix}", SLOWING))
    assert [frame.stamp for frame in frames] == pytest.approx(SLOWING, abs=0.001) and not errors


@pytest.mark.parametrize("suffix", [".avi", ".h264"])
def test_a_file_without_presentation_times_gets_even_ones(tmp_path, suffix):
    frames, errors = read(write_video(tmp_path / f"a{suffix}", STEADY))
    assert [frame.stamp for frame in frames] == pytest.approx(STEADY, abs=0.001) and not errors


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".avi"])
def test_frames_after_a_damaged_stretch_are_read_and_the_loss_is_counted(tmp_path, suffix):
    path = write_video(tmp_path / f"a{suffix}", STEADY)
    last, data = read(path)[0][-1], bytearray(path.read_bytes())
    data[len(data) * 3 // 10 : len(data) * 4 // 10] = bytes(len(data) * 4 // 10 - len(data) * 3 // 10)
    path.write_bytes(data)
    frames, errors = read(path)
    np.testing.assert_array_equal(frames[-1].bgr, last.bgr)
    assert 40 <= len(frames) < 60 and (np.diff([frame.stamp for frame in frames]) > 0).all()
    assert f"{len(frames)} frames were read, about {60 - len(frames)} lost" in errors


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
@pytest.mark.parametrize("extra", [0, 100])
def test_a_file_cut_short_at_or_inside_a_frame_gives_the_frames_before(tmp_path, suffix, extra):
    path = write_video(tmp_path / f"a{suffix}", STEADY)
    with av.open(str(path)) as container:
        cut = [packet.pos for packet in container.demux()][30] + extra
    path.write_bytes(path.read_bytes()[:cut])
    frames, errors = read(path)
    assert len(frames) in (30, 31) and re.search(r"cut short: 3. frames were read, about (29|30) lost", errors)
    with pytest.raises(DataError, match="cut short"):
        list(FrameSource(path))


def test_thousands_of_other_packets_between_two_frames_lose_none(tmp_path):
    frames, errors = read(write_video(tmp_path / "a.mkv", SLOWING, sound_tracks=8))
    assert (len(frames), errors) == (len(SLOWING), "")


def test_rotation_metadata_turns_the_frames_upright(tmp_path):
    path = write_video(tmp_path / "a.mp4", STEADY[:1])
    stored, data = read(path)[0][0].bgr, bytearray(path.read_bytes())
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, 0, 1 << 16, 0, -1 << 16, 0)  # a phone held upright
    path.write_bytes(data)
    np.testing.assert_array_equal(read(path)[0][0].bgr, np.rot90(stored, -1))


def test_a_tag_that_is_not_utf_8_is_no_obstacle(tmp_path):
    path = write_video(tmp_path / "a.mp4", STEADY[:3])
    data = path.read_bytes()
    assert b"VideoHandler" in data
    path.write_bytes(data.replace(b"VideoHandler", "Caméra avant".encode("latin-1")))
    frames, errors = read(path)
    assert (len(frames), errors) == (3, "")


def test_16_bit_video_on_a_pedestal_keeps_its_contrast(tmp_path):
    grey = picture(0)[..., 0]
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 9, width=96, height=64, pix_fmt="gray16le")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(grey.astype(np.uint16) + 8000, "gray16le")))
        container.mux(stream.encode())
    np.testing.assert_allclose(read(tmp_path / "a.mkv")[0][0].bgr[..., 0], grey, atol=4)


def test_the_output_is_h264_for_browsers_with_the_frames_times_and_colours(tmp_path):
    path = tmp_path / os.fsdecode(b"vol: \xe9t\xe9 100%d.mp4")
    with VideoWriter(path, 29.97) as video:
        for stamp in SLOWING:
            video.write(np.full((35, 51, 3), (30, 120, 220), np.uint8), stamp)
    with av.open(str(path)) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 52, 36)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")  # so that it plays while it loads
    frames, errors = read(path)
    assert [frame.stamp for frame in frames] == pytest.approx(SLOWING, abs=1e-4) and not errors
    np.testing.assert_allclose(frames[0].bgr[9, 9], (30, 120, 220), atol=4)


@pytest.mark.parametrize("spare", [0.001, 0.5, 0.999])
def test_a_full_disk_is_an_error_and_leaves_no_file(tmp_path, spare):
    def write():
        with VideoWriter(tmp_path / "a.mp4", 30) as video:
            for index in range(60):
                video.write(picture(index))

    write()
    size = (tmp_path / "a.mp4").stat().st_size
    (tmp_path / "a.mp4").unlink()
    with pytest.raises(DataError, match=r"cannot write .*a\.mp4"), disk_full_after(int(spare * size)):
        write()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "cause"), [("notes.txt", "no video stream"), ("lost.mp4", "has no index")])
def test_what_is_no_video_is_named(tmp_path, name, cause):
    (tmp_path / name).write_text("just some words\n" * 500)
    with pytest.raises(DataError, match=cause):
        FrameSource(tmp_path / name)
