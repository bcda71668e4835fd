import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vrf_perception.detections import Detections, box_iou
from vrf_perception.inference.layout import OVERLAP, merge, plan
from vrf_perception.inference.letterbox import PADDING, TORCH_RESIZES_FAST, as_tensor, letterbox, letterbox_on_host

sizes = st.tuples(st.integers(1, 5000), st.integers(1, 5000))


def test_1080p_at_640_is_padded_below_only():
    layout = plan((1080, 1920), 640)
    assert (layout.canvas, layout.views[0].scaled, len(layout.views)) == ((384, 640), (360, 640), 1)


def test_4k_in_two_tiles_is_the_whole_frame_and_four_quarters():
    layout = plan((2160, 3840), 960, 2)
    assert layout.canvas == (608, 1024)
    assert [(view.top, view.left) for view in layout.views[1:]] == [(0, 0), (0, 896), (472, 0), (472, 896)]


@given(sizes, st.integers(64, 1500), st.integers(1, 5))
def test_views_fit_the_canvas_cover_the_frame_and_overlap(source, resolution, tiles):
    layout = plan(source, resolution, tiles)
    assert layout.canvas[0] % 32 == layout.canvas[1] % 32 == 0
    assert all(0 < view.height <= layout.canvas[0] and 0 < view.width <= layout.canvas[1] for view in layout.views)
    everything = np.float32([[-9, -9, 9999, 9999]])
    assert layout.to_source(everything, layout.views[0]).tolist() == [[0, 0, source[1], source[0]]]
    first, last = (layout.views[1:] or layout.views)[0], layout.views[-1]
    assert (first.top, first.left) == (0, 0)
    assert (last.top + last.height, last.left + last.width) == last.scaled
    assert max(last.scaled) == tiles * resolution
    assert (np.diff(sorted({view.left for view in layout.views})) <= last.width - OVERLAP).all()
    assert (np.diff(sorted({view.top for view in layout.views})) <= last.height - OVERLAP).all()


@given(st.integers(150, 500), st.integers(150, 500), st.integers(100, 400), st.integers(1, 2))
def test_a_mark_maps_back_to_where_it_was_drawn(height, width, resolution, tiles):
    frame = np.zeros((height, width, 3), np.uint8)
    frame[height - 40 : height - 20, width - 50 : width - 20] = 255
    layout = plan((height, width), resolution, tiles)
    view = layout.views[-1]
    canvases = letterbox(as_tensor(frame)[None], layout).numpy()
    if TORCH_RESIZES_FAST:
        np.testing.assert_allclose(letterbox_on_host(frame, layout), canvases, atol=1)
    shown = canvases[-1, : view.height, : view.width, 0]
    x, y = (np.average(np.arange(shown.shape[1 - axis]) + 0.5, weights=shown.sum(axis)) for axis in (0, 1))
    np.testing.assert_allclose(
        layout.to_source(np.array([[x, y, x, y]]), view)[0, :2], [width - 35, height - 30], atol=0.2
    )


@pytest.mark.parametrize("resolution", [200, 480, 640, 960, 1400])
def test_a_cpu_without_avx_resizes_almost_alike(resolution, scene, monkeypatch):
    layout = plan(scene.bgr.shape[:2], resolution)
    expected = letterbox(as_tensor(scene.bgr[::-1])[None], layout, torch.float32)[0].numpy()
    monkeypatch.setattr("vrf_perception.inference.letterbox.TORCH_RESIZES_FAST", False)
    assert np.abs(letterbox_on_host(scene.bgr[::-1], layout)[0] - expected).mean() < 0.6


def test_fine_stripes_shrink_to_grey_and_padding_is_below():
    frame = np.zeros((90, 192, 3), np.uint8)
    frame[:, ::3] = 255
    canvas = letterbox(as_tensor(frame)[None], plan((90, 192), 64))[0].numpy()
    assert np.abs(canvas[:30, 1:-1].astype(int) - 85).max() <= 2
    assert (canvas[30:] == PADDING).all()


def perfect_views(box, layout):
    """What a flawless network sees of one object in each view: whatever part of it is shown."""
    found = []
    for view in layout.views:
        scale = np.tile(np.divide(view.scaled, layout.source)[::-1], 2)
        seen = (box * scale - [view.left, view.top] * 2).clip(0, [view.width, view.height] * 2)
        found.append(Detections(seen, [[0.9]])[(seen[:, 2:] > seen[:, :2]).all(1)])
    return found


@pytest.mark.parametrize("tiles", [2, 3])
@given(st.integers(-300, 300), st.integers(-300, 300), st.integers(10, 700), st.integers(10, 700))
def test_an_object_of_any_size_near_a_seam_comes_out_once_and_whole(tiles, dx, dy, width, height):
    layout = plan((2160, 3840), 960, tiles)
    x, y = 3840 / tiles + dx, 1080 + dy
    box = np.array([[x - width / 2, y - height / 2, x + width / 2, y + height / 2]])
    merged = merge(perfect_views(box, layout), layout)
    assert len(merged) == 1
    assert box_iou(merged.xyxy, box) > 0.99


def test_a_box_in_the_padding_is_dropped():
    assert len(merge([Detections([[5, 365, 30, 380]], [[0.9]])], plan((1080, 1920), 640))) == 0
