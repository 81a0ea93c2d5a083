import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.raw.counts import less_air, line_integrals
from proxedge.runtime.ct.raw.rings import without_stripes
from tests.runtime.operators.rays import disc_chords, distances

CLEAN = disc_chords(distances((6, 3), np.arange(0, 360, 6), 80, 39.5, 1.0))
GAINS = np.random.default_rng(0).uniform(0.8, 1.2, 80)


def raw():
    darks = np.full((3, 80), 100.0)
    return 100 + 1e4 * GAINS * np.exp(-CLEAN), darks + 1e4 * GAINS, darks


def test_counts_become_line_integrals():
    mended = line_integrals(*raw())
    np.testing.assert_allclose(mended.sinogram, CLEAN, atol=1e-5)
    assert (mended.dead.size, mended.lost, mended.floored) == (0, 0, 0)


def test_the_logarithm_of_bad_counts():
    counts, flats, darks = (np.array([x], np.uint16) for x in ([100, 10, 5], [110] * 3, [10] * 3))
    mended = line_integrals(counts, flats, darks)
    assert np.isfinite(mended.sinogram).all()
    assert mended.sinogram[0, 0] == pytest.approx(-np.log(0.9))
    assert mended.dead.size + mended.lost + mended.floored == 2


@pytest.mark.parametrize("fault", ["zero", "not a number", "stuck", "no flat", "often zero"])
def test_a_dead_column_is_interpolated(fault):
    counts, flats, darks = raw()
    if fault == "no flat":
        flats[:, 44] = 101
    elif fault == "often zero":
        counts[::5, 44], counts[1::5, 44] = 0, 300
    else:
        counts[:, 44] = {"zero": 0, "not a number": np.nan, "stuck": 65535}[fault]
    mended = line_integrals(counts, flats, darks)
    assert mended.dead.tolist() == [44]
    np.testing.assert_allclose(mended.sinogram, CLEAN, atol=0.005)


def test_one_lost_reading_is_interpolated_and_an_opaque_part_is_floored():
    counts, flats, darks = raw()
    counts[3, 40], counts[20:23, 30:40] = 0, 99
    mended = line_integrals(counts, flats, darks)
    assert (mended.dead.size, mended.lost, mended.floored) == (0, 1, 30)
    assert mended.sinogram[3, 40] == pytest.approx(CLEAN[3, 40], abs=0.005)
    assert mended.sinogram[20:23, 30:40].min() > 9


def test_swapped_flats_and_darks_are_named():
    counts, flats, darks = raw()
    with pytest.raises(ProxedgeError, match="swapped"):
        line_integrals(counts, darks, flats)


BAD_READINGS = st.sampled_from([0, -3, 1e-30, 5, 1e9, np.nan, np.inf, -np.inf])


@given(st.dictionaries(st.tuples(st.integers(0, 59), st.integers(0, 79)), BAD_READINGS, max_size=9))
def test_a_few_bad_readings_give_finite_values_and_spoil_no_other_column(readings):
    counts, flats, darks = raw()
    drift = np.linspace(0, 0.01, 60)[:, None]  # a column that never changes is taken as dead
    counts = 100 + (counts - 100) * np.exp(-drift)
    for place, value in readings.items():
        counts[place] = value
    sinogram = line_integrals(counts, flats, darks).sinogram
    assert np.isfinite(sinogram).all()
    others = np.setdiff1d(np.arange(80), [column for _, column in readings])
    np.testing.assert_allclose(sinogram[:, others], (CLEAN + drift)[:, others], atol=1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_view_with_no_usable_reading_is_refused(value):
    counts, flats, darks = raw()
    counts[7] = value
    with pytest.raises(ProxedgeError, match="View 7 has no usable reading"):
        line_integrals(counts, flats, darks)


def test_air_columns_stand_in_for_a_flat_and_follow_a_drifting_beam():
    counts = np.linspace(5e3, 4e3, 60)[:, None] * np.exp(-CLEAN)
    np.testing.assert_allclose(less_air(line_integrals(counts).sinogram, 5, 0), CLEAN, atol=1e-5)


def test_stripes_go_and_the_object_stays():
    stripes = np.zeros(80, np.float32)
    stripes[[8, 35, 36, 47]] = 0.1, -0.08, -0.08, 0.12
    assert abs(without_stripes(CLEAN + stripes, 2) - CLEAN).mean(0).max() < 0.03
    assert abs(without_stripes(CLEAN, 2) - CLEAN).max() < 0.02
