"""Real broken installs are examined in tests/placement."""

import json

import pytest
from typer.testing import CliRunner

from proxedge.cli import app
from proxedge.errors import DeviceError
from proxedge.runtime.engine.loops import DeviceLoop
from proxedge.runtime.engine.nvidia import Driver
from proxedge.runtime.methods import METHODS
from proxedge.runtime.scanners import SCANNERS
from proxedge.workflows import agreement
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
        (GPU_BUILD, Driver((12, 4), "NVIDIA L4", (8, 9)), (), "580 or later. Failing"),
        ({"onnxruntime-gpu": "1.26.0"}, MODERN, (), 'pip install ".[gpu]"'),
        (GPU_BUILD, Driver((13, 0)), (), "CUDA_VISIBLE_DEVICES"),
        (GPU_BUILD, Driver((13, 0), "Tesla V100", (7, 0)), (), "the webgpu extra"),
        (GPU_BUILD, Driver((13, 0), "NVIDIA B200", (10, 0)), (), "the webgpu extra"),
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


@pytest.fixture
def full(pretend, monkeypatch):
    """The command on a sound install of the CPU build, with small images."""
    pretend({"onnxruntime": "1.32.0"}, Driver())
    monkeypatch.setattr(agreement, "SIDE", 32)
    return lambda *options: CliRunner().invoke(app, ["doctor", "--full", *options])


def test_full_runs_every_scanner_and_method(full):
    done = full("--json")
    rows = json.loads(done.stdout)["agreement"]
    assert [row for row in rows if not row["agrees"]] == []
    assert done.exit_code == 0
    ran = {part.split()[0] for row in rows for part in row["case"].split(", ")}
    kinds = {scanner.model_fields["kind"].default for scanner in SCANNERS}
    assert ran == kinds | {method.model_fields["name"].default for method in METHODS}
    assert max(row["difference"] for row in rows) > 0  # the two sides are not one program
    assert all(min(row["seconds"], row["cpu_seconds"]) > 0 for row in rows)


def broken(_):
    raise DeviceError("The device is lost.")


@pytest.mark.parametrize(("fault", "shown"), [(lambda x: 1.01 * x, "e-0"), (broken, "is lost")])
def test_full_fails_on_a_device_that_is_wrong(full, monkeypatch, fault, shown):
    cases, read = agreement.cases()[:2], DeviceLoop.__getitem__
    monkeypatch.setattr(agreement, "cases", lambda: cases)
    monkeypatch.setattr(DeviceLoop, "__getitem__", lambda loop, name: fault(read(loop, name)))
    done = full()
    rows = [line for line in done.stdout.splitlines() if "ct-parallel" in line]
    assert [" NO " in row and shown in row for row in rows] == [True, True]
    assert done.exit_code == 1


def test_full_tries_each_gpu_provider_that_works(pretend, monkeypatch):
    monkeypatch.setattr(agreement, "agreements", lambda x: [{"device": x, "agrees": True}])
    pretend(GPU_BUILD, MODERN)
    assert [row["device"] for row in doctor.doctor(full=True)["agreement"]] == ["cuda", "tensorrt"]
