"""Networks as ONNX: standard operators and fixed shapes."""

import hashlib
import io
import json
import threading
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.onnx.utils
from torch import Tensor, nn

from vrf_perception import settings
from vrf_perception.files import replacing, require_new
from vrf_perception.inference.devices import DTYPES
from vrf_perception.inference.layout import plan
from vrf_perception.inference.letterbox import PADDING
from vrf_perception.inference.scorer import Scorer, with_bgr_input
from vrf_perception.inference.selection import NMS_IOU
from vrf_perception.networks.checkpoint import Checkpoint
from vrf_perception.networks.optimize import optimize

OPSET = 17
_tracing = threading.Lock()  # the exporter keeps its state in globals, and a node builds on two threads


class Standalone(nn.Module):
    """The interface that other tools expect: fp32 RGB [B, 3, H, W] in 0..1 to fp32 boxes and scores."""

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.dtype = network, dtype

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        out = self.network(images.to(self.dtype))
        return out["boxes"], out["logits"].sigmoid()


def trace(module: nn.Module, example: Tensor, name: str, outputs: Sequence[str]) -> bytes:
    """The module as ONNX. The tracing exporter takes a second, and is the only one that every supported torch has."""
    file = io.BytesIO()
    with _tracing, warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the tracer warns that shapes become constants, which is intended
        torch.onnx.utils.export(
            module.eval(),
            (example,),
            file,  # type: ignore[arg-type]
            input_names=[name],
            output_names=list(outputs),
            opset_version=OPSET,
        )
    return file.getvalue()


def scorer_as_onnx(checkpoint: Checkpoint, shape: Sequence[int], precision: str, runtime: str) -> bytes:
    """`Scorer` for uint8 canvases of this shape. Each tensor has its own type, so box arithmetic stays in fp32."""
    dtype = DTYPES[precision]
    target = "onnx_cpu" if runtime in ("openvino", "onnxruntime") else "onnx"
    scorer = Scorer(optimize(with_bgr_input(checkpoint.network()), target, dtype), dtype)
    return trace(scorer, torch.zeros(*shape, dtype=torch.uint8), "canvases", ("boxes", "logits"))


def fingerprint(checkpoint: Checkpoint) -> str:
    """Changes whenever `scorer_as_onnx` may: with the weights, the architecture, torch or this package's code."""
    package = Path(__file__).parents[1]
    code = b"".join(
        path.read_bytes() for part in ("networks", "inference") for path in sorted((package / part).rglob("*.py"))
    )
    return f"{checkpoint.digest()} {checkpoint.architecture} {torch.__version__} {hashlib.sha256(code).hexdigest()}"


def export(
    checkpoint: Checkpoint, path: Path, frame: tuple[int, int], resolution: int, precision: str = "fp32", batch: int = 1
) -> tuple[int, ...]:
    """Writes one self-contained file for frames of (height, width), and returns the shape of its input."""
    import onnx

    dtype = DTYPES[settings.choose("precision for ONNX", precision, ("fp32", "fp16"))]
    resolution = settings.whole_within("resolution", resolution, settings.RESOLUTION_RANGE)
    shape = (settings.whole_within("batch", batch, (1, 64)), 3, *plan(frame, resolution).canvas)
    require_new(path)
    network = Standalone(optimize(checkpoint.network(), "onnx", dtype), dtype)
    example = torch.zeros(shape)
    model = onnx.load_from_string(trace(network, example, "images", ("boxes", "scores")))
    with torch.no_grad():
        for output, value in zip(model.graph.output, network(example), strict=True):
            for dimension, length in zip(output.type.tensor_type.shape.dim, value.shape, strict=True):
                dimension.dim_value = length
    metadata = {
        "model": checkpoint.architecture.model,
        "class_names": json.dumps(checkpoint.class_names),
        "threshold": str(checkpoint.threshold),
        "suppression_iou": str(NMS_IOU),
        "letterbox": f"RGB in 0..1, antialiased to {resolution} px, padded right and below with {PADDING}/255",
        "training": json.dumps(checkpoint.training),
    }
    onnx.helper.set_model_props(model, metadata)
    onnx.checker.check_model(model)
    with replacing(path) as draft:
        draft.write_bytes(model.SerializeToString())
    return shape
