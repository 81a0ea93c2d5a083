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

from proxedge.errors import DeviceError
from proxedge.runtime.engine import webgpu
from proxedge.runtime.engine.engine_cache import cache_folder
from proxedge.runtime.engine.loops import BoundLoop, DeviceLoop, HostLoop, Step
from proxedge.runtime.engine.memory import OverBudgetError, footprint
from proxedge.runtime.engine.providers import (
    PROVIDERS,
    Device,
    Precision,
    onnxruntime,
    open_session,
    provider_errors,
)
from proxedge.runtime.engine.tracing import record, trace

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
    """The bytes that its graphs may take, unless a single image needs more."""
    _loops: dict[Hashable, tuple[DeviceLoop, int]] = field(
        default_factory=dict, init=False, repr=False
    )

    def __post_init__(self) -> None:
        _keep_freed_memory()

    @property
    def provider(self) -> str:
        return PROVIDERS[self.device]

    @property
    def largest_tensor(self) -> int:
        return webgpu.LARGEST_BUFFER if self.device == "webgpu" else self.memory

    def loop(self, step: Step, *fixed: Any, **values: np.ndarray) -> BoundLoop:
        """A loop over `step(*fixed, **values)`. Every value's first axis is the batch.

        Its graph is kept, and serves each later batch that is no larger.
        """
        bound = functools.partial(step, *fixed)
        if not self.traced:
            return HostLoop(bound, values)
        (batch,) = {len(value) for value in values.values()}
        key = (step, fixed, tuple((name, value.shape[1:]) for name, value in values.items()))
        if key not in self._loops or self._loops[key][0].batch < batch:
            self._loops.pop(key, None)  # its memory is needed for the next
            self._loops[key] = self._built(bound, values, batch)
        self._loops[key] = self._loops.pop(key)  # the last is the last to be dropped
        loop, _ = self._loops[key]
        loop.spare = loop.batch - batch
        loop.load(values)
        return loop

    def _built(
        self, step: Step, values: Mapping[str, np.ndarray], batch: int
    ) -> tuple[DeviceLoop, int]:
        """A new loop, and the bytes that it takes. Older ones make room for it."""
        recording = record(step, {name: value.shape for name, value in values.items()})
        needs = footprint(recording)
        share = min(
            (self.memory - needs.constants) / needs.working, self.largest_tensor / needs.largest
        )
        if share < 1 < batch:
            raise OverBudgetError(max(1, int(batch * share)))
        kept, room = self._loops, self.memory - needs.constants - needs.working
        while kept and (len(kept) >= _KEPT_GRAPHS or sum(x[1] for x in kept.values()) > room):
            del kept[next(iter(kept))]
        loop = self._new_loop(recording.model(), values)
        if self.device != "cpu":
            check_against_cpu(loop, step, values, TOLERANCE[self.precision])
        return loop, needs.constants + needs.working

    def _new_loop(self, proto: onnx.ModelProto, example: Mapping[str, np.ndarray]) -> DeviceLoop:
        """A loop that replays a CUDA graph, unless the provider cannot capture this step."""
        if self.device not in ("cuda", "tensorrt"):
            return DeviceLoop(self.session(proto), self.device)
        with suppress(DeviceError):  # any fault that is not the capture's own comes again below
            return captured(DeviceLoop(self.session(proto, replay=True), self.device), example)
        loop = DeviceLoop(self.session(proto), self.device)
        loop.advance(**example)
        warnings.warn(
            "The GPU cannot replay this step as a CUDA graph, so it runs more slowly. Free some "
            "of its memory, and update the driver.",
            stacklevel=2,
        )
        return loop

    def session(self, proto: onnx.ModelProto, replay: bool = False) -> InferenceSession:
        return open_session(proto, self.device, self.precision, self.threads, replay)

    def release(self) -> None:
        """Free the graphs and buffers that were kept."""
        self._loops.clear()


def captured(loop: DeviceLoop, example: Mapping[str, np.ndarray]) -> DeviceLoop:
    """The loop, once a replay of its CUDA graph has given the answer of an ordinary run.

    That run comes first, so that memory is allocated and cuDNN has chosen before the capture.
    """
    ordinary, result = onnxruntime().RunOptions(), loop.results[loop.image]
    ordinary.add_run_config_entry("gpu_graph_id", "-1")
    loop.load(example)
    answers = []
    for options in (ordinary, None, None):  # the second captures, and the third only replays
        with provider_errors(loop.device):
            result.update_inplace(np.zeros(result.shape(), np.float32))
        loop.run(options)
        answers.append(np.nan_to_num(loop[loop.image]))
    if relative_error(answers[2], answers[0]) > TOLERANCE["float16"]:
        raise DeviceError("A replay differs from an ordinary run.")
    return loop


def check_against_cpu(
    loop: DeviceLoop, step: Step, example: Mapping[str, np.ndarray], tolerance: float
) -> None:
    """Refuse a loop whose first image is not the CPU provider's, as with a stale engine."""
    first = {name: value[:1] for name, value in example.items()}
    proto = trace(step, {name: value.shape for name, value in first.items()})
    reference = DeviceLoop(open_session(proto, "cpu", threads=usable_cpus()), "cpu")
    reference.advance(**first)
    loop.advance(**example)
    error = relative_error(loop[loop.image][:1], reference[loop.image])
    finite = all(np.isfinite(loop[name]).all() for name in loop.results)
    if error > 10 * tolerance or not finite:  # a step is a network and several operator products
        stale = f"delete {cache_folder()}, " if loop.device == "tensorrt" else ""
        raise DeviceError(
            f"The {loop.device} engine "
            + (f"differs from the CPU's answer by {error:.1e}. " if finite else "overflows. ")
            + f"Remove any `precision` from the protocol, {stale}or use another --device."
        )


@functools.cache
def _keep_freed_memory() -> None:
    """glibc hands freed memory back to the system at once, unless it has seen a larger block freed.
    Without this one, up to a quarter of the time goes to page faults."""
    np.empty(30 * 2**20, np.uint8)
