"""ONNX Runtime sessions that run on the provider that was asked for, or not at all."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import json
import os
import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from proxedge.errors import DeviceError
from proxedge.runtime.engine import webgpu
from proxedge.runtime.engine.engine_cache import engine_folder
from proxedge.runtime.engine.nvidia import driver

if TYPE_CHECKING:
    import onnx
    from onnxruntime import InferenceSession

Device: TypeAlias = Literal["cpu", "cuda", "tensorrt", "webgpu"]
Precision: TypeAlias = Literal["float32", "tf32", "float16"]

PROVIDERS: dict[Device, str] = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "webgpu": webgpu.PROVIDER,
}
BUILDS = ("onnxruntime", "onnxruntime-gpu")
TENSORRT_BUILDS = ("tensorrt-cu13", "tensorrt-cu12", "tensorrt")

ONE_AT_A_TIME = threading.RLock()
"""For the environment and the GPU: a capture allows no other thread to allocate."""
_OUT_OF_MEMORY = re.compile(
    "failed to allocate|out ?of ?memory|alloc(ation)?_failed|bad.alloc|smaller than requested"
    "|failed to create engine|could not build execution context",  # TensorRT says no more
    re.IGNORECASE,
)


def installed(*distributions: str) -> dict[str, str]:
    """The versions of those of these distributions that are installed."""
    versions = {}
    for name in distributions:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


@contextlib.contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set what a library reads nowhere else, and leave the caller's environment as it was."""
    with ONE_AT_A_TIME:
        before = {name: os.environ[name] for name in variables if name in os.environ}
        os.environ.update(variables)
        try:
            yield
        finally:
            for name in variables:
                del os.environ[name]
            os.environ.update(before)


@functools.cache
def onnxruntime() -> ModuleType:
    """Import ONNX Runtime with telemetry off, which only a variable set beforehand ensures."""
    try:
        with environment(ORT_DISABLE_TELEMETRY="1"):
            import onnxruntime as module
    except ImportError as error:
        raise DeviceError(
            f"ONNX Runtime cannot be imported ({error}). In a checkout of proxedge, run: "
            'pip install ".[cpu]" (or ".[gpu]" for an NVIDIA GPU).'
        ) from error
    module.disable_telemetry_events()
    module.set_default_logger_severity(4)  # failures are raised, so they need not be logged too
    return module


@functools.cache
def load_nvidia_libraries(device: Device) -> None:
    """Load the libraries that pip installed, which are on no search path."""
    with contextlib.redirect_stdout(io.StringIO()):  # it prints what it cannot load
        onnxruntime().preload_dlls()
    if device == "tensorrt":
        onnxruntime().set_default_logger_severity(3)  # only the log says why a build failed
        with contextlib.suppress(ImportError, OSError):  # TensorRT may be on the library path
            import tensorrt_libs  # noqa: F401


def engine_cache(proto: onnx.ModelProto, options: dict[str, str]) -> Path:
    """A folder for one TensorRT engine, named after everything that the engine depends on.

    ONNX Runtime names engines after neither weights nor shapes, so a shared folder would serve
    stale ones.
    """
    versions = installed(*BUILDS, *TENSORRT_BUILDS)
    settings = [options, versions, os.environ.get("NVIDIA_TF32_OVERRIDE"), driver().gpu]
    digest = hashlib.sha256(proto.SerializeToString(deterministic=True))
    digest.update(json.dumps(settings, sort_keys=True).encode())
    return engine_folder(digest.hexdigest()[:32])


def provider_options(
    proto: onnx.ModelProto, device: Device, precision: Precision, replay: bool
) -> list[tuple[str, dict[str, str]]]:
    """The providers to list, with their options. `replay` captures a CUDA graph."""
    if device == "cpu":
        return [(PROVIDERS["cpu"], {})]
    cuda = {
        # With 0, cuDNN is denied tensor cores for every type, and float16 would gain nothing.
        "use_tf32": str(int(precision != "float32")),
        "arena_extend_strategy": "kSameAsRequested",
    }
    if device == "cuda":
        return [(PROVIDERS["cuda"], cuda | {"enable_cuda_graph": str(int(replay))})]
    # Without trt_fp16_enable, the graph's own types hold: only a network's layers are in float16.
    options = {"trt_cuda_graph_enable": str(replay), "trt_engine_cache_enable": "True"}
    options["trt_engine_cache_path"] = str(engine_cache(proto, options | cuda))
    return [(PROVIDERS["tensorrt"], options), (PROVIDERS["cuda"], cuda)]


@contextlib.contextmanager
def provider_errors(device: Device) -> Iterator[None]:
    """Take a turn on the device, and raise its failures as `MemoryError` or `DeviceError`."""
    try:
        with contextlib.nullcontext() if device == "cpu" else ONE_AT_A_TIME:
            yield
    except (DeviceError, MemoryError):
        raise
    except Exception as error:  # its exception classes share no narrower base
        cause = " ".join(str(error).split())
        if _OUT_OF_MEMORY.search(cause):
            raise MemoryError(cause) from error
        raise DeviceError(
            f"The {device} provider failed: {cause[-400:].rstrip('.')}. "
            "Run `proxedge doctor` for the remedy."
        ) from error


def device_variables(device: Device, precision: Precision) -> AbstractContextManager[None]:
    """TensorRT has no option for TF32, only a variable that it reads as it builds an engine. With
    static shapes that is when the session opens, and `try_device` checks that it took effect."""
    if device == "tensorrt" and precision != "tf32":
        return environment(NVIDIA_TF32_OVERRIDE="0")
    if device == "webgpu":
        return environment(**webgpu.vulkan_variables())
    return contextlib.nullcontext()


def placement(session: InferenceSession) -> dict[str, list[str]]:
    """The operators that each provider was given."""
    placed: dict[str, list[str]] = {}
    for group in session.get_provider_graph_assignment_info():
        placed.setdefault(group.ep_name, []).extend(node.op_type for node in group.get_nodes())
    return placed


def _options(runtime: Any, device: Device, threads: int) -> Any:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads if device == "cpu" else 1
    options.log_severity_level = 4
    # Workers spin between nodes, but stop at the end of a run and leave the cores to SciPy.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if device != "cpu":
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        # Each tensor is then freed at its last use, in the order that the budget reckons with. A
        # memory pattern would take as much again, and be asked for inside a capture if refused.
        options.enable_mem_pattern = options.enable_mem_reuse = False
        options.execution_order = runtime.ExecutionOrder.PRIORITY_BASED
    return options


def open_session(
    proto: onnx.ModelProto,
    device: Device,
    precision: Precision = "float32",
    threads: int = 1,
    replay: bool = False,
) -> InferenceSession:
    """A session with every node on `device`. ONNX Runtime's three silent fallbacks are errors."""
    runtime: Any = onnxruntime()
    wanted, options = PROVIDERS[device], _options(runtime, device, threads)
    if device == "webgpu":
        from proxedge.runtime.engine.lowering import lower

        lower(proto.graph)
        with provider_errors(device):
            options.add_provider_for_devices([webgpu.adapter(runtime)], {})
    elif wanted not in runtime.get_available_providers():
        raise DeviceError(
            f"This build of ONNX Runtime has no {device} provider. Use --device cpu, or run "
            "`proxedge doctor` to see what to install."
        )
    elif device != "cpu":
        load_nvidia_libraries(device)
    with device_variables(device, precision):
        listed = None if device == "webgpu" else provider_options(proto, device, precision, replay)
        with provider_errors(device):
            session = runtime.InferenceSession(
                proto.SerializeToString(),
                options,
                listed,
                enable_fallback=0,
                # It would undo the lowering of a convolution.
                disabled_optimizers=["Pad_Fusion"] if device == "webgpu" else [],
            )
    if session.get_providers()[0] != wanted:
        raise DeviceError(
            f"The {device} provider could not load its libraries. Use --device cpu, or run "
            "`proxedge doctor` for the remedy."
        )
    if device != "cpu":
        elsewhere = {op for name, ops in placement(session).items() if name != wanted for op in ops}
        if elsewhere:
            raise DeviceError(
                f"The {device} provider cannot run {', '.join(sorted(elsewhere))}. Export the "
                "model without these operators, or use another --device."
            )
    return session
