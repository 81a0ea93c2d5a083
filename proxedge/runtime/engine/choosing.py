"""Trying a device on a known answer, and choosing one."""

import warnings

import numpy as np

from proxedge.errors import DeviceError, ProxedgeError
from proxedge.runtime.engine import webgpu
from proxedge.runtime.engine.devices import TOLERANCE, Engine, relative_error
from proxedge.runtime.engine.providers import (
    BUILDS,
    PROVIDERS,
    Device,
    Precision,
    installed,
    onnxruntime,
    provider_errors,
)
from proxedge.runtime.engine.tracing import Tensor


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
            f"The {device} provider misses a known answer by {error:.1e}. Update the GPU's driver "
            "and ONNX Runtime, and unset NVIDIA_TF32_OVERRIDE if it is set."
        )


def _automatic(precision: Precision) -> Device:
    candidates: list[Device] = ["cuda"] if installed("onnxruntime-gpu") else []
    if installed(webgpu.PLUGIN):
        candidates.append("webgpu")
    for device in candidates:
        try:
            if device == "cuda" or has_webgpu():
                try_device(device, precision)
                return device
        except (DeviceError, MemoryError):
            warnings.warn(
                f"The {device} provider does not work, so it is passed over. Run `proxedge doctor` "
                "for the remedy, or use --device cpu.",
                stacklevel=3,
            )
    return "cpu"


def has_webgpu() -> bool:
    """Whether WebGPU has a real GPU, as `auto` asks."""
    with provider_errors("webgpu"):
        return webgpu.has_gpu(onnxruntime())


def choose_engine(device: str | Engine = "auto", precision: Precision = "float32") -> Engine:
    """A named device must work. `auto` is CUDA, WebGPU on a real GPU, or else the CPU."""
    if isinstance(device, Engine):
        if device.precision != precision:
            raise DeviceError(
                f"The protocol asks for {precision}, but the engine that was passed runs in "
                f"{device.precision}. Change `precision`, or pass the device's name."
            )
        return device
    if device == "auto":
        chosen = _automatic(precision)
    elif device not in PROVIDERS:
        raise ProxedgeError(f"There is no device '{device}'. Choose auto, {', '.join(PROVIDERS)}.")
    elif (chosen := device) != "cpu":
        try_device(chosen, precision)
    if chosen in ("cpu", "webgpu") and precision != "float32":
        raise DeviceError(
            f"The protocol asks for {precision}, which needs a GPU with CUDA. Remove `precision` "
            "from it, or use --device cuda."
        )
    return Engine(chosen, precision, traced=chosen != "cpu")
