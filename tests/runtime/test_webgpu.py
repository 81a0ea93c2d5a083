"""Real arithmetic on WebGPU: on a GPU, or on the software adapter that `.ci/run` sets up."""

import os
import subprocess
import sys

import numpy as np
import pytest

import proxedge
from proxedge.errors import DeviceError
from proxedge.runtime.engine import webgpu
from proxedge.runtime.engine.batches import Batches
from proxedge.runtime.engine.choosing import choose_engine, has_webgpu
from proxedge.runtime.engine.devices import Engine, relative_error
from proxedge.runtime.engine.providers import installed, open_session
from proxedge.runtime.engine.tracing import trace
from proxedge.runtime.linear.fourier import convolution
from proxedge.workflows.commands.doctor import describe_doctor
from tests.graphs import SLOW_CHECKS, assert_same_results, reconstructed
from tests.toys import HOST, small_protocol

if not (webgpu.allows_software() or (installed(webgpu.PLUGIN) and has_webgpu())):
    pytest.skip("needs the webgpu extra and an adapter", allow_module_level=True)
in_software = pytest.mark.skipif(not webgpu.allows_software(), reason="the adapter is a real GPU")


@pytest.mark.parametrize("case", SLOW_CHECKS)
def test_a_reconstruction_matches_numpy(case):
    engine = choose_engine("webgpu")
    assert_same_results(reconstructed(case, engine), reconstructed(case, HOST), 5e-4)


@pytest.mark.filterwarnings("ignore:.*outside what the refiner")
def test_a_refiner_matches_and_the_record_names_the_provider():
    protocol = small_protocol("pgd", model="ct-lpn", refiner="ct-refiner", steps=3)
    data = np.random.default_rng(0).normal(1, 0.02, (3, 12, 48))
    ours, cpu = (
        proxedge.reconstruct_array(data, protocol=protocol, device=x) for x in ("webgpu", "cpu")
    )
    assert ours.record["provider"] == "WebGpuExecutionProvider"
    assert relative_error(ours.upper, cpu.upper) < 5e-4


@pytest.mark.parametrize("batch", [1, 3])
def test_transforms_in_two_stages_match_numpy(batch):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((batch, 101, 170), "f")
    blur = convolution(x.shape[1:], (210, 343), rng.random((210, 172)))
    loop = choose_engine("webgpu").loop(lambda x: {"y": blur(x)}, x=x)
    loop.advance()
    assert relative_error(loop["y"], blur(x)) < 1e-5


@pytest.mark.parametrize("side", [1, 5])
def test_padding_after_the_image_alone_is_not_overlooked(side):
    rng = np.random.default_rng(0)
    x, taps = rng.standard_normal((3, 8, 5, 5), "f"), rng.standard_normal((8, 8, side, side))

    def padded(x):
        inputs, shape = [x, x.graph.constant(taps)], (3, 8, 7 - side, 7 - side)
        return {"y": x.graph.node("Conv", inputs, shape, pads=[0, 0, 1, 1])}

    sessions = [open_session(trace(padded, {"x": x.shape}), each) for each in ("webgpu", "cpu")]
    assert relative_error(*(session.run(None, {"x": x})[0] for session in sessions)) < 1e-5


def test_no_tensor_of_a_batch_is_larger_than_an_adapter_must_bind(monkeypatch):
    def work(engine, indices):
        engine.loop(lambda x: {"x": x + 1}, x=np.ones((len(indices), 250)))
        return [len(indices)]

    monkeypatch.setattr(webgpu, "LARGEST_BUFFER", 4000)
    assert Batches(Engine("webgpu", traced=True), 1).map(work, 12) == [4] * 3


def test_a_lower_precision_is_refused():
    with pytest.raises(DeviceError, match="needs a GPU with CUDA"):
        choose_engine("webgpu", "float16")


def test_the_control_is_not_left_to_the_cpu():
    with pytest.raises(DeviceError, match="webgpu provider cannot run Det"):
        open_session(trace(lambda x: {"y": x.apply("Det", (1,))}, {"x": (1, 2, 2)}), "webgpu")


@in_software
def test_auto_never_picks_the_software_adapter():
    assert choose_engine("auto").device == "cpu"
    report = proxedge.doctor()
    assert (report["devices"]["webgpu"]["works"], report["auto"]) == (True, "cpu")
    assert "may be in software" in describe_doctor(report)


@in_software
def test_a_gpu_with_no_driver_is_not_served_by_the_software_one():
    program = f"""
import os
from proxedge.runtime.engine import choosing
choosing.has_webgpu()  # the plugin now lists an adapter, as it does for any graphics card
del os.environ["{webgpu.ALLOW_SOFTWARE}"]
choosing.choose_engine("webgpu")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "DeviceError: The webgpu provider" in done.stderr


@in_software
def test_doctor_names_the_remedy_where_there_is_no_adapter(monkeypatch):
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if "WEBGPU" not in k})
    report = proxedge.doctor()
    assert not report["ok"]
    assert "finds no GPU" in report["devices"]["webgpu"]["problem"]
    assert "mesa-vulkan-drivers" in report["devices"]["webgpu"]["remedy"]
