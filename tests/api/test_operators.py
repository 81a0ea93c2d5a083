"""Reconstructing with an operator of one's own."""

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.linalg import LinearOperator

import proxedge
from proxedge import Operator, ProxedgeError
from tests.runtime.operators.battery import parallel
from tests.toys import phantoms

TRUTH = phantoms(2, 24) / 2000 + 0.5
BASIS = np.eye(24 * 24, dtype=np.float32).reshape(-1, 24, 24)
RADON = parallel((24, 24), 10, 36).forward(BASIS).reshape(len(BASIS), -1).T
DATA = TRUTH.reshape(2, -1) @ RADON.T
LPN = {"name": "pgd", "model": "ct-lpn"}


def tables(method=None, **scanner):
    scanner = {"kind": "custom", **scanner}
    return {"scanner": scanner, "image": {"size": 24}, "method": method or {"name": "direct"}}


def functions(matrix, **options):
    forward, adjoint = lambda x: matrix @ x.ravel(), lambda y: matrix.conj().T @ y
    return Operator.from_functions(forward, adjoint, (24, 24), **options)


def solved(operator, method=None, data=DATA):
    return proxedge.reconstruct_array(data, protocol=tables(method), operator=operator)


@pytest.mark.parametrize(
    "operator",
    [
        functions(RADON),
        scipy.sparse.csr_array(RADON),
        LinearOperator(RADON.shape, lambda x: RADON @ x, lambda y: RADON.T @ y),
    ],
    ids=["functions", "sparse", "LinearOperator"],
)
def test_every_form_gives_what_the_dense_matrix_gives(operator):
    method = {"name": "tv", "steps": 10}
    np.testing.assert_allclose(solved(operator, method).image, solved(RADON, method).image, 0, 5e-3)


@pytest.mark.parametrize("method", [{"name": "tv"}, LPN], ids=["tv", "lpn"])
def test_a_prior_beats_the_plain_fit(method):
    result = solved(RADON, method)
    assert np.std(result.image - TRUTH) < 0.9 * np.std(result.direct - TRUTH)


def test_complex_data_give_a_real_image():
    fourier = np.fft.fft2(BASIS, norm="ortho").reshape(len(BASIS), -1).T
    result = solved(functions(fourier), data=TRUTH.reshape(2, -1) @ fourier.T)
    np.testing.assert_allclose(result.image, TRUTH, atol=0.05)


def test_only_an_operator_with_an_identity_is_verified():
    records = [solved(functions(RADON, identity=name)).record for name in (None, "one", "two")]
    assert [record["origin"] for record in records] == ["unverified", "measured", "measured"]
    assert len({record["fingerprint"] for record in records}) == 3


@pytest.mark.parametrize(
    ("forward", "adjoint", "message"),
    [
        (lambda x: 2 * x, lambda y: y / 2, "adjoint is wrong"),
        (lambda x: np.roll(x, 1), lambda y: np.roll(y, 1), "adjoint is wrong"),
        (lambda x: x + 1, lambda y: y, "not linear"),
        (lambda x: 0 * x, lambda y: 0 * y, "returns zeros"),
        (lambda x: x, lambda y: y[:3], "returns shape"),
    ],
)
def test_a_wrong_operator_is_refused(forward, adjoint, message):
    with pytest.raises(ProxedgeError, match=message):
        Operator.from_functions(forward, adjoint, (8, 8))


@pytest.mark.parametrize(
    ("operator", "data", "message"),
    [
        (None, DATA, "needs its operator"),
        (RADON[:, :100], DATA, "takes 100 values"),
        (RADON, DATA[:, :100], "gives 360 values a slice"),
        (LinearOperator(RADON.shape, lambda x: RADON @ x), DATA, "no adjoint"),
        ("a name", DATA, "cannot be used"),
    ],
)
def test_a_mistake_is_named(operator, data, message):
    with pytest.raises(ProxedgeError, match=message):
        solved(operator, data=data)


def test_a_kernel_of_any_size_comes_from_a_file(tmp_path):
    kernel = np.array([[1.0, 2, 3, 0], [0, 1, 1, 0]])
    np.save(tmp_path / "psf.npy", kernel)
    np.savetxt(tmp_path / "psf.csv", kernel, delimiter=",")
    results = [
        proxedge.reconstruct_array(TRUTH, protocol={"scanner": {"kind": "blur", "kernel": given}})
        for given in (kernel, tmp_path / "psf.npy", str(tmp_path / "psf.csv"))
    ]
    assert len({result.record["fingerprint"] for result in results}) == 1
    np.testing.assert_array_equal(results[0].image, results[2].image)
