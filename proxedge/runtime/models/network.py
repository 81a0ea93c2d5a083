"""Calling a model's graph as it is, on NumPy arrays or inside a traced step."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from proxedge.errors import DeviceError
from proxedge.runtime.engine.arrays import Array, concatenate
from proxedge.runtime.engine.devices import TOLERANCE, Engine, relative_error
from proxedge.runtime.engine.memory import footprint
from proxedge.runtime.engine.providers import provider_errors
from proxedge.runtime.engine.tracing import Recording, Shape, Tensor, nested, record
from proxedge.runtime.models.manifest import probe_values
from proxedge.runtime.models.model import Model

if TYPE_CHECKING:
    import onnx
    from onnxruntime import InferenceSession

_CPU_PIXELS = 128 * 128  # more at once only pushes the activations out of the CPU's cache


def _in_float16(graph: onnx.GraphProto) -> None:
    """Turn a graph's float32 weights and constants to float16, in place."""
    from onnx import TensorProto, numpy_helper

    graphs = [graph, *nested(graph.node)]
    nodes = [node for each in graphs for node in each.node]
    scales = {name for node in nodes if node.op_type == "Resize" for name in node.input[1:]}
    tensors = [w for each in graphs for w in each.initializer if w.name not in scales]
    for node in nodes:
        for attribute in node.attribute:
            if attribute.type == attribute.TENSOR and node.output[0] not in scales:
                tensors.append(attribute.t)
            elif attribute.name == "to" and attribute.i == TensorProto.FLOAT:
                attribute.i = TensorProto.FLOAT16
    for tensor in tensors:
        if tensor.data_type == TensorProto.FLOAT:
            with np.errstate(over="ignore"):  # the probe then refuses the precision
                values = numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def _spoilt_by_overflow(result: Tensor, image: Tensor) -> Tensor:
    """NaN wherever `image` is beyond float16. A network might turn its infinity into a blank."""
    graph = image.graph
    largest = graph.constant(np.finfo(np.float16).max)
    beyond = graph.node("Greater", [image.apply("Abs", image.shape), largest], image.shape)
    return graph.node("Where", [beyond, graph.constant(np.nan), result], result.shape)


class Network:
    """A session is made for each shape that is met, since static shapes let constants fold."""

    def __init__(self, model: Model, engine: Engine) -> None:
        self.model, self.engine = model, engine
        self._idle: dict[tuple[Shape, int], list[InferenceSession]] = {}
        self._lock = threading.Lock()

    @cached_property
    def bytes_per_pixel(self) -> int:
        """A rough bound on the activations: four float32 tensors as large as the largest."""
        manifest = self.model.manifest
        sides = manifest.tile or [64 * manifest.multiple] * 2
        shape = (manifest.batch or 1, manifest.network_channels[0], *sides)
        inputs = [shape, shape[:1]] if manifest.sigma_range else [shape]
        entries = footprint(self._recorded(inputs, 0)).largest / 4
        return 16 * max(16, round(entries / math.prod(shape[2:])))

    def __call__(self, *inputs: Array, output: int = 0) -> Array:
        """One output for a batch of any size, which is split to fit the memory budget."""
        pixels = math.prod(inputs[0].shape[-2:])
        on_cpu = self.engine.device == "cpu" and not self.engine.traced
        budget = min(self.engine.memory, 4 * self.engine.largest_tensor)
        at_once = _CPU_PIXELS if on_cpu else budget // self.bytes_per_pixel
        size = self.model.manifest.batch or max(1, at_once // pixels)
        call = self._inline if isinstance(inputs[0], Tensor) else self._run
        count = inputs[0].shape[0]
        if self.model.manifest.batch and count % size:
            inputs = tuple(concatenate([x, *[x[:1]] * (-count % size)]) for x in inputs)
        parts = [call([x[i : i + size] for x in inputs], output) for i in range(0, count, size)]
        return concatenate(parts)[:count]

    def _inline(self, inputs: Sequence[Tensor], output: int) -> Tensor:
        from onnx import TensorProto

        image, graph = inputs[0], self.model.graph_for([output])
        is_potential = self.model.manifest.kind == "lpn" and output == 1
        shape = (image.shape[0], self.model.manifest.network_channels[1], *image.shape[2:])
        shape = shape[:1] if is_potential else shape
        if self.engine.precision != "float16":
            return Tensor(image.graph, image.graph.inline(graph, inputs)[0], shape)
        _in_float16(graph)
        halves = [x.apply("Cast", x.shape, to=TensorProto.FLOAT16) for x in inputs]
        half = Tensor(image.graph, image.graph.inline(graph, halves)[0], shape)
        result = half.apply("Cast", shape, to=TensorProto.FLOAT)
        return _spoilt_by_overflow(result, image) if shape == image.shape else result

    def traced(self, shapes: Sequence[Shape], output: int) -> onnx.ModelProto:
        """The graph of one output, for inputs of these shapes."""
        return self._recorded(shapes, output).model()

    def _recorded(self, shapes: Sequence[Shape], output: int) -> Recording:
        return record(
            lambda **named: {"output": self._inline(list(named.values()), output)},
            {f"input{i}": shape for i, shape in enumerate(shapes)},
        )

    def _run(self, inputs: Sequence[np.ndarray], output: int) -> np.ndarray:
        """Callers share a one-thread session. One with a pool of threads has one at a time."""
        engine, shared = self.engine, self.engine.threads == 1
        with self._lock:
            idle = self._idle.setdefault((inputs[0].shape, output), [])
            if not idle:
                idle.append(engine.session(self.traced([x.shape for x in inputs], output)))
            session = idle[0] if shared else idle.pop()
        feeds = {f"input{i}": np.ascontiguousarray(x, np.float32) for i, x in enumerate(inputs)}
        with provider_errors(engine.device):
            (result,) = session.run(None, feeds)
        if not shared:
            idle.append(session)
        if engine.precision == "float16" and not np.isfinite(result).all():
            raise DeviceError(
                f"{self.model.manifest.name} overflows in float16, whose range ends at 65504. "
                "Remove `precision` from the protocol."
            )
        return result

    def check_probe(self) -> float:
        """Refuse to go on unless this provider and precision give the model's known answer."""
        manifest, engine = self.model.manifest, self.engine
        if manifest.probe is None:
            raise DeviceError(
                f"{manifest.name} has no probe, the stored answer that checks it on a device. Make "
                "the model with `proxedge export`."
            )
        answer = self(*manifest.probe_inputs(manifest.probe.shape))
        expected = np.array(manifest.probe.values)
        error = relative_error(probe_values(answer, len(expected)), expected)
        if error > TOLERANCE[engine.precision]:
            remedy = (
                "Export it again, and run `proxedge doctor`"
                if engine.precision == "float32"
                else "Remove `precision` from the protocol"
            )
            raise DeviceError(
                f"{manifest.name} misses its known answer by {error:.1e} on {engine.device} in "
                f"{engine.precision} (the limit is {TOLERANCE[engine.precision]:.0e}). {remedy}."
            )
        return error
