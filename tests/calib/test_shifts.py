import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from proxedge.calib.risk import rcps
from proxedge.calib.risk.shifts import LAST_STEP, Anchor, Ends, shift_at
from tests.calib.toys import raw_ends

VALUES = st.floats(-(2.0**99), 2.0**99, width=32) | st.sampled_from([0, 1, -1000, 1000.125])


def test_the_grid_rises_finely_through_zero():
    shifts = shift_at(np.arange(-LAST_STEP, LAST_STEP + 1, dtype=np.int32)).astype(float)
    assert (np.diff(shifts) > 0).all()
    assert shifts[LAST_STEP] == 0
    usable = shifts[shifts > 1e-37]
    assert (usable[1:] / usable[:-1]).max() < 1.004


@settings(max_examples=150)
@given(arrays(np.float32, (6, 8), elements=VALUES), st.sampled_from(["add", "from 0", "scale"]))
def test_a_pixel_is_covered_from_its_step_on_and_not_before(values, shift):
    (lower, upper), truth = np.sort(values[:2], axis=0), values[2]
    ends = raw_ends(lower, upper, np.arange(8))
    anchor = Anchor(values[3], scales=False, least=0 if shift == "from 0" else -np.inf)
    if shift == "scale":
        sizes = np.clip(np.abs(values[3:]), 1e-20, 100)
        ends = Ends(lower, lower, lower, *sizes[:2], ends.groups)
        anchor = Anchor(sizes[2], scales=True)

    def covered(steps):
        low, high = ends.at(anchor.lambdas(shift_at(steps)))
        assert low.dtype == high.dtype == np.float32
        assert (low <= high).all()
        return (low <= truth) & (truth <= high)

    steps = anchor.covering_steps(ends, truth)
    assert (covered(steps) | (steps > LAST_STEP)).all()
    assert (~covered(steps - 1) | (steps == -LAST_STEP)).all()


def test_an_interval_stops_shrinking_at_its_centre():
    lower, upper = raw_ends(np.float32([0, 0]), np.float32([4, 4])).at(np.float32([-1, -9]))
    assert (lower.tolist(), upper.tolist()) == ([1, 2], [3, 2])


def test_a_curve_is_small_and_never_below_the_true_loss():
    weights = np.random.default_rng(0).exponential(size=20_000)
    curve = rcps.LossCurve.of(weights)
    exact = 1 - weights.cumsum() / weights.sum()
    excess = curve.at(np.arange(len(weights)) - LAST_STEP) - exact
    assert len(curve.steps) <= 1024
    assert excess.min() > -1e-12
    assert excess[exact <= 0.1].max() < 0.0007


def test_the_scan_stops_at_the_first_failure_from_above(monkeypatch):
    curve = rcps.LossCurve(np.arange(1, 6, dtype=np.int32), np.array([1, 0.4, 0.3, 0.2, 0.1, 0]))
    for block in (1, 2, 100):
        monkeypatch.setattr(rcps, "_BLOCK", block)
        assert rcps.least_step([curve], lambda losses: losses[0] != 0.3) == 3
