"""The real CUDA provider on stub libraries: it places nodes and moves bytes, and no more."""

import ctypes
import os
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from proxedge.errors import DeviceError
from proxedge.files.native.models import bundled_names
from proxedge.runtime.engine import providers
from proxedge.runtime.engine.arrays import dot
from proxedge.runtime.engine.batches import Batches
from proxedge.runtime.engine.devices import Engine, choose_engine
from proxedge.runtime.engine.providers import open_session, placement
from proxedge.runtime.engine.tracing import trace
from proxedge.runtime.models.network import Network
from tests.graphs import CASES, model_named, reconstructed, recorder

CUDA = "CUDAExecutionProvider"
CUDART = ctypes.CDLL(min(Path(os.environ["PROXEDGE_STUBS"]).glob("libcudart.so.*")).name)


def counter(name):
    return ctypes.c_size_t.in_dll(CUDART, name)


@contextmanager
def stub_setting(name, value):
    before, counter(name).value = counter(name).value, value
    try:
        yield
    finally:
        counter(name).value = before


def assert_all_on_cuda(proto, precision="float32"):
    """Capture also makes the provider refuse any copy to or from the host inside the graph."""
    session = open_session(proto, "cuda", precision, replay=True)
    assert session.get_providers()[0] == CUDA
    placed = placement(session)
    assert list(placed) == [CUDA]
    # The record has been known to leave nodes out. Each set of filters needs a node of its own.
    filters = {node.input[1] for node in proto.graph.node if node.op_type == "Conv"}
    assert placed[CUDA].count("Conv") >= len(filters)
    options = session.get_provider_options()[CUDA]
    assert options["use_tf32"] == ("1" if precision == "tf32" else "0")
    assert options["enable_cuda_graph"] == "1"


@pytest.mark.parametrize("case", CASES)
def test_every_node_of_a_reconstruction_lands_on_cuda(case):
    engine = recorder()
    reconstructed(case, engine)
    assert engine.graphs
    for proto in engine.graphs:
        assert_all_on_cuda(proto)


@pytest.mark.parametrize("precision", ["tf32", "float16"])
@pytest.mark.parametrize("case", ["ct-parallel-pgd", "ct-parallel-admm", "ct-diffusion-diffpir"])
def test_steps_land_on_cuda_in_lower_precisions(case, precision, monkeypatch):
    monkeypatch.setattr(Network, "check_probe", lambda _: 0)  # only the graphs matter here
    engine = recorder(precision)
    reconstructed(case, engine)
    assert engine.graphs
    for proto in engine.graphs:
        assert_all_on_cuda(proto, precision)


@pytest.mark.parametrize("precision", ["float32", "tf32", "float16"])
@pytest.mark.parametrize("name", bundled_names())
def test_every_output_of_a_bundled_model_lands_on_cuda(name, precision):
    model = model_named(name)
    network, graph = Network(model, Engine("cuda", precision)), model.proto.graph
    image = (2, model.manifest.channels, 64, 48)
    shapes = [image, (2,), image][: len(graph.input)]
    for output in range(len(graph.output)):
        assert_all_on_cuda(network.traced(shapes, output), precision)


def with_dft(x):
    return {"x": x.apply("Relu", x.shape).apply("DFT", x.shape, axis=1)}


def test_the_control_with_a_dft_fails():
    shape = (1, 8, 2)
    with pytest.raises(DeviceError):
        assert_all_on_cuda(trace(with_dft, {"x": shape}))
    with pytest.raises(DeviceError, match="cuda provider cannot run DFT"):
        Engine("cuda", traced=True).loop(with_dft, x=np.ones(shape))


def test_the_control_with_a_misspelt_option_fails(monkeypatch):
    monkeypatch.setattr(providers, "provider_options", lambda *_: [(CUDA, {"use_tf23": "0"})])
    with pytest.raises(DeviceError, match="use_tf23"):
        open_session(trace(lambda x: {"x": x + 1}, {"x": (1,)}), "cuda")


def test_a_provider_that_loads_and_cannot_compute_is_refused():
    with pytest.raises(DeviceError, match="cuda provider"):
        choose_engine("cuda")
    with pytest.warns(UserWarning, match="runs on the CPU"):
        assert choose_engine("auto").device == "cpu"


def walk(x, noise):
    return {"x": x + noise, "size": dot(x, x)}


def traffic():
    return np.array(
        [counter(n).value for n in ("bytes_to_device", "bytes_to_host", "graph_launches")]
    )


@pytest.mark.parametrize("capture", [True, False], ids=["captured", "capture refused"])
def test_only_noise_goes_in_and_scalars_come_out(capture):
    noise = np.ones((2, 32, 32), np.float32)
    with stub_setting("refuse_capture", not capture):
        loop = Engine("cuda", traced=True).loop(walk, x=noise, noise=noise)
    assert {x.device_name() for x in (*loop.inputs.values(), *loop.results.values())} == {"cuda"}
    before = traffic()
    for _ in range(5):
        loop.advance(noise=noise)
        loop["size"]
    assert list(traffic() - before) == [5 * noise.nbytes, 5 * 2 * 4, 5 * capture]


def test_the_provider_s_own_lack_of_memory_halves_the_batch():
    def work(engine, indices):
        x = np.ones((len(indices), 1024, 1024), np.float32)
        engine.loop(walk, x=x, noise=x).advance()
        return [len(indices)]

    with stub_setting("largest_allocation", 20 * 2**20):
        sizes = Batches(Engine("cuda", traced=True), bytes_each=1).map(work, 16)
    assert sum(sizes) == 16
    assert max(sizes) <= 4
