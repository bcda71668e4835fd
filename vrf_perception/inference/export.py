"""Networks as ONNX: standard operators and fixed shapes."""

import hashlib
import io
import json
import threading
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import torch.onnx.utils
from torch import Tensor, nn

from vrf_perception import settings
from vrf_perception.errors import out_of_memory_as_error
from vrf_perception.files import replacing, require_new
from vrf_perception.inference.backends.openvino import native_precisions
from vrf_perception.inference.calibration import require_ranges
from vrf_perception.inference.devices import DTYPES
from vrf_perception.inference.layout import plan
from vrf_perception.inference.letterbox import PADDING
from vrf_perception.inference.scorer import Scorer, with_bgr_input
from vrf_perception.inference.selection import NMS_IOU
from vrf_perception.networks.checkpoint import Checkpoint
from vrf_perception.networks.optimize import optimize

OPSET = 17
FLOAT_BESIDE_INT8 = {"tensorrt": "fp16", "openvino": "fp32", "onnxruntime": "fp32"}  # by runtime, on any hardware
_tracing = threading.Lock()  # the exporter keeps its state in globals, and a node builds on two threads


class Standalone(nn.Module):
    """The interface that other tools expect: fp32 RGB [B, 3, H, W] in 0..1 to fp32 boxes and scores."""

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.dtype = network, dtype
        self.rows = 0  # of its last output

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        out = self.network(images.to(self.dtype))
        self.rows = int(out["boxes"].shape[1])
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


def _as_onnx(
    checkpoint: Checkpoint, precision: str, runtime: str, traced: Callable[[str, torch.dtype], bytes], rest: str
) -> bytes:
    """What `traced` makes of a target of `optimize` and a float type. In INT8, the other layers' type is `rest`."""
    # OpenVINO's own target suits x86 only: on Arm, its norm's sum over two axes can fail to compile.
    target = "onnx_openvino" if runtime == "openvino" else "onnx"
    if precision != "int8":
        return traced(target, DTYPES[precision])
    from vrf_perception.inference.quantization import quantize  # it imports onnx, which is an extra

    require_ranges(checkpoint)
    return quantize(traced(target, DTYPES[rest]), checkpoint.int8_ranges, runtime)


def scorer_as_onnx(checkpoint: Checkpoint, shape: Sequence[int], precision: str, runtime: str) -> bytes:
    """`Scorer` for uint8 canvases of this shape. Each tensor has its own type, so box arithmetic stays in fp32.

    `runtime` is one of `quantization.FORMS` or, in floating point, "onnxruntime_gpu". On a CPU, the number of rows
    may differ from frame to frame.
    """
    for_openvino = runtime.startswith("openvino")
    on_gpu = not for_openvino and runtime != "onnxruntime"

    def traced(target: str, dtype: torch.dtype) -> bytes:
        scorer = Scorer(optimize(with_bgr_input(checkpoint.network()), target, dtype, fixed_shapes=on_gpu), dtype)
        return trace(scorer, torch.zeros(*shape, dtype=torch.uint8), "canvases", ("boxes", "logits"))

    rest = native_precisions()[0] if for_openvino else "fp16" if on_gpu else "fp32"
    model = _as_onnx(checkpoint, precision, runtime, traced, rest)
    if not for_openvino:
        return model
    from vrf_perception.inference.branches import with_a_branch_for_each_k  # it imports onnx, which is an extra

    return with_a_branch_for_each_k(model)


def fingerprint(checkpoint: Checkpoint) -> str:
    """Changes whenever `scorer_as_onnx` may: with the checkpoint, torch or this package's code."""
    package = Path(__file__).parents[1]
    code = b"".join(
        path.read_bytes() for part in ("networks", "inference") for path in sorted((package / part).rglob("*.py"))
    )
    rest = hashlib.sha256(code + json.dumps(checkpoint.int8_ranges).encode()).hexdigest()
    return f"{checkpoint.digest()} {checkpoint.architecture} {torch.__version__} {rest}"


@out_of_memory_as_error("lower --batch or --resolution")
def export(
    checkpoint: Checkpoint,
    path: Path,
    frame: tuple[int, int],
    resolution: int,
    precision: str = "fp32",
    batch: int = 1,
    runtime: str = "tensorrt",
) -> tuple[int, ...]:
    """Writes one self-contained file for frames of (height, width), and returns the shape of its input."""
    import onnx

    precision = settings.choose("precision for ONNX", precision, ("fp32", "fp16", "int8"))
    runtime = settings.choose("runtime", runtime, tuple(FLOAT_BESIDE_INT8))
    resolution = settings.whole_within("resolution", resolution, settings.RESOLUTION_RANGE)
    shape = (settings.whole_within("batch", batch, (1, 64)), 3, *plan(frame, resolution).canvas)
    require_new(path)
    output_shapes: list[tuple[int, ...]] = []

    def traced(target: str, dtype: torch.dtype) -> bytes:
        network = Standalone(optimize(checkpoint.network(), target, dtype), dtype)
        result = trace(network, torch.zeros(shape), "images", ("boxes", "scores"))
        output_shapes.extend((shape[0], network.rows, columns) for columns in (4, len(checkpoint.class_names)))
        return result

    model = onnx.load_from_string(_as_onnx(checkpoint, precision, runtime, traced, FLOAT_BESIDE_INT8[runtime]))
    for output, lengths in zip(model.graph.output, output_shapes, strict=True):
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, lengths))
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
