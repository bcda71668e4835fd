import dataclasses
import io
from collections import Counter

import cv2
import numpy as np
import pytest

from vrf_perception import Detector
from vrf_perception.cli import main
from vrf_perception.errors import ConfigError
from vrf_perception.inference import calibration
from vrf_perception.inference.backends import openvino
from vrf_perception.inference.backends.host import CpuBackend
from vrf_perception.inference.backends.onnxruntime import OnnxRuntime
from vrf_perception.inference.export import fingerprint, scorer_as_onnx
from vrf_perception.inference.layout import merge, plan
from vrf_perception.inference.runtimes import installed
from vrf_perception.inference.selection import select
from vrf_perception.networks.checkpoint import Checkpoint, find_checkpoint

onnx = pytest.importorskip("onnx")
MODELS = ["vrf_detr", "mfa_yolo_n"]


@pytest.fixture(scope="module")
def uncalibrated(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "old.safetensors"
    dataclasses.replace(find_checkpoint("mfa_yolo_n", None)[0], int8_ranges={}).save(path)
    return path


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
@pytest.mark.parametrize("model", MODELS)
def test_int8_finds_what_fp32_finds(model, backend, eager, scene, assert_same_objects, monkeypatch):
    if not installed(backend):
        pytest.skip(f"needs {backend}")
    blobs, load = [], openvino.OpenVino.load
    monkeypatch.setattr(openvino.OpenVino, "load", lambda self, blob: blobs.append(blob) or load(self, blob))
    detector = Detector(model, 384, "int8", "cpu", backend)
    assert (detector.backend, detector.precision) == (backend, "int8")
    assert_same_objects(detector(scene.bgr), eager[model](scene.bgr), int8=True)
    # A pair that it cannot fuse is emulated in floating point, and only the time shows it. Arm has its own test.
    if backend == "openvino" and not openvino.ON_ARM:
        compiled = openvino._core().import_model(io.BytesIO(blobs[0]), "CPU", openvino.OpenVino("int8").options)
        layers = [operator.get_rt_info() for operator in compiled.get_runtime_model().get_ops()]
        kinds = Counter(
            x["runtimePrecision"].astype(str) for x in layers if x["layerType"].astype(str) == "Convolution"
        )
        assert kinds["u8"] > 65


@pytest.mark.parametrize("weights", [("vrf_detr", None), ("mfa_yolo_n", None), (None, "thermal")], ids=str)
def test_shipped_ranges_name_the_layers_that_are_quantized_today(weights):
    """A rewrite that renames a layer would leave it in floating point in every calibrated checkpoint."""
    shipped = find_checkpoint(*weights)[0]
    again = calibration.calibrate(shipped, [np.zeros((64, 64, 3), np.uint8)], [64])
    uses = [{layer: len(ranges) for layer, ranges in each.int8_ranges.items()} for each in (shipped, again)]
    assert uses[0] == uses[1]
    assert again.digest() == shipped.digest() and fingerprint(again) != fingerprint(shipped)


@pytest.mark.parametrize(("form", "scale_type"), [("tensorrt", np.float32), ("tensorrt_10", np.float16)])
def test_tensorrt_gets_symmetric_pairs_right_before_its_convolutions(form, scale_type):
    model = scorer_as_onnx(find_checkpoint("mfa_yolo_n", None)[0], (1, 64, 64, 3), "int8", form)
    graph = onnx.load_from_string(model).graph
    constants = {x.name: x for x in graph.initializer}
    pairs = [node for node in graph.node if node.op_type.endswith("uantizeLinear")]
    for scale, zero_point in ([onnx.numpy_helper.to_array(constants[name]) for name in n.input[1:]] for n in pairs):
        assert (scale.dtype, zero_point.dtype, zero_point.any()) == (scale_type, np.int8, False)
    dequantized = {node.output[0] for node in pairs if node.op_type == "DequantizeLinear"}
    inputs = Counter(len(dequantized & set(node.input[:2])) for node in graph.node if node.op_type == "Conv")
    assert inputs[2] > 65 and inputs[1] == 0


@pytest.mark.skipif(not installed("onnxruntime"), reason="needs ONNX Runtime")
def test_int8_for_tensorrt_10_adds_no_cast_and_finds_what_fp32_finds(eager, scene, assert_same_objects):
    model = "mfa_yolo_n"
    layout, checkpoint = plan(scene.bgr.shape[:2], 384), find_checkpoint(model, None)[0]
    half, int8 = (scorer_as_onnx(checkpoint, (1, *layout.canvas, 3), p, "tensorrt_10") for p in ("fp16", "int8"))
    casts = [sum(node.op_type == "Cast" for node in onnx.load_from_string(x).graph.node) for x in (half, int8)]
    assert casts[1] <= casts[0]
    (candidates,) = CpuBackend(OnnxRuntime("int8").load(int8)).submit([scene.bgr], layout)()
    assert_same_objects(merge([select(candidates, 0.25)], layout), eager[model](scene.bgr), int8=True)


def test_weights_without_ranges_name_the_command(uncalibrated, tmp_path, capsys):
    with pytest.raises(ConfigError, match="vrf calibrate"):
        Detector(weights=uncalibrated, precision="int8")
    assert main(["export", str(tmp_path / "a.onnx"), "--weights", str(uncalibrated), "--precision", "int8"]) == 1
    assert "vrf calibrate" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not installed("onnxruntime"), reason="needs ONNX Runtime")
def test_one_command_calibrates_an_older_checkpoint(uncalibrated, tmp_path, eager, scene, assert_same_objects, capsys):
    for name, bgr in (("a.jpg", scene.bgr[::-1]), ("b.png", scene.bgr[:, ::-1])):
        cv2.imwrite(str(tmp_path / name), bgr)
    out = tmp_path / "new.safetensors"
    command = ["calibrate", str(tmp_path), "--weights", str(uncalibrated), "--resolution", "384", "-o", str(out)]
    assert main(command) == 0
    assert Checkpoint.load(out).digest() == Checkpoint.load(uncalibrated).digest()
    detector = Detector(None, 384, "int8", "cpu", "onnxruntime", weights=out)
    assert detector.precision == "int8"
    assert_same_objects(detector(scene.bgr), eager["mfa_yolo_n"](scene.bgr), int8=True)
    assert main(command) == 1
    assert "exists" in capsys.readouterr().err


def test_a_folder_without_pictures_is_refused(tmp_path, capsys):
    assert main(["calibrate", str(tmp_path), "--model", "mfa_yolo_n", "-o", str(tmp_path / "new.safetensors")]) == 1
    assert "holds no images" in capsys.readouterr().err


def test_a_large_folder_is_sampled_from_end_to_end(tmp_path, monkeypatch):
    monkeypatch.setattr(calibration, "PICTURES", 4)
    for index in range(20):
        cv2.imwrite(str(tmp_path / f"{index}.png"), np.full((8, 8, 3), index, np.uint8))
    assert [bgr[0, 0, 0] for bgr in calibration.sample_pictures(tmp_path)] == [0, 5, 10, 15]
