import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxedge.runtime.ct.projectors.fan import Fan, FanBeam
from tests.runtime.operators.rays import centres, disc_chords, distances

ARCS = {
    "turn": np.arange(360),
    "90 views": np.arange(0, 360, 4),
    "short scan": np.arange(100, 100 + 225),
    "backwards": -np.arange(0, 280, 1.5),
    "a turn and a half": np.arange(0, 540, 2),
    "uneven": np.random.default_rng(0).permutation(np.cumsum(1 + np.sin(np.arange(360) ** 2) / 2)),
}


@given(
    rows=st.integers(30, 37),
    columns=st.integers(30, 37),
    angle=st.floats(-360, 360),
    pitch=st.floats(0.6, 1.3),
    detectors=st.integers(20, 90),
    shift=st.floats(-3, 3),
    curved=st.booleans(),
    rebins=st.booleans(),
)
def test_a_gaussian_projects_as_the_convention_says(
    rows, columns, angle, pitch, detectors, shift, curved, rebins
):
    x, y = centres((rows, columns), 1.0)
    blob = np.exp(-((x - 6) ** 2 + (y + 4) ** 2) / 8).astype(np.float32)
    axis, fan = (detectors - 1) / 2 + shift, Fan(60, pitch / 60, curved)
    scanner = FanBeam(
        blob.shape, fan, angles_deg=[angle], detectors=detectors, axis=axis, rebins=rebins
    )
    along = distances((6, -4), [angle], detectors, axis, 2 * pitch, (60, 120), curved)
    expected = np.sqrt(8 * np.pi) * np.exp(-(along**2) / 8)
    np.testing.assert_allclose(scanner.forward(blob), expected, atol=0.02)


def reconstructed_disc(centre, angles, pixel, curved, detectors=121, axis=60.25):
    side = round(64 / pixel)
    fan = Fan(120, 1.2 / 200, curved)
    scanner = FanBeam(
        (side, side), fan, angles_deg=angles, detectors=detectors, pixel_mm=pixel, axis=axis
    )
    along = distances(centre, angles, detectors, axis, 1.2, (120, 200), curved)
    x, y = centres((side, side), pixel)
    return scanner, scanner.direct(disc_chords(along)), np.hypot(x - centre[0], y - centre[1])


@pytest.mark.parametrize("curved", [False, True])
@pytest.mark.parametrize("pixel", [0.5, 1.0])
@pytest.mark.parametrize("arc", ["turn", "90 views"])
def test_values_do_not_depend_on_the_sampling(arc, pixel, curved):
    scanner, image, radius = reconstructed_disc((0, 0), ARCS[arc], pixel, curved)
    np.testing.assert_allclose(image[radius < 15], 0.02, rtol=0.005)
    disc = 0.02 * np.clip((20 - radius) / pixel + 0.5, 0, 1).astype(np.float32)
    np.testing.assert_allclose(scanner.forward(disc)[:, 60], 0.8, rtol=0.01)


@pytest.mark.parametrize("curved", [False, True])
@pytest.mark.parametrize("arc", [arc for arc in ARCS if arc != "90 views"])
def test_every_line_counts_once(arc, curved):
    _, image, radius = reconstructed_disc((8, -5), ARCS[arc], 1.0, curved)
    np.testing.assert_allclose(image[radius < 15], 0.02, rtol=0.02)
    assert abs(image[radius > 25]).mean() < 0.0004


@pytest.mark.parametrize("axis", [12.3, 57.0])
def test_a_detector_that_sees_half_the_object_suffices_on_a_full_turn(axis):
    _, image, radius = reconstructed_disc((8, -5), ARCS["turn"], 1.0, False, 70, axis)
    np.testing.assert_allclose(image[radius < 15], 0.02, rtol=0.02)


@pytest.mark.parametrize("shape", [(24, 24), (18, 24)])
@pytest.mark.parametrize("angles", [np.arange(0, 361, 10), -np.arange(0, 240, 5)])
def test_views_that_share_their_lookups_give_what_each_would_alone(shape, angles):
    data = np.random.default_rng(0).random((2, len(angles), 40), np.float32)
    scanner = FanBeam(shape, Fan(60, 0.017), angles_deg=angles, detectors=40, axis=19.3)
    nudged = angles + np.linspace(0, 2e-3, len(angles)) * (angles % 360 > 0)
    alone = FanBeam(shape, Fan(60, 0.017), angles_deg=nudged, detectors=40, axis=19.3)
    together, apart = scanner.direct(data), np.stack([alone.direct(one) for one in data])
    assert np.abs(together - apart).mean() < 1e-3 * apart.std()
