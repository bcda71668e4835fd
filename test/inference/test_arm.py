"""The back ends of an Arm CPU. `make test-arm` runs these under emulation, where each build takes minutes."""

import io
import platform

import pytest

from vrf_perception import Detector
from vrf_perception.inference.backends import openvino

pytestmark = pytest.mark.skipif(platform.machine() != "aarch64", reason="needs an Arm CPU")
RESOLUTION = 320


@pytest.fixture(scope="module", params=["mfa_yolo_n", "vrf_detr"])
def model(request):
    return request.param


@pytest.fixture(scope="module")
def expected(model, scene):
    return Detector(model, RESOLUTION, "fp32", "cpu", "eager")(scene.bgr)


@pytest.mark.parametrize(("asked", "used", "kernel"), [("auto", "fp16", "acl_f16"), ("int8", "int8", "acl_i8")])
def test_openvino_runs_arms_own_kernels(asked, used, kernel, model, expected, scene, assert_same_objects, monkeypatch):
    """A layer that the Arm Compute Library lacks still gives the right result, and only its time would show it."""
    blobs, load = [], openvino.OpenVino.load
    monkeypatch.setattr(openvino.OpenVino, "load", lambda self, blob: blobs.append(blob) or load(self, blob))
    detector = Detector(model, RESOLUTION, asked, "cpu")
    assert (detector.backend, detector.precision) == ("openvino", used)
    found = detector(scene.bgr)
    assert_same_objects(found, expected, int8=used == "int8")

    compiled = openvino._core().import_model(io.BytesIO(blobs[0]), "CPU", openvino.OpenVino(used).options)
    layers = [operator.get_rt_info() for operator in compiled.get_runtime_model().get_ops()]
    kernels = [x["primitiveType"].astype(str) for x in layers if x["layerType"].astype(str) == "Convolution"]
    assert sum(name.endswith(kernel) for name in kernels) > 25
    assert [name for name in kernels if "acl" not in name] == []


def test_onnx_runtime_finds_what_torch_finds(model, expected, scene, assert_same_objects):
    detector = Detector(model, RESOLUTION, "auto", "cpu", "onnxruntime")
    assert detector.backend == "onnxruntime"
    assert_same_objects(detector(scene.bgr), expected)
