"""Other makers' ONNX files."""

import pickle

import numpy as np
import pytest
from foreign_files import write
from hypothesis import given
from hypothesis import strategies as st

from vrf_perception import Detector
from vrf_perception.errors import ConfigError, InferenceError
from vrf_perception.inference.export import export
from vrf_perception.inference.foreign.graph import scorer_as_onnx
from vrf_perception.inference.foreign.model import OnnxModel
from vrf_perception.inference.layout import Fit, plan_on_canvas
from vrf_perception.inference.runtimes import import_onnxruntime
from vrf_perception.networks.checkpoint import find_checkpoint
from vrf_perception.simulation import sample_frame

RED, BLUE = (300, 120, 420, 200), (40, 240, 120, 320)


def frame():
    bgr = np.zeros((360, 640, 3), np.uint8)
    for (left, top, right, bottom), channel in ((RED, 2), (BLUE, 0)):
        bgr[top:bottom, left:right, channel] = 255
    return bgr


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("anchors", {}),
        ("anchors", {"dynamic": True}),
        ("anchors", {"batch": 2}),
        ("anchors_with_sigmoid", {}),
        ("anchors_with_sigmoid", {"batch": 2}),
        ("selected", {}),
        ("queries", {}),
        ("selected_queries", {}),
        ("queries", {"classes": 2}),  # six columns, like the next
        ("selected_queries", {"classes": 2}),
    ],
)
def test_each_layout_gives_each_object_once_in_the_frames_pixels(tmp_path, layout, options):
    backend = "onnxruntime" if options else "openvino"
    detector = Detector(weights=write(tmp_path / "best.ONNX", layout, **options), backend=backend, device="cpu")
    found = detector(frame())
    found, expected = found[np.argsort(found.class_id)], [RED, BLUE][: options.get("classes", 3) - 1]
    assert (detector.backend, detector.resolution, detector.class_names[:2]) == (backend, 160, ("red thing", "green"))
    assert found.class_id.tolist() == [0, 2][: len(expected)] and found.confidence == pytest.approx(0.9, abs=1e-3)
    np.testing.assert_allclose(found.xyxy, expected, atol=2)


@pytest.mark.filterwarnings("ignore")
def test_objects_of_two_classes_may_overlap_and_tiles_give_an_object_once(tmp_path):
    path, bgr = write(tmp_path / "best.onnx", "anchors", size=(256, 320)), np.zeros((1080, 1920, 3), np.uint8)
    bgr[500:800:2, 500:800, 2] = bgr[501:800:2, 500:800, 0] = 255
    assert len(Detector(weights=path, device="cpu")(bgr[400:656, 480:800])) == 2
    bgr[:] = 0
    bgr[900:920, 1504:1524, 1] = 255
    np.testing.assert_allclose(
        Detector(weights=path, device="cpu", tiles=6)(bgr).xyxy, [[1504, 900, 1524, 920]], atol=1
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", ["anchors", "anchors_with_sigmoid"])
def test_scores_that_are_not_finite_are_an_error_and_not_an_empty_result(tmp_path, layout):
    with pytest.raises(InferenceError, match="not finite"):
        Detector(weights=write(tmp_path / "best.onnx", layout, score=np.nan), device="cpu")


def test_our_own_export_gives_its_checkpoints_boxes_also_in_lower_precision(tmp_path):
    export(find_checkpoint("mfa_yolo_n", None)[0], tmp_path / "ours.onnx", (720, 1280), 320)
    bgr, options = sample_frame()[:288, :512], {"device": "cpu", "threshold": 0.5}
    expected = Detector("mfa_yolo_n", 320, "fp32", backend="eager", **options)(bgr)
    found = Detector(weights=tmp_path / "ours.onnx", precision="fp32", **options)(bgr)
    assert len(expected) > 3
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.05)

    model, canvas = OnnxModel.load(tmp_path / "ours.onnx"), np.ascontiguousarray(bgr[None, :192, :320])
    plain, half = (
        import_onnxruntime()
        .InferenceSession(scorer_as_onnx(model, canvas.shape, precision))
        .run(None, {"vrf/canvases": canvas})
        for precision in ("fp32", "fp16")
    )
    strong = plain[1].max(2) > 0
    assert 0 < np.abs(plain[1] - half[1])[strong].mean() < 0.05 and np.abs(plain[0] - half[0])[strong].max() < 0.5


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("metadata", "options", "message"),
    [
        ({"task": "pose"}, {}, r"is a pose model, and takes images \[1, 3, 128, 160\] and gives \w+ \[1, 7, 6\]"),
        (
            {"names": "{0: 'a', 1: 'b', 2: 'c', 3: 'd'}", "layout": "queries"},
            {},
            r"gives \w+ \[1, 3, 7\], which is no layout",
        ),
        ({"names": "__import__('os')"}, {}, "damaged metadata"),
        ({}, {"backend": "eager"}, "cannot run an ONNX file"),
        ({}, {"precision": "int8"}, "is not in int8"),
    ],
)
def test_what_cannot_be_run_is_refused_with_the_cause(tmp_path, metadata, options, message):
    path = write(tmp_path / "best.onnx", **{"layout": "anchors"} | metadata)
    with pytest.raises(ConfigError, match=message):
        Detector(weights=path, device="cpu", **options)


@pytest.mark.filterwarnings("ignore")
def test_a_cut_or_missing_file_is_named(tmp_path):
    path = write(tmp_path / "best.onnx", "anchors")
    for data in (path.read_bytes()[:900], b"", b"version https://git-lfs.github.com/spec/v1"):
        path.write_bytes(data)
        with pytest.raises(ConfigError, match=r"best\.onnx is corrupt"):
            Detector(weights=path)
    with pytest.raises(ConfigError, match="no ONNX file at"):
        Detector(weights=tmp_path / "other.onnx")


def test_a_pt_file_is_never_unpickled_and_the_message_gives_the_export_command(tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    (tmp_path / "my best.pt").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(ConfigError, match=r"yolo export model='.*my best\.pt' format=onnx"):
        Detector(weights=tmp_path / "my best.pt")
    assert not (tmp_path / "unpickled").exists()


sides = st.integers(1, 2000)


@given(
    st.tuples(sides, sides),
    st.sampled_from([(64, 64), (384, 640), (640, 640)]),
    st.integers(1, 4),
    st.sampled_from(Fit),
    st.booleans(),
)
def test_every_view_fits_its_canvas_and_the_tiles_cover_the_frame(source, canvas, tiles, fit, trim):
    layout = plan_on_canvas(source, canvas, tiles, fit, trim)
    assert layout.canvas == canvas or (trim and layout.canvas[0] % 32 == layout.canvas[1] % 32 == 0)
    for view in layout.views:
        assert view.margin[0] + view.height <= layout.canvas[0] and view.margin[1] + view.width <= layout.canvas[1]
    views = layout.views[1:] or layout.views
    first = views[0]
    assert (first.top, first.left) == (0, 0) and (
        views[-1].top + first.height,
        views[-1].left + first.width,
    ) == first.scaled
    for starts, length in (({v.top for v in views}, first.height), ({v.left for v in views}, first.width)):
        assert (np.diff(sorted(starts)) < length).all()


@pytest.mark.parametrize(("source", "canvas"), [((720, 1280), (96, 160)), ((1280, 720), (160, 96))])
def test_a_file_that_takes_any_size_has_the_same_detail_either_way_up(tmp_path, source, canvas):
    model = OnnxModel.load(write(tmp_path / "best.onnx", "anchors", dynamic=True))
    assert model.plan(source, tiles=1, trim=True).canvas == canvas
