import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxedge.runtime.ct.projectors.parallel import ParallelBeam
from proxedge.runtime.ct.projectors.ramp import view_shares
from tests.runtime.operators.battery import parallel


@pytest.mark.parametrize(("bins", "expected"), [(12, [0] * 2 + [8] * 8 + [0] * 2), (4, [8] * 4)])
def test_rays_at_the_edge(bins, expected):
    rays = parallel((8, 8), 1, bins).forward(np.ones((8, 8), np.float32))
    np.testing.assert_allclose(rays[0], expected, atol=1e-3)


@given(
    rows=st.integers(30, 37),
    columns=st.integers(30, 37),
    angle=st.floats(-360, 360),
    pitch=st.floats(0.6, 1.3),
    detectors=st.integers(20, 90),
    shift=st.floats(-3, 3),
)
def test_a_gaussian_projects_as_the_convention_says(rows, columns, angle, pitch, detectors, shift):
    x, y = np.arange(columns) - (columns - 1) / 2, (rows - 1) / 2 - np.arange(rows)[:, None]
    blob = np.exp(-((x - 4) ** 2 + (y + 2) ** 2) / 8).astype(np.float32)
    axis, t = (detectors - 1) / 2 + shift, np.radians(angle)
    scanner = ParallelBeam(
        blob.shape, angles_deg=[angle], detectors=detectors, detector_mm=pitch, axis=axis
    )
    along = (np.arange(detectors) - axis) * pitch - (4 * np.cos(t) - 2 * np.sin(t))
    expected = np.sqrt(8 * np.pi) * np.exp(-(along**2) / 8)
    np.testing.assert_allclose(scanner.forward(blob)[0], expected, atol=2e-3)


@pytest.mark.parametrize("pixel", [0.5, 1.0])
@pytest.mark.parametrize(("views", "arc"), [(90, 180), (360, 180), (90, 360), (91, 360)])
def test_an_exact_disc_reconstructs_to_its_attenuation(pixel, views, arc):
    side = round(64 / pixel)
    scanner = parallel((side, side), views, 121, arc, pixel_mm=pixel, detector_mm=0.75)
    along = (np.arange(121) - 60) * 0.75
    chords = 0.04 * np.sqrt(np.maximum(400 - along**2, 0))
    image = scanner.direct(np.tile(chords, (views, 1)).astype(np.float32))
    radius = np.hypot(*(np.indices(image.shape) - (side - 1) / 2)) * pixel
    np.testing.assert_allclose(image[radius < 15], 0.02, rtol=0.02)
    disc = 0.02 * np.clip((20 - radius) / pixel + 0.5, 0, 1).astype(np.float32)
    np.testing.assert_allclose(scanner.forward(disc)[:, 60], 0.8, rtol=0.01)


def test_the_shortcut_is_used_only_where_it_holds():
    assert parallel((16, 16), 7, 24).sees_everything
    assert not parallel((16, 16), 7, 20).sees_everything
    assert not parallel((16, 16), 7, 24, axis=9).sees_everything


@pytest.mark.parametrize(
    ("degrees", "total"),
    [(np.arange(0, 180, 3), 180), (np.linspace(0, 360, 61), 180), (np.arange(20, 80, 2), 60)],
)
def test_view_shares_add_up_to_the_arc(degrees, total):
    assert np.degrees(view_shares(np.radians(degrees)).sum()) == pytest.approx(total, rel=1e-4)
