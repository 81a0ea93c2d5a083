"""Writing nodes into an ONNX graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Writer:
    """Appends nodes to a graph. Values are named by strings."""

    def __init__(self, graph: onnx.GraphProto, prefix: str) -> None:
        self.graph, self.prefix = graph, prefix
        self._constants: dict[str, str] = {}

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        if (key := repr(array.tolist())) not in self._constants:
            name = self._constants[key] = f"{self.prefix}.constant{len(self.graph.initializer)}"
            self.graph.initializer.append(numpy_helper.from_array(array, name))
        return self._constants[key]

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node. Inputs that are not names become float32 or int64 constants."""
        name = f"{self.prefix}.{len(self.graph.node)}"
        names = [self._name(value) for value in inputs]
        self.graph.node.append(helper.make_node(op, names, [name], **attributes))
        return name

    def call(self, name: str, value: str) -> None:
        """Give a value another name."""
        self.graph.node.append(helper.make_node("Identity", [value], [name]))


def take_nodes(graph: onnx.GraphProto) -> Sequence[onnx.NodeProto]:
    """Its nodes, which it no longer has, so that each can be put back or written anew."""
    nodes = onnx.GraphProto(node=graph.node).node
    del graph.node[:]
    return nodes
