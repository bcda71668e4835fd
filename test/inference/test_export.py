import json

import numpy as np
import pytest
import torch

from vrf_perception import Detections
from vrf_perception.cli import main
from vrf_perception.inference.layout import plan
from vrf_perception.inference.letterbox import as_tensor, letterbox
from vrf_perception.inference.runtimes import import_onnxruntime
from vrf_perception.inference.selection import nms

onnx = pytest.importorskip("onnx")


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("model", ["vrf_detr", "mfa_yolo_n"])
def test_the_file_stands_alone_and_finds_what_torch_finds(
    model, precision, tmp_path, eager, scene, assert_same_objects
):
    path = tmp_path / "model.onnx"
    assert main(["export", str(path), "--model", model, "--resolution", "384", "--precision", precision]) == 0
    assert list(tmp_path.iterdir()) == [path]
    graph = onnx.shape_inference.infer_shapes(exported := onnx.load(path)).graph
    assert [(entry.domain, entry.version) for entry in exported.opset_import] == [("", 17)]
    assert not {node.op_type for node in graph.node} & {"If", "Loop", "NonZero", "GridSample"}  # it may run on the CPU
    assert all(d.dim_value > 0 for x in (*graph.input, *graph.output) for d in x.type.tensor_type.shape.dim)
    metadata = {entry.key: entry.value for entry in exported.metadata_props}
    assert tuple(json.loads(metadata["class_names"])) == eager[model].class_names

    types = {x.name: x.type.tensor_type.elem_type for x in (*graph.value_info, *graph.output)}

    def types_of(*operators):
        return {types[node.output[0]] for node in graph.node if node.op_type in operators}

    single, half = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16
    assert types_of("LayerNormalization", "InstanceNormalization", "Floor") == {single}
    assert types_of("Conv") == {"fp32": {single}, "fp16": {half}, "int8": {single, half}}[precision]
    assert types_of("QuantizeLinear") == ({onnx.TensorProto.INT8} if precision == "int8" else set())

    rgb = letterbox(as_tensor(scene.bgr[..., ::-1])[None], plan((540, 960), 384)).permute(0, 3, 1, 2) / 255
    (boxes,), (scores,) = import_onnxruntime().InferenceSession(path).run(None, {"images": rgb.numpy()})
    found = Detections((boxes * 2.5).clip(0, [960, 540] * 2), scores)[np.argsort(-scores.max(1))[:300]]
    found = found[nms(found.xyxy, float(metadata["suppression_iou"]))]
    assert_same_objects(found, eager[model](scene.bgr), int8=precision == "int8")


def test_an_existing_file_is_not_overwritten(tmp_path, capsys):
    (path := tmp_path / "mine.onnx").write_text("mine")
    assert main(["export", str(path), "--model", "mfa_yolo_n"]) == 1
    assert "exists" in capsys.readouterr().err
    assert path.read_text() == "mine"


def test_running_out_of_memory_is_one_line_and_the_retry_works(tmp_path, capsys, monkeypatch):
    command = ["export", str(tmp_path / "model.onnx"), "--model", "mfa_yolo_n", "--resolution", "64"]
    with monkeypatch.context() as patch:
        patch.setattr("vrf_perception.networks.mfa_yolo.upsample", lambda _: torch.empty(2**60, dtype=torch.uint8))
        assert main(command) == 1
    assert capsys.readouterr().err == "vrf export: out of memory: lower --batch or --resolution\n"
    assert not list(tmp_path.iterdir())
    assert main(command) == 0


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
def test_an_int8_file_for_a_cpu_runtime_has_unsigned_activations(runtime, tmp_path):
    options = ["--model", "mfa_yolo_n", "--resolution", "64", "--precision", "int8", "--runtime", runtime]
    path = tmp_path / "model.onnx"
    assert main(["export", str(path), *options]) == 0
    graph = onnx.load(path).graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    assert {types[node.input[2]] for node in graph.node if node.op_type == "QuantizeLinear"} == {onnx.TensorProto.UINT8}
