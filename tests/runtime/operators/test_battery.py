import math

import numpy as np
import pytest

from proxedge.errors import ProxedgeError
from proxedge.runtime.mri.gridding import Gridding
from proxedge.runtime.streams import white_noise
from tests.runtime.operators.battery import OPERATORS
from tests.toys import TRACED


@pytest.fixture(params=OPERATORS, scope="module")
def operator(request):
    return OPERATORS[request.param]()


def images(operator, count=2, seed=0):
    return np.random.default_rng(seed).standard_normal((count, *operator.image_shape), np.float32)


def normal(operator, x):
    return operator.adjoint(operator.weight(operator.forward(x)))


def assert_close(value, reference, tolerance):
    assert value.shape == reference.shape
    assert value.dtype == reference.dtype
    assert np.abs(value - reference).max() <= tolerance * np.abs(reference).max()


def test_forward_is_linear_and_batched(operator):
    x = images(operator)
    y = operator.forward(x)
    assert y.shape == (2, *operator.data_shape)
    assert y.dtype in (np.float32, np.complex64)
    assert_close(operator.forward(2 * x[0] - x[1]), 2 * y[0] - y[1], 1e-5)


def test_another_shape_is_refused_and_not_broadcast(operator):
    image, data = np.ones(operator.image_shape, "f4"), np.ones(operator.data_shape, "f4")
    for apply, x in [
        (operator.forward, image),
        (operator.gram, image),
        (operator.adjoint, data),
        (operator.direct, data),
    ]:
        with pytest.raises(ProxedgeError, match="takes arrays of shape"):
            apply(x[..., :1])


def test_adjoint_is_exact(operator):
    x = images(operator)
    projected = operator.forward(x)
    y = projected + projected.std() * white_noise(np.random.default_rng(1), projected)
    left, right = np.vdot(projected, y).real, np.vdot(x, operator.forward.adjoint(y))
    assert right == pytest.approx(left, rel=1e-5)


def test_gram_is_adjoint_weight_forward(operator):
    x = images(operator)
    # A shortcut's kernel is itself interpolated, to about 1e-5.
    assert_close(operator.gram(x), normal(operator, x), 1e-4)


def test_norm_is_the_dense_matrix_s(operator):
    size = math.prod(operator.image_shape)
    basis = np.eye(size, dtype=np.float32).reshape(size, *operator.image_shape)
    values = np.linalg.eigvalsh(normal(operator, basis).reshape(size, size))
    if isinstance(getattr(operator, "_sampling", None), Gridding) and operator.data_shape[0] > 1:
        assert values[-1] < operator.norm < 1.5 * values[-1]  # one bound serves all coil maps
    else:
        assert operator.norm == pytest.approx(values[-1], rel=0.01)
    assert values[0] > -1e-5 * values[-1]


def test_traced_gram_matches_scipy(operator):
    x = images(operator)
    loop = TRACED.loop(lambda x: {"image": operator.gram(x)}, x=x)
    loop.advance()
    assert_close(loop["image"], operator.gram(x), 1e-4)  # matrix products in place of FFTs
