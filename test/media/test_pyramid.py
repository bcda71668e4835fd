import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import ground

from vrf_perception import Detections
from vrf_perception.media import pyramid
from vrf_perception.media.pyramid import Pyramid
from vrf_perception.media.video import BgrConverter
from vrf_perception.simulation.sweep import Sweep


def swept(frames, size=(1280, 720)):
    return list(Sweep(ground(0, (1000, 560)), Detections.empty(1), None, frames, 25, *size))


def error_of(motion, first, last):
    """The farthest, in pixels, that a corner ends from where it should."""
    starts = np.column_stack([motion.starts.real, motion.starts.imag])[None]
    on_photo = cv2.transform(starts, cv2.invertAffineTransform(first.frame_from_photo))
    return np.abs(cv2.transform(on_photo, last.frame_from_photo)[0] @ (1, 1j) - motion.ends).max()


@given(st.integers(1, 4200), st.integers(1, 300), st.sampled_from([(), (3,), (4,)]))
def test_each_level_of_any_frame_is_half_of_the_one_before(width, height, channels):
    levels = Pyramid(np.full((height, width, *channels), 77, np.uint8))
    assert 500 <= width // levels.scale <= 1000 or levels.scale == 1
    for index in (3, 0, 2, 1):
        factor = levels.scale << index
        assert levels.level(index).shape == (max(height // factor, 1), max(width // factor, 1))
        assert (levels.level(index) == 77).all()


@pytest.mark.parametrize("size", [(320, 240), (1280, 720), (1921, 1081), (1080, 1920)])
def test_the_grounds_motion_is_measured_to_a_thousandth_of_the_frame(size):
    first, *_, last = swept(4, size)
    assert error_of(Pyramid(last.bgr).motion_since(Pyramid(first.bgr)), first, last) < max(size) / 1000


def test_steps_that_have_been_measured_are_joined_and_not_measured_again(monkeypatch):
    frames = swept(8)
    pyramids = [Pyramid(frame.bgr) for frame in frames]
    for earlier, later in zip([None, *pyramids], pyramids, strict=False):
        later.motion_since(earlier)
    monkeypatch.delattr(pyramid, "measure_motion")
    assert error_of(pyramids[7].motion_since(pyramids[1]), frames[1], frames[7]) < 2


def test_a_cut_and_a_plain_picture_show_no_motion_and_do_not_hide_that_of_the_frames_around_them():
    first, last = swept(2)
    for between in (ground(1, (1280, 720)), np.zeros((720, 1280), np.uint8)):
        pyramids = [Pyramid(each) for each in (first.bgr, between, last.bgr)]
        assert pyramids[1].motion_since(pyramids[0]) is None and pyramids[2].motion_since(pyramids[1]) is None
        assert error_of(pyramids[2].motion_since(pyramids[0]), first, last) < 2


@pytest.mark.parametrize("layout", ["yuv420p", "yuvj422p", "nv12", "yuv420p10le", "bgr24"])
def test_a_videos_grey_picture_is_its_luma_where_that_has_eight_bits(layout):
    bgr = ground(0, (330, 200))  # its rows are padded
    frame = BgrConverter().deferred(av.VideoFrame.from_ndarray(bgr, "bgr24").reformat(format=layout), 0.0)
    assert np.corrcoef(frame.pyramid().level(0).ravel(), bgr[..., 0].ravel())[0, 1] > 0.999
    assert (frame.decode_seconds == 0) == (layout in ("yuv420p", "yuvj422p", "nv12"))
