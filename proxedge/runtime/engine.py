"""Where, and in what precision, a reconstruction runs."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from proxedge.errors import DeviceError, ProxedgeError
from proxedge.runtime.loops import DeviceLoop, HostLoop, Loop, Step
from proxedge.runtime.providers import (
    PROVIDERS,
    Device,
    Precision,
    installed,
    open_session,
    provider_errors,
)
from proxedge.runtime.tracing import Tensor, trace

if TYPE_CHECKING:
    import onnx

TOLERANCE: dict[Precision, float] = {"float32": 1e-4, "tf32": 2e-3, "float16": 2e-3}
"""The error allowed against a known answer, relative to that answer's largest value."""

_KEPT_GRAPHS = 3


def relative_error(value: np.ndarray, reference: np.ndarray) -> float:
    """The largest difference over the reference's largest value, or infinity for a NaN."""
    error = float(np.abs(value - reference).max()) / max(float(np.abs(reference).max()), 1e-30)
    return error if math.isfinite(error) else math.inf


def usable_cpus(quota_file: Path = Path("/sys/fs/cgroup/cpu.max")) -> int:
    """The CPUs that this process may use: its affinity, a container's quota, OMP_NUM_THREADS."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    with suppress(OSError, ValueError):
        quota, period = map(int, quota_file.read_text().split())
        limits.append(math.ceil(quota / period))
    with suppress(KeyError, ValueError):
        limits.append(int(os.environ["OMP_NUM_THREADS"]))
    return max(1, min(limit or 1 for limit in limits))


@dataclass(frozen=True, eq=False)
class Engine:
    """With `traced`, each step is one ONNX graph. The CPU can run that form too, more slowly."""

    device: Device = "cpu"
    precision: Precision = "float32"
    threads: int = field(default_factory=usable_cpus)
    traced: bool = False
    memory: int = 2**31
    """The bytes that the images being worked on at one time may take."""
    _loops: dict[Hashable, DeviceLoop] = field(default_factory=dict, init=False, repr=False)

    @property
    def provider(self) -> str:
        return PROVIDERS[self.device]

    def loop(self, step: Step, *fixed: Any, **values: np.ndarray) -> Loop:
        """A loop over `step(*fixed, **values)`. Its graph is kept for the next batch of slices."""
        bound = functools.partial(step, *fixed)
        if not self.traced:
            return HostLoop(bound, values)
        shapes = {name: value.shape for name, value in values.items()}
        key = (step, fixed, tuple(shapes.items()))
        loop = self._loops.pop(key, None)
        if loop is None:
            while len(self._loops) >= _KEPT_GRAPHS:
                del self._loops[next(iter(self._loops))]
            loop = self._device_loop(trace(bound, shapes), values)
        self._loops[key] = loop
        loop.load(values)
        return loop

    def _device_loop(self, proto: onnx.ModelProto, example: Mapping[str, np.ndarray]) -> DeviceLoop:
        session = open_session(proto, self.device, self.precision, self.threads, replay=True)
        loop = DeviceLoop(session, self.device)
        if self.device == "tensorrt":
            check_against_cpu(loop, proto, example, TOLERANCE[self.precision])
        return loop

    def release(self) -> None:
        """Free the graphs and buffers that were kept."""
        self._loops.clear()


def check_against_cpu(
    loop: DeviceLoop, proto: onnx.ModelProto, example: Mapping[str, np.ndarray], tolerance: float
) -> None:
    """Refuse an engine whose image differs from the CPU provider's, as a stale one's would."""
    reference = DeviceLoop(open_session(proto, "cpu", threads=usable_cpus()), "cpu")
    for each in (loop, reference):
        each.advance(**example)
    error = relative_error(loop["x"], reference["x"])
    if error > 10 * tolerance:  # a step is a network and several products with the operator
        raise DeviceError(
            f"The {loop.device} engine differs from the CPU's answer by {error:.1e}. Delete the "
            "engine cache that `proxedge doctor` names, or use --device cuda."
        )


def try_device(device: Device) -> None:
    """Run a convolution: a provider can load, and still lack cuDNN."""

    def convolve(x: Tensor) -> dict[str, Tensor]:
        weights = x.graph.constant(np.ones((1, 1, 3, 3)))
        return {"x": x.graph.node("Conv", [x, weights], (1, 1, 2, 2))}

    if device != "cpu" and len(installed("onnxruntime", "onnxruntime-gpu")) == 2:
        raise DeviceError(
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other. Run "
            "`pip uninstall -y onnxruntime onnxruntime-gpu`, then install the gpu extra alone."
        )
    session = open_session(trace(convolve, {"x": (1, 1, 4, 4)}), device)
    with provider_errors(device):
        (answer,) = session.run(None, {"x": np.ones((1, 1, 4, 4), np.float32)})
    if not np.allclose(answer, 9):
        raise DeviceError(
            f"The {device} provider gives wrong answers. Run `proxedge doctor` for the remedy."
        )


def choose_engine(device: str = "auto", precision: Precision = "float32") -> Engine:
    """A named device must work. `auto` is CUDA if that works, and else the CPU."""
    chosen: Device = "cpu"
    if device == "auto":
        if installed("onnxruntime-gpu"):
            with suppress(DeviceError):
                try_device("cuda")
                chosen = "cuda"
    elif device in ("cuda", "tensorrt"):
        chosen = "cuda" if device == "cuda" else "tensorrt"
        try_device(chosen)
    elif device != "cpu":
        raise ProxedgeError(f"There is no device '{device}'. Choose auto, cpu, cuda or tensorrt.")
    if chosen == "cpu" and precision != "float32":
        raise DeviceError(
            f"The protocol asks for {precision}, which needs a GPU. Remove `precision` from it, "
            "or use --device cuda."
        )
    return Engine(chosen, precision, traced=chosen != "cpu")
