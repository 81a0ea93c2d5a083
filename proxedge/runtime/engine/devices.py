"""Where, and in what precision, a reconstruction runs."""

from __future__ import annotations

import functools
import math
import os
import warnings
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from proxedge.errors import DeviceError, ProxedgeError
from proxedge.runtime.engine.loops import BoundLoop, DeviceLoop, HostLoop, Step
from proxedge.runtime.engine.providers import (
    BUILDS,
    PROVIDERS,
    Device,
    Precision,
    cache_folder,
    installed,
    open_session,
)
from proxedge.runtime.engine.tracing import Tensor, trace

if TYPE_CHECKING:
    import onnx
    from onnxruntime import InferenceSession

TOLERANCE: dict[Precision, float] = {"float32": 1e-4, "tf32": 2e-3, "float16": 2e-3}
"""The error allowed against a known answer, relative to that answer's largest value."""

_KEPT_GRAPHS = 3


def relative_error(value: np.ndarray, reference: np.ndarray) -> float:
    """The largest difference over the reference's largest value, or infinity for a NaN."""
    error = float(np.abs(value - reference).max()) / max(float(np.abs(reference).max()), 1e-30)
    return error if math.isfinite(error) else math.inf


def usable_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The CPUs that this process may use: its affinity, a container's quota, OMP_NUM_THREADS."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            limits.append(math.ceil(quota / period))
    with suppress(KeyError, ValueError):
        limits.append(int(os.environ["OMP_NUM_THREADS"]))
    return min((limit for limit in limits if limit and limit > 0), default=1)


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

    def __post_init__(self) -> None:
        _keep_freed_memory()

    @property
    def provider(self) -> str:
        return PROVIDERS[self.device]

    def loop(self, step: Step, *fixed: Any, **values: np.ndarray) -> BoundLoop:
        """A loop over `step(*fixed, **values)`. Every value's first axis is the batch.

        Its graph is kept, and serves each later batch that is no larger.
        """
        bound = functools.partial(step, *fixed)
        if not self.traced:
            return HostLoop(bound, values)
        (batch,) = {len(value) for value in values.values()}
        key = (step, fixed, tuple((name, value.shape[1:]) for name, value in values.items()))
        loop = self._loops.pop(key, None)
        if loop is None or loop.batch < batch:
            loop = None  # its memory is needed for the next
            while len(self._loops) >= _KEPT_GRAPHS:
                del self._loops[next(iter(self._loops))]
            proto = trace(bound, {name: value.shape for name, value in values.items()})
            loop = self._new_loop(proto, values)
            if self.device == "tensorrt":
                check_against_cpu(loop, proto, values, TOLERANCE[self.precision])
        self._loops[key] = loop
        loop.spare = loop.batch - batch
        loop.load(values)
        return loop

    def _new_loop(self, proto: onnx.ModelProto, example: Mapping[str, np.ndarray]) -> DeviceLoop:
        """A loop that replays a CUDA graph, unless the provider cannot capture this step."""
        if self.device != "cpu":
            # Any fault that is not the capture's own comes again without it.
            with suppress(DeviceError):
                loop = DeviceLoop(self.session(proto, replay=True), self.device)
                loop.advance(**example)
                return loop
        return DeviceLoop(self.session(proto), self.device)

    def session(self, proto: onnx.ModelProto, replay: bool = False) -> InferenceSession:
        return open_session(proto, self.device, self.precision, self.threads, replay)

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
    image = "x" if "x" in loop.results else next(iter(loop.results))
    error = relative_error(loop[image], reference[image])
    finite = all(np.isfinite(loop[name]).all() for name in loop.results)
    if error > 10 * tolerance or not finite:  # a step is a network and several operator products
        raise DeviceError(
            f"The {loop.device} engine "
            + (f"differs from the CPU's answer by {error:.1e}. " if finite else "overflows. ")
            + f"Remove any `precision` from the protocol, delete {cache_folder()}, or use "
            "--device cuda."
        )


def _trial_step(x: Tensor, gain: Tensor) -> dict[str, Tensor]:
    """x ← gain·x, by way of a convolution and a matrix product that change nothing."""
    identity = np.eye(x.shape[1])
    x = x.graph.node("Conv", [x, x.graph.constant(identity[..., None, None])], x.shape)
    return {"x": x.graph.node("MatMul", [gain * x, x.graph.constant(identity)], x.shape)}


def try_device(device: Device, precision: Precision = "float32") -> None:
    """Run a small loop whose answer is known.

    A provider can load and still lack cuDNN, round to TF32, or replay a step's old inputs.
    """
    if device != "cpu" and len(installed(*BUILDS)) == 2:
        raise DeviceError(
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other. Run "
            "`pip uninstall -y onnxruntime onnxruntime-gpu`, then install the gpu extra alone."
        )
    start = np.full((1, 32, 32, 32), 1.0004, np.float32)  # TF32 rounds this to 1
    gains = np.array([2, 4, 8], np.float32).reshape(3, 1, 1, 1, 1)
    loop = Engine(device, precision, 1, traced=True).loop(_trial_step, x=start, gain=gains[0])
    for gain in gains:
        loop.advance(gain=gain)
    if (error := relative_error(loop["x"], start * gains.prod())) > TOLERANCE[precision]:
        raise DeviceError(
            f"The {device} provider misses a known answer by {error:.1e}. Unset "
            "NVIDIA_TF32_OVERRIDE if it is set, and update the driver and onnxruntime-gpu."
        )


def choose_engine(device: str = "auto", precision: Precision = "float32") -> Engine:
    """A named device must work. `auto` is CUDA if that works, and else the CPU."""
    chosen: Device = "cpu"
    if device == "auto":
        if installed("onnxruntime-gpu"):
            try:
                try_device("cuda", precision)
                chosen = "cuda"
            except (DeviceError, MemoryError):
                warnings.warn(
                    "CUDA does not work, so this runs on the CPU. Run `proxedge doctor` for the "
                    "remedy, or use --device cpu.",
                    stacklevel=2,
                )
    elif device in ("cuda", "tensorrt"):
        chosen = "cuda" if device == "cuda" else "tensorrt"
        try_device(chosen, precision)
    elif device != "cpu":
        raise ProxedgeError(f"There is no device '{device}'. Choose auto, cpu, cuda or tensorrt.")
    if chosen == "cpu" and precision != "float32":
        raise DeviceError(
            f"The protocol asks for {precision}, which needs a GPU. Remove `precision` from it, "
            "or use --device cuda."
        )
    return Engine(chosen, precision, traced=chosen != "cpu")


@functools.cache
def _keep_freed_memory() -> None:
    """glibc hands freed memory back to the system at once, unless it has seen a larger block freed.
    Without this one, up to a quarter of the time goes to page faults."""
    np.empty(30 * 2**20, np.uint8)
