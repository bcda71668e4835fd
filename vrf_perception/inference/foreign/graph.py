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

    def first_image(self, batch: str) -> str:
        return self("Cast", self("Slice", batch, [0], [1], [0]), to=TensorProto.FLOAT)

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

    pixels = node("Div", node("Cast", f"{PREFIX}canvases", to=TensorProto.FLOAT), 255.0)
    planes = node("Transpose", pixels, perm=[0, 3, 1, 2])
    if not _swap_red_and_blue(graph, image.name):
        planes = node("Gather", planes, [2, 1, 0], axis=1)
    batch = planes if source.batch == 1 else node("Tile", planes, [source.batch, 1, 1, 1])
    node("Cast", batch, to=image_type, name=image.name)
    node.nodes += graph.node
    if source.outputs == "anchors" and (parts := _before_sigmoid(graph)):
        sized, logits = (node("Transpose", node.first_image(part), perm=[0, 2, 1]) for part in parts)
        boxes = _corners(node, sized)
    else:
        boxes, scores = _boxes_and_scores(node, source, list(map(node.first_image, names)), shape)
        logits = _as_logits(node, scores)
    node("Identity", boxes, name=f"{PREFIX}boxes")
    node("Identity", logits, name=f"{PREFIX}logits")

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
        rows = node("Transpose", rows, perm=[0, 2, 1])
    boxes = node.columns(rows, 0, 4) if source.outputs == "selected" else _corners(node, rows)
    if "queries" in source.outputs:
        boxes = node("Mul", boxes, np.array([shape[2], shape[1]] * 2, float))
    if not source.outputs.startswith("selected"):
        return boxes, node.columns(rows, 4, 4 + classes)
    own_class = node("Equal", node("Cast", node.columns(rows, 5, 6), to=TensorProto.INT64), np.arange(classes))
    return boxes, node("Mul", node("Cast", own_class, to=TensorProto.FLOAT), node.columns(rows, 4, 5))


def _as_logits(node: _Builder, scores: str) -> str:
    """A score that is not finite gives NaN. Clipping alone would make it look like an empty scene."""
    clipped = node("Clip", scores, LEAST_SCORE, 1 - LEAST_SCORE)
    return node("Add", node("Log", node("Div", clipped, node("Sub", 1.0, clipped))), node("Mul", scores, 0.0))


def _corners(node: _Builder, rows: str) -> str:
    """Of rows that start with a box's centre and size."""
    centre, half = node.columns(rows, 0, 2), node("Mul", node.columns(rows, 2, 4), 0.5)
    return node("Concat", node("Sub", centre, half), node("Add", centre, half), axis=2)


def _before_sigmoid(graph: onnx.GraphProto) -> tuple[str, str] | None:
    """Boxes [B, 4, N] and logits [B, classes, N], if the output only joins the first to a sigmoid of the second."""
    producers = {name: node for node in graph.node for name in node.output}
    last = producers[graph.output[0].name]
    scores = producers.get(last.input[1]) if last.op_type == "Concat" and len(last.input) == 2 else None
    joins_scores = scores and scores.op_type == "Sigmoid" and last.attribute[0].i == 1
    return (last.input[0], scores.input[0]) if scores and joins_scores else None


def _swap_red_and_blue(graph: onnx.GraphProto, image: str) -> bool:
    """Does so in the kernel of the convolution that alone reads the image, if there is one. Returns whether it did."""
    readers = [node for node in graph.node if image in node.input]
    if [node.op_type for node in readers] != ["Conv"] or sum(readers[0].input[1] in n.input for n in graph.node) > 1:
        return False
    kernel = next((tensor for tensor in graph.initializer if tensor.name == readers[0].input[1]), None)
    if kernel is None or kernel.dims[1] != 3:
        return False
    kernel.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(kernel)[:, ::-1], kernel.name))
    return True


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
        flattens = node.op_type == "Reshape"  # it rounds nothing, and OpenVINO reorders a map far slower in fp32
        between = lowered.intersection(node.input) and (flattens or feeds_a_layer.intersection(node.output))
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
