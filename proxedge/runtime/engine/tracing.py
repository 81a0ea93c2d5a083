"""Symbolic arrays that record what is done to them as ONNX nodes.

This is no compiler: shapes are static, values are float32, and there is no control flow.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from proxedge.errors import DeviceError

if TYPE_CHECKING:
    import onnx

OPSET = 18
IR_VERSION = 10  # ONNX Runtime refuses versions newer than itself, so never take onnx's default.

MAX_CONSTANT_BYTES = 2**31 - 2**24  # a serialised graph ends at 2 GiB

Shape: TypeAlias = tuple[int, ...]


def nested(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.GraphProto]:
    """The bodies of these nodes' branches and loops, at any depth."""
    for node in nodes:
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                yield attribute.g
                yield from nested(attribute.g.node)


class Graph:
    """The nodes and constants recorded so far."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self.shapes: dict[str, Shape] = {}
        """Of the nodes' results, but for those within a model."""

    def constant(self, value: Any, dtype: type = np.float32) -> Tensor:
        """Equal constants are stored once, however often a step uses them."""
        array: np.ndarray = np.asarray(value, dtype, order="C")
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
        digest.update(array.data)
        name = f"constant_{digest.hexdigest()[:16]}"
        self.constants.setdefault(name, array)
        return Tensor(self, name, array.shape)

    def node(self, op: str, inputs: Sequence[Tensor], shape: Shape, **attributes: Any) -> Tensor:
        from onnx.helper import make_node

        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(make_node(op, [x.name for x in inputs], [name], name, **attributes))
        self.shapes[name] = tuple(shape)
        return Tensor(self, name, tuple(shape))

    def inline(self, graph: onnx.GraphProto, inputs: Sequence[Tensor]) -> list[str]:
        """Copy in a model's nodes, fed `inputs` in order. Returns its outputs' names."""
        from onnx.numpy_helper import to_array

        prefix = f"model_{len(self.nodes)}_"
        names = {"": ""} | {old.name: x.name for old, x in zip(graph.input, inputs, strict=False)}
        for weight in graph.initializer:
            array = to_array(weight)
            names[weight.name] = self.constant(array, array.dtype.type).name

        def rename(old: Sequence[str]) -> list[str]:
            return [names.get(name, prefix + name) for name in old]

        for original in graph.node:
            node = type(original)()
            node.CopyFrom(original)
            node.name = f"{prefix}{node.op_type}_{len(self.nodes)}"
            inner = [node]
            for body in nested([node]):  # a body may use any name of the graph round it
                inner += body.node
                values: list[Any] = [*body.input, *body.output, *body.initializer, *body.value_info]
                for value in values:
                    (value.name,) = rename([value.name])
            for each in inner:
                each.input[:], each.output[:] = rename(each.input), rename(each.output)
            self.nodes.append(node)
        return rename([output.name for output in graph.output])


def _binary(op: str, swapped: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        if not isinstance(other, Tensor):
            other = self.graph.constant(other)
        inputs = [other, self] if swapped else [self, other]
        return self.graph.node(op, inputs, np.broadcast_shapes(self.shape, other.shape))

    return method


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a `Graph`, with the part of NumPy's interface that the solver steps use."""

    graph: Graph
    name: str
    shape: Shape

    __array_ufunc__ = None  # so that `array * tensor` reaches __rmul__
    __add__, __radd__ = _binary("Add"), _binary("Add", swapped=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swapped=True)
    maximum = _binary("Max")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def apply(self, op: str, shape: Shape, *integers: Any, **attributes: Any) -> Tensor:
        """A node on this tensor whose other inputs are constant integers."""
        constants = [self.graph.constant(values, np.int64) for values in integers]
        return self.graph.node(op, [self, *constants], shape, **attributes)

    def _like(self) -> np.ndarray:
        """An array of this shape that takes no memory, for NumPy to work out shapes on."""
        return np.broadcast_to(np.False_, self.shape)

    def __neg__(self) -> Tensor:
        return self.apply("Neg", self.shape)

    def __getitem__(self, key: Any) -> Tensor:
        """Slices with step 1, after an optional leading ellipsis."""
        parts = key if isinstance(key, tuple) else (key,)
        first = 0
        if parts[0] is Ellipsis:
            parts, first = parts[1:], self.ndim - len(parts) + 1
        axes = range(first, first + len(parts))
        starts, ends, _ = zip(
            *(part.indices(self.shape[axis]) for axis, part in zip(axes, parts, strict=True)),
            strict=True,
        )
        shape = self._like()[key].shape
        return self if shape == self.shape else self.apply("Slice", shape, starts, ends, axes)

    def reshape(self, *shape: int) -> Tensor:
        shape = self._like().reshape(shape).shape
        return self if shape == self.shape else self.apply("Reshape", shape, shape)

    def transpose(self, *order: int) -> Tensor:
        return self.apply("Transpose", self._like().transpose(order).shape, perm=order)

    def sum(self, axis: int | tuple[int, ...], keepdims: bool = False) -> Tensor:
        axes = [a % self.ndim for a in ((axis,) if isinstance(axis, int) else axis)]
        shape = [
            1 if a in axes else n for a, n in enumerate(self.shape) if keepdims or a not in axes
        ]
        return self.apply("ReduceSum", tuple(shape), axes, keepdims=int(keepdims))


@dataclass(frozen=True)
class Recording:
    graph: Graph
    inputs: Mapping[str, Shape]
    outputs: Mapping[str, Shape]

    @property
    def constant_bytes(self) -> int:
        return sum(array.nbytes for array in self.graph.constants.values())

    def model(self) -> onnx.ModelProto:
        if (size := self.constant_bytes) > MAX_CONSTANT_BYTES:
            raise DeviceError(
                f"The operator and the model take {size / 2**30:.1f} GiB as one ONNX graph, and "
                "the limit is 2. Use --device cpu, or a smaller image."
            )
        return self.outline(largest=size)

    def outline(self, largest: int) -> onnx.ModelProto:
        """The model, with each constant of more than `largest` bytes as an input."""
        from onnx import TensorProto, helper, numpy_helper

        ports = [
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, side[name]) for name in side]
            for side in (self.inputs, self.outputs)
        ]
        model = helper.make_model(
            helper.make_graph(self.graph.nodes, "step", ports[0], ports[1]),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
        )
        for name, array in self.graph.constants.items():
            if array.nbytes <= largest:
                model.graph.initializer.append(numpy_helper.from_array(array, name))
            else:
                kind = helper.np_dtype_to_tensor_dtype(array.dtype)
                model.graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
        return model


def record(function: Callable[..., Mapping[str, Tensor]], shapes: Mapping[str, Shape]) -> Recording:
    """What `function(**inputs)` does. The result `x` is the graph's output `x.new`."""
    from onnx.helper import make_node

    graph = Graph()
    results = function(**{name: Tensor(graph, name, shape) for name, shape in shapes.items()})
    for name, result in results.items():
        graph.nodes.append(make_node("Identity", [result.name], [f"{name}.new"], name))
    return Recording(graph, shapes, {f"{name}.new": x.shape for name, x in results.items()})


def trace(
    function: Callable[..., Mapping[str, Tensor]], shapes: Mapping[str, Shape]
) -> onnx.ModelProto:
    return record(function, shapes).model()
