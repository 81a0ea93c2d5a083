import numpy as np
import pytest

from proxedge.runtime.methods.data_term import each
from proxedge.runtime.models.prior import Prior
from tests.toys import HOST, TRACED, model_of

IMAGES = np.random.default_rng(0).uniform(0, 1, (2, 12, 9)).astype(np.float32)


@pytest.mark.parametrize("network_range", [(0, 1), (-1, 1)])
def test_a_plain_denoiser_is_itself_at_its_own_level_and_fades_below_it(network_range):
    low, high = network_range
    middle, sigma = (low + high) / 2, 0.1 * (high - low)
    model = model_of(
        lambda x: middle + 0.8 * (x - middle),
        kind="denoiser",
        sigma=sigma,
        network_range=network_range,
    )
    prior = Prior(model, (12, 9), HOST)
    np.testing.assert_allclose(prior(IMAGES, each(0.1, IMAGES)), 0.1 + 0.8 * IMAGES, atol=1e-6)
    changes = [np.abs(prior(IMAGES, each(s, IMAGES)) - IMAGES).mean() for s in (0.1, 0.02, 0.002)]
    assert changes[0] > changes[1] == pytest.approx(100 * changes[2], rel=1e-3)

    levels, traced = each([0.2, 0.01], IMAGES), Prior(model, (12, 9), TRACED)
    loop = TRACED.loop(lambda x, sigma: {"x": traced(x, sigma)}, x=IMAGES, sigma=levels)
    loop.advance()
    np.testing.assert_allclose(loop["x"], prior(IMAGES, levels), atol=1e-6)


def test_an_lpn_of_any_strength_is_the_gradient_of_its_potential(lpn):
    prior, sigma = Prior(lpn, (12, 9), HOST), each([0.3, 0.05], IMAGES)
    nudge = np.float32(0.01) * np.roll(IMAGES, 1)
    rise = prior.potential(IMAGES + nudge, sigma) - prior.potential(IMAGES - nudge, sigma)
    np.testing.assert_allclose(rise / 2, (prior(IMAGES, sigma) * nudge).sum((1, 2)), rtol=1e-3)
