from dataclasses import asdict

import numpy as np
import pytest

from proxedge import Pipeline, ProxedgeError, load_protocol
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack
from tests.cones import DISTANCES, IMAGE, TURN, Detector, chords, error, volume

CONE = {"kind": "ct-cone", **DISTANCES}
ASKEW = Detector(40, 48, 21.2, 26.4, 2.5)


def scan_of(pictures, angles=TURN):
    return Scan(Stack.of(pictures.swapaxes(0, 1)), scanner={"angles_deg": list(angles)})


def placed(detector):
    return {key: asdict(detector)[key] for key in ("centre_row", "axis", "tilt_deg")}


def run(scan, method="direct", image=IMAGE, **keys):
    method = {"name": method} if isinstance(method, str) else method
    return Pipeline({"scanner": CONE | keys, "image": image, "method": method}).run(scan)


@pytest.mark.parametrize("detector", [Detector(), ASKEW], ids=["centred", "askew"])
def test_the_projector_gives_the_chords(detector):
    sides = {"rows": detector.rows, "detectors": detector.columns, "angles_deg": [0, 37, 200]}
    tables = {"scanner": CONE | placed(detector) | sides, "image": IMAGE}
    geometry = load_protocol(tables).geometry()
    working = geometry.scale.to_working(volume().astype(np.float32))
    expected = chords([0, 37, 200], detector).swapaxes(0, 1)[geometry.rows]
    found = geometry.for_direct().operator.forward(working)
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("angles", "detector"),
    [
        (TURN, Detector()),
        (TURN, ASKEW),
        (np.arange(300, 90, -4.0), Detector()),
        (np.arange(0, 360, 3.0), Detector(columns=28, axis=6.3)),
    ],
    ids=["full", "askew", "short-and-falling", "half-detector"],
)
def test_fdk_gives_the_balls(angles, detector):
    image = run(scan_of(chords(angles, detector), angles), **placed(detector)).image
    assert error(image) < (0.04 if np.ptp(angles) > 300 else 0.08)  # half a turn sees less of z


def test_the_axis_and_the_tilt_are_found():
    result = run(scan_of(chords(TURN, ASKEW)), centre_row=21.2, axis="auto", tilt_deg="auto")
    assert result.record["notes"]["axis"] == pytest.approx(26.4, abs=0.2)
    assert result.record["notes"]["tilt_deg"] == pytest.approx(2.5, abs=0.5)
    assert error(result.image) < 0.04


def test_a_slab_and_a_binned_look_agree_with_the_whole():
    scan = scan_of(chords())
    whole = run(scan).image
    slab = run(scan, image=IMAGE | {"slices": 4, "centre_mm": 5}).image
    np.testing.assert_allclose(slab, whole[17:21], atol=4e-4)
    coarse = run(scan, image=IMAGE | {"size": 16, "slices": 14, "pixel_mm": 2}, binning=2).image
    assert error(coarse, whole.reshape(14, 2, 16, 2, 16, 2).mean((1, 3, 5))) < 0.04


@pytest.mark.parametrize("method", ["tv", {"name": "pgd", "model": "ct-lpn"}], ids=["tv", "pgd"])
def test_a_prior_beats_fdk_from_few_views(method):
    angles = np.arange(0, 360, 40.0)
    scan = scan_of(chords(angles), angles)
    found, direct = (np.linalg.norm(run(scan, x).image - volume()) for x in (method, "direct"))
    assert found < 0.5 * direct


def test_a_long_object_leaves_the_ends_as_they_are():
    balls = [((0, 0, z), 10, 0.004) for z in range(-40, 41, 4)]
    image = run(scan_of(chords(balls=balls)), "tv", IMAGE | {"slices": 12}).image
    truth = volume(balls, slices=12)
    np.testing.assert_allclose(image.sum((1, 2)), truth.sum((1, 2)), rtol=0.03)


def test_too_large_a_volume_is_refused_before_it_is_read():
    def unread():
        raise AssertionError

    scan = Scan(Stack((2000, 1800, 2000), unread))
    with pytest.raises(ProxedgeError, match=r"GiB of memory.*Set binning = \d"):
        run(scan, "tv", {"units": "magnitude"}, detector_mm=0.05)


def test_no_binning_is_blamed_that_nobody_set():
    scan = Scan(Stack((40, 60, 44), lambda: iter(())))
    with pytest.raises(ProxedgeError, match=r"GiB of memory.*Check size"):
        run(scan, image={"size": 2048, "slices": 2000, "pixel_mm": 0.02})


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ({"slice_mm": 0.0005}, "far thinner"),
        ({"slice_mm": 0.0005, "slices": 4}, "far thinner"),
        ({"pixel_mm": 0.0005, "size": 8}, "72,000 slices"),
    ],
)
def test_slices_in_the_wrong_unit_are_refused(image, message):
    with pytest.raises(ProxedgeError, match=message):
        run(scan_of(chords()), image=image)


def test_the_measured_tube_s_axis_and_tilt_are_found(shared_data):
    tube = shared_data / "volumes" / "measured" / "cylinder_cone.npz"
    scanner = {"kind": "ct-cone", "axis": "auto", "tilt_deg": "auto"}
    tables = {"scanner": scanner, "image": {"slices": 2}, "method": {"name": "direct"}}
    notes = Pipeline(tables).run(tube).record["notes"]
    assert (notes["axis"], notes["tilt_deg"]) == pytest.approx((88, 0.85), abs=0.25)
