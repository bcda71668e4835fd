from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from vrf_perception.media.contrast import AutoContrast
from vrf_perception.media.encodings import FrameDecoder
from vrf_perception.media.images import read_image
from vrf_perception.media.sources import FrameSource

SCENE = np.random.default_rng(0).integers(0, 256, (96, 128))


def scaled(pixels, contrast=None):
    return (contrast or AutoContrast()).to_8_bits(pixels.astype(np.uint16)).astype(int)


def mono16(pixels):
    fields = {"height": 96, "width": 128, "step": 256, "is_bigendian": 0}
    return SimpleNamespace(encoding="mono16", data=pixels.astype("<u2").tobytes(), **fields)


@pytest.mark.parametrize(("gain", "pedestal"), [(3, 50_000), (1, 7_900), (16, 0), (0.5, 29_000), (40, 21_000)])
@pytest.mark.parametrize("flaw", [np.s_[:0], np.s_[5, 7], np.s_[:10, :30]], ids=["none", "hot pixel", "fire"])
def test_a_pedestal_and_outliers_leave_the_scene_its_contrast(gain, pedestal, flaw):
    pixels, intact = SCENE * gain + pedestal, np.ones(SCENE.shape, bool)
    pixels[flaw], intact[flaw] = 65_535, False
    shown = scaled(pixels)[intact]
    assert np.corrcoef(shown, SCENE[intact])[0, 1] > 0.999
    assert shown.std() > 0.98 * SCENE.std()


def test_a_frame_that_spans_its_range_is_left_alone():
    hazy = 40 + SCENE * 2 // 3
    np.testing.assert_array_equal(scaled(hazy * 257), hazy)


def test_a_blank_scene_is_not_turned_into_noise():
    assert np.ptp(scaled(30_000 + SCENE // 64)) <= 12
    assert not scaled(np.zeros((4, 4))).any()


@pytest.mark.parametrize("brightest", [1023, 4095, 16_383])
def test_brightness_is_steady_when_frames_cross_a_bit_depth_or_a_hot_object_comes_and_goes(brightest):
    contrast, means = AutoContrast(), []
    for index in range(40):
        pixels = SCENE / 255 * brightest * (1.03 if index % 2 else 1)
        pixels[:2] *= 4 if index % 10 > 6 else 1
        means.append(scaled(pixels, contrast)[2:].mean())
    assert np.abs(np.diff(np.log(means))).max() < 0.2


def test_the_range_follows_a_drift_and_a_jump_without_a_blank_frame():
    contrast = AutoContrast()
    for pedestal in [*range(20_000, 21_000, 10), 30_000, 30_500, 8_000]:
        assert scaled(SCENE * 3 + pedestal, contrast).std() > 0.85 * SCENE.std()


def test_files_and_topics_give_the_same_pictures(tmp_path):
    frames = [(SCENE * 3 + 50_000 + 30 * index).astype(np.uint16) for index in range(3)]
    raw, compressed = FrameDecoder(), FrameDecoder()
    for index, pixels in enumerate(frames):
        cv2.imwrite(str(tmp_path / f"{index}.{'tif' if index else 'png'}"), pixels)
    for pixels, frame in zip(frames, FrameSource(tmp_path), strict=True):
        np.testing.assert_array_equal(raw.decode(mono16(pixels)), frame.bgr)
        message = SimpleNamespace(format="mono16", data=(tmp_path / frame.name).read_bytes())
        np.testing.assert_array_equal(compressed.decode(message), frame.bgr)
    assert frame.bgr.mean() > read_image(tmp_path / frame.name).mean() + 10  # the sequence remembers its range


def test_a_tiff_of_temperatures_is_read(tmp_path):
    celsius = (SCENE / 25 - 3).astype(np.float32)
    celsius[0, 0] = np.nan
    cv2.imwrite(str(tmp_path / "a.tif"), celsius)
    np.testing.assert_allclose(read_image(tmp_path / "a.tif")[1:, :, 0], SCENE[1:], atol=2)


@given(st.lists(arrays(st.sampled_from([np.uint16, np.int16]), (3, 5)), min_size=1, max_size=3))
def test_a_brighter_pixel_is_never_shown_darker(frames):
    contrast = AutoContrast()
    for pixels in frames:
        shown = contrast.to_8_bits(pixels).ravel()[pixels.ravel().argsort()]
        assert shown.dtype == np.uint8 and (np.diff(shown.astype(int)) >= 0).all()
