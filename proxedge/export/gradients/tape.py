"""What a rule of differentiation sees: one forward node, and a place to write backward ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper

from proxedge.errors import ProxedgeError
from proxedge.export.graphs import where
from proxedge.runtime.engine.rewriting import Writer

END = 2**62
"""As the end of a slice, past any axis."""


class Tape(Writer):
    """`shapes` are the forward values' on an example, and `values` its small operands, such as axes
    and steps. Only a length of 1 is the same for all inputs, unless the graph is `tiled`: then
    images keep the example's rows and columns."""

    def __init__(
        self,
        graph: onnx.GraphProto,
        shapes: dict[str, tuple[int, ...]],
        values: dict[str, np.ndarray],
        tiled: bool,
    ) -> None:
        super().__init__(graph, "back")
        self.shapes, self.values, self.tiled = shapes, values, tiled

    def length(self, x: str, axis: int) -> str:
        """The length of an axis, as a vector of one."""
        return self("Gather", self("Shape", x), [axis])

    def positions(self, x: str, axis: int) -> str:
        """0, 1, ... along an axis."""
        return self("Range", 0, self("Gather", self("Shape", x), axis), 1)

    def one_hot(self, chosen: str, x: str, axis: int) -> str:
        """The matrix that takes the positions `chosen` along an axis of x."""
        matches = self("Equal", self("Unsqueeze", chosen, [1]), self.positions(x, axis))
        return self("Cast", matches, to=onnx.TensorProto.FLOAT)

    def along(self, g: str, matrix: str, axis: int, rank: int) -> str:
        """The transpose of `matrix`, applied along an axis."""
        order = list(range(rank))
        order[axis], order[-1] = order[-1], order[axis]
        if axis % rank == rank - 1:
            return self("MatMul", g, matrix)
        if axis % rank == rank - 2:
            return self("MatMul", self("Transpose", matrix), g)
        product = self("MatMul", self("Transpose", g, perm=order), matrix)
        return self("Transpose", product, perm=order)

    def unbroadcast(self, g: str, full: Sequence[int], shape: Sequence[int]) -> str:
        """Sum g, of shape `full`, over the axes along which a value of `shape` was repeated."""
        lead = len(full) - len(shape)
        if axes := [lead + i for i, n in enumerate(shape) if n != full[lead + i]]:
            g = self("ReduceSum", g, axes)
        return self("ReduceSum", g, list(range(lead)), keepdims=0) if lead else g


@dataclass(frozen=True)
class Step:
    """A forward node y = op(..., x, ...), with x its input `index`, and g the cotangent of y."""

    node: onnx.NodeProto
    index: int
    g: str

    @property
    def x(self) -> str:
        return self.node.input[self.index]

    @property
    def y(self) -> str:
        return self.node.output[0]

    @property
    def attributes(self) -> dict[str, Any]:
        return {each.name: helper.get_attribute_value(each) for each in self.node.attribute}

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def input(self, index: int) -> str:
        """An input's name, or "" if it is left out."""
        return self.node.input[index] if index < len(self.node.input) else ""


Rule: TypeAlias = Callable[[Tape, Step], str]
"""Writes the nodes of the cotangent that one step passes back to its x, and returns its name."""


def unsupported(node: onnx.NodeProto, case: str = "") -> ProxedgeError:
    return ProxedgeError(
        f"The gradient of {node.op_type}{case} is not supported, and the network has one at "
        f"{where(node)}. Write that part with other operations: docs/reference/models.md lists "
        "them."
    )
