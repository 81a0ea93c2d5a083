"""The guarantee itself, on a population whose true risk has a closed form.

A pixel's truth is Gaussian about 0, with a deviation that is the pixel's own times its subject's.
Subjects differ greatly, so the slices of one subject are strongly correlated.
"""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import ndtr
from scipy.stats import binom

from proxedge import calib
from proxedge.calib.bounds import BOUNDS
from proxedge.errors import ProxedgeError

EPSILON, DELTA, RUNS, SUBJECTS, SLICES = 0.5, 0.2, 1000, 10, 8
SUBJECT_SCALES = np.array([0.3, 1.0, 6.0])
PIXEL_SCALES = np.array([[1.0, 1.0, 2.0, 2.0]])
NEW_SCAN = calib.Case(-0.2 * PIXEL_SCALES, 0.2 * PIXEL_SCALES)


def true_risk(upper):
    return np.mean(2 * ndtr(-upper / (SUBJECT_SCALES[:, None, None] * PIXEL_SCALES)))


def draw_subject(rng):
    scale = rng.choice(SUBJECT_SCALES) * PIXEL_SCALES
    upper = np.repeat(NEW_SCAN.upper, SLICES, axis=0)
    return calib.Case(-upper, upper, scale * rng.normal(size=upper.shape))


@pytest.fixture(scope="module")
def draws():
    rng = np.random.default_rng(0)
    return [[draw_subject(rng) for _ in range(SUBJECTS)] for _ in range(RUNS)]


def repeat_calibration(draws, **settings):
    """Whether the guarantee held within binomial error, the refusals, and the half-length."""
    failures, refusals, lengths = 0, 0, []
    for cases in draws:
        try:
            made = calib.calibrate(cases, epsilon=EPSILON, delta=DELTA, region="all", **settings)
        except ProxedgeError:
            refusals += 1
            continue
        lower, upper = calib.apply(made, NEW_SCAN)
        assert np.array_equal(lower, -upper)
        failures += true_risk(upper) > EPSILON
        lengths.append(upper.mean())
    return failures <= binom.ppf(0.999, len(lengths), DELTA), refusals, np.median(lengths)


@pytest.mark.parametrize("bound", BOUNDS)
@pytest.mark.parametrize(("method", "groups"), [("rcps", None), ("k-rcps", 2)])
def test_the_guarantee_holds_with_useful_intervals(draws, method, groups, bound):
    held, refusals, length = repeat_calibration(draws, method=method, groups=groups, bound=bound)
    assert held
    assert refusals == 0
    # No longer than the intervals that truly miss a fifth of what is allowed.
    assert length < brentq(lambda half: true_risk(half) - EPSILON / 5, 0, 100)


@pytest.mark.parametrize("method", ["rcps", "k-rcps"])
def test_a_wrong_bound_is_caught(draws, monkeypatch, method):
    def counts_pixels_as_subjects(losses, risk, delta):
        return BOUNDS["hoeffding"](np.tile(losses, (SLICES * PIXEL_SCALES.size, 1)), risk, delta)

    monkeypatch.setitem(BOUNDS, "wrong", counts_pixels_as_subjects)
    held, refusals, _ = repeat_calibration(draws[:300], method=method, bound="wrong")
    assert not held
    assert refusals == 0


def test_slices_in_separate_cases_still_count_as_one_subject(draws):
    """So the guarantee shown above carries over to subjects spread over several files."""
    settings = {"epsilon": EPSILON, "delta": DELTA, "method": "rcps", "bound": "hoeffding"}
    for cases in draws[:10]:
        apart = [
            calib.Case(case.lower[part], case.upper[part], case.truth[part], subject=str(index))
            for index, case in enumerate(cases)
            for part in (slice(0, 1), slice(1, None))
        ]
        expected = calib.calibrate(cases, **settings).lambdas
        assert calib.calibrate(apart, **settings).lambdas == expected
        unnamed = [replace(case, subject=None) for case in apart]
        assert calib.calibrate(unnamed, **settings).certificate["subjects"] == 2 * SUBJECTS
