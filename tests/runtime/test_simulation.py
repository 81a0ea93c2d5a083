import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxedge.runtime.protocol import Protocol
from proxedge.runtime.resample import resample
from proxedge.runtime.simulation import simulate_scan
from tests.toys import SMALL_CT, phantoms


def protocol(**noise):
    scanner = {key: value for key, value in SMALL_CT["scanner"].items() if key != "noise_std"}
    return Protocol.from_tables({**SMALL_CT, "scanner": scanner | noise})


def sinograms(images, seed=0, **noise):
    return np.asarray(simulate_scan(images, "HU", protocol(**noise), seed=seed).data)


def test_water_gives_its_line_integral():
    rays = sinograms(np.zeros((1, 32, 32)))
    np.testing.assert_allclose(rays[0, 0, 10:38], 0.02 * 32 * 8, rtol=1e-3)


@pytest.mark.parametrize("side", [32, 64])
def test_data_do_not_come_from_the_operator_that_reconstructs_them(side):
    scan = simulate_scan(phantoms(1, side), "HU", protocol())
    coarse = protocol().open(scan).geometry.operator.forward(np.asarray(scan.truth) / 2000 + 0.5)
    assert 1e-3 < np.std(coarse - np.asarray(scan.data)) / coarse.std() < 0.03


def test_each_slice_has_noise_of_its_own_that_a_seed_repeats():
    images = phantoms(2)
    noise = sinograms(images, noise_std=0.02) - sinograms(images)
    assert noise.std() == pytest.approx(0.02, rel=0.1)
    assert abs(np.corrcoef(noise.reshape(2, -1))[0, 1]) < 0.2
    alone = [sinograms(images[1:], seed, noise_std=0.02) - sinograms(images[1:]) for seed in (0, 1)]
    np.testing.assert_array_equal(alone[0][0], noise[1])
    assert not np.array_equal(*alone)


def test_photon_noise_is_poisson_and_stays_finite():
    air = np.full((1, 32, 32), -1000)
    assert sinograms(air, photons=1e4).std() == pytest.approx(0.01, rel=0.1)
    assert np.isfinite(sinograms(air + 9000, photons=10)).all()


def test_another_aspect_ratio_is_padded_with_air():
    scan = simulate_scan(np.zeros((1, 32, 64)), "HU", protocol(), labels=np.ones((1, 32, 64), "u1"))
    column = np.array([0] * 8 + [1] * 16 + [0] * 8)
    np.testing.assert_allclose(np.asarray(scan.truth)[0, :, 5], 1000 * column - 1000, atol=0.01)
    np.testing.assert_array_equal(np.asarray(scan.labels)[0, :, 5], column)


@given(st.integers(4, 20), st.integers(4, 20), st.integers(2, 3))
def test_enlarging_then_shrinking_gives_the_image_back(rows, columns, factor):
    image = np.random.default_rng(0).standard_normal((rows, columns))
    large = resample(image, (factor * rows, factor * columns))
    np.testing.assert_allclose(
        large.reshape(rows, factor, -1, factor).mean((1, 3)), image, atol=1e-5
    )
    np.testing.assert_allclose(resample(large, image.shape), image, atol=1e-5)
