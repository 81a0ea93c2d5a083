import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from proxedge.calib import rcps
from proxedge.calib.shifts import LAST_STEP, covering_steps, shift_at, widen

VALUES = st.floats(-(2.0**99), 2.0**99, width=32) | st.sampled_from([0, 1, -1000, 1000.125])


def test_the_grid_rises_finely_through_zero():
    shifts = shift_at(np.arange(-LAST_STEP, LAST_STEP + 1, dtype=np.int32)).astype(float)
    assert (np.diff(shifts) > 0).all()
    assert shifts[LAST_STEP] == 0
    usable = shifts[shifts > 1e-37]
    assert (usable[1:] / usable[:-1]).max() < 1.004


@settings(max_examples=150)
@given(arrays(np.float32, (4, 8), elements=VALUES))
def test_a_pixel_is_covered_from_its_step_on_and_not_before(values):
    (lower, upper), truth, anchors = np.sort(values[:2], axis=0), values[2], values[3]

    def covered(steps):
        low, high = widen(lower, upper, anchors + shift_at(steps))
        assert low.dtype == high.dtype == np.float32
        assert (low <= high).all()
        return (low <= truth) & (truth <= high)

    steps = covering_steps(lower, upper, truth, anchors)
    assert covered(steps).all()
    assert (~covered(steps - 1) | (steps == -LAST_STEP)).all()


def test_an_interval_stops_shrinking_at_its_centre():
    lower, upper = widen(np.float32([0, 0]), np.float32([4, 4]), np.float32([-1, -9]))
    assert (lower.tolist(), upper.tolist()) == ([1, 2], [3, 2])


def test_the_scan_stops_at_the_first_failure_from_above(monkeypatch):
    curve = rcps.LossCurve(np.arange(1, 6, dtype=np.int32), np.array([1, 0.4, 0.3, 0.2, 0.1, 0]))
    for block in (1, 2, 100):
        monkeypatch.setattr(rcps, "_BLOCK", block)
        shift, losses = rcps.least_shift([curve], lambda losses, *_: losses[0] != 0.3, 0.5, 0.1)
        assert (shift, losses.tolist()) == (shift_at(np.int32([3]))[0], [0.2])
