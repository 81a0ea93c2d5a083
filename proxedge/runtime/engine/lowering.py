"""What WebGPU lacks or gets wrong, written with other operators."""

import onnx
from onnx.helper import get_attribute_value, get_node_attr_value

from proxedge.runtime.engine.rewriting import Writer, take_nodes

_END = 2**31 - 1


def _sign(t: Writer, node: onnx.NodeProto) -> str:
    (x,) = node.input
    zero, one = t("CastLike", [0.0], x), t("CastLike", [1.0], x)
    negative = t("Where", t("Less", x, zero), t("Neg", one), zero)
    return t("Where", t("Greater", x, zero), one, negative)


def _space_to_depth(t: Writer, node: onnx.NodeProto) -> str:
    (x,), side = node.input, get_node_attr_value(node, "blocksize")
    for axis in (3, 2):  # one at a time, or ONNX Runtime would fuse them again
        parts = [t("Slice", x, [at], [_END], [axis], [side]) for at in range(side)]
        x = t("Concat", *parts, axis=1)
    return x


def _convolution(t: Writer, node: onnx.NodeProto) -> str | None:
    """The plugin's shortcuts overlook padding that comes only after the image."""
    attributes = {each.name: get_attribute_value(each) for each in node.attribute}
    pads = attributes.pop("pads", [])
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    if any(before) or not any(after):
        return None
    padded = t("Pad", node.input[0], [0, 0, *before, 0, 0, *after])
    return t("Conv", padded, *node.input[1:], **attributes)


_RULES = {"Sign": _sign, "SpaceToDepth": _space_to_depth, "Conv": _convolution}


def lower(graph: onnx.GraphProto) -> None:
    t = Writer(graph, "lowered")
    for node in take_nodes(graph):
        if node.op_type in _RULES and (value := _RULES[node.op_type](t, node)):
            t.call(node.output[0], value)
        else:
            graph.node.append(node)
