"""Rewrites an ONNX graph for INT8, as QuantizeLinear and DequantizeLinear (Q/DQ) pairs in one runtime's form.

Each calibrated layer gets INT8 weights with a scale for each output channel, and a pair on its input. In the graph it
is then fp32 up to the end of its activation, which the runtime turns into one integer kernel. With fp16 scales it
stays in fp16.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.version_converter
import torch
from onnx import NodeProto, TensorProto

from vrf_perception.networks.checkpoint import Int8Range, Int8Ranges

TO_TORCH = {TensorProto.FLOAT: torch.float32, TensorProto.FLOAT16: torch.float16, TensorProto.BFLOAT16: torch.bfloat16}
SMALLEST_SCALE = 1e-9  # for a tensor or channel that is all zeros
SILU_LOW = -0.2785  # the least value of x * sigmoid(x)
MOVES = ("Concat", "Split", "Slice", "Resize")  # of feature maps
LOOKUPS = ("Gather", "Reshape", "Concat", "Transpose")  # from feature maps to rows of a table
Span = tuple[float, float]  # the lowest and the highest value that a pair keeps


class Form(NamedTuple):
    """What a runtime needs in order to be fast in INT8.

    Attributes:
        symmetric: activations are int8 with zero point 0. Otherwise they are uint8 with a zero point of their own,
            which doubles the resolution after a SiLU.
        least_inputs: a layer with fewer input channels stays in floating point.
        widest_input: so does a layer whose input's range reaches further from zero.
        linear: linear layers are quantized as well as convolutions.
        pair_on_output: each convolution also gets a pair before its activation, and an int32 bias.
        keeps_bytes: pairs go after every convolution's activation, so that it writes bytes, and before the operators
            that only move values, so that they move bytes.
        scale_type: with fp16, which needs opset 19, an fp16 graph gets no fp32 tensor and no Cast from its pairs.
    """

    symmetric: bool = False
    least_inputs: int = 8
    widest_input: float = math.inf
    linear: bool = True
    pair_on_output: bool = False
    keeps_bytes: bool = False
    scale_type: type[np.floating[Any]] = np.float32


FORMS = {
    # TensorRT refuses any other zero point. Beyond 20, symmetric steps would erase a SiLU's negative values.
    "tensorrt": Form(symmetric=True, widest_input=20, linear=False),
    "tensorrt_10": Form(symmetric=True, widest_input=20, linear=False, scale_type=np.float16),
    "onnxruntime": Form(pair_on_output=True),
    "openvino": Form(least_inputs=3, keeps_bytes=True),
    # The Arm plugin has integer kernels only for symmetric pairs on both sides of a convolution, and fails to compile
    # a quantized linear layer.
    "openvino_arm": Form(symmetric=True, widest_input=20, linear=False, pair_on_output=True),
}


def quantize(model: bytes, ranges: Int8Ranges, runtime: str) -> bytes:
    """`model` must name its parameters `network.LAYER.weight` and `.bias`. A layer without a range stays as it is."""
    parsed = onnx.load_from_string(model)
    form = FORMS[runtime]
    if form.scale_type is np.float16:
        parsed = onnx.version_converter.convert_version(parsed, 19)
    _Quantizer(parsed.graph, ranges, form).rewrite()
    return parsed.SerializeToString()


def _data_inputs(node: NodeProto) -> Sequence[str]:
    """Of one of `MOVES` or `LOOKUPS`; its other inputs are shapes and indices."""
    return list(node.input) if node.op_type == "Concat" else node.input[:1]


class _Layer(NamedTuple):
    node: NodeProto  # a Conv, or a linear layer's MatMul
    with_bias: NodeProto  # the Conv itself, or the Add that follows the MatMul
    end: str  # the output of its activation
    channels: int  # of its output
    calibrated: Int8Range

    @property
    def is_conv(self) -> bool:
        return self.node.op_type == "Conv"

    @property
    def writes_features(self) -> bool:
        """Whether its output may be rounded. Narrow ones without an activation are scores, offsets and box edges."""
        return self.is_conv and (self.end != self.node.output[0] or self.channels >= 128)


class _Quantizer:
    def __init__(self, graph: onnx.GraphProto, ranges: Int8Ranges, form: Form) -> None:
        self.graph, self.form = graph, form
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        self.producers = {name: node for node in graph.node for name in node.output}
        self.consumers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self.consumers[name].append(node)
        self.layers = {layer.node.output[0]: layer for layer in self._calibrated_layers(ranges)}
        self.moved: set[str] = set()  # outputs of operators that move bytes
        self.spans = self._spans()  # of each tensor that gets a pair
        self.nodes: list[NodeProto] = []
        self.names = (f"int8_{number}" for number in itertools.count())
        self.float_type = self.constants[next(n for n in graph.node if n.op_type == "Conv").input[1]].data_type
        self.in_fp32: dict[str, str] = {}  # a quantized layer's result, before its cast back to `float_type`
        self.dequantized: dict[str, str] = {}
        self.only_int8: set[str] = set()  # tensors that float operators read through their pair too

    def _calibrated_layers(self, ranges: Int8Ranges) -> Iterator[_Layer]:
        uses = Counter[str]()
        for node in self.graph.node:
            if (
                node.op_type == "MatMul"
                and (source := self.producers.get(node.input[1]))
                and source.op_type == "Identity"
            ):
                node.input[1] = source.input[0]  # a layer's second use
            if node.op_type == "Conv" and all(name in self.constants for name in node.input[1:]):
                with_bias, parameter, (outputs, inputs, *_) = node, node.input[1], self.constants[node.input[1]].dims
            elif node.op_type == "MatMul" and node.input[1] in self.constants and self.form.linear:
                with_bias = self.consumers[node.output[0]][0]  # the exporter keeps the name of the bias alone
                parameter, (inputs, outputs, *_) = with_bias.input[0], self.constants[node.input[1]].dims
            else:
                continue
            name = parameter.removeprefix("network.").rpartition(".")[0]
            uses[name] += 1
            if parameter in self.constants and uses[name] <= len(ranges.get(name, ())):
                end = self._end_of_activation(with_bias.output[0])
                layer = _Layer(node, with_bias, end, outputs, ranges[name][uses[name] - 1])
                rounds_results = self.form.pair_on_output and layer.is_conv and not layer.writes_features
                reach = max(-layer.calibrated.input_low, layer.calibrated.input_high)
                if inputs >= self.form.least_inputs and reach <= self.form.widest_input and not rounds_results:
                    yield layer

    def _end_of_activation(self, output: str) -> str:
        match self.consumers[output]:
            case [relu] if relu.op_type == "Relu":
                return relu.output[0]
            case [gate, product] if (gate.op_type, product.op_type) == ("Sigmoid", "Mul"):  # SiLU
                return product.output[0] if self.consumers[gate.output[0]] == [product] else output
        return output

    def _sources(self, name: str, through: Collection[str]) -> set[str]:
        """The tensor, and all that are moved into it by these operators."""
        if (node := self.producers.get(name)) is None or node.op_type not in through:
            return {name}
        return {name}.union(*(self._sources(source, through) for source in _data_inputs(node)))

    def _spans(self) -> dict[str, Span]:
        """Tensors that are moved into one another share one span, which covers all their ranges."""
        spans: dict[str, Span] = {}
        groups: list[tuple[set[str], float, float]] = []

        def join(names: set[str], low: float, high: float) -> None:
            for group in [group for group in groups if group[0] & names]:
                groups.remove(group)
                names, low, high = names | group[0], min(low, group[1]), max(high, group[2])
            groups.append((names, low, high))

        for output, layer in self.layers.items():
            names = self._sources(layer.node.input[0], MOVES if self.form.keeps_bytes else ())
            self.moved |= {name for name in names if self.form.keeps_bytes and self.producers[name].op_type in MOVES}
            join(names, layer.calibrated.input_low, layer.calibrated.input_high)
            if self.form.keeps_bytes and layer.writes_features:
                low = layer.calibrated.output_low if layer.end == output else SILU_LOW
                spans[layer.end] = low, layer.calibrated.output_high
        for node in self.graph.node:  # VRF-DETR's decoder samples a table that convolutions have written as bytes
            names = self._sources(node.output[0], LOOKUPS) if node.op_type == "Gather" else set()
            lookups = {name for name in names if name in self.producers and self.producers[name].op_type in LOOKUPS}
            if names and (tables := names - lookups) <= spans.keys():
                self.moved |= lookups
                join(names, min(spans[name][0] for name in tables), max(spans[name][1] for name in tables))
        return spans | {name: (low, high) for names, low, high in groups for name in names}

    def rewrite(self) -> None:
        in_fp32 = self.form.scale_type is np.float32
        layer_ends = {layer.end for layer in self.layers.values() if in_fp32}  # each is cast back
        for node in self.graph.node:
            if self.moved.intersection(node.output):
                self._move(node)
                continue
            if node.op_type == "Cast" and node.attribute[0].i == TensorProto.FLOAT:
                node.input[0] = self.in_fp32.get(node.input[0], node.input[0])
            outputs = list(node.output)
            if outputs[0] in self.layers:
                self._quantize(self.layers[outputs[0]])
            else:
                self.nodes.append(node)
            for name in outputs:
                if name in layer_ends:
                    self.in_fp32[name] = self.nodes[-1].output[0] = next(self.names)
                if name in self.spans:
                    self.dequantized[name] = self._pair(self._widened(name) if in_fp32 else name, self.spans[name])
                if name in layer_ends:
                    self._restore(name, through_pair=self.form.keeps_bytes and name in self.spans)
        self._keep_only_what_is_used()

    def _widened(self, name: str) -> str:
        return self.in_fp32.get(name) or self._add("Cast", name, to=TensorProto.FLOAT)

    def _move(self, node: NodeProto) -> None:
        """Repeats the node on its dequantized inputs."""
        twin, moved = NodeProto(), _data_inputs(node)
        twin.CopyFrom(node)
        twin.name = next(self.names)
        for index, name in enumerate(moved):
            twin.input[index] = self.dequantized[name]
        for index, name in enumerate(node.output):
            twin.output[index] = self.dequantized[name] = next(self.names)
        self.nodes.append(twin)
        if self.only_int8.issuperset(moved):
            for name in node.output:
                self._restore(name, through_pair=True)
        else:
            self.nodes.append(node)

    def _restore(self, name: str, through_pair: bool) -> None:
        """Defines a tensor for the float operators. Through its pair, its layer need only write bytes."""
        if through_pair:
            self.only_int8.add(name)
        self._add("Cast", (self.dequantized if through_pair else self.in_fp32)[name], output=name, to=self.float_type)

    def _quantize(self, layer: _Layer) -> None:
        node, axis, pair_on_output = layer.node, 0 if layer.is_conv else 1, self.form.pair_on_output and layer.is_conv
        input_scale = self._scale_and_zero_point(self.spans[node.input[0]])[0]
        weight, bias_slot = self._values(node.input[1]), 2 if layer.is_conv else 0
        largest = np.abs(weight).swapaxes(0, axis).reshape(layer.channels, -1).max(1)
        # An x86 CPU without VNNI sums pairs of products in 16 bits, which bright pixels times 8-bit weights overflow.
        reads_pixels = layer.is_conv and weight.shape[1] == 3
        scale = self._as_scale(largest / (64 if reads_pixels else 127))
        if bias_slot < len(layer.with_bias.input):
            bias = self._values(layer.with_bias.input[bias_slot]).astype(self.form.scale_type)
            if pair_on_output:
                scale = np.maximum(scale, np.abs(bias) / input_scale / 2**30)  # so that the bias fits in int32
            layer.with_bias.input[bias_slot] = (
                self._per_channel(bias, 0, scale * input_scale, np.int32) if pair_on_output else self._constant(bias)
            )
        node.input[0], node.input[1] = self.dequantized[node.input[0]], self._per_channel(weight, axis, scale, np.int8)
        self.nodes.append(node)
        if pair_on_output:
            name, node.output[0] = node.output[0], next(self.names)
            self._pair(node.output[0], layer.calibrated[2:], output=name)

    def _as_scale(self, step: Any) -> Any:
        """Rounded to the scales' type. It is never subnormal, where fp16 would round it far or a GPU flush it to 0."""
        least = max(SMALLEST_SCALE, float(np.finfo(self.form.scale_type).tiny))
        return np.maximum(step, least).astype(self.form.scale_type)

    def _scale_and_zero_point(self, span: Span) -> tuple[np.floating[Any], np.integer[Any]]:
        low, high = span
        if self.form.symmetric:
            return self._as_scale(max(-low, high) / 127), np.int8(0)
        scale = max((high - low) / 255, SMALLEST_SCALE)
        return np.float32(scale), np.uint8(round(-low / scale))

    def _pair(self, name: str, span: Span, output: str = "") -> str:
        parameters = [self._constant(value) for value in self._scale_and_zero_point(span)]
        return self._add("DequantizeLinear", self._add("QuantizeLinear", name, *parameters), *parameters, output=output)

    def _per_channel(self, values: np.ndarray, axis: int, scale: np.ndarray, dtype: type[np.integer[Any]]) -> str:
        steps = np.rint(values.swapaxes(axis, -1) / scale).swapaxes(axis, -1).astype(dtype)
        parts = steps, scale.astype(self.form.scale_type), np.zeros(len(scale), dtype)
        return self._add("DequantizeLinear", *map(self._constant, parts), axis=axis)

    def _values(self, name: str) -> np.ndarray:
        tensor = self.constants[name]  # read through torch, since NumPy has no bf16
        values = torch.frombuffer(bytearray(tensor.raw_data), dtype=TO_TORCH[tensor.data_type])
        return values.float().numpy().reshape(tensor.dims)

    def _constant(self, value: Any) -> str:
        self.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name := next(self.names)))
        return name

    def _add(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name = next(self.names)
        self.nodes.append(onnx.helper.make_node(operator, inputs, [output or name], name, **attributes))
        return output or name

    def _keep_only_what_is_used(self) -> None:
        graph = self.graph
        used, nodes = {output.name for output in graph.output}, []
        for node in reversed(self.nodes):
            if used.intersection(node.output):
                nodes.append(node)
                used.update(node.input)
        constants = [tensor for tensor in graph.initializer if tensor.name in used]
        graph.CopyFrom(onnx.helper.make_graph(nodes[::-1], graph.name, graph.input, graph.output, constants))
