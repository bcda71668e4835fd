"""TensorRT 8.6, 10 and later, through its own Python API. Its engine runs on torch's tensors, inside the CUDA graph."""

import functools
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from vrf_perception.errors import ConfigError, InferenceError
from vrf_perception.inference.caches import read_cached, write_cached
from vrf_perception.inference.device_thread import FreedOnDeviceThread
from vrf_perception.inference.devices import hardware_name
from vrf_perception.inference.runtimes import import_tensorrt

WORKSPACE_BYTES = 2**31  # the default is all of the memory, which on a Jetson the rest of the robot needs too
TIMINGS = "tensorrt_timings"  # the folder of its timing cache
TENSOR_TYPES = {"UINT8": torch.uint8, "HALF": torch.float16, "FLOAT": torch.float32}
# Layers that compute nothing, or whose types are fixed already. TensorRT 8 refuses a precision on some of them.
UNCONSTRAINED = {"CONSTANT", "SHAPE", "SHUFFLE", "SLICE", "CONCATENATION", "GATHER", "IDENTITY", "CAST", "QUANTIZE"}


@functools.cache
def _logger(trt: ModuleType) -> Any:
    """One for the life of the process, as TensorRT requires. It prints errors to stderr."""
    logger = trt.Logger(trt.Logger.ERROR)
    trt.init_libnvinfer_plugins(logger, "")  # TensorRT 8 runs GroupNorm as a plugin
    return logger


@dataclass(frozen=True)
class TensorRT:
    """A `Runtime` for ONNX with fixed shapes, in which every tensor has the type that it is to be computed in.

    Attributes:
        beside_frames: frames may disturb its timing of kernels, so it adds nothing to the timing cache.
    """

    precision: str
    device: torch.device
    beside_frames: bool = False

    def __post_init__(self) -> None:
        if self.precision == "bf16":
            raise ConfigError("it runs fp32, fp16 and int8 only")

    @property
    def form(self) -> str:
        """From version 10 it reads opset 19, whose INT8 scales may be fp16."""
        return "tensorrt" if int(import_tensorrt().__version__.split(".")[0]) == 8 else "tensorrt_10"

    @property
    def cache_key(self) -> str:
        return repr((import_tensorrt().__version__, hardware_name(self.device), self.precision))

    def compile(self, onnx: bytes) -> bytes:
        trt = import_tensorrt()
        with torch.cuda.device(self.device):
            builder, flags = trt.Builder(_logger(trt)), trt.NetworkDefinitionCreationFlag
            strongly_typed = hasattr(flags, "STRONGLY_TYPED")  # from TensorRT 10
            network = builder.create_network(1 << int(flags.STRONGLY_TYPED if strongly_typed else flags.EXPLICIT_BATCH))
            parser, config = trt.OnnxParser(network, _logger(trt)), builder.create_builder_config()
            if not parser.parse(onnx):
                raise InferenceError(f"TensorRT {trt.__version__} cannot read the model: {parser.get_error(0)}")
            config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
            if not strongly_typed and self.precision != "fp32":
                self._allow_low_precision(trt, network, config, onnx)
            return self._build(trt, builder, network, config)

    def load(self, compiled: bytes) -> "Engine":
        return Engine(compiled, self.device)

    def _build(self, trt: ModuleType, builder: Any, network: Any, config: Any) -> bytes:
        """Layers that an earlier engine had too are not timed again, whatever its weights or precision."""
        key = repr((trt.__version__, hardware_name(self.device)))
        timings = config.create_timing_cache(read_cached(TIMINGS, key) or b"")
        config.set_timing_cache(timings, ignore_mismatch=False)
        if (engine := builder.build_serialized_network(network, config)) is None:
            raise InferenceError(f"TensorRT {trt.__version__} could not build the engine, and has printed why")
        if not self.beside_frames:
            write_cached(TIMINGS, key, bytes(timings.serialize()))
        return bytes(engine)

    def _allow_low_precision(self, trt: ModuleType, network: Any, config: Any, onnx: bytes) -> None:
        """TensorRT 8 would run every layer in fp16, where a box's edge moves in whole pixels above 1,024."""
        config.set_flag(trt.BuilderFlag.FP16)
        if self.precision == "int8":
            config.set_flag(trt.BuilderFlag.INT8)
        config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
        in_fp32 = fp32_tensors(onnx)
        for layer in map(network.get_layer, reversed(range(network.num_layers))):
            if (output := layer.get_output(0)).name not in in_fp32 or output.dtype != trt.float32:
                continue
            if layer.type.name not in UNCONSTRAINED:
                layer.precision = trt.float32
                layer.set_output_type(0, trt.float32)
            # An ONNX node may have become several layers, of which only the last has its output's name.
            inputs = (tensor.name for tensor in map(layer.get_input, range(layer.num_inputs)) if tensor is not None)
            in_fp32.update(name for name in inputs if name.startswith("(Unnamed"))


def fp32_tensors(model: bytes) -> set[str]:
    """The names of the tensors that an ONNX model computes in fp32, other than those that stand for INT8."""
    import onnx

    graph, fp32 = onnx.shape_inference.infer_shapes(model).graph, onnx.TensorProto.FLOAT
    typed = {x.name for x in (*graph.value_info, *graph.output) if x.type.tensor_type.elem_type == fp32}
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    return typed - dequantized - {node.output[0] for node in graph.node if dequantized.intersection(node.input)}


class Engine(FreedOnDeviceThread):
    """A loaded engine, called like the model itself. It serves one graph, which keeps its buffers' addresses."""

    def __init__(self, compiled: bytes, device: torch.device) -> None:
        trt = import_tensorrt()
        runtime = trt.Runtime(_logger(trt))
        engine = runtime.deserialize_cuda_engine(compiled)
        if engine is None or (context := engine.create_execution_context()) is None:
            raise InferenceError(f"TensorRT {trt.__version__} could not load the engine, and has printed why")
        self._owned = runtime, engine, context  # a tuple frees its items last first, which is the order they need
        self._outputs: list[Tensor] = []
        for name in sorted(map(engine.get_tensor_name, range(engine.num_io_tensors))):
            dtype = TENSOR_TYPES[engine.get_tensor_dtype(name).name]
            buffer = torch.empty(tuple(engine.get_tensor_shape(name)), dtype=dtype, device=device)
            context.set_tensor_address(name, buffer.data_ptr())
            if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
                self._input = buffer
            else:
                self._outputs.append(buffer)

    def __call__(self, x: Tensor) -> list[Tensor]:
        """Queues the work on torch's current stream. The outputs, ordered by name, last until the next call."""
        self._input.copy_(x)
        if not self._owned[-1].execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise InferenceError("TensorRT could not run the engine, and has printed why")
        return self._outputs
