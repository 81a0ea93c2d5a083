"""Fixed-size networks on images of other sizes."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxedge.runtime.models.manifest import Manifest
from proxedge.runtime.models.model import Model
from proxedge.runtime.models.prior import Prior
from proxedge.runtime.models.tiles import blended, shifted_grids
from tests.toys import HOST, TRACED

TILE = (5, 4)

# With W a dense matrix, so that every pixel of a tile is treated differently:
# ψ = Σ softplus(xW) + ‖x‖²/10 for the LPN, and clean = σ·tanh(xW)M for diffusion.
LPN = """lpn (float[n,c,h,w] x) => (float[n,c,h,w] f, float[n] psi) {
    flat = Flatten(x)  z = MatMul(flat, W)  slope = Sigmoid(z)  back = Gemm<transB=1>(slope, W)
    size = Shape(x)  image = Reshape(back, size)  pull = Mul(x, fifth)  f = Add(image, pull)
    units = Softplus(z)  first = ReduceSum<keepdims=0>(units, axis)
    energy = ReduceSumSquare<keepdims=0>(flat, axis)  second = Mul(energy, tenth)
    psi = Add(first, second)
}"""
DIFFUSION = """diffusion (float[n,c,h,w] x, float[n] sigma, float[n,c,h,w] v)
        => (float[n,c,h,w] clean, float[n,c,h,w] pulled) {
    flat = Flatten(x)  size = Shape(x)  level = Unsqueeze(sigma, axis)
    z = MatMul(flat, W)  t = Tanh(z)  mixed = MatMul(t, M)  scaled = Mul(mixed, level)
    clean = Reshape(scaled, size)
    given = Flatten(v)  a = Mul(given, level)  b = Gemm<transB=1>(a, M)
    tt = Mul(t, t)  lost = Mul(b, tt)  g = Sub(b, lost)  back = Gemm<transB=1>(g, W)
    pulled = Reshape(back, size)
}"""
BLUR = """blur (float[n,c,h,w] x, float[n] sigma) => (float[n,c,h,w] clean) {
    clean = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)
}"""


def model(text, channels=1, **described):
    rng, count = np.random.default_rng(0), channels * TILE[0] * TILE[1]
    floats = {"W": rng.normal(0, 0.2, (count, 12)), "M": rng.normal(0, 1, (12, count))}
    constants = {n: np.float32(x) for n, x in (floats | {"fifth": 0.2, "tenth": 0.1}).items()}
    graph = onnx.parser.parse_graph(text)
    for name, value in (constants | {"axis": np.int64([1])}).items():
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    level = {"sigma": 0.1} if text is LPN else {"sigma_range": (0.01, 1)}
    fields = {"name": "toy", "kind": "lpn" if text is LPN else "diffusion", "channels": channels}
    fields |= {"units": "image", "value_range": (0, 1), "network_range": (-1, 1), "tile": TILE}
    return Model(onnx.helper.make_model(graph), Manifest(**fields | level | described))


def levels(x, sigma):
    return np.full((len(x), *[1] * (x.ndim - 1)), sigma, np.float32)


def differences(function, x, sigma, step=0.02):
    """Central differences along each pixel of the one image x, stacked."""
    moves = step * np.eye(x.size, dtype=np.float32).reshape(-1, *x.shape[1:])
    ahead, behind = (function(x + sign * moves, levels(moves, sigma)) for sign in (1, -1))
    return (ahead - behind).reshape(x.size, -1) / (2 * step)


SHAPES = [(1, (7, 11)), (1, (3, 9)), (1, (3, 3)), (1, TILE), (3, (3, 7, 5)), (1, (3, 7, 5))]


@pytest.mark.parametrize(("channels", "shape"), SHAPES)
def test_a_tiled_lpn_is_the_gradient_of_its_convex_potential(channels, shape):
    prior = Prior(model(LPN, channels), shape, HOST)
    x = np.random.default_rng(1).random((1, *shape), np.float32)
    jacobian = differences(prior, x, 0.08)
    np.testing.assert_allclose(jacobian, jacobian.T, atol=1e-4)
    # α is kept at every pixel, the borders included.
    assert np.linalg.eigvalsh(jacobian).min() > 0.2 - 1e-3
    gradient = differences(prior.potential, x, 0.08)
    np.testing.assert_allclose(gradient.ravel(), prior(x, levels(x, 0.08)).ravel(), atol=2e-4)


sizes = st.tuples(st.integers(1, 30), st.integers(1, 30))
tiles = st.tuples(st.integers(2, 9), st.integers(2, 9))


@given(sizes, tiles)
def test_grids_cover_every_pixel_equally_often(shape, tile):
    tiling = shifted_grids(shape, tile)
    assert (tiling.cut.adjoint(np.ones(tiling.cut.target, np.float32)) == tiling.cover).all()


@given(sizes, tiles, st.sampled_from([shifted_grids, blended]))
def test_joining_undoes_cutting(shape, tile, kind):
    tiling, x = kind(shape, tile), np.random.default_rng(0).random((2, *shape), np.float32)
    np.testing.assert_allclose(tiling.join(tiling.cut(x)), x, atol=1e-6)


def test_tiled_diffusion_has_no_seams():
    """This network darkens the rim of each tile by a third, as zero padding does to real ones."""
    x = np.ones((1, 75, 101), np.float32)
    blur = model(BLUR, tile=(32, 32), network_range=(0, 1))
    clean = Prior(blur, x.shape[1:], HOST)(x, levels(x, 0.1))
    assert clean[0, 0, 50] == pytest.approx(2 / 3, abs=0.01)
    np.testing.assert_allclose(clean[0, 1:-1, 1:-1], 1, atol=0.005)


def test_tiles_that_disagree_fade_into_each_other():
    tiling = blended((75, 101), (32, 32))
    guesses = np.random.default_rng(0).integers(0, 2, (tiling.cut.target[0], 1, 1))
    image = tiling.join(np.float32(np.broadcast_to(guesses, tiling.cut.target)))
    assert np.ptp(image) > 0.9
    assert max(np.abs(np.diff(image, axis=axis)).max() for axis in (0, 1)) < 0.15


@pytest.mark.parametrize(("channels", "shape"), SHAPES)
def test_pulling_back_applies_the_transposed_jacobian(channels, shape):
    prior = Prior(model(DIFFUSION, channels, vjp=True), shape, HOST)
    x, cotangent = np.random.default_rng(1).random((2, 1, *shape), np.float32)
    expected = differences(prior, x, 0.3, step=0.005) @ cotangent.ravel()
    pulled = prior.pull_back(x, levels(x, 0.3), cotangent)
    np.testing.assert_allclose(pulled.ravel(), expected, atol=5e-4)


def one_step(prior, *, x, sigma):
    return {"x": prior.pull_back(x, sigma, x) if prior.manifest.vjp else prior(x, sigma)}


@pytest.mark.parametrize(("text", "vjp"), [(LPN, False), (DIFFUSION, False), (DIFFUSION, True)])
def test_a_traced_batch_gives_what_each_image_gives_alone(text, vjp):
    x = np.random.default_rng(1).random((2, 3, 7, 9), np.float32)
    sigma = np.float32([0.05, 0.2]).reshape(2, 1, 1, 1)
    host, traced = (Prior(model(text, vjp=vjp), x.shape[1:], e) for e in (HOST, TRACED))
    loop = TRACED.loop(one_step, traced, x=x, sigma=sigma)
    loop.advance()
    alone = [one_step(host, x=x[[i]], sigma=sigma[[i]])["x"] for i in range(2)]
    np.testing.assert_allclose(loop["x"], np.concatenate(alone), atol=1e-5)
