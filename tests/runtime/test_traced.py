"""The graphs that a GPU is given, run here by the CPU provider."""

import numpy as np
import onnx
import pytest
import scipy.sparse

from proxedge.errors import DeviceError
from proxedge.runtime.engine import tracing
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.providers import open_session
from proxedge.runtime.engine.tracing import Tensor, trace
from proxedge.runtime.linear.sparse import Sparse
from proxedge.runtime.models.network import Network
from tests.graphs import (
    CASES,
    EVERY_OPERATOR,
    assert_same_results,
    graphs_of,
    model_named,
    reconstructed,
    recorder,
)
from tests.toys import HOST


def operators_in(protos):
    return {node.op_type for proto in protos for node in proto.graph.node}


@pytest.fixture(scope="module")
def checked_slowly():
    return operators_in(proto for case in EVERY_OPERATOR for proto in graphs_of(case))


@pytest.mark.parametrize("case", CASES)
def test_a_traced_reconstruction_matches_numpy(case, checked_slowly):
    engine = recorder()
    # Dense DFTs and FFTs round differently, and nonlinear steps enlarge that.
    assert_same_results(reconstructed(case, engine), reconstructed(case, HOST), 5e-4)
    assert any("x.new" in [port.name for port in proto.graph.output] for proto in engine.graphs)
    assert operators_in(engine.graphs) <= checked_slowly


def test_a_large_table_is_gathered_in_pieces(monkeypatch):
    monkeypatch.setattr("proxedge.runtime.linear.sparse._TABLE_ENTRIES", 40)
    matrix = scipy.sparse.random_array((60, 30), density=0.2, dtype=np.float32, rng=0)
    sparse, x = Sparse(matrix, (30,), (60,)), np.random.default_rng(0).random((2, 30), np.float32)
    loop = (engine := recorder()).loop(lambda x: {"y": sparse(x)}, x=x)
    loop.advance()
    np.testing.assert_allclose(loop["y"], sparse(x), 1e-5)
    assert max(np.prod(table.dims) for table in engine.graphs[0].graph.initializer) <= 60


@pytest.mark.parametrize("threads", [1, 4])
def test_a_sum_into_one_bin_loses_nothing_on_threads(threads):
    spread = Sparse(scipy.sparse.csr_array(np.ones((10_000, 1), np.float32)), (1,), (10_000,))
    proto = trace(lambda x: {"bin": spread.adjoint(x)}, {"x": (1, 10_000)})
    assert not any(node.op_type.startswith("Scatter") for node in proto.graph.node)
    session = open_session(proto, "cpu", threads=threads)
    ones = {"x": np.ones((1, 10_000), np.float32)}
    assert {session.run(None, ones)[0].item() for _ in range(20)} == {10_000}


def grow(x, gain):
    return {"x": x * gain, "total": x.sum(1)}


def test_a_graph_is_kept_and_serves_smaller_batches():
    engine = recorder()
    for batch, graphs in [(3, 1), (3, 1), (1, 1), (2, 1), (4, 2), (3, 2)]:
        x, gain = np.arange(2.0 * batch).reshape(batch, 2), np.full((batch, 1), 2)
        loop = engine.loop(grow, x=x, gain=gain)
        loop.advance()
        loop.advance(gain=gain + 1)
        np.testing.assert_array_equal(loop["x"], 6 * x)
        np.testing.assert_array_equal(loop["total"], 2 * x.sum(1))
        assert len(engine.graphs) == graphs


def test_a_loop_takes_any_type_and_stride_and_shares_no_memory():
    x = np.arange(6.0).reshape(3, 2).T
    loop = recorder().loop(grow, x=x, gain=np.full((2, 1), 2))
    expected, x[:] = 2 * x, 0
    loop.advance()
    first = loop["x"]
    loop.advance()
    np.testing.assert_array_equal(first, expected)
    with pytest.raises(AssertionError, match="x has shape"):
        loop.advance(x=x.T)


def test_a_model_s_branches_can_be_copied_in_twice():
    model = onnx.parser.parse_graph("""
        fold (float[1,2] image) => (float[1,2] clean) <float zero = {0}> {
            total = ReduceSum <keepdims = 0> (image)
            positive = Greater (total, zero)
            clean = If (positive) <
                then_branch = a () => (float[1,2] flipped) { flipped = Neg (image) },
                else_branch = b () => (float[1,2] doubled) { doubled = Add (image, image) }>
        }""")

    def twice(x):
        for _ in range(2):
            x = Tensor(x.graph, x.graph.inline(model, [x])[0], x.shape)
        return {"x": x}

    loop = recorder().loop(twice, x=np.array([[1, 2]]))
    loop.advance()
    assert loop["x"].tolist() == [[-2, -4]]


def test_a_graph_beyond_onnx_s_size_is_refused(monkeypatch):
    monkeypatch.setattr(tracing, "MAX_CONSTANT_BYTES", 1000)
    with pytest.raises(DeviceError, match="--device cpu"):
        trace(lambda x: {"x": x * np.ones(300)}, {"x": (1, 300)})


def test_a_network_s_batch_is_split_to_fit_the_budget():
    model = model_named("ct-lpn")
    (images,) = model.manifest.probe_inputs((5, 1, 16, 16))
    engine = recorder()
    budget = 2 * 16 * 16 * Network(model, HOST).bytes_per_pixel
    small = type(engine)(threads=1, traced=True, memory=budget, graphs=engine.graphs)
    expected = Network(model, Engine(threads=1))(images)
    np.testing.assert_allclose(Network(model, small)(images), expected, atol=1e-6)
    sizes = [proto.graph.input[0].type.tensor_type.shape.dim[0] for proto in engine.graphs]
    assert [size.dim_value for size in sizes] == [2, 1]
