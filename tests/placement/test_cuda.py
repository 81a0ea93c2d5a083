"""The real CUDA provider on stub libraries: it places nodes and moves bytes, and no more."""

import ctypes
import gc
import os
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import pytest

from proxedge.errors import DeviceError
from proxedge.files.native.models import bundled_names
from proxedge.runtime.engine import devices, providers
from proxedge.runtime.engine.arrays import dot
from proxedge.runtime.engine.batches import Batches
from proxedge.runtime.engine.choosing import choose_engine
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.providers import open_session, placement
from proxedge.runtime.engine.tracing import trace
from proxedge.runtime.methods import iteration
from proxedge.runtime.models.network import Network
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack
from tests.graphs import CASES, graphs_of, model_named
from tests.toys import model_of, run_slices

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
    assert options["use_tf32"] == ("0" if precision == "float32" else "1")
    assert options["enable_cuda_graph"] == "1"


@pytest.mark.parametrize("case", CASES)
def test_every_node_of_a_reconstruction_lands_on_cuda(case):
    for proto in graphs_of(case):
        assert_all_on_cuda(proto)


@pytest.mark.parametrize("precision", ["tf32", "float16"])
@pytest.mark.parametrize("case", ["ct-parallel-pgd", "ct-parallel-admm", "ct-diffusion-diffpir"])
def test_steps_land_on_cuda_in_lower_precisions(case, precision, monkeypatch):
    monkeypatch.setattr(Network, "check_probe", lambda _: 0)  # only the graphs matter here
    for proto in graphs_of(case, precision):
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
    with pytest.warns(UserWarning, match="cuda provider does not work"):
        assert choose_engine("auto").device == "cpu"


def walk(x, noise):
    return {"x": x + noise, "size": dot(x, x)}


def test_a_graph_that_does_not_give_the_cpu_s_image_is_refused(unchecked, monkeypatch):
    monkeypatch.setattr(devices, "check_against_cpu", unchecked)
    ones = np.ones((2, 32, 32), np.float32)
    with pytest.raises(DeviceError, match=r"cuda engine (differs from the CPU's|overflows)"):
        Engine("cuda", traced=True).loop(walk, x=ones, noise=ones)


def traffic():
    return np.array(
        [counter(n).value for n in ("bytes_to_device", "bytes_to_host", "graph_launches")]
    )


@pytest.mark.parametrize("capture", [True, False], ids=["captured", "capture refused"])
def test_only_noise_goes_in_and_scalars_come_out(capture):
    noise = np.ones((2, 32, 32), np.float32)
    told = nullcontext() if capture else pytest.warns(UserWarning, match="cannot replay")
    with stub_setting("refuse_capture", not capture), told:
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


def tangled(x):
    layers = [x := x * 1.5 + 1 for _ in range(6)]
    return {"x": sum(dot(a, b) * a for a, b in zip(layers, layers[::-1], strict=True))}


@pytest.mark.parametrize("mebibytes", [70, 110, 150, 220])
def test_a_retry_under_a_cap_allocates_nothing_in_a_capture_and_still_replays(mebibytes):
    def work(engine, indices):
        loop = engine.loop(tangled, x=np.ones((len(indices), 1024, 1024), np.float32))
        before = counter("graph_launches").value
        loop.advance()
        return [(len(indices), counter("graph_launches").value - before)]

    gc.collect()
    with (
        stub_setting("capacity", counter("bytes_held").value + mebibytes * 2**20),
        stub_setting("allocations_in_capture", 0),
    ):
        sizes, launches = zip(*Batches(Engine("cuda", traced=True), 1).map(work, 8), strict=True)
        assert counter("allocations_in_capture").value == 0
    assert max(sizes) < 8
    assert set(launches) == {1}


def as_wide_as_the_lpn(x):
    """Sixteen values for each pixel, with no convolution, which the stubs cannot run."""
    wide = x * np.ones((16, 1, 1), np.float32)
    return x if isinstance(x, np.ndarray) else (wide * wide.maximum(0)).sum(1, keepdims=True)


def test_a_fan_beam_at_full_size_keeps_within_the_budget(monkeypatch):
    monkeypatch.setattr(Network, "check_probe", lambda _: 0)  # the stubs compute nothing
    monkeypatch.setattr(iteration, "refuse_divergence", lambda *_: None)
    monkeypatch.setattr("proxedge.runtime.reconstruct.assessed", lambda estimate, *_: estimate)
    scanner = {"kind": "ct-fan", "views": 720, "detectors": 768, "detector_mm": 1.2}
    scanner |= {"source_to_axis_mm": 600, "source_to_detector_mm": 1100, "noise_std": 0.02}
    tables = {"scanner": scanner, "image": {"size": 512, "pixel_mm": 0.7}}
    protocol = Protocol.from_tables(tables | {"method": {"name": "pgd", "model": "x", "steps": 2}})
    model = model_of(as_wide_as_the_lpn, kind="lpn", sigma=0.03, units="HU")
    engine = Engine("cuda", traced=True)
    gc.collect()
    with stub_setting("most_bytes_held", 0), np.errstate(all="ignore"):
        before = counter("bytes_held").value
        scan = Scan(Stack.of(np.ones((16, 720, 768), np.float32)), origin="simulated")
        assert len(run_slices(protocol, scan, model, engine)) == 16
        taken = counter("most_bytes_held").value - before
    assert engine.memory / 4 < taken <= engine.memory
