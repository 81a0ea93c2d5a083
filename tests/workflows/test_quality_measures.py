"""The acceptance test's measures, against closed forms and an outside package."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.stats import ncx2

from proxedge.workflows.quality import noise, observers, resolution
from proxedge.workflows.quality.regions import Ellipse, cut
from proxedge.workflows.quality.uncertainty import derived, mean_of

PIXEL_MM, BLUR = 0.5, 1.2


def blur_response(per_mm, blur=BLUR):
    return np.exp(-2 * (np.pi * blur * PIXEL_MM * per_mm) ** 2)


def filtered_noise(count, side, power):
    """Whose NPS is that function of the frequency."""
    white = np.random.default_rng(0).standard_normal((count, side, side))
    response = np.sqrt(power(noise.frequencies_of(side, PIXEL_MM))) / PIXEL_MM
    return np.fft.ifft2(np.fft.fft2(white) * response).real


def fbp_power(per_mm):
    return 100 * per_mm * np.exp(-((per_mm / 0.4) ** 2) / 2)


def blurred_disc(side, centre, radius, blur):
    """A Gaussian about each pixel falls inside the disc with a non-central χ² probability."""
    rows, columns = np.indices((side, side))
    squared = (rows - centre[0]) ** 2 + (columns - centre[1]) ** 2
    return ncx2.cdf((radius / blur) ** 2, 2, squared / blur**2)


def measured_nps(patches):
    frequencies = noise.ring_means(noise.frequencies_of(patches.shape[-1], PIXEL_MM))
    return frequencies, noise.ring_means(noise.power_spectrum(patches, PIXEL_MM))


@pytest.fixture(scope="module")
def patches():
    squares = [(row, column) for row in (0, 48, 96) for column in (0, 48, 96)]
    return cut(filtered_noise(100, 160, fbp_power), squares, 64).reshape(-1, 64, 64)


def test_the_nps_of_a_linear_filter(patches):
    frequencies, power = measured_nps(patches)
    np.testing.assert_allclose(power[3:], fbp_power(frequencies[3:]), rtol=0.05)
    assert noise.peak_frequency(frequencies, power) == pytest.approx(0.4, rel=0.05)
    exact = noise.mean_frequency(frequencies, fbp_power(frequencies))
    assert noise.mean_frequency(frequencies, power) == pytest.approx(exact, rel=0.01)


def test_what_is_not_noise_is_left_out(patches):
    power = measured_nps(patches)[1]
    shading = 50 + 0.02 * (np.arange(64)[:, None] - 20) ** 2 + np.arange(64)
    detrended = measured_nps(noise.less_trend(patches + shading))[1]
    np.testing.assert_allclose(detrended[3:], power[3:], rtol=0.01)
    pairs = patches.reshape(2, -1, 64, 64) + 100 * np.eye(64)
    assert noise.less_mean_image(pairs).std() == pytest.approx(patches.std(), rel=0.01)


@pytest.mark.parametrize(("radius", "blur"), [(17, 0.6), (17, 2.0), (6, 0.6)])
def test_the_ttf_of_a_linear_filter(radius, blur):
    centre, per_mm = (31.3, 32.1), np.linspace(0, 1.5, 151)
    image = 40 - 25 * blurred_disc(64, centre, radius, blur)
    distances, (profile,) = resolution.edge_profile(image[None], centre, radius)
    found = resolution.transfer_function(distances * PIXEL_MM, profile, per_mm)
    exact = blur_response(per_mm, blur)
    np.testing.assert_allclose(found[exact > 0.1], exact[exact > 0.1], rtol=0.05)
    half = np.sqrt(np.log(2) / 2) / (np.pi * blur * PIXEL_MM)
    assert resolution.falls_to(0.5, per_mm, found) == pytest.approx(half, rel=0.02)


def test_the_nps_is_that_of_an_outside_package(patches):
    outside = pytest.importorskip("microct_iq_toolbox.nps_calculator")
    some = patches[:300]
    bounds = np.array([[64 * at, 64 * at + 64, 0, 64] for at in range(len(some))])
    theirs = outside.get_NPS(some.reshape(-1, 64), bounds, PIXEL_MM, plot_results=False)[1]
    frequencies, power = measured_nps(some)
    middles = (np.arange(len(theirs)) + 0.5) / (64 * PIXEL_MM)  # of its rings
    # It has no window, so the peak leaks into its lowest frequencies.
    np.testing.assert_allclose(np.interp(middles, frequencies, power)[5:], theirs[5:], rtol=0.05)


def test_the_ttf_is_that_of_an_outside_package():
    outside = pytest.importorskip("microct_iq_toolbox.ttf_calculator")
    image = 120 * blurred_disc(96, (48, 48), 20, 2.0) + filtered_noise(1, 96, fbp_power) / 100
    per_mm, (theirs, _), _ = outside.get_TTF(
        image, [(48, 48)] * 2, 36, ["a", "b"], pixel_size=PIXEL_MM, process_LSF=False
    )
    per_mm, theirs = per_mm[per_mm >= 0], theirs[per_mm >= 0]
    distances, (profile,) = resolution.edge_profile(image, (48, 48), 20)
    found = resolution.transfer_function(distances * PIXEL_MM, profile, per_mm)
    np.testing.assert_allclose(found[theirs > 0.3], theirs[theirs > 0.3], rtol=0.05)


def test_both_observers_are_ideal_in_white_noise():
    """There, d′ is the signal's norm over the noise's deviation."""
    signal, rng = 4 * blurred_disc(27, (13, 13), 4, BLUR), np.random.default_rng(0)
    ideal = np.linalg.norm(signal) / 10
    present, absent = rng.normal(0, 10, (2, 16, 200, 27, 27))
    found = observers.channelised_hotelling(present + signal, absent, 8)
    assert found.value == pytest.approx(ideal, rel=0.04)
    assert found.error == pytest.approx(np.sqrt((2 + ideal**2 / 4) / 3200), rel=0.4)
    per_mm = noise.frequencies_of(64, PIXEL_MM)
    spectrum = 4 * observers.disc_spectrum(per_mm, 8 * PIXEL_MM) * blur_response(per_mm)
    nps = np.full((64, 64), (10 * PIXEL_MM) ** 2)
    assert observers.non_prewhitening(spectrum, nps, PIXEL_MM) == pytest.approx(ideal, rel=0.01)


def test_smoothing_does_not_help_the_hotelling_observer():
    signal = 6 * blurred_disc(31, (15, 15), 4, BLUR)
    absent = np.random.default_rng(0).normal(0, 10, (8, 100, 31, 31))
    pair = np.array([absent + signal, absent])
    sharp = observers.channelised_hotelling(*pair, 8)
    smooth = observers.channelised_hotelling(*gaussian_filter(pair, 1.2, axes=(3, 4)), 8)
    ratio = derived(np.divide, smooth, sharp)
    assert ratio.value == pytest.approx(1, abs=0.02)
    assert ratio.error < sharp.error / sharp.value / 2


def test_the_hotelling_observer_finds_nothing_in_noise():
    """Tested on its own 12 pairs of images, it would give about 1."""
    trials = np.random.default_rng(0).standard_normal((150, 2, 4, 3, 15, 15))
    found = [observers.channelised_hotelling(*trial, 4).value for trial in trials]
    assert abs(np.mean(found)) < 0.12


def test_standard_errors_are_the_spread_of_repeated_tests():
    trials = np.random.default_rng(0).normal(0, 3, (300, 40))
    found = [derived(np.sqrt, mean_of(trial**2)) for trial in trials]
    spread = np.std([each.value for each in found])
    assert np.mean([each.error for each in found]) == pytest.approx(spread, rel=0.1)
    assert mean_of([2.0]).described() == {"value": 2.0, "error": None}


def test_patches_stay_clear_of_the_wall():
    body = Ellipse((50.5, 60.5), (30, 45))
    assert cut(body.mask((100, 120), 0.85), body.squares(11, 11), 11).all()
    assert len(body.squares(11, 11)) > 10
