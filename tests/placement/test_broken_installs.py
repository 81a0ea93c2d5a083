"""New processes that find only some of the stub libraries."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from proxedge.workflows.commands import doctor

STUBS = Path(os.environ["PROXEDGE_STUBS"])
WITH_TENSORRT = f"{STUBS}:{STUBS / 'tensorrt'}"


def output_of(program, **variables):
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    return done.stdout + done.stderr


def hiding(prefix, folder):
    """A search path on which an empty file stands before this library."""
    (folder / min(STUBS.glob(f"{prefix}.so.*")).name).touch()
    return f"{folder}:{STUBS}"


def test_cuda_without_its_libraries_is_refused(tmp_path):
    program = "from proxedge.runtime.engine.choosing import choose_engine; choose_engine('cuda')"
    output = output_of(program, LD_LIBRARY_PATH=hiding("libcublas", tmp_path))
    assert "DeviceError: The cuda provider" in output


def test_tensorrt_without_its_libraries_is_not_served_by_cuda():
    program = (
        "from proxedge.runtime.engine.choosing import choose_engine; choose_engine('tensorrt')"
    )
    assert "DeviceError: The tensorrt provider" in output_of(program)


@pytest.mark.parametrize(
    ("hidden", "variables", "expected"),
    [
        (None, {}, 'cuDNN 9 is missing. Run `pip install "nvidia-cudnn-cu'),
        (None, {"STUB_DRIVER": "12040"}, "the driver ends at 12.4. Install NVIDIA's driver"),
        (None, {"STUB_GPUS": "0"}, "finds no GPU"),
        ("libcuda", {}, "No NVIDIA driver"),
        ("libcublas", {}, 'will do. Run `pip install "onnxruntime-gpu[cuda,cudnn]=='),
    ],
)
def test_doctor_finds_the_cause(tmp_path, hidden, variables, expected):
    program = (
        "from proxedge.workflows.commands.doctor import examine;"
        "print(*examine('cuda', {'onnxruntime-gpu': '1.32.0'}).values())"
    )
    path = {"LD_LIBRARY_PATH": hiding(hidden, tmp_path)} if hidden else {}
    assert expected in output_of(program, **variables, **path)


def test_doctor_outlives_a_provider_that_crashes(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", WITH_TENSORRT)
    report = doctor.doctor()
    assert not report["ok"]
    assert report["devices"]["cpu"]["works"]
    assert "crashed" in report["devices"]["tensorrt"]["problem"]


def test_tensorrt_s_options_are_accepted():
    """Its provider parses them, and is then stopped by a missing GPU before it calls TensorRT."""
    program = """
from proxedge.runtime.engine.providers import onnxruntime, provider_options
from proxedge.runtime.engine.tracing import trace
runtime, proto = onnxruntime(), trace(lambda x: {"x": x + 1}, {"x": (1,)})
runtime.capi._pybind_state.register_tensorrt_plugins_as_custom_ops = lambda *_: None
for precision, extra in [("float32", {}), ("float16", {}), ("float32", {"trt_fp61_enable": "1"})]:
    providers = provider_options(proto, "tensorrt", precision, True)
    providers[0][1].update(extra)
    try:
        runtime.InferenceSession(proto.SerializeToString(), None, providers, enable_fallback=0)
    except Exception as error:
        print(*str(error).split())
"""
    *accepted, control = output_of(
        program, LD_LIBRARY_PATH=WITH_TENSORRT, STUB_GPUS="0"
    ).splitlines()
    assert ["cudaSetDevice" in line for line in accepted] == [True, True]
    assert "trt_fp61_enable" in control
