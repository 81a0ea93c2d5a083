"""Running a step again and again, on NumPy arrays or as one graph whose state stays on a device.

A step is a function from named arrays to named arrays. A result that has an input's name is that
input's next value. Any other result is a report.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np

from proxedge.runtime.engine.arrays import Array
from proxedge.runtime.engine.providers import onnxruntime, provider_errors

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, OrtValue, RunOptions

    from proxedge.runtime.engine.providers import Device

Step: TypeAlias = Callable[..., Mapping[str, Array]]


class Loop(Protocol):
    def advance(self, **inputs: np.ndarray) -> None:
        """Replace these inputs, and take one step."""

    def __getitem__(self, name: str) -> np.ndarray:
        """A result of the latest step."""


class BoundLoop(Loop, Protocol):
    @property
    def names(self) -> set[str]:
        """Those of its results, once it has taken a step."""

    @property
    def state(self) -> set[str]:
        """Those of its results that are the next step's inputs."""


class HostLoop:
    def __init__(self, step: Step, values: Mapping[str, np.ndarray]) -> None:
        self.step, self.values = step, dict(values)
        self.results: Mapping[str, np.ndarray] = {}

    def advance(self, **inputs: np.ndarray) -> None:
        self.values |= inputs
        with np.errstate(over="ignore", invalid="ignore"):  # solvers name the step that blew up
            self.results = self.step(**self.values)
        self.values |= {name: x for name, x in self.results.items() if name in self.values}

    def __getitem__(self, name: str) -> np.ndarray:
        return self.results[name]

    @property
    def names(self) -> set[str]:
        return set(self.results)

    @property
    def state(self) -> set[str]:
        return self.names & self.values.keys()


class DeviceLoop:
    """Buffers are bound once and only ever changed in place, as replaying a CUDA graph requires.

    No result shares a buffer with an input, since capturing a graph runs it several times.
    """

    def __init__(self, session: InferenceSession, device: Device) -> None:
        self.session, self.device = session, device
        self.binding = session.io_binding()
        self.spare = 0
        """How many entries at the end of the batch are only filling."""
        with provider_errors(device):
            self.inputs = {x.name: self._buffer(x.shape) for x in session.get_inputs()}
            self.results = {
                x.name.removesuffix(".new"): self._buffer(x.shape) for x in session.get_outputs()
            }
        for name, buffer in self.inputs.items():
            self.binding.bind_ortvalue_input(name, buffer)
        for name, buffer in self.results.items():
            self.binding.bind_ortvalue_output(f"{name}.new", buffer)

    def _buffer(self, shape: list[int]) -> OrtValue:
        """On a GPU it is the session's own, and is freed with it. The shared pool never shrinks."""
        if self.device == "cpu":
            return onnxruntime().OrtValue.ortvalue_from_shape_and_type(shape, np.float32)
        place = "cuda" if self.device == "tensorrt" else self.device
        return self.session.create_ortvalue_from_shape_and_type(shape, np.float32, place)

    @property
    def image(self) -> str:
        """The name of the result by which it is checked."""
        return "x" if "x" in self.results else next(iter(self.results))

    @property
    def batch(self) -> int:
        return next(iter(self.inputs.values())).shape()[0]

    @property
    def names(self) -> set[str]:
        return set(self.results)

    @property
    def state(self) -> set[str]:
        return self.names & self.inputs.keys()

    def load(self, values: Mapping[str, np.ndarray]) -> None:
        for name, value in values.items():
            buffer = self.inputs[name]
            if self.spare:
                value = np.concatenate([value, value[-1:].repeat(self.spare, 0)])
            # update_inplace copies raw bytes, whatever their type, shape and strides.
            assert list(value.shape) == buffer.shape(), f"{name} has shape {value.shape}"
            with provider_errors(self.device):
                buffer.update_inplace(np.ascontiguousarray(value, np.float32))

    def run(self, options: RunOptions | None = None) -> None:
        """Fill the results, and leave the inputs as they are."""
        with provider_errors(self.device):
            # Copies are on another stream than the graph, so each side waits for the other.
            self.binding.synchronize_inputs()
            self.session.run_with_iobinding(self.binding, options)
            self.binding.synchronize_outputs()

    def advance(self, **inputs: np.ndarray) -> None:
        self.load(inputs)
        self.run()
        with provider_errors(self.device):
            for name in self.state:
                self.inputs[name].update_inplace(self.results[name])

    def __getitem__(self, name: str) -> np.ndarray:
        with provider_errors(self.device):
            result = self.results[name].numpy()
        return result[: len(result) - self.spare].copy()  # on the CPU, numpy() is a view
