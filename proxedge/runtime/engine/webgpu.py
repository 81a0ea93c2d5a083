"""Finding the GPU that ONNX Runtime's WebGPU plugin would use."""

import functools
import os
from types import ModuleType
from typing import Any

from proxedge.errors import DeviceError

PLUGIN = "onnxruntime-ep-webgpu"
PROVIDER = "WebGpuExecutionProvider"
ALLOW_SOFTWARE = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"
LARGEST_BUFFER = 2**27
"""What every adapter can bind. Past an adapter's own limit, the plugin's convolutions fail."""

_MAKERS = {0x1002, 0x106B, 0x10DE, 0x5143, 0x8086}  # AMD, Apple, NVIDIA, Qualcomm, Intel


def allows_software() -> bool:
    return os.environ.get(ALLOW_SOFTWARE) == "1"


def vulkan_variables() -> dict[str, str]:
    """The plugin picks its adapter itself, and would take a software one if a GPU had no driver."""
    return {} if allows_software() else {"VK_LOADER_DRIVERS_DISABLE": "*lvp*,*swiftshader*"}


@functools.cache
def _entries(runtime: ModuleType) -> list[Any]:
    try:
        import onnxruntime_ep_webgpu as plugin
    except ImportError:
        raise DeviceError(
            'This install has no webgpu provider. In a checkout, run: pip install ".[webgpu]"'
        ) from None
    runtime.register_execution_provider_library("webgpu", plugin.get_library_path())
    return [entry for entry in runtime.get_ep_devices() if entry.ep_name == PROVIDER]


def adapter(runtime: ModuleType) -> Any:
    """The plugin's entry among ONNX Runtime's devices."""
    if not (entries := _entries(runtime)):
        raise DeviceError("WebGPU finds no GPU. Run `proxedge doctor` for the remedy.")
    return entries[0]


def has_gpu(runtime: ModuleType) -> bool:
    """A real one: no software adapter, and no server's or virtual machine's display chip."""
    chips = [entry.device for entry in _entries(runtime)]
    is_real = any(chip.type.name == "GPU" and chip.vendor_id in _MAKERS for chip in chips)
    return is_real and not allows_software()
