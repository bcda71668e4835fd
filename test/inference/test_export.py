import json

import numpy as np
import pytest

from vrf_perception import Detections
from vrf_perception.cli import main
from vrf_perception.inference.layout import plan
from vrf_perception.inference.letterbox import as_tensor, letterbox
from vrf_perception.inference.runtimes import import_onnxruntime
from vrf_perception.inference.selection import nms

onnx = pytest.importorskip("onnx")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("model", ["vrf_detr", "mfa_yolo_n"])
def test_the_file_stands_alone_and_finds_what_torch_finds(
    model, precision, tmp_path, eager, scene, assert_same_objects
):
    path = tmp_path / "model.onnx"
    assert main(["export", str(path), "--model", model, "--resolution", "384", "--precision", precision]) == 0
    assert list(tmp_path.iterdir()) == [path]
    graph = onnx.shape_inference.infer_shapes(exported := onnx.load(path)).graph
    assert [(entry.domain, entry.version) for entry in exported.opset_import] == [("", 17)]
    assert not {node.op_type for node in graph.node} & {"If", "Loop", "NonZero"}
    assert all(d.dim_value > 0 for x in (*graph.input, *graph.output) for d in x.type.tensor_type.shape.dim)
    metadata = {entry.key: entry.value for entry in exported.metadata_props}
    assert tuple(json.loads(metadata["class_names"])) == eager[model].class_names

    types = {x.name: x.type.tensor_type.elem_type for x in (*graph.value_info, *graph.output)}

    def types_of(*operators):
        return {types[node.output[0]] for node in graph.node if node.op_type in operators}

    assert types_of("LayerNormalization", "InstanceNormalization", "GridSample") == {onnx.TensorProto.FLOAT}
    assert types_of("Conv") == {onnx.TensorProto.FLOAT16 if precision == "fp16" else onnx.TensorProto.FLOAT}

    rgb = letterbox(as_tensor(scene.bgr[..., ::-1])[None], plan((540, 960), 384)).permute(0, 3, 1, 2) / 255
    (boxes,), (scores,) = import_onnxruntime().InferenceSession(path).run(None, {"images": rgb.numpy()})
    found = Detections((boxes * 2.5).clip(0, [960, 540] * 2), scores)[np.argsort(-scores.max(1))[:300]]
    assert_same_objects(found[nms(found.xyxy, float(metadata["suppression_iou"]))], eager[model](scene.bgr))


def test_an_existing_file_is_not_overwritten(tmp_path, capsys):
    (path := tmp_path / "mine.onnx").write_text("mine")
    assert main(["export", str(path), "--model", "mfa_yolo_n"]) == 1
    assert "exists" in capsys.readouterr().err
    assert path.read_text() == "mine"
