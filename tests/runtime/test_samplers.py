"""Each sampler against the exact posterior of a Gaussian prior. docs/results.md has the table."""

from types import SimpleNamespace

import numpy as np
import pytest

from proxedge.errors import ProxedgeError
from proxedge.runtime.methods.data_term import DataTerm
from proxedge.runtime.methods.diffusion import Diffusion, sample
from proxedge.runtime.models.prior import Prior
from tests.runtime.operators.battery import parallel
from tests.toys import HOST, gaussian_model

MEAN, SPREAD, NOISE, DRAWS = 0.5, 0.1, 0.03, 1000


class Gaussian:
    manifest = SimpleNamespace(vjp=True)

    def __call__(self, x, sigma):
        return MEAN + self.pull_back(x, sigma, x - MEAN)

    def pull_back(self, x, sigma, cotangent):
        return cotangent * (SPREAD**2 / (SPREAD**2 + sigma**2))


@pytest.fixture(scope="module")
def problem():
    operator, rng = parallel((8, 8), 4, 12), np.random.default_rng(0)
    data = operator.forward((MEAN + SPREAD * rng.standard_normal((1, 8, 8))).astype("f4"))
    noise = NOISE * operator.norm**0.5
    return DataTerm.of(
        lambda: operator, data + noise * rng.standard_normal(data.shape, "f4"), noise
    )


def draw(problem, prior, sampler, count):
    method = Diffusion(model="toy", sampler=sampler)
    streams = [np.random.default_rng(seed) for seed in range(count)]
    options = {"sigmas": np.geomspace(0.5, 0.005, method.steps), "cg_steps": method.cg_steps}
    batch = DataTerm.joined([problem] * count)
    runs = sample(batch, prior, streams, HOST, sampler=sampler, **options)
    return np.stack([run.image.ravel() for run in runs])


@pytest.mark.parametrize(
    ("sampler", "bias", "spread"),
    [("edge-aware", 0.11, 0.69), ("diffpir", 0.03, 0.64), ("dds", 0.11, 0.77), ("dps", 0.22, 1.02)],
)
def test_no_further_from_the_exact_posterior_than_the_docs_say(problem, sampler, bias, spread):
    """An exact sampler has a bias of 0 and a spread of 1, and would pass."""
    basis = np.eye(64, dtype=np.float32).reshape(-1, 8, 8)
    gram = problem.operator.gram(basis).reshape(64, 64) / problem.operator.norm
    covariance = np.linalg.inv(gram / NOISE**2 + np.eye(64) / SPREAD**2)
    mean = covariance @ (problem.target.ravel() / NOISE**2 + MEAN / SPREAD**2)
    deviation = np.diag(covariance).mean() ** 0.5
    assert np.mean((MEAN - mean) ** 2) ** 0.5 > 0.8 * deviation  # ignoring the data would show

    samples = draw(problem, Gaussian(), sampler, DRAWS)
    assert np.mean((samples.mean(0) - mean) ** 2) ** 0.5 / deviation < bias + 0.02
    assert abs(samples.var(0).mean() ** 0.5 / deviation - 1) < abs(spread - 1) + 0.02


def test_dps_without_a_vector_jacobian_product_is_refused(problem):
    with pytest.raises(ProxedgeError, match="--vjp"):
        draw(problem, Prior(gaussian_model(MEAN, SPREAD), (8, 8), HOST), "dps", 1)
