"""What WebGPU lacks or gets wrong, written with other operators."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import onnx

UNDOING = ["Pad_Fusion"]
"""ONNX Runtime's optimisers that would undo this."""

_END = 2**31 - 1


class _Replacement:
    def __init__(self, node: onnx.NodeProto) -> None:
        from onnx.helper import get_attribute_value

        self.inputs, self.name = list(node.input), node.output[0]
        self.attributes = {each.name: get_attribute_value(each) for each in node.attribute}
        self.nodes: list[onnx.NodeProto] = []

    def __call__(self, kind: str, *inputs: str, **attributes: Any) -> str:
        from onnx.helper import make_node

        self.nodes.append(make_node(kind, inputs, [f"{self.name}.{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, *values: float, kind: type = np.int64) -> str:
        from onnx.numpy_helper import from_array

        return self("Constant", value=from_array(np.array(values, kind)))


def _sign(op: _Replacement) -> None:
    (x,) = op.inputs
    zero, one = (op("CastLike", op.constant(value, kind=np.float32), x) for value in (0, 1))
    negative = op("Where", op("Less", x, zero), op("Neg", one), zero)
    op("Where", op("Greater", x, zero), one, negative)


def _space_to_depth(op: _Replacement) -> None:
    (x,), side = op.inputs, op.attributes["blocksize"]
    for axis in (3, 2):  # one at a time, or ONNX Runtime would fuse them again
        rest = op.constant(_END), op.constant(axis), op.constant(side)
        x = op("Concat", *(op("Slice", x, op.constant(at), *rest) for at in range(side)), axis=1)


def _convolution(op: _Replacement) -> None:
    """The plugin's shortcuts overlook padding that comes only after the image."""
    pads = op.attributes.pop("pads", [])
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    if any(after) and not any(before):
        padded = op("Pad", op.inputs[0], op.constant(0, 0, *before, 0, 0, *after))
        op("Conv", padded, *op.inputs[1:], **op.attributes)


_RULES = {"Sign": _sign, "SpaceToDepth": _space_to_depth, "Conv": _convolution}


def lower(graph: onnx.GraphProto) -> None:
    nodes = []
    for node in graph.node:
        replacement = _Replacement(node)
        if node.op_type in _RULES:
            _RULES[node.op_type](replacement)
        if replacement.nodes:
            replacement.nodes[-1].output[0] = replacement.name
        nodes += replacement.nodes or [node]
    del graph.node[:]
    graph.node.extend(nodes)
