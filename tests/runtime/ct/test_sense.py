"""The sense of rotation, from the exact chords of balls."""

import numpy as np
import pytest

from proxedge import Pipeline, load_protocol, simulate
from proxedge.runtime.ct.fan import FanRays
from proxedge.runtime.ct.raw.rotation import Band, turns_the_other_way
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack
from tests.cones import CELL, DISTANCES, FAR, IMAGE, NEAR, TURN, Detector, chords, error, volume

pytestmark = pytest.mark.filterwarnings("error:The views clearly fit")

FLAT = (((1, -1, 0), 12, 0.02), ((7, 2, 0), 3, 0.04), ((-4, -6, 0), 3.5, -0.02))
ARCS = {"full": TURN, "short": np.arange(0, 210, 3.0), "half": np.arange(0, 180, 2.0)}


def run(kind, data, angles, **keys):
    image = IMAGE if kind == "ct-cone" else {k: x for k, x in IMAGE.items() if k != "slices"}
    scanner = {"kind": kind, "angles_deg": list(angles), **DISTANCES, **keys}
    return Pipeline({"scanner": scanner, "image": image}).run(Scan(Stack.of(data.swapaxes(0, 1))))


@pytest.mark.parametrize("axis", [23.0, "auto"])
@pytest.mark.parametrize("arc", ARCS)
@pytest.mark.parametrize("kind", ["ct-fan", "ct-cone"])
def test_data_get_the_sense_that_they_fit(kind, arc, axis):
    detector = Detector(axis=23) if kind == "ct-cone" else Detector(1, 44, 0, 23)
    data = chords(-ARCS[arc], detector, FLAT)
    with pytest.warns(UserWarning, match="reverse = true"):
        found = run(kind, data, ARCS[arc], axis=axis)
    stated = run(kind, data, ARCS[arc], axis=axis, reverse=True)
    np.testing.assert_array_equal(found.image, stated.image)
    assert found.record["fingerprint"] == stated.record["fingerprint"]
    assert error(found.image, volume(FLAT, len(found.image))) < 0.09


def test_a_stated_reverse_yields_to_the_data():
    with pytest.warns(UserWarning, match="reverse = false"):
        assert error(run("ct-cone", chords(), TURN, reverse=True).image) < 0.04


def test_no_ordinary_scan_is_turned_round():
    """With noise, drift, beam hardening, few views, a wrong axis, and round or cut-off objects."""
    rng, rays = np.random.default_rng(0), FanRays(CELL, NEAR, FAR, "flat").rays
    for _ in range(300):
        arc, views = rng.choice([360, 240, 205, 180, 140]), rng.choice([16, 30, 60, 120])
        angles = rng.uniform(0, 360) + np.arange(views) * arc / views
        balls = [((*rng.uniform(-2, 2, 2), 0), rng.choice([10, 14, 28]), 0.02)]
        for _ in range(rng.integers(4)):
            balls.append(((*rng.uniform(-8, 8, 2), 0), rng.uniform(1.5, 4), rng.uniform(0, 0.06)))
        exact = chords(angles, Detector(1, 48, 0, 23.5 + rng.uniform(-2, 2)), balls)[:, 0]
        data = -np.log((np.exp(-1.7 * exact) + np.exp(-0.4 * exact)) / 2)
        data += rng.normal(0, rng.choice([0, 0.005, 0.03]), data.shape)
        data += np.linspace(0, rng.normal(0, 0.01), views)[:, None]
        assert not turns_the_other_way([Band(data, 23.5)], angles, rays)


def test_a_reversed_fan_is_simulated_as_it_is_read(tmp_path):
    scanner = {"kind": "ct-fan", "views": 60, "reverse": True, **DISTANCES}
    tables = {"scanner": scanner, "image": {"size": 32, "pixel_mm": 1.0, "units": "magnitude"}}
    np.savez(tmp_path / "a.npz", magnitude=(truth := volume(FLAT, 1)))
    (scan,) = simulate(tmp_path / "a.npz", protocol=tables, out=tmp_path / "scans")
    assert load_protocol(tables).geometry().angles_deg[1] == -6
    assert error(Pipeline(tables).run(scan).image, truth) < 0.04


@pytest.mark.parametrize("views", [slice(None), slice(0, None, 18), slice(100, 310)])
def test_the_measured_tube_shows_its_sense(shared_data, views):
    tube = np.load(shared_data / "volumes" / "measured" / "cylinder_cone.npz")
    data, angles = -np.log(tube["intensity"][views].clip(1) / 200), tube["angles_deg"][views]
    bands = [Band(data[:, row : row + 8].mean(1), 88, row == 80) for row in range(8, 160, 18)]
    rays = FanRays(0.74052, 308.7, 457.7, "flat").rays
    assert [turns_the_other_way(bands, sign * angles, rays) for sign in (1, -1)] == [False, True]
