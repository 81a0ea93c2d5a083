"""Reverse-mode differentiation of an ONNX graph, written into that graph as ordinary nodes.

An exporter cannot follow autograd: it fails, or freezes the gradient into a constant. Working on
the graph also lets the two passes share their weights, and keeps the image's size free.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper

from proxedge.errors import ProxedgeError
from proxedge.export.gradients import layout, pointwise, products, reductions
from proxedge.export.gradients.tape import Step, Tape, unsupported
from proxedge.export.graphs import PULL_BACK, evaluate
from proxedge.runtime.engine.rewriting import take_nodes

RULES = pointwise.RULES | reductions.RULES | layout.RULES | products.RULES

_FLAT = {"Shape", "Size", "Sign", "Floor", "Ceil", "Round", "IsNaN", "IsInf", "ArgMax", "ArgMin"}
_FLAT |= {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_ANY_INPUT = {"Add", "Sub", "Mul", "Div", "Pow", "Sum", "Max", "Min", "Where", "Concat"}
_ANY_INPUT |= {"Einsum", "Gemm", "MatMul"}
"""The other rules are for the first input alone."""
_WITH_SETTINGS = ("Gather", "Pad", "Reduce", "Resize", "Slice")


def _varying(graph: onnx.GraphProto, x: str) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes through which `x` has a slope, and all values that have one."""
    nodes, names = [], {x}
    for node in graph.node:
        rounds = node.op_type == "Cast" and helper.get_node_attr_value(node, "to") not in (
            TensorProto.FLOAT,
            TensorProto.DOUBLE,
        )
        if names.intersection(node.input) and node.op_type not in _FLAT and not rounds:
            nodes.append(node)
            names.update(node.output)
    return nodes, names


def _tape(
    proto: onnx.ModelProto, nodes: list[onnx.NodeProto], example: Sequence[np.ndarray], tiled: bool
) -> Tape:
    measured = {name: None for node in nodes for name in (*node.input, *node.output) if name}
    settings = [
        name
        for node in nodes
        if node.op_type.startswith(_WITH_SETTINGS)
        for name in node.input[1:]
        if name
    ]
    rulers = [helper.make_node("Shape", [name], [f"{name}.shape"]) for name in measured]
    values = evaluate(proto, example, [*settings, *(node.output[0] for node in rulers)], rulers)
    shapes = {name: tuple(values[f"{name}.shape"].tolist()) for name in measured}
    return Tape(proto.graph, shapes, values, tiled)


def add_pull_back(
    proto: onnx.ModelProto,
    example: Sequence[np.ndarray],
    name: str,
    output: str,
    image: str,
    cotangent: str | None = None,
    *,
    tiled: bool,
) -> None:
    """Add the value `name` = Jᵀ·cotangent, for the Jacobian J of `output` by `image`.

    With no `cotangent`, this is the gradient of the output's sum. No axis of free length may have
    length 1 on the `example` inputs.
    """
    nodes, varying = _varying(proto.graph, image)
    if output not in varying:
        raise ProxedgeError(
            "The network's output has no gradient with respect to its input image. Check that "
            "`forward` uses the image, and does not detach it."
        )
    t = _tape(proto, nodes, example, tiled)
    parts: dict[str, list[str]] = defaultdict(list)
    parts[output].append(cotangent or t("Expand", 1.0, t("Shape", output)))

    def total(value: str) -> str:
        if value not in parts:
            return t("Expand", 0.0, t("Shape", value))
        return functools.reduce(functools.partial(t, "Add"), parts[value])

    for node in reversed(nodes):
        if not parts.keys() & set(node.output):
            continue
        if node.op_type not in RULES:
            raise unsupported(node)
        if node.op_type == "Split":
            g = t("Concat", *map(total, node.output), axis=Step(node, 0, "").get("axis", 0))
        else:
            g = total(node.output[0])
        for index, x in enumerate(node.input):
            if x in varying:
                if index and node.op_type not in _ANY_INPUT:
                    raise unsupported(node, " with weights that depend on the image")
                parts[x].append(RULES[node.op_type](t, Step(node, index, g)))
    t.call(name, total(image))


def expand_pull_backs(proto: onnx.ModelProto, example: Sequence[np.ndarray], tiled: bool) -> None:
    """Write out each gradient that the network itself asks autograd for."""
    for node in take_nodes(proto.graph):
        if node.op_type == PULL_BACK:
            output, image, cotangent = node.input
            add_pull_back(proto, example, node.output[0], output, image, cotangent, tiled=tiled)
        else:
            proto.graph.node.append(node)
