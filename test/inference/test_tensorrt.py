"""TensorRT without a GPU. Engines are built by TensorRT for RTX, and run by a stand-in on the fake device."""

import ctypes
import enum
import importlib.machinery
import importlib.util
import sys
import threading
import types
from unittest import mock

import foreign_files
import numpy as np
import pytest
import torch

from vrf_perception import Detector
from vrf_perception.errors import InferenceError
from vrf_perception.inference.backends.tensorrt import TensorRT
from vrf_perception.inference.export import scorer_as_onnx
from vrf_perception.inference.foreign import graph
from vrf_perception.inference.foreign.model import OnnxModel
from vrf_perception.inference.runtimes import import_onnxruntime
from vrf_perception.networks.checkpoint import find_checkpoint

CUDA = torch.device("cuda", 0)
pytestmark = [
    pytest.mark.filterwarnings("ignore:Use del obj"),  # from subclassing the builder
    pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops"),  # TensorRT for RTX times nothing
]


def module(**attributes):
    made = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("tensorrt", None))
    vars(made).update(attributes)
    return made


@pytest.fixture
def rtx(monkeypatch):
    """TensorRT for RTX under TensorRT's name. It needs no GPU to build, once it is told which one to build for."""
    real = pytest.importorskip("tensorrt_rtx_bindings")

    class Builder(real.Builder):
        def create_builder_config(self):
            config = super().create_builder_config()
            config.num_compute_capabilities, config.builder_optimization_level = 1, 0
            config.set_compute_capability(real.ComputeCapability.SM86, 0)
            return config

    monkeypatch.setitem(sys.modules, "tensorrt", module(**vars(real) | {"Builder": Builder}))
    monkeypatch.setattr(torch.cuda, "device", lambda device: torch.no_grad())
    monkeypatch.setattr("vrf_perception.inference.backends.tensorrt.hardware_name", lambda device: "SM86")
    return sys.modules["tensorrt"]


def as_onnx(model, precision):
    return scorer_as_onnx(find_checkpoint(model, None)[0], (1, 64, 96, 3), precision, TensorRT(precision, CUDA).form)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("model", ["vrf_detr", "mfa_yolo_n"])
def test_engines_are_built(model, precision, rtx):
    engine = TensorRT(precision, CUDA).compile(as_onnx(model, precision))
    assert engine[1:4] == b"trt" and len(engine) > 2e6


def test_a_model_that_cannot_be_read_is_one_line(rtx):
    with pytest.raises(InferenceError, match="cannot read the model"):
        TensorRT("fp16", CUDA).compile(b"no model")


def test_the_timing_cache_grows_with_each_build_that_no_frames_disturb(rtx, tmp_path, monkeypatch):
    """TensorRT for RTX takes the same calls and ignores them, so this cache stands in: each build adds a byte to it."""
    given = []

    def create_timing_cache(data):
        return types.SimpleNamespace(data=data, serialize=lambda: memoryview(data + b"+"))

    class Builder(rtx.Builder):
        def create_builder_config(self):
            config = mock.Mock(create_timing_cache=create_timing_cache)
            config.set_timing_cache = lambda cache, ignore_mismatch: given.append(cache.data)
            return config

        def build_serialized_network(self, network, config):
            return b"engine"

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    rtx.Builder, rtx.OnnxParser = Builder, mock.Mock()
    for precision, beside_frames in (("fp16", False), ("int8", True), ("int8", False), ("fp32", False)):
        TensorRT(precision, CUDA, beside_frames).compile(b"")
    assert given == [b"", b"+", b"+", b"++"]


def test_tensorrt_8_is_told_to_keep_the_box_arithmetic_in_fp32(rtx):
    """The real parser's layers, under the precision flags that only TensorRT 8 has."""
    flags, layers = [], {}

    class Layer:
        precision = None

        def __init__(self, real):
            self.real = real

        def __getattr__(self, name):
            return getattr(self.real, name)

        def set_output_type(self, index, dtype):
            assert (index, dtype) == (0, rtx.float32)

    class Builder(rtx.Builder):
        def create_network(self, flags):
            assert flags == 1 << rtx.NetworkDefinitionCreationFlag.EXPLICIT_BATCH
            return Network(super().create_network(0))

        def create_builder_config(self):
            config = mock.Mock(wraps=super().create_builder_config())
            config.set_flag = flags.append
            return config

        def build_serialized_network(self, network, config):
            layers.update({layer.get_output(0).name: (layer.type.name, layer.precision) for layer in network.seen})
            return b"engine"

    class Network(Layer):
        seen = ()

        def get_layer(self, index):
            self.seen += (Layer(self.real.get_layer(index)),)
            return self.seen[-1]

    parser, rtx.Builder, rtx.__version__ = rtx.OnnxParser, Builder, "8.6.2"
    rtx.OnnxParser = lambda network, logger: parser(network.real, logger)
    rtx.NetworkDefinitionCreationFlag = types.SimpleNamespace(EXPLICIT_BATCH=0)
    rtx.BuilderFlag = enum.Enum("BuilderFlag", "FP16 INT8 PREFER_PRECISION_CONSTRAINTS")
    assert TensorRT("int8", CUDA).compile(as_onnx("mfa_yolo_n", "int8")) == b"engine"
    assert flags == list(rtx.BuilderFlag)
    assert {("ELEMENTWISE", rtx.float32), ("ELEMENTWISE", None), ("CONVOLUTION", None)} <= set(layers.values())
    assert not {("CONVOLUTION", rtx.float32), ("SHUFFLE", rtx.float32)} & set(layers.values())


@pytest.fixture
def built(gpu, monkeypatch, tmp_path):
    """A TensorRT whose engines are ONNX Runtime sessions that work on raw addresses. Lists the engines built."""
    builds, modes = [], enum.Enum("TensorIOMode", "INPUT OUTPUT")

    class Engine:
        def __init__(self, onnx):
            self.session, self.arrays = import_onnxruntime().InferenceSession(onnx), {}
            self.tensors = {x.name: x for x in (*self.session.get_inputs(), *self.session.get_outputs())}
            self.num_io_tensors, self.get_tensor_name = len(self.tensors), list(self.tensors).__getitem__
            self.get_tensor_shape = lambda name: self.tensors[name].shape
            self.get_tensor_mode = lambda name: modes.INPUT if name == "canvases" else modes.OUTPUT
            self.get_tensor_dtype = lambda name: types.SimpleNamespace(name="UINT8" if name == "canvases" else "FLOAT")
            self.create_execution_context = lambda: self

        def set_tensor_address(self, name, address):
            pointer = ctypes.cast(address, ctypes.POINTER(ctypes.c_uint8 if name == "canvases" else ctypes.c_float))
            self.arrays[name] = np.ctypeslib.as_array(pointer, self.tensors[name].shape)

        def execute_async_v3(self, stream):
            def kernel():
                outputs = self.session.run(["boxes", "logits"], {"canvases": self.arrays["canvases"]})
                self.arrays["boxes"][:], self.arrays["logits"][:] = outputs

            gpu.launch(stream, kernel)
            return True

    runtime = types.SimpleNamespace(deserialize_cuda_engine=Engine)
    fake = module(__version__="10.3", TensorIOMode=modes, Runtime=lambda logger: runtime)
    monkeypatch.setitem(sys.modules, "tensorrt", fake)
    monkeypatch.setattr("vrf_perception.inference.backends.tensorrt._logger", lambda trt: None)
    monkeypatch.setattr(TensorRT, "compile", lambda self, onnx: builds.append(self.precision) or onnx)
    monkeypatch.setattr("vrf_perception.inference.build.call_in_child", lambda function, check: function())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return builds


def test_an_engine_runs_inside_the_graph_and_is_built_once(eager, scene, assert_same_objects, request):
    frames = [scene.bgr, scene.bgr[:, ::-1]]
    expected = eager["mfa_yolo_n"].batch(frames)
    built, gpu = request.getfixturevalue("built"), request.getfixturevalue("gpu")
    detector = Detector("mfa_yolo_n", 384, "fp32", "cuda", "tensorrt")
    for found, wanted in zip(detector.stream(frames), expected, strict=True):
        assert_same_objects(found, wanted)
    assert (detector.backend, built, gpu.captures, gpu.violations) == ("tensorrt", ["fp32"], 2, [])


def test_engines_are_built_for_the_camera_alone_and_one_tuned_beside_frames_serves_until_one_is_tuned_alone(
    built, scene, caplog
):
    def engines_built_by_a_run(background):
        built.clear()
        detector = Detector("mfa_yolo_n", 96, "fp32", "cuda", "tensorrt", background=background)
        for bgr in [scene.bgr[:300, :300]] * 2 + [scene.bgr[:240, :240]] * 2:  # one canvas, which is not 1080p's
            detector(bgr)
            for thread in threading.enumerate():
                if thread.name == "build":
                    thread.join()
        assert detector.backend == "tensorrt"
        detector.close()
        return len(built), "tuned beside live frames" in caplog.text

    assert engines_built_by_a_run(background=True) == (1, True)
    assert engines_built_by_a_run(background=True) == (0, True)
    caplog.clear()
    assert engines_built_by_a_run(background=False) == (1, False)
    assert engines_built_by_a_run(background=True) == (0, False)


def test_an_engine_is_not_reused_by_another_version_or_gpu(built, monkeypatch):
    keys = {TensorRT("fp16", CUDA).cache_key, TensorRT("fp16", CUDA).cache_key, TensorRT("int8", CUDA).cache_key}
    sys.modules["tensorrt"].__version__ = "10.4"
    keys.add(TensorRT("fp16", CUDA).cache_key)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Orin")
    assert len(keys | {TensorRT("fp16", CUDA).cache_key}) == 4


def test_without_tensorrt_the_graph_answers_and_the_log_says_why(gpu, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    assert Detector("mfa_yolo_n", 64, "fp32", "cuda", "tensorrt").backend == "graph"
    assert "tensorrt in fp32 cannot be used: it is not installed" in caplog.text


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_engine_is_built_of_another_makers_onnx_file(precision, rtx, tmp_path):
    model = OnnxModel.load(foreign_files.write(tmp_path / "best.onnx", "anchors"))
    assert TensorRT(precision, CUDA).compile(graph.scorer_as_onnx(model, (1, 128, 160, 3), precision))[1:4] == b"trt"
