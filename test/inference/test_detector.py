import gc
import warnings
import weakref

import numpy as np
import pytest
import torch

from vrf_perception import Detector
from vrf_perception.detections import box_iou
from vrf_perception.errors import ConfigError, DataError, InferenceError
from vrf_perception.inference.layout import plan
from vrf_perception.inference.letterbox import as_tensor, letterbox
from vrf_perception.inference.scorer import Scorer
from vrf_perception.networks.checkpoint import find_checkpoint
from vrf_perception.simulation import Flight


def small(**options):
    return Detector(**{"model": "mfa_yolo_n", "resolution": 384, "device": "cpu", "backend": "eager"} | options)


@pytest.mark.parametrize("model", ["vrf_detr", "mfa_yolo_n"])
def test_rendered_cars_are_found_once_each_in_source_pixels(model, eager, scene):
    found = eager[model](scene.bgr)
    hits = (box_iou(scene.truth.xyxy, found.xyxy) > 0.6).sum(1)
    assert (hits == 1).mean() > 0.8
    assert hits.max() == 1
    assert (found.xyxy.dtype, found.scores.shape) == (np.float32, (len(found), 10))
    assert (np.diff(found.confidence) <= 0).all()
    assert found.confidence.min() >= eager[model].threshold
    assert (found.xyxy >= 0).all() and (found.xyxy <= [960, 540] * 2).all()


def test_the_network_sees_rgb(eager, scene):
    rgb = letterbox(as_tensor(scene.bgr[..., ::-1])[None], plan((540, 960), 384)).permute(0, 3, 1, 2) / 255
    best = find_checkpoint("mfa_yolo_n", None)[0].network()(rgb)["logits"].max().sigmoid().item()
    assert eager["mfa_yolo_n"](scene.bgr).confidence[0] == pytest.approx(best, abs=5e-4)


def test_a_read_only_frame_reaches_torch_without_a_copy_or_a_warning():
    frame = np.frombuffer(bytes(range(72)), np.uint8).reshape(4, 6, 3)[:, 1:5]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        torch.set_warn_always(True)  # torch otherwise warns once in a process
        try:
            tensor = as_tensor(frame)
        finally:
            torch.set_warn_always(False)
    assert tensor.data_ptr() == frame.ctypes.data and tensor.tolist() == frame.tolist()


def test_strided_flipped_and_read_only_frames_equal_their_copies(eager, scene):
    frozen = scene.bgr.copy()
    frozen.flags.writeable = False
    for view in (scene.bgr[:, 100:801], scene.bgr[:, ::-1], np.asfortranarray(scene.bgr), frozen):
        found, expected = eager["mfa_yolo_n"](view), eager["mfa_yolo_n"](view.copy(order="C"))
        assert len(expected)
        np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.2)


@pytest.mark.parametrize("model", ["vrf_detr", "mfa_yolo_n"])
@pytest.mark.parametrize("size", [(1, 1), (1, 3000), (777, 5)])
def test_degenerate_frames_are_answered(eager, model, size):
    assert eager[model](np.zeros((*size, 3), np.uint8)).scores.shape == (0, 10)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_texture_at_the_pixel_pitch_does_not_overflow(precision):
    if precision == "fp16" and torch.__version__ < "2.5":
        pytest.skip("this torch sums attention in fp16 on a CPU")
    rows, columns = np.indices((72, 128, 3))[:2]
    detector = small(model="vrf_detr", resolution=128, precision=precision, threshold=0)
    assert detector.precision == precision
    for pattern in (rows, columns, rows + columns):
        assert np.isfinite(detector((pattern % 2 * 255).astype(np.uint8)).scores).all()


@pytest.mark.parametrize(
    "frame", [None, np.zeros((9, 9), np.uint8), np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8), "a.jpg"]
)
def test_what_is_not_a_frame_is_refused(eager, frame):
    with pytest.raises(DataError, match="a frame must be"):
        eager["mfa_yolo_n"](frame)


def test_batch_and_stream_give_each_frame_its_own_result(eager, scene):
    detector, frames = eager["mfa_yolo_n"], [scene.bgr, scene.bgr[:, :500], scene.bgr[:, ::-1]]
    expected = [detector(frame).xyxy.tolist() for frame in frames]
    assert [found.xyxy.tolist() for found in detector.batch(frames)] == expected
    assert [found.xyxy.tolist() for found in detector.stream(frames)] == expected
    assert detector.batch([]) == list(detector.stream([])) == []


def test_threshold_and_classes_change_live_and_a_refused_change_changes_nothing(scene):
    detector = small(threshold=0.02)
    everything = detector(scene.bgr)
    detector.classes = ["Car"]
    for name, value in (("classes", ["car", "dragon"]), ("threshold", 1.5), ("threshold", float("nan"))):
        with pytest.raises(ConfigError):
            setattr(detector, name, value)
    cars = everything[everything.class_id == detector.class_names.index("car")]
    assert 0 < len(cars) < len(everything)
    np.testing.assert_array_equal(detector(scene.bgr).scores, cars.scores)
    detector.threshold, detector.classes = 0, None
    assert len(detector(scene.bgr)) == 500
    detector.threshold = None
    assert detector.threshold == 0.25


@pytest.mark.parametrize(
    "option",
    [{"model": "yolo"}, {"resolution": 8}, {"resolution": 640.5}, {"precision": "int4"}, {"device": "tpu"},
     {"backend": "magic"}, {"tiles": 0}, {"tiles": 6, "resolution": 4096}, {"weights": "nowhere.safetensors"}],
    ids=str,
)  # fmt: skip
def test_a_bad_setting_is_one_line(option):
    with pytest.raises(ConfigError) as error:
        small(**option)
    assert "\n" not in str(error.value)


def test_settings_may_be_spelled_naturally():
    detector = small(model="MFA-YOLO-n", resolution=100.0, precision="FP32", device="CPU", threshold=1)
    assert detector.description == "mfa_yolo_n at 100 px, eager in fp32 on cpu"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_missing_cuda_is_explained(caplog):
    with pytest.raises(ConfigError, match=r"CUDA is not available: .*(driver|build)"):
        small(device="cuda")
    with caplog.at_level("INFO"):
        small(device="auto")
    assert "on cpu (no GPU: " in caplog.text


@pytest.mark.parametrize("fault", ["nan", "memory"])
def test_a_fault_is_an_inference_error_and_not_an_empty_result(eager, scene, monkeypatch, fault):
    def broken(self, canvases):
        if fault == "memory":
            raise torch.cuda.OutOfMemoryError("out of memory")
        return torch.zeros(1, 9, 4), torch.full((1, 9, 10), torch.nan)

    monkeypatch.setattr(Scorer, "forward", broken)
    with pytest.raises(InferenceError, match=r"not finite|out of memory"):
        eager["mfa_yolo_n"](scene.bgr)


def test_the_cap_on_detections_grows_with_the_tiles_and_reaching_it_is_logged_once(scene, caplog):
    detector = small(resolution=256, tiles=2)
    assert len(detector(scene.bgr)) < 500 and "only the best" not in caplog.text
    detector.threshold = 0
    assert [len(detector(scene.bgr)) for _ in range(2)] == [detector.max_detections] * 2 == [2000] * 2
    assert caplog.text.count("only the best 2000 are kept") == 1


def test_close_frees_the_model():
    def alive():
        gc.collect()
        return weakref.WeakSet(x for x in gc.get_objects() if type(x) is Scorer)

    before, detector = alive(), small()
    assert len(alive() - before) == 1
    detector.close()
    assert not alive() - before


def test_tiles_find_cars_that_are_too_small_for_one_view_once_each():
    frame = Flight(width=1920, height=1080, altitude=110, seed=1)[0]
    whole, tiled = (box_iou(frame.truth.xyxy, small(resolution=256, tiles=n)(frame.bgr).xyxy) > 0.5 for n in (1, 3))
    assert tiled.any(1).mean() > max(0.75, whole.any(1).mean() + 0.3)
    assert tiled.sum(1).max() == 1
