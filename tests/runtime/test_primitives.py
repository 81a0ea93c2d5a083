import math

import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from proxedge.runtime.ct.projectors.fan import Fan, FanBeam
from proxedge.runtime.ct.projectors.weighted import RayWeighted
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.engine.tracing import record
from proxedge.runtime.linear.fourier import Fourier, mirrored_filter
from proxedge.runtime.linear.primitives import Complex, Diagonal, RealPart
from proxedge.runtime.linear.sparse import Sparse
from tests.toys import TRACED

COPIES = {"Concat", "Gather", "Identity", "Pad", "Reshape", "Slice", "Transpose"}


def traced(linear, x, engine=TRACED):
    loop = engine.loop(lambda x: {"y": linear(x)}, x=x)
    loop.advance()
    return loop["y"]


@given(
    axis=st.sampled_from([-1, -2]),
    size=st.integers(1, 9),
    before=st.integers(0, 4),
    after=st.integers(0, 4),
    half=st.booleans(),
)
def test_fourier_has_one_meaning_in_both_forms(axis, size, before, after, half):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, size, size), np.float32)
    fourier = Fourier(axis, size, before + size + after, before, half)
    widths = [(0, 0)] * 3
    widths[axis] = (before, after)
    y = (np.fft.rfft if half else np.fft.fft)(np.pad(x, widths), axis=axis)
    np.testing.assert_allclose(fourier(x), y, atol=1e-4)
    weights = rng.standard_normal((*y.shape[1:], 2)) @ [1, 1j]
    back = RealPart() @ fourier.adjoint @ Diagonal(weights) @ fourier
    assert np.vdot(x, back(x)) == pytest.approx(np.vdot(y, weights * y).real, abs=2e-3, rel=1e-4)
    np.testing.assert_allclose(traced(back, x), back(x), atol=1e-3)


@given(
    axis=st.sampled_from([-1, -2]),
    period=st.sampled_from([97, 121, 128, 134, 225, 360]),
    margins=st.tuples(st.integers(0, 40), st.integers(0, 40)),
    half=st.booleans(),
    kept=st.none() | st.integers(30, 200),
    real=st.booleans(),
)
def test_a_long_transform_and_its_adjoint_are_traced_rightly(
    axis, period, margins, half, kept, real
):
    fourier = Fourier(axis, period - sum(margins), period, margins[0], half, kept)
    x = np.random.default_rng(0).standard_normal((2, 2, fourier.size, 3), np.float32)
    x = x.swapaxes(-2, axis)
    for linear, is_real in [(fourier, real or half), (fourier.adjoint, real)]:
        linear = linear @ RealPart() if is_real else linear
        on_parts = Complex().adjoint @ linear @ Complex()
        y = on_parts(x)
        np.testing.assert_allclose(traced(on_parts, x), y, atol=2e-6 * abs(y).max())
        x = y


def operations(linear, shape):
    """The FLOPs of its graph: 2 for each term of a matrix product, and 1 for other arithmetic."""
    graph = record(lambda x: {"y": linear(x)}, {"x": shape}).graph
    shapes = graph.shapes | {name: x.shape for name, x in graph.constants.items()} | {"x": shape}
    total = 0
    for node in graph.nodes:
        if node.op_type == "MatMul":
            total += 2 * shapes[node.input[0]][-1] * math.prod(shapes[node.output[0]])
        elif node.op_type not in COPIES:
            total += max(math.prod(shapes[name]) for name in [*node.input, *node.output])
    return total


def test_a_prime_length_takes_the_whole_matrix_and_a_square_one_two_stages():
    assert operations(RealPart() @ Fourier(-1, 251, 251), (1, 251)) == 4 * 251**2
    assert operations(RealPart() @ Fourier(-1, 256, 256), (1, 256)) == (4 + 8) * 16 * 256


def test_a_fan_s_gram_at_full_size_takes_under_8_gflop():
    angles, fan = np.arange(240) * 1.5, Fan(600, 1.2 / 1100)
    even = FanBeam((512, 512), fan, angles_deg=angles, detectors=768, pixel_mm=0.7, rebins=False)
    for operator in (even, RayWeighted(even, even.overlap)):
        assert operations(operator.gram, (1, 512, 512)) < 8e9


@given(rows=st.integers(2, 9), columns=st.integers(2, 9))
def test_a_mirrored_filter_is_a_convolution_with_mirrored_edges(rows, columns):
    x = np.random.default_rng(0).standard_normal((rows, columns), np.float32)
    response = np.outer(*(2 + 2 * np.cos(np.linspace(0, np.pi, n + 1)) for n in x.shape))
    expected = scipy.ndimage.convolve(x, np.outer([1, 2, 1], [1, 2, 1]), mode="reflect")
    np.testing.assert_allclose(mirrored_filter(response)(x), expected, atol=1e-4)


@given(density=st.floats(0.02, 0.9), seed=st.integers(0, 99))
def test_sparse_gathers_give_the_matrix_product(density, seed):
    rng = np.random.default_rng(seed)
    dense = rng.standard_normal((12, 20), np.float32) * (rng.random((12, 20)) < density)
    dense[0, 0] = 1
    sparse = Sparse(scipy.sparse.csr_array(dense), (4, 5), (12,))
    y = rng.standard_normal((3, 12), np.float32)
    expected = (y @ dense).reshape(3, 4, 5)
    np.testing.assert_allclose(sparse.adjoint(y), expected, atol=1e-5)
    np.testing.assert_allclose(traced(sparse.adjoint, y), expected, atol=1e-5)


@pytest.mark.parametrize("threads", [1, 4])
def test_adding_into_one_bin_loses_nothing(threads):
    spread = Sparse(scipy.sparse.csr_array(np.ones((10_000, 1), np.float32)), (1,), (10_000,))
    ones = np.ones((1, 10_000), np.float32)
    loop = Engine(threads=threads, traced=True).loop(lambda x: {"y": spread.adjoint(x)}, x=ones)
    for _ in range(20):
        loop.advance()
        assert loop["y"].item() == 10_000
