"""Rewrites a detector's ONNX graph to the interface that every back end runs, which is that of `Scorer`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from vrf_perception.inference.foreign.model import OnnxModel

TYPES = {"fp16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}
LEAST_SCORE = 1e-7  # scores are kept this far from 0 and 1, so that their logits are finite
MANY_CLASSES = 20
CANDIDATES = 2000  # five anchors for each of 400 objects
PREFIX = "vrf/"


class _Builder:
    """Makes nodes in order. An argument that is not a tensor's name becomes a constant."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph, self._count = graph, 0
        self.nodes: list[onnx.NodeProto] = []

    def __call__(self, operator: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [name or self._new_name()], **attributes))
        return self.nodes[-1].output[0]

    def columns(self, rows: str, start: int, end: int) -> str:
        return self("Slice", rows, [start], [end], [2])

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._graph.initializer.append(numpy_helper.from_array(array, self._new_name()))
        return self._graph.initializer[-1].name

    def _new_name(self) -> str:
        self._count += 1
        return f"{PREFIX}{self._count}"


def scorer_as_onnx(source: OnnxModel, shape: Sequence[int], precision: str) -> bytes:
    """The model for one uint8 BGR canvas of `shape`, giving fp32 boxes [1, N, 4] and logits [1, N, classes]."""
    model = onnx.load_from_string(source.data)
    graph, node = model.graph, _Builder(model.graph)
    weights = {tensor.name for tensor in graph.initializer}
    image = next(tensor for tensor in graph.input if tensor.name not in weights)
    names, image_type = [tensor.name for tensor in graph.output], image.type.tensor_type.elem_type

    planes = node("Transpose", node("Cast", f"{PREFIX}canvases", to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    rgb = node("Div", node("Gather", planes, [2, 1, 0], axis=1), 255.0)
    node(
        "Cast", rgb if source.batch == 1 else node("Tile", rgb, [source.batch, 1, 1, 1]), to=image_type, name=image.name
    )
    node.nodes += graph.node
    first = [node("Cast", node("Slice", name, [0], [1], [0]), to=TensorProto.FLOAT) for name in names]
    boxes, scores = _boxes_and_scores(node, source, first, shape)
    node("Identity", boxes, name=f"{PREFIX}boxes")
    scores = node("Clip", scores, LEAST_SCORE, 1 - LEAST_SCORE)
    node("Log", node("Div", scores, node("Sub", 1.0, scores)), name=f"{PREFIX}logits")

    inputs = [helper.make_tensor_value_info(f"{PREFIX}canvases", TensorProto.UINT8, shape)]
    outputs = [helper.make_tensor_value_info(PREFIX + name, TensorProto.FLOAT, None) for name in ("boxes", "logits")]
    graph.CopyFrom(helper.make_graph(node.nodes, source.name, inputs, outputs, graph.initializer))
    if precision != source.precision:
        _lower_precision(model, TYPES[precision])
    return model.SerializeToString()


def _boxes_and_scores(node: _Builder, source: OnnxModel, outputs: list[str], shape: Sequence[int]) -> tuple[str, str]:
    """Corners in the canvas's pixels, and a score for each class."""
    if source.outputs == "vrf":
        return outputs[0], outputs[1]
    rows, classes = outputs[0], len(source.class_names)
    if source.outputs == "anchors":
        rows = node("Transpose", _best_anchors(node, rows, classes, shape), perm=[0, 2, 1])
    boxes = node.columns(rows, 0, 4)
    if source.outputs != "selected":
        centre, half = node.columns(rows, 0, 2), node("Mul", node.columns(rows, 2, 4), 0.5)
        boxes = node("Concat", node("Sub", centre, half), node("Add", centre, half), axis=2)
    if "queries" in source.outputs:
        boxes = node("Mul", boxes, np.array([shape[2], shape[1]] * 2, float))
    if not source.outputs.startswith("selected"):
        return boxes, node.columns(rows, 4, 4 + classes)
    own_class = node("Equal", node("Cast", node.columns(rows, 5, 6), to=TensorProto.INT64), np.arange(classes))
    return boxes, node("Mul", node("Cast", own_class, to=TensorProto.FLOAT), node.columns(rows, 4, 5))


def _best_anchors(node: _Builder, anchors: str, classes: int, shape: Sequence[int]) -> str:
    """The columns of [1, 4 + classes, N] with the best scores. Handling all, for many classes, takes milliseconds."""
    if classes < MANY_CLASSES or shape[1] * shape[2] < CANDIDATES * 8**2:  # the finest stride alone must give enough
        return anchors
    best = node("GlobalMaxPool", node("Transpose", node("Slice", anchors, [4], [4 + classes], [1]), perm=[0, 2, 1]))
    node("TopK", node("Reshape", best, [-1]), [CANDIDATES])
    node.nodes[-1].output.append(f"{PREFIX}best")
    return node("Gather", anchors, f"{PREFIX}best", axis=2)


def _lower_precision(model: onnx.ModelProto, low: int) -> None:
    """Runs the convolutions, and what lies between them, in the `low` type. Box arithmetic follows, in fp32."""
    graph, inferred = model.graph, onnx.shape_inference.infer_shapes(model).graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    floats = {x.name for x in inferred.value_info if x.type.tensor_type.elem_type == TensorProto.FLOAT}
    floats |= {name for name, tensor in weights.items() if tensor.data_type == TensorProto.FLOAT}

    def is_layer(node: onnx.NodeProto) -> bool:
        """A convolution with one filter and no bias is none: it takes the mean of YOLO's distribution of an edge."""
        takes_a_mean = len(node.input) == 2 and node.input[1] in weights and weights[node.input[1]].dims[:1] == [1]
        return node.op_type == "Conv" and not takes_a_mean and node.output[0] in floats

    feeds_a_layer: set[str] = set()
    for node in reversed(graph.node):
        if is_layer(node) or feeds_a_layer.intersection(node.output):
            feeds_a_layer.update(node.input)

    lowered: set[str] = set()
    nodes, casts = [], set()
    for node in graph.node:
        between = lowered.intersection(node.input) and feeds_a_layer.intersection(node.output)
        in_body = is_layer(node) or bool(between and node.op_type != "Cast")
        for index, name in enumerate(node.input):
            wants_low = in_body and not (node.op_type == "Resize" and index)  # its scales must be fp32
            if name in floats and wants_low != (name in lowered):
                node.input[index] = cast = f"{PREFIX}cast/{name}"
                if cast not in casts and name in weights:
                    graph.initializer.append(_rounded(weights[name], cast, low))
                elif cast not in casts:
                    nodes.append(helper.make_node("Cast", [name], [cast], to=low if wants_low else TensorProto.FLOAT))
                casts.add(cast)
        lowered.update(floats.intersection(node.output) if in_body else ())
        nodes.append(node)
    used = {name for node in nodes for name in node.input}
    kept = [tensor for tensor in graph.initializer if tensor.name in used or f"{PREFIX}cast/{tensor.name}" not in casts]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))


def _rounded(tensor: TensorProto, name: str, low: int) -> TensorProto:
    """The weights rounded to the nearest value of the type. A runtime's cast may truncate, which lowers every score."""
    dtype = torch.float16 if low == TensorProto.FLOAT16 else torch.bfloat16
    data = torch.tensor(numpy_helper.to_array(tensor)).to(dtype).view(torch.int16).numpy().tobytes()
    return TensorProto(name=name, data_type=low, dims=tensor.dims, raw_data=data)
