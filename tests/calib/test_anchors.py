from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxedge import calib
from proxedge.calib.rules.anchors import shortest_anchor
from proxedge.calib.rules.surrogate import GAMMAS, surrogate_anchor
from proxedge.calib.rules.thresholds import otsu_cuts
from tests.calib.toys import phantoms, raw_ends

TRUTH = np.float32([*np.linspace(0, 1, 500), *np.linspace(0, 8, 500)])
POINTS = raw_ends(0 * TRUTH, 0 * TRUTH, np.repeat([0, 1], 500))


def test_the_anchor_spends_its_misses_where_they_save_most():
    anchor = shortest_anchor(POINTS, TRUTH, np.full((1, 1000), 1e-3), np.array([0.1]), 2)
    # A miss saves most in the wide group, which takes them all: 20% of its half of the pixels.
    assert anchor == pytest.approx([1, 6.4], abs=0.02)


def test_a_certified_tissue_limits_the_misses_of_its_group():
    weights = np.array([np.full(1000, 1e-3), np.repeat([0, 2e-3], 500)])
    anchor = shortest_anchor(POINTS, TRUTH, weights, np.array([0.1, 0.1]), 2)
    assert anchor == pytest.approx([0.9, 7.2], abs=0.02)


@pytest.mark.parametrize(
    ("width", "unit", "gammas"), [(1, 1, GAMMAS), (0, 1e3, [0.5]), (3, 1e-4, [0.3]), (99, 1, [0.7])]
)
def test_cutting_planes_find_what_cvxpy_finds(width, unit, gammas):
    pytest.importorskip("cvxpy")
    from benchmarks.calibration_cvxpy import cvxpy_anchor

    rng, groups = np.random.default_rng(0), np.repeat([0, 1, 2, 3], [80, 40, 20, 20])
    half = np.float32(unit * width * rng.uniform(0.5, 1, 160))
    ends, truth = raw_ends(-half, half, groups), np.float32(unit * rng.normal(0, 0.2 + groups))
    ours = surrogate_anchor(ends, truth, np.full(160, 1 / 160, np.float32), 0.1, 4, gammas) / unit
    theirs = cvxpy_anchor(ends, truth, 0.1, 4, gammas) / unit
    assert ours[groups].mean() == pytest.approx(theirs[groups].mean(), rel=1e-3, abs=1e-4)
    assert ours == pytest.approx(theirs, rel=0.03, abs=0.01)


@given(st.lists(st.integers(0, 30), min_size=5, max_size=12, unique=True), st.integers(2, 4))
def test_otsu_leaves_the_least_variance_of_any_cuts(numbers, classes):
    values = np.array(numbers, float)

    def variance(cuts):
        groups = np.searchsorted(cuts, values)
        return sum(values[groups == k].var() * np.sum(groups == k) for k in range(classes))

    best = min(map(variance, combinations(np.sort(values)[:-1], classes - 1)))
    assert variance(otsu_cuts(values, np.ones(len(values)), classes)) == pytest.approx(best)


@pytest.mark.parametrize("grouping", ["miss-rate", "error", "otsu"])
def test_the_published_method_widens_by_position_and_never_narrows(grouping):
    cases = [replace(c, lower=c.image - 60, upper=c.image + 60) for c in phantoms(24, slices=4)]
    options = {
        "method": "k-rcps-paper",
        "grouping": grouping,
        "groups": 10 if grouping == "error" else 2,
    }
    made = calib.calibrate(cases, epsilon=0.3, delta=0.2, units="HU", region="all", **options)
    widening = (calib.apply(made, cases[0])[1] - cases[0].upper)[0]
    assert (made.certificate["bound"], made.certificate["subjects_opt"]) == ("hoeffding-bentkus", 8)
    assert widening.min() == 0
    hardest = made.rule.positions == made.rule.count - 1
    assert hardest[8:12, 8:12].mean() > 0.9
    assert hardest.mean() < 0.11
