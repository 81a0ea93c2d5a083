import numpy as np
import pytest

from proxedge.calib import calibrated_quantiles, least_samples
from proxedge.errors import ProxedgeError


@pytest.mark.parametrize(
    ("alpha", "count"), [(0.1, 19), (0.1, 24), (0.1, 39), (0.05, 39), (0.5, 3)]
)
def test_a_fresh_sample_is_covered(alpha, count):
    pixels = 40_000
    draws = np.random.default_rng(count).exponential(size=(count + 1, pixels))
    lower, upper = calibrated_quantiles(draws[1:], alpha)
    coverage = np.mean((lower <= draws[0]) & (draws[0] <= upper))
    margin = 3 * np.sqrt(alpha * (1 - alpha) / pixels)
    assert 1 - alpha - margin <= coverage <= 1 - alpha + 2 / (count + 1) + margin


def test_the_least_count_gives_the_range_and_one_fewer_is_refused():
    for count in range(2, 400):
        alpha = 2 / (count + 1)
        assert least_samples(alpha) == count
        assert calibrated_quantiles(np.arange(count), alpha) == (0, count - 1)
        with pytest.raises(ProxedgeError, match=f"at least {count} samples"):
            calibrated_quantiles(np.arange(count - 1), alpha)


def test_shape_and_type_are_kept():
    lower, upper = calibrated_quantiles(np.ones((19, 2, 3), np.float32), 0.1)
    assert lower.shape == upper.shape == (2, 3)
    assert lower.dtype == upper.dtype == np.float32


@pytest.mark.parametrize(
    ("value", "alpha"), [(np.nan, 0.1), (1j, 0.1), (1, 0), (1, 1), (1, np.nan)]
)
def test_bad_input_is_refused(value, alpha):
    with pytest.raises(ProxedgeError, match=r"finite real|between 0 and 1"):
        calibrated_quantiles(np.full(30, value), alpha)
