"""An ONNX file from elsewhere as a foreign network. It needs no PyTorch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, inliner, version_converter

from proxedge.errors import ProxedgeError
from proxedge.export.foreign import Answer, Hints, explained
from proxedge.export.gradients import add_pull_back
from proxedge.export.graphs import evaluate, flatten
from proxedge.runtime.engine.providers import open_session
from proxedge.runtime.engine.rewriting import Writer, take_nodes
from proxedge.runtime.engine.tracing import IR_VERSION, OPSET
from proxedge.runtime.models.manifest import METADATA_KEY, Manifest

_SECANT_LIMIT = 0.02


def _lengths(port: onnx.ValueInfoProto) -> list[int | None]:
    return [max(dim.dim_value, 0) or None for dim in port.type.tensor_type.shape.dim]


def _with_channels_first(graph: onnx.GraphProto) -> None:
    """Put transposes round a graph whose images are `[batch, rows, columns, channels]`."""
    inner = take_nodes(graph)
    for ports, is_input in ((graph.input, True), (graph.output, False)):
        for port in (each for each in ports if len(_lengths(each)) == 4):
            batch, rows, columns, channels = _lengths(port)
            own, outer = port.name, f"{port.name}.channels_first"
            ends, order = (([outer], [own]), [0, 2, 3, 1]) if is_input else (([own], [outer]), None)
            graph.node.append(helper.make_node("Transpose", *ends, perm=order or [0, 3, 1, 2]))
            shape = [batch, channels, rows, columns]
            port.CopyFrom(helper.make_tensor_value_info(outer, TensorProto.FLOAT, shape))
        graph.node.extend(inner if is_input else [])
    del graph.value_info[:]


def _without_gelu(graph: onnx.GraphProto) -> None:
    """It is the one common operator that is newer than proxedge's operator set."""
    t = Writer(graph, "gelu")
    for node in take_nodes(graph):
        if node.op_type != "Gelu":
            graph.node.append(node)
            continue
        x = node.input[0]
        if any(attribute.s == b"tanh" for attribute in node.attribute):
            cubic = t("Mul", x, t("Add", t("Mul", t("Mul", x, x), 0.044715), 1.0))
            odd = t("Tanh", t("Mul", cubic, (2 / np.pi) ** 0.5))
        else:
            odd = t("Erf", t("Mul", x, 0.5**0.5))
        t.call(node.output[0], t("Mul", t("Mul", x, 0.5), t("Add", odd, 1.0)))


def _in_own_opset(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Later operator sets mostly add number types. Parity catches any change of meaning."""
    proto = inliner.inline_local_functions(proto)
    version = max(each.version for each in proto.opset_import if each.domain in ("", "ai.onnx"))
    if version < OPSET:
        return version_converter.convert_version(proto, OPSET)
    _without_gelu(proto.graph)
    for node in (each for each in proto.graph.node if each.domain in ("", "ai.onnx")):
        known = onnx.defs.get_schema(node.op_type, OPSET).attributes
        for attribute in [each for each in node.attribute if each.name not in known]:
            node.attribute.remove(attribute)
    del proto.opset_import[:]
    proto.opset_import.append(helper.make_opsetid("", OPSET))
    return proto


class OnnxFile:
    name, is_gradient = "the source file", False

    def __init__(self, path: Path) -> None:
        with explained(f"{path} cannot be read as ONNX", "Save it again, with its weights."):
            self.proto = proto = onnx.load(path, format="protobuf")
            weights = {weight.name for weight in proto.graph.initializer}
            inputs = [port for port in proto.graph.input if port.name not in weights]
            inputs.sort(key=lambda port: -len(_lengths(port)))
            batch, channels, *_, last = _lengths(inputs[0])
        if any(entry.key == METADATA_KEY for entry in proto.metadata_props):
            raise ProxedgeError(
                f"{path} is already a proxedge model, and needs no export. Name it in a protocol."
            )
        ports = onnx.GraphProto(input=inputs).input
        del proto.graph.input[:]
        proto.graph.input.extend(ports)
        proto.ir_version = min(max(proto.ir_version, 4), IR_VERSION)
        if last and last <= 4 and not (channels and channels <= 4):
            _with_channels_first(proto.graph)
        *_, rows, columns = _lengths(proto.graph.input[0])
        sizes = ((rows, columns),) if rows and columns else ()
        self.hints = Hints(sizes, batch, "".join(port.name for port in inputs[1:2]))
        with explained(f"ONNX Runtime cannot load {path}", "Export it with standard operators."):
            try:
                self.session = open_session(proto, "cpu")
            except ProxedgeError as error:
                raise ValueError(error.__cause__) from error

    def answer(self, arguments: Sequence[np.ndarray]) -> Answer:
        names = [port.name for port in self.proto.graph.input]
        if len(names) != len(arguments):
            raise TypeError(f"it takes {' and '.join(names)}")
        return Answer(self.session.run(None, dict(zip(names, arguments, strict=True))))

    def _flat(self, arguments: Sequence[np.ndarray]) -> onnx.ModelProto:
        with explained(
            f"The graph cannot be converted to ONNX operator set {OPSET}",
            "Export it with that operator set.",
        ):
            proto = _in_own_opset(self.proto)
        for index, node in enumerate(proto.graph.node):
            node.name = node.name or f"node {index}"
        flatten(proto, arguments)
        return proto

    def pull_back(
        self, arguments: Sequence[np.ndarray], output: int, cotangent: np.ndarray
    ) -> np.ndarray:
        """With no autograd to ask, it is derived, and checked against a central difference."""
        proto, (image, *others) = self._flat(arguments), arguments
        y, x = proto.graph.output[output].name, proto.graph.input[0].name
        given = Writer(proto.graph, "given")("Identity", cotangent)
        add_pull_back(proto, arguments, "pulled_back", y, x, given, tiled=True)
        pulled = evaluate(proto, arguments, ["pulled_back"])["pulled_back"]
        step = pulled * np.float32(0.003 * image.std() / max(np.sqrt(np.mean(pulled**2)), 1e-30))
        ahead, behind = (self.answer([image + d, *others]).outputs[output] for d in (step, -step))
        rise, expected = np.vdot(ahead - behind, cotangent) / 2, np.vdot(pulled, step)
        if abs(rise - expected) > _SECANT_LIMIT * abs(expected):
            raise ProxedgeError(
                f"The graph's derivative predicts a change of {expected:.3g} where its values "
                f"change by {rise:.3g}. Export it from PyTorch, where autograd can check it."
            )
        return pulled

    def graph(self, arguments: Sequence[np.ndarray], manifest: Manifest) -> onnx.ModelProto:
        return self._flat(arguments)
