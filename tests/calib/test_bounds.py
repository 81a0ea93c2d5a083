import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from proxedge.calib import Case, calibrate, subjects_needed, upper_bound
from proxedge.calib.risk.bounds import BOUNDS, lower_bound
from proxedge.errors import ProxedgeError

CONFIDENT = [name for name in BOUNDS if name != "crc"]
LOSSES = st.lists(st.floats(0, 1), min_size=1, max_size=40)


@pytest.mark.parametrize(
    ("count", "mean", "delta", "expected"),
    [
        (100, 0, 0.1, 0.0228),
        (100, 0.01, 0.1, 0.0480),
        (20, 0, 0.2, 0.0773),
        (21, 0, 0.1, 0.1038),
        (22, 0, 0.1, 0.0994),
    ],
)
def test_hoeffding_bentkus_known_values(count, mean, delta, expected):
    bound = upper_bound(np.full(count, mean), delta, "hoeffding-bentkus")
    assert bound == pytest.approx(expected, abs=5e-5)


def test_hoeffding_known_value():
    assert upper_bound(np.full(50, 0.2), math.exp(-1), "hoeffding") == pytest.approx(0.3)


@given(LOSSES, st.floats(0.01, 0.5))
def test_wsr_is_where_the_wealth_first_reaches_one_over_delta(losses, delta):
    def most_wealth(risk):
        total, squares, wealth, most = 0.5, 0.25, 1, 0
        for index, loss in enumerate(losses, 1):
            bet = min(1, math.sqrt(2 * math.log(1 / delta) * index / (len(losses) * squares)))
            wealth *= 1 - bet * (loss - risk)
            most = max(most, wealth)
            total += loss
            squares += (loss - total / (index + 1)) ** 2
        return most

    bound = upper_bound(losses, delta)
    assert most_wealth(bound - 1e-7) <= 1 / delta
    assert bound == 1 or most_wealth(bound + 1e-7) > 1 / delta


@pytest.mark.parametrize("bound", CONFIDENT)
@pytest.mark.parametrize("risk", [0.05, 0.3, 0.7])
def test_exact_error_rate_for_coin_flips(bound, risk):
    """Coin flips have the largest variance, and all 2¹⁴ sequences can be tried."""
    flips = (np.arange(2**14) >> np.arange(14)[:, None]) & 1
    chance = binom.pmf(flips, 1, risk).prod(axis=0)
    for delta in (0.05, 0.2, 0.5):
        assert chance[BOUNDS[bound](flips.astype(float), risk, delta)].sum() <= delta


@pytest.mark.parametrize("bound", CONFIDENT)
@given(losses=LOSSES)
def test_a_bound_is_never_below_every_loss(bound, losses):
    assert min(losses) <= upper_bound(losses, 0.1, bound) <= 1


@pytest.mark.parametrize("risk", [0.05, 0.3, 0.7])
def test_exact_error_rate_of_the_lower_bound_for_coin_flips(risk):
    heads = np.arange(41)
    bounds = np.array([lower_bound(np.arange(40) < count, 0.05) for count in heads])
    assert binom.pmf(heads, 40, risk)[bounds > risk].sum() <= 0.05
    assert bounds[30] > 0.5


def test_conformal_risk_control_takes_nine_subjects_and_no_delta():
    assert subjects_needed(0.1, bound="crc") == 9
    certificate = calibrate(_perfect(9), epsilon=0.1, bound="crc").certificate
    assert certificate["delta"] is None
    assert certificate["statement"].startswith("On average")
    with pytest.raises(ProxedgeError, match="at least 9 in total"):
        calibrate(_perfect(8), epsilon=0.1, bound="crc")
    with pytest.raises(ProxedgeError, match="no confidence bound"):
        upper_bound([0.1], 0.1, "crc")


def _perfect(count):
    return [Case(-np.ones((2, 2)), np.ones((2, 2)), np.eye(2) / (2 + at)) for at in range(count)]


@pytest.mark.parametrize(
    ("bound", "least"), [("hoeffding", 116), ("hoeffding-bentkus", 22), ("wsr", 25)]
)
@pytest.mark.parametrize("method", ["rcps", "k-rcps", "k-rcps-paper"])
def test_too_few_subjects_are_refused_and_just_enough_pass(bound, least, method):
    needed = least + (method == "k-rcps-paper")
    settings = {"epsilon": 0.1, "delta": 0.1, "method": method, "bound": bound}
    assert subjects_needed(**settings) == needed
    with pytest.raises(ProxedgeError, match=f"at least {needed} in total"):
        calibrate(_perfect(needed - 1), **settings)
    assert calibrate(_perfect(needed), **settings).certificate["subjects_cal"] == least


def test_epsilon_and_delta_are_not_interchangeable():
    settings = {"method": "rcps", "bound": "hoeffding-bentkus"}
    with pytest.raises(ProxedgeError, match="at least 32 in total"):
        calibrate(_perfect(20), epsilon=0.05, delta=0.2, **settings)
    certificate = calibrate(_perfect(20), epsilon=0.2, delta=0.05, **settings).certificate
    assert "at least 95%" in certificate["statement"]
    assert "at most 20%" in certificate["statement"]


@pytest.mark.parametrize("losses", [[], [1.5], [np.nan], [[0.1]]])
def test_bad_losses_are_refused(losses):
    with pytest.raises(ProxedgeError, match="between 0 and 1"):
        upper_bound(losses, 0.1)
