"""Reads a detector's ONNX file, and tells from its shapes and metadata how it must be fed and read."""

from __future__ import annotations

import ast
import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import onnx
from google.protobuf.message import DecodeError

from vrf_perception import settings
from vrf_perception.errors import ConfigError
from vrf_perception.inference.layout import Fit, FrameLayout, plan_on_canvas
from vrf_perception.inference.selection import NMS_IOU, Suppression

ULTRALYTICS_THRESHOLD, ULTRALYTICS_IOU = 0.25, 0.7  # the defaults of its predict()
MAX_CLASSES = 10_000

# anchors: [B, 4 + classes, N] centre and size, then scores. YOLOv8 to YOLO12.
# selected: [B, N, 6] corners, score and class. YOLOv10, YOLO26, and exports with NMS.
# queries: [B, N, 4 + classes] centre and size as shares of the input, then scores. Older RT-DETR.
# selected_queries: [B, N, 6] the same, then score and class. Newer RT-DETR.
# vrf: boxes [B, N, 4] and scores [B, N, classes].
Outputs = Literal["anchors", "selected", "queries", "selected_queries", "vrf"]
Shape = list[int | None]  # None where a length is not fixed


@dataclass(frozen=True)
class OnnxModel:
    """A detector that takes RGB [B, 3, H, W] in 0..1.

    Attributes:
        canvas: the input's height and width; for a file that takes any size, the size that it was exported at.
        batch: the input's fixed batch size, or 1 if it takes any.
        precision: the number format that the file computes in.
        signed_int8: whether its activations are quantised to int8, with which OpenVINO gives wrong results.
    """

    data: bytes = field(repr=False)
    name: str
    class_names: tuple[str, ...]
    threshold: float
    outputs: Outputs
    canvas: tuple[int, int]
    any_size: bool
    batch: int
    precision: str
    signed_int8: bool

    @classmethod
    def load(cls, path: Path) -> OnnxModel:
        if not path.is_file():
            raise ConfigError(f"no ONNX file at {path}")
        try:
            model = onnx.load(path, format="protobuf")
            onnx.checker.check_model(model)
            return cls._describe(model, path)
        except (DecodeError, onnx.checker.ValidationError) as error:
            raise ConfigError(
                f"{path} is corrupt, or is not an ONNX file ({' '.join(str(error).split())[:200]})"
            ) from None

    @property
    def fingerprint(self) -> str:
        code = Path(__file__).with_name("graph.py").read_bytes()
        return hashlib.sha256(self.data + code).hexdigest()

    @property
    def suppression(self) -> Suppression:
        """As the file's maker does it. DETRs and end-to-end YOLOs need no NMS."""
        if self.outputs == "vrf":
            return Suppression(NMS_IOU)
        return Suppression(ULTRALYTICS_IOU, by_class=True) if self.outputs == "anchors" else Suppression(None)

    def plan(self, source: tuple[int, int], tiles: int, trim: bool) -> FrameLayout:
        """With `trim`, a file that takes any size gets its longer side either way up, and only the padding needed."""
        fit = Fit.CORNER if self.outputs == "vrf" else Fit.STRETCH if "queries" in self.outputs else Fit.CENTRE
        trim &= self.any_size and tiles == 1
        canvas = (max(self.canvas), max(self.canvas)) if trim and fit is Fit.CENTRE else self.canvas
        return plan_on_canvas(source, canvas, tiles, fit, trim)

    @classmethod
    def _describe(cls, model: onnx.ModelProto, path: Path) -> OnnxModel:
        graph, metadata = model.graph, {entry.key: entry.value for entry in model.metadata_props}
        weights = {tensor.name: tensor.data_type for tensor in graph.initializer}
        inputs = [tensor for tensor in graph.input if tensor.name not in weights]
        try:
            names, threshold, size = _read_metadata(metadata)
        except (AttributeError, KeyError, SyntaxError, TypeError, ValueError) as error:
            raise ConfigError(f"{path} has damaged metadata ({error!r})") from None

        image = _shape(inputs[0]) if len(inputs) == 1 else []
        takes_images = len(image) == 4 and image[1] == 3 and inputs[0].type.tensor_type.elem_type in _FLOATS
        canvas = (image[2], image[3]) if takes_images and image[2] and image[3] else size
        found = _recognise(graph, len(names), canvas) if takes_images and canvas else None
        if found is None or canvas is None or metadata.get("task", "detect") != "detect":
            takes, gives = (", ".join(map(_spell, tensors)) for tensors in (inputs, graph.output))
            task = f" is a {metadata['task']} model, and" if metadata.get("task", "detect") != "detect" else ""
            raise ConfigError(
                f"{path}{task} takes {takes} and gives {gives}, which is no layout that this package reads: it reads"
                " detectors exported by Ultralytics (YOLOv8 to YOLO26, RT-DETR) or by `vrf export`"
            )
        settings.within(f"the input size of {path}", max(canvas), (32, settings.RESOLUTION_RANGE[1]))
        outputs, classes = found
        quantizers = [node for node in graph.node if node.op_type.endswith("QuantizeLinear")]
        types = weights | {
            node.output[0]: node.attribute[0].t.data_type for node in graph.node if node.op_type == "Constant"
        }
        signed = any(types.get(name) == onnx.TensorProto.INT8 for node in quantizers for name in node.input[2:])
        precision = "int8" if quantizers else "fp16" if onnx.TensorProto.FLOAT16 in weights.values() else "fp32"
        return cls(
            model.SerializeToString(),
            path.name,
            names or tuple(map(str, range(classes))),
            threshold,
            outputs,
            canvas,
            None in image[2:],
            image[0] or 1,
            precision,
            signed,
        )


_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)


def _read_metadata(metadata: dict[str, str]) -> tuple[tuple[str, ...], float, tuple[int, int] | None]:
    """The class names, the threshold and the input's size, as far as the file has them."""
    if "class_names" in metadata:
        threshold = settings.within("threshold", metadata["threshold"], (0, 1))
        return tuple(map(str, json.loads(metadata["class_names"]))), threshold, None
    names = ast.literal_eval(metadata.get("names", "{}"))
    names = dict(enumerate(names)) if isinstance(names, list) else {int(index): name for index, name in names.items()}
    height, width = map(int, ast.literal_eval(metadata.get("imgsz", "[0, 0]")))
    size = (height, width) if height else None
    return tuple(str(names[index]) for index in range(len(names))), ULTRALYTICS_THRESHOLD, size


def _recognise(graph: onnx.GraphProto, classes: int, canvas: tuple[int, int]) -> tuple[Outputs, int] | None:
    """The layout of the outputs and the number of classes. `classes` is the metadata's, or 0 if it has none."""
    shapes = [_shape(tensor) for tensor in graph.output]
    if any(len(shape) != 3 for shape in shapes):
        return None
    if [tensor.name for tensor in graph.output] == ["boxes", "scores"]:
        return ("vrf", classes) if classes and (shapes[0][2], shapes[1][2]) == (4, classes) else None
    if len(shapes) != 1:
        return None
    _, rows, columns = shapes[0]
    if classes and any(node.op_type == "GridSample" for node in graph.node):  # RT-DETR's deformable attention
        # With two classes both layouts have six columns, but one joins two tensors and the other three.
        parts = [len(node.input) for node in graph.node if node.op_type == "Concat"][-1:]
        if columns in (4 + classes, None) and parts != [3]:
            return "queries", classes
        return ("selected_queries", classes) if columns in (6, None) else None
    selects = any(node.op_type in ("TopK", "NonMaxSuppression") for node in graph.node)
    if classes and columns in (6, None) and (selects or rows not in (4 + classes, None)):
        return "selected", classes
    if classes:
        return ("anchors", classes) if rows in (4 + classes, None) else None
    cells = sum((canvas[0] // stride) * (canvas[1] // stride) for stride in (8, 16, 32))
    return ("anchors", rows - 4) if rows and 4 < rows <= MAX_CLASSES and columns == cells else None


def _shape(tensor: onnx.ValueInfoProto) -> Shape:
    return [length.dim_value or None for length in tensor.type.tensor_type.shape.dim]


def _spell(tensor: onnx.ValueInfoProto) -> str:
    return f"{tensor.name} [{', '.join(str(length or '?') for length in _shape(tensor))}]"
