"""Real broken installs are examined in tests/placement."""

import json

import pytest

from proxedge.runtime.engine.nvidia import Driver
from proxedge.workflows.commands import doctor
from proxedge.workflows.commands.doctor import Trial, describe_doctor

GPU_BUILD = {"onnxruntime-gpu": "1.32.0"}
MODERN = Driver((13, 0), "NVIDIA L4", (8, 9))


def test_this_install_works():
    report = json.loads(json.dumps(doctor.doctor()))
    assert report["ok"]
    assert report["devices"]["cpu"] == {"works": True, "problem": None, "remedy": None}
    assert f"numpy {report['packages']['numpy']}" in describe_doctor(report)


@pytest.fixture
def pretend(monkeypatch):
    def report(packages, driver, **trials):
        monkeypatch.setattr(doctor, "installed", lambda *_: packages)
        monkeypatch.setattr(doctor, "driver", lambda: driver)
        monkeypatch.setattr(doctor, "_trial", lambda device: trials.get(device, Trial()))
        return doctor.doctor()

    return report


@pytest.mark.parametrize(
    ("packages", "driver", "missing", "remedy"),
    [
        (GPU_BUILD | {"onnxruntime": "1"}, MODERN, (), "uninstall -y onnxruntime onnxruntime-gpu"),
        (GPU_BUILD, Driver(), (), "driver 580 or later. In a container"),
        (GPU_BUILD, Driver((12, 4), "NVIDIA L4", (8, 9)), (), "[cuda,cudnn]==1.26.0"),
        (GPU_BUILD, Driver((13, 0)), (), "CUDA_VISIBLE_DEVICES"),
        (GPU_BUILD, Driver((13, 0), "Tesla V100", (7, 0)), (), "[cuda,cudnn]==1.26.0"),
        (
            GPU_BUILD,
            Driver((13, 0), "NVIDIA B200", (10, 0)),
            (),
            "--device webgpu, or use the last",
        ),
        (GPU_BUILD, MODERN, ("cuBLAS", "cuDNN"), "[cuda,cudnn]==1.32.0"),
        (GPU_BUILD, MODERN, ("cuDNN",), "nvidia-cudnn-cu13"),
        (GPU_BUILD, MODERN, (), "nvidia-smi"),
    ],
)
def test_each_fault_gets_its_own_remedy(pretend, packages, driver, missing, remedy):
    report = pretend(packages, driver, cuda=Trial("It failed.", 13, missing))
    assert (report["ok"], report["auto"]) == (False, "cpu")
    assert remedy in report["devices"]["cuda"]["remedy"]
    assert remedy in describe_doctor(report)


def test_tensorrt_must_work_only_where_it_is_installed(pretend):
    lacking = Trial("It failed.", 13, ("TensorRT",))
    report = pretend(GPU_BUILD, MODERN, tensorrt=lacking)
    assert (report["ok"], report["auto"]) == (True, "cuda")
    assert "tensorrt-cu13>=10,<11" in report["devices"]["tensorrt"]["remedy"]
    assert not pretend(GPU_BUILD | {"tensorrt-cu13": "11.0"}, MODERN, tensorrt=lacking)["ok"]


def test_auto_is_webgpu_only_on_a_real_gpu(pretend):
    packages = {"onnxruntime": "1.32.0", "onnxruntime-ep-webgpu": "0.4.0"}
    assert pretend(packages, Driver())["auto"] == "webgpu"
    assert pretend(packages, Driver(), webgpu=Trial(is_hardware=False))["auto"] == "cpu"


def test_no_onnx_runtime_at_all(pretend):
    report = pretend({}, Driver(), cpu=Trial("ONNX Runtime cannot be imported."))
    assert not report["ok"]
    assert 'pip install ".[cpu]"' in report["devices"]["cpu"]["remedy"]
