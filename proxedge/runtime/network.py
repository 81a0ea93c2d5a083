"""Calling a model's graph as it is, on NumPy arrays or inside a traced step."""

import math
import threading
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from proxedge.errors import DeviceError
from proxedge.runtime.arrays import Array, concatenate
from proxedge.runtime.engine import TOLERANCE, Engine, relative_error
from proxedge.runtime.manifest import probe_values
from proxedge.runtime.model import Model
from proxedge.runtime.providers import open_session, provider_errors
from proxedge.runtime.tracing import Tensor, trace

_CPU_PIXELS = 128 * 128  # more at once only pushes the activations out of the CPU's cache


def _in_float16(graph: onnx.GraphProto) -> None:
    """Turn a graph's float32 weights and constants to float16, in place."""
    scales = {name for node in graph.node if node.op_type == "Resize" for name in node.input[1:]}
    tensors = [weight for weight in graph.initializer if weight.name not in scales]
    for node in graph.node:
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


class Network:
    """A session is made for each shape that is met, since static shapes let constants fold."""

    def __init__(self, model: Model, engine: Engine) -> None:
        self.model, self.engine = model, engine
        self._sessions: dict[tuple, object] = {}
        self._lock = threading.Lock()
        widths = [
            weight.dims[0] for weight in model.proto.graph.initializer if len(weight.dims) == 4
        ]
        self.bytes_per_pixel = 16 * max([16, *widths])
        """A rough bound on the activations: four float32 tensors of the widest layer."""

    def __call__(self, *inputs: Array, output: int = 0) -> Array:
        """One output for a batch of any size, which is split to fit the memory budget."""
        pixels = math.prod(inputs[0].shape[-2:])
        on_cpu = self.engine.device == "cpu" and not self.engine.traced
        at_once = _CPU_PIXELS if on_cpu else self.engine.memory // self.bytes_per_pixel
        size = max(1, at_once // pixels)
        call = self._inline if isinstance(inputs[0], Tensor) else self._run
        starts = range(0, inputs[0].shape[0], size)
        return concatenate([call([x[i : i + size] for x in inputs], output) for i in starts])

    def _inline(self, inputs: Sequence[Tensor], output: int) -> Tensor:
        image, graph = inputs[0], self.model.graph_for([output])
        is_potential = self.model.manifest.kind == "lpn" and output == 1
        shape = image.shape[:1] if is_potential else image.shape
        if self.engine.precision != "float16":
            return Tensor(image.graph, image.graph.inline(graph, inputs)[0], shape)
        _in_float16(graph)
        halves = [x.apply("Cast", x.shape, to=TensorProto.FLOAT16) for x in inputs]
        half = Tensor(image.graph, image.graph.inline(graph, halves)[0], shape)
        return half.apply("Cast", shape, to=TensorProto.FLOAT)

    def _run(self, inputs: Sequence[np.ndarray], output: int) -> np.ndarray:
        engine = self.engine
        feeds = {f"input{i}": np.ascontiguousarray(x, np.float32) for i, x in enumerate(inputs)}
        key = (inputs[0].shape, output)
        with self._lock:
            if key not in self._sessions:
                proto = trace(
                    lambda **named: {"output": self._inline(list(named.values()), output)},
                    {name: x.shape for name, x in feeds.items()},
                )
                self._sessions[key] = open_session(
                    proto, engine.device, engine.precision, engine.threads
                )
        with provider_errors(engine.device):
            return self._sessions[key].run(None, feeds)[0]  # type: ignore[attr-defined]

    def check_probe(self) -> float:
        """Refuse to go on unless this provider and precision give the model's known answer."""
        manifest, engine = self.model.manifest, self.engine
        if manifest.probe is None:
            raise DeviceError(f"{manifest.name} has no probe. Make it with `proxedge export`.")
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
