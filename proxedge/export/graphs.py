"""From a PyTorch module to a flat ONNX graph whose batch and image size are free."""

import io
import warnings
from collections.abc import Iterable, Sequence
from typing import Any
from unittest import mock

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from proxedge.errors import ProxedgeError
from proxedge.export.factories import explained
from proxedge.runtime.engine.providers import open_session
from proxedge.runtime.engine.tracing import IR_VERSION, OPSET

_READS = {"__bool__", "__float__", "__int__", "__index__", "__array__", "item", "tolist", "numpy"}


class _Watched(Tensor):
    """A tensor, and all that is computed from it, whose values Python may not look at.

    A trace would keep what Python saw, and the branch that it took, for every later image.
    """

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _READS:
            raise ProxedgeError(
                f"The network turns a tensor into a Python value ({name.strip('_')}), which a "
                "graph would freeze. Use tensor operations, such as torch.where in place of `if`."
            )
        return super().__torch_function__(func, types, args, kwargs)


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


def _take_branches(proto: onnx.ModelProto, inputs: Sequence[np.ndarray]) -> None:
    """Settle each `If`. The exporter writes one where `squeeze` meets an axis of unknown length."""
    while conditions := [node.input[0] for node in proto.graph.node if node.op_type == "If"]:
        holds, nodes = evaluate(proto, inputs, conditions), []
        for node in proto.graph.node:
            if node.op_type != "If":
                nodes.append(node)
                continue
            side = "then_branch" if holds[node.input[0]].all() else "else_branch"
            branch = helper.get_node_attr_value(node, side)
            nodes += branch.node
            for inner, outer in zip(branch.output, node.output, strict=True):
                nodes.append(helper.make_node("Identity", [inner.name], [outer]))
        replace_nodes(proto.graph, nodes)


def traced(
    module: nn.Module, inputs: Sequence[np.ndarray], ports: tuple[list[str], list[str]], tiled: bool
) -> onnx.ModelProto:
    """The graph of `module`, with the names `ports` for its inputs and outputs."""
    tensors = tuple(map(torch.tensor, inputs))
    image_axes = {0: "batch"} if tiled else {0: "batch", 2: "rows", 3: "columns"}
    axes = dict.fromkeys((*ports[0], *ports[1]), image_axes)
    axes |= {name: {0: "batch"} for name in ("sigma", "potential") if name in axes}
    content: Any = io.BytesIO()
    with (
        explained("The network cannot be written as ONNX", "Rewrite that part of it."),
        warnings.catch_warnings(action="ignore"),
        # On failure the exporter prints its whole graph to standard output, from C++.
        mock.patch.object(torch._C, "_jit_onnx_log", create=True),
        torch.no_grad(),
    ):
        module(*(x.clone().as_subclass(_Watched) for x in tensors))
        # The TorchScript exporter is many times faster than the one built on torch.export.
        torch.onnx.export(
            module,
            tensors,
            content,
            input_names=ports[0],
            output_names=ports[1],
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )
    proto = onnx.load_model_from_string(content.getvalue())
    proto.ir_version = IR_VERSION
    graph = proto.graph
    if unused := [name for name in ports[0] if name not in {port.name for port in graph.input}]:
        raise ProxedgeError(
            f"The network's answer does not depend on its {unused[0]}. Use it in the forward "
            "pass, or export the network as another --kind."
        )
    _take_branches(proto, inputs)
    nodes = []
    for node in graph.node:
        if node.op_type in ("Loop", "Scan") or node.op_type.startswith(("Random", "Bernoulli")):
            raise ProxedgeError(
                f"The network has a {node.op_type} node, at {node.name}. Make its forward pass "
                "deterministic, with no scripted loop."
            )
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            value = numpy_helper.to_array(node.attribute[0].t)
            graph.initializer.append(numpy_helper.from_array(value, node.output[0]))
        else:
            nodes.append(node)
    replace_nodes(graph, nodes)
    del graph.value_info[:]
    return proto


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
