"""`proxedge doctor`: what is installed, which devices really work, and how to mend the others."""

import ctypes
import json
import os
import platform
import subprocess
import sys
from ctypes.util import find_library
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from typing import Any

from proxedge.errors import ProxedgeError
from proxedge.runtime.engine import webgpu
from proxedge.runtime.engine.choosing import has_webgpu, try_device
from proxedge.runtime.engine.devices import Engine, usable_cpus
from proxedge.runtime.engine.engine_cache import cache_folder
from proxedge.runtime.engine.nvidia import Driver, driver
from proxedge.runtime.engine.providers import (
    BUILDS,
    PROVIDERS,
    TENSORRT_BUILDS,
    Device,
    installed,
    load_nvidia_libraries,
    onnxruntime,
)
from proxedge.version import __version__

_PACKAGES = (
    *BUILDS,
    *("onnx", "numpy", "scipy", "torch", "diffusers", "dask"),
    *("nvidia-cuda-runtime", "nvidia-cuda-runtime-cu12", "nvidia-cudnn-cu13", "nvidia-cudnn-cu12"),
    *TENSORRT_BUILDS,
    webgpu.PLUGIN,
)
_EXTRAS = {"cpu": "cpu", "cuda": "gpu", "tensorrt": "tensorrt", "webgpu": "webgpu"}
_LEAST_DRIVER = {13: 580}
_LEAST_GPU_BUILD = (1, 30)
_UNINSTALL = "Run `pip uninstall -y onnxruntime onnxruntime-gpu`, then"
_TRIAL_SECONDS = 600  # TensorRT builds an engine for each model


@dataclass(frozen=True)
class Trial:
    """What happened when a device was tried."""

    error: str | None = None
    cuda: int | None = None
    """The major version of CUDA that this build of ONNX Runtime needs."""
    missing: tuple[str, ...] = ()
    """NVIDIA's libraries that do not load."""
    is_hardware: bool = True


def _missing_libraries(device: Device, cuda: int) -> tuple[str, ...]:
    load_nvidia_libraries(device)
    files = {
        "CUDA": (f"libcudart.so.{cuda}", f"cudart64_{cuda}.dll"),
        "cuBLAS": (f"libcublas.so.{cuda}", f"cublas64_{cuda}.dll"),
        "cuDNN": ("libcudnn.so.9", "cudnn64_9.dll"),
    }
    if device == "tensorrt":
        files["TensorRT"] = ("libnvinfer.so.10", "nvinfer_10.dll")
    missing = []
    for name, on_each_system in files.items():
        try:
            ctypes.CDLL(on_each_system[sys.platform == "win32"], winmode=0)
        except OSError:
            missing.append(name)
    return tuple(missing)


def _print_trial(device: Device) -> None:
    """Run a small loop, and each bundled model's probe."""
    from proxedge.files.native.models import bundled_names, model_path, read_model
    from proxedge.runtime.models.network import Network

    trial = Trial()
    try:
        if device == "webgpu":
            trial = Trial(is_hardware=has_webgpu())
        elif device != "cpu" and (version := getattr(onnxruntime(), "cuda_version", "")):
            cuda = int(version.partition(".")[0])
            trial = Trial(None, cuda, _missing_libraries(device, cuda))
        print(json.dumps(asdict(trial)), flush=True)  # what is known, should the rest crash
        try_device(device)
        for name in bundled_names():
            Network(read_model(model_path(name)), Engine(device)).check_probe()
    except (ProxedgeError, MemoryError) as error:
        print(json.dumps(asdict(trial) | {"error": str(error)}))


def _trial(device: Device) -> Trial:
    """Try a device in a process of its own, which a broken driver is free to crash."""
    program = f"from {__name__} import _print_trial; _print_trial({device!r})"
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", program],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            capture_output=True,
            errors="replace",
            timeout=_TRIAL_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Trial(f"It gave no answer in {_TRIAL_SECONDS} s.")
    lines = [line for line in child.stdout.splitlines() if line.startswith('{"error"')]
    found = json.loads(lines[-1]) if lines else {}
    if child.returncode and not found.get("error"):
        last_words = "".join(child.stderr.strip().splitlines()[-1:])
        found["error"] = f"It crashed with status {child.returncode}. {last_words}".strip()
    return Trial(**found)


def _install(extra: str) -> str:
    return f'`pip install ".[{extra}]"` in a checkout of proxedge.'


def _fault_of_install(device: Device, packages: dict[str, str]) -> tuple[str, str] | None:
    """The problem and its remedy, where the list of packages already shows one."""
    builds = [name for name in BUILDS if name in packages]
    extra = "gpu" if device == "cpu" and driver().gpu else _EXTRAS[device]
    if len(builds) == 2:
        problem = "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other."
        return problem, f"{_UNINSTALL} {_install(extra)}"
    if not builds and find_spec("onnxruntime") is None:
        return "ONNX Runtime is not installed.", f"Run {_install(extra)}"
    if device == "webgpu" and webgpu.PLUGIN not in packages:
        remedy = f"Run `pip install {webgpu.PLUGIN}`, for an AMD, Intel or Apple GPU."
        return "Its plugin is not installed.", remedy
    if builds == ["onnxruntime"] and device in ("cuda", "tensorrt"):
        return "This is ONNX Runtime's CPU build.", f"{_UNINSTALL} {_install(extra)}"
    version = packages.get("onnxruntime-gpu") if device in ("cuda", "tensorrt") else None
    if version and tuple(map(int, version.split(".")[:2])) < _LEAST_GPU_BUILD:
        return f"onnxruntime-gpu {version} is too old.", f"Run {_install(extra)}"
    return None


def _webgpu_remedy() -> str:
    if sys.platform != "linux":
        return "Update the GPU's driver, ONNX Runtime and its plugin."
    if find_library("vulkan") is None:
        return "Install the Vulkan loader: on Debian and Ubuntu, `apt install libvulkan1`."
    return (
        "Install or update the GPU's Vulkan driver (`apt install mesa-vulkan-drivers` for AMD and "
        "Intel), and check that this user may open /dev/dri."
    )


def _fault_of_trial(device: Device, trial: Trial, nvidia: Driver, build: str) -> tuple[str, str]:
    """The first cause, from the driver upwards, of a trial's failure, and its remedy."""
    error = (trial.error or "").replace("Run `proxedge doctor` for the remedy.", "").strip()
    if device == "webgpu":
        return error, _webgpu_remedy()
    if (cuda := trial.cuda) is None:
        return error, f"{_UNINSTALL} {_install(_EXTRAS[device])}"
    least = f"{_LEAST_DRIVER[cuda]} or later" if cuda in _LEAST_DRIVER else f"for CUDA {cuda}"
    otherwise = "--device cpu, or install the webgpu extra in place of this one."
    libraries = f'Run `pip install "onnxruntime-gpu[cuda,cudnn]=={build}"`.'
    if nvidia.cuda is None:
        return (
            "No NVIDIA driver is loaded.",
            f"Install NVIDIA's driver {least}. In a container, start it with `--gpus all`.",
        )
    if nvidia.cuda[0] < cuda:
        return (
            f"This build needs CUDA {cuda}, and the driver ends at {_dotted(nvidia.cuda)}.",
            f"Install NVIDIA's driver {least}. Failing that, use {otherwise}",
        )
    if nvidia.gpu is None or nvidia.capability is None:
        return "The driver finds no GPU.", "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
    if nvidia.capability < (7, 5):
        return f"The {nvidia.gpu} is too old for CUDA {cuda}.", f"Use {otherwise}"
    if cuda == 13 and nvidia.capability[0] in (10, 11):
        return f"This build has no code for the {nvidia.gpu}.", f"Use {otherwise}"
    if {"CUDA", "cuBLAS"} & set(trial.missing):
        return f"The libraries of CUDA {cuda} are missing; no other version will do.", libraries
    if "cuDNN" in trial.missing:
        return "cuDNN 9 is missing.", f'Run `pip install "nvidia-cudnn-cu{cuda}>=9,<10"`.'
    if "TensorRT" in trial.missing:
        return "TensorRT 10 is missing.", f'Run `pip install "tensorrt-cu{cuda}>=10,<11"`.'
    stale = f" Delete {cache_folder()}." if device == "tensorrt" else ""
    return error, f"Check with `nvidia-smi` that the GPU has free memory.{stale} {libraries}"


def _dotted(version: tuple[int, int] | None) -> str | None:
    return version and f"{version[0]}.{version[1]}"


def examine(device: Device, packages: dict[str, str]) -> dict[str, Any]:
    """Whether a device works, and otherwise its problem and the remedy."""
    fault, trial = _fault_of_install(device, packages), Trial()
    if fault is None and (trial := _trial(device)).error:
        fault = _fault_of_trial(device, trial, driver(), packages.get("onnxruntime-gpu", "1.*"))
    problem, remedy = fault or (None, None)
    software = {"software": not (fault or trial.is_hardware)} if device == "webgpu" else {}
    return {"works": fault is None, "problem": problem, "remedy": remedy} | software


def doctor(*, full: bool = False) -> dict[str, Any]:
    """Check which devices work, and return a report.

    Its `ok` is true if every device that this installation is meant for works. With `full`, each
    working GPU must also give the CPU's result for every scanner and method. If there is no GPU,
    the graphs that one would run are checked on the CPU.
    """
    packages, nvidia = installed(*_PACKAGES), driver()
    devices = {device: examine(device, packages) for device in PROVIDERS}
    expected = {
        "cpu": True,
        "cuda": "onnxruntime-gpu" in packages,
        "tensorrt": "onnxruntime-gpu" in packages
        and not packages.keys().isdisjoint(TENSORRT_BUILDS),
        "webgpu": webgpu.PLUGIN in packages,
    }
    real = [x for x in ("cuda", "webgpu") if devices[x]["works"] and not devices[x].get("software")]
    report = {
        "ok": all(found["works"] for device, found in devices.items() if expected[device]),
        "version": __version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "threads": usable_cpus(),
        "packages": packages,
        "gpu": nvidia.gpu,
        "driver_cuda": _dotted(nvidia.cuda),
        "devices": devices,
        "auto": [*real, "cpu"][0],
        "engine_cache": str(cache_folder()),
    }
    if full:
        from proxedge.workflows.agreement import agreements

        working = [device for device, found in devices.items() if found["works"]]
        gpus = [device for device in working if device != "cpu"]
        report["agreement"] = rows = [row for x in gpus or working for row in agreements(x)]
        report["ok"] = report["ok"] and all(row["agrees"] for row in rows)
    return report


def describe_doctor(report: dict[str, Any]) -> str:
    gpu = report["gpu"] and f"{report['gpu']}, with a driver for CUDA {report['driver_cuda']}"
    lines = [
        f"proxedge {report['version']}, Python {report['python']}, {report['platform']}",
        "Packages: " + ", ".join(f"{name} {v}" for name, v in report["packages"].items()),
        f"Threads: {report['threads']}",
        f"GPU: {gpu or 'none found'}",
        "",
    ]
    for device, found in report["devices"].items():
        lines.append(f"{device:<9} {'works' if found['works'] else 'no: ' + found['problem']}")
        if not found["works"]:
            lines.append(f"{'':<9} {found['remedy']}")
        elif device == "tensorrt":
            lines.append(f"{'':<9} Its engines are kept in {report['engine_cache']}.")
        elif found.get("software"):
            lines.append(
                f"{'':<9} Its adapter may be in software, so --device auto does not use it."
            )
    if rows := report.get("agreement"):
        from proxedge.workflows.agreement import describe_agreements

        lines += ["", *describe_agreements(rows)]
    verdict = "This install works" if report["ok"] else "This install needs mending"
    return "\n".join([*lines, "", f"{verdict}. --device auto uses {report['auto']}."])
