"""Turns an ONNX graph whose TopK picks its k from a few values into one with a branch of fixed shapes for each.

OpenVINO would otherwise fuse fewer operators after the TopK, and compile them in the first frame that needs each k.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper


def with_a_branch_for_each_k(model: bytes) -> bytes:
    """The model as it is, unless a TopK looks its k up in a constant table. Every output must depend on that TopK."""
    parsed = onnx.load_from_string(model)
    graph = parsed.graph
    top_k = next((node for node in graph.node if node.op_type == "TopK"), None)
    if top_k is None or len(choices := _table_behind(top_k.input[1], graph)) < 2:
        return model

    body, tail, after_top_k = [], [], set(top_k.output)
    for node in graph.node:
        if after_top_k.intersection((*node.input, *node.output)):
            after_top_k.update(node.output)
            tail.append(node)
        else:
            body.append(node)
    whole = _branch(tail, [output.name for output in graph.output], top_k.input[1], choices)
    graph.CopyFrom(helper.make_graph([*body, *whole.node], graph.name, graph.input, whole.output, graph.initializer))
    return parsed.SerializeToString()


def _table_behind(name: str, graph: onnx.GraphProto) -> list[int]:
    """The values of the constant that is reached by following each operator's first input."""
    producers = {output: node for node in graph.node for output in node.output}
    while (node := producers.get(name)) and node.input:
        name = node.input[0]
    return numpy_helper.to_array(node.attribute[0].t).ravel().tolist() if node else []


def _branch(tail: Sequence[NodeProto], outputs: Sequence[str], k: str, choices: Sequence[int]) -> onnx.GraphProto:
    """The tail for a k that is among `choices`: a copy for one value, and otherwise an If on the first value."""
    own = {name: f"{name} for {choices}" for name in (k, "is_first", *(x for node in tail for x in node.output))}
    results = [own[name] for name in outputs]
    nodes = [helper.make_node("Constant", [], [own[k]], value=numpy_helper.from_array(np.array(choices[:1])))]
    if len(choices) == 1:
        nodes += [_renamed(node, own) for node in tail]
    else:
        first, others = (_branch(tail, outputs, k, part) for part in (choices[:1], choices[1:]))
        nodes.append(helper.make_node("Equal", [k, own[k]], [own["is_first"]]))
        nodes.append(helper.make_node("If", [own["is_first"]], results, then_branch=first, else_branch=others))
    types = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in results]
    return helper.make_graph(nodes, f"k in {choices}", [], types)


def _renamed(node: NodeProto, names: Mapping[str, str]) -> NodeProto:
    inputs, outputs = ([names.get(name, name) for name in side] for side in (node.input, node.output))
    copy = helper.make_node(node.op_type, inputs, outputs)
    copy.attribute.extend(node.attribute)
    return copy
