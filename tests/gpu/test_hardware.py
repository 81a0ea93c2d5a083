"""The real thing: `pytest -m gpu`, with the gpu or tensorrt extra on a machine with a GPU."""

from dataclasses import replace

import numpy as np
import pytest

import proxedge
from proxedge.errors import DeviceError
from proxedge.files.native.models import bundled_names
from proxedge.runtime.engine.batches import Batches
from proxedge.runtime.engine.choosing import choose_engine
from proxedge.runtime.engine.devices import relative_error
from proxedge.runtime.engine.nvidia import driver
from proxedge.runtime.engine.providers import TENSORRT_BUILDS, installed
from proxedge.runtime.models.network import Network
from proxedge.workflows.commands.doctor import describe_doctor, doctor
from tests.graphs import CASES, assert_same_results, model_named, reconstructed
from tests.toys import HOST, model_of, small_protocol

# With a GPU and the GPU build, a provider that does not work is a failure and never a skip.
if not (installed("onnxruntime-gpu") and driver().gpu):
    pytest.skip("needs an NVIDIA GPU and the gpu extra", allow_module_level=True)
pytestmark = pytest.mark.gpu


@pytest.fixture(params=["cuda", "tensorrt"])
def device(request, monkeypatch, tmp_path_factory):
    if request.param == "tensorrt" and not installed(*TENSORRT_BUILDS):
        pytest.skip("needs the tensorrt extra")
    monkeypatch.setenv("PROXEDGE_CACHE", str(tmp_path_factory.getbasetemp()))
    return request.param


def test_every_scanner_and_method_agrees_with_the_cpu(monkeypatch, tmp_path):
    monkeypatch.setenv("PROXEDGE_CACHE", str(tmp_path))
    report = doctor(full=True)
    print(describe_doctor(report))
    assert report["ok"]
    expected = {"cuda", "tensorrt"} if installed(*TENSORRT_BUILDS) else {"cuda"}
    assert expected <= {row["device"] for row in report["agreement"]}


def test_the_record_names_the_provider_that_ran():
    result = proxedge.reconstruct_array(np.ones((12, 48)), protocol=small_protocol("tv"))
    assert result.record["provider"] == "CUDAExecutionProvider"


@pytest.mark.parametrize("case", CASES)
def test_a_reconstruction_matches_numpy(case, device):
    assert_same_results(reconstructed(case, choose_engine(device)), reconstructed(case, HOST), 5e-4)


@pytest.mark.parametrize("name", bundled_names())
def test_precision_is_not_lowered_unasked(name, device):
    model = model_named(name)
    inputs = model.manifest.probe_inputs((1, model.manifest.channels, 32, 32))
    answer = Network(model, choose_engine(device))(*inputs)
    assert relative_error(answer, Network(model, HOST)(*inputs)) < 1e-4


@pytest.mark.parametrize("precision", ["tf32", "float16"])
def test_a_lower_precision_stays_close(precision, device):
    case = "ct-diffusion-diffpir"
    results = reconstructed(case, choose_engine(device, precision))
    assert_same_results(results, reconstructed(case, HOST), 2e-2)


def test_new_weights_get_a_new_engine_and_70000_is_refused_in_float16(device):
    for gain in (0.9, 0.8):
        model = model_of(lambda x, gain=gain: gain * x, kind="denoiser", sigma=0.1)
        network = Network(model, choose_engine(device, "float16"))
        network.check_probe()
    with pytest.raises(DeviceError, match="overflows in float16"):
        network(np.full((1, 1, 8, 8), 70_000, np.float32))


def outer(x):
    """4 GiB of work space for each image."""
    return {"x": (x.reshape(-1, 2**15, 1) * x.reshape(-1, 1, 2**15)).sum(2)}


def test_a_batch_too_big_for_the_gpu_is_halved():
    def work(engine, indices):
        loop = engine.loop(outer, x=np.ones((len(indices), 2**15), np.float32))
        loop.advance()
        return list(loop["x"][:, 0])

    batches = Batches(replace(choose_engine("cuda"), memory=2**40), bytes_each=1)
    assert batches.map(work, 64) == [2**15] * 64
    assert batches.size < 64
