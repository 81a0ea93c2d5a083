"""Reading, extending and tidying ONNX graphs."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.providers import open_session
from proxedge.runtime.engine.tracing import IR_VERSION, OPSET

PULL_BACK = "PullBack"
"""A stand-in for a call of autograd. Its inputs are y, x and y's cotangent."""


def empty_model(inputs: Sequence[str]) -> onnx.ModelProto:
    ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in inputs]
    graph, opsets = helper.make_graph([], "model", ports, []), [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def evaluate(
    proto: onnx.ModelProto,
    inputs: Sequence[np.ndarray],
    names: Iterable[str],
    extra: Iterable[onnx.NodeProto] = (),
) -> dict[str, np.ndarray]:
    """Values inside the graph, or of `extra` nodes on top of it."""
    copy, names = onnx.ModelProto(), list(dict.fromkeys(names))
    copy.CopyFrom(proto)
    copy.graph.node.extend(extra)
    del copy.graph.output[:]
    copy.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    feeds = {port.name: x for port, x in zip(proto.graph.input, inputs, strict=True)}
    return dict(zip(names, open_session(copy, "cpu").run(None, feeds), strict=True))


def replace_nodes(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> None:
    copies = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copies.node)


def reached(graph: onnx.GraphProto, start: str) -> set[str]:
    """The values that depend on more of `start` than its shape."""
    names = {start}
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and names.intersection(node.input):
            names.update(node.output)
    return names


def where(node: onnx.NodeProto) -> str:
    return node.doc_string or node.name


def _take_branches(proto: onnx.ModelProto, inputs: Sequence[np.ndarray]) -> None:
    """Settle each `If`. Exporters write one where `squeeze` meets an axis of unknown length."""
    graph = proto.graph
    while branching := [node for node in graph.node if node.op_type == "If"]:
        varying = set().union(*(reached(graph, port.name) for port in graph.input))
        if node := next((each for each in branching if each.input[0] in varying), None):
            raise ProxedgeError(
                f"The network branches on the values of its input, at {where(node)}. Use tensor "
                "operations, such as torch.where."
            )
        holds, nodes = evaluate(proto, inputs, (node.input[0] for node in branching)), []
        for node in graph.node:
            if node.op_type != "If":
                nodes.append(node)
                continue
            side = "then_branch" if holds[node.input[0]].all() else "else_branch"
            branch = helper.get_node_attr_value(node, side)
            nodes += branch.node
            graph.initializer.extend(branch.initializer)
            for inner, outer in zip(branch.output, node.output, strict=True):
                nodes.append(helper.make_node("Identity", [inner.name], [outer]))
        replace_nodes(graph, nodes)


def flatten(proto: onnx.ModelProto, inputs: Sequence[np.ndarray]) -> None:
    """Leave a plain list of deterministic nodes, whose constants are initializers."""
    graph, proto.ir_version = proto.graph, IR_VERSION
    del graph.value_info[:]
    _take_branches(proto, inputs)
    nodes = []
    for node in graph.node:
        if node.op_type in ("Loop", "Scan") or node.op_type.startswith(("Random", "Bernoulli")):
            raise ProxedgeError(
                f"The network has a {node.op_type} node, at {where(node)}. Make its forward pass "
                "deterministic, with no scripted loop."
            )
        if node.op_type == "Constant":
            value = helper.get_attribute_value(node.attribute[0])
            is_tensor = isinstance(value, onnx.TensorProto)
            kind = np.float32 if "float" in node.attribute[0].name else np.int64
            array = numpy_helper.to_array(value) if is_tensor else np.array(value, kind)
            graph.initializer.append(numpy_helper.from_array(array, node.output[0]))
        else:
            nodes.append(node)
    replace_nodes(graph, nodes)


def anonymise(graph: onnx.GraphProto) -> None:
    """Drop the places in the author's code, so that a model's bytes do not depend on its folder."""
    for index, node in enumerate(graph.node):
        node.name = node.name and f"n{index}"
    for part in (*graph.node, *graph.initializer):
        part.ClearField("doc_string")
        part.ClearField("metadata_props")


def cheapen_softplus(graph: onnx.GraphProto) -> None:
    """Write softplus(z) as relu(z) − log(sigmoid(|z|)), which the CPU provider runs much faster.

    Neither term can overflow, in float16 either.
    """
    nodes = []
    for node in graph.node:
        if node.op_type != "Softplus":
            nodes.append(node)
            continue
        z, y = node.input[0], node.output[0]
        nodes += [
            helper.make_node("Abs", [z], [f"{y}.size"]),
            helper.make_node("Sigmoid", [f"{y}.size"], [f"{y}.sigmoid"]),
            helper.make_node("Log", [f"{y}.sigmoid"], [f"{y}.log"]),
            helper.make_node("Relu", [z], [f"{y}.ramp"]),
            helper.make_node("Sub", [f"{y}.ramp", f"{y}.log"], [y]),
        ]
    replace_nodes(graph, nodes)
