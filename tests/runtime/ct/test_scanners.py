import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from proxedge import Pipeline, ProxedgeError
from proxedge.files.raw.scans import read_scan
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.runtime.simulation import simulate_scan
from proxedge.runtime.stack import Stack
from proxedge.workflows.recipes import load_recipe
from tests.runtime.operators.rays import centres, disc_chords, distances
from tests.toys import HOST, TRACED, phantoms, run_slices

PARALLEL = {"kind": "ct-parallel", "detector_mm": 1.0}
FAN = {"kind": "ct-fan", "detector_mm": 1.5, "source_to_axis_mm": 200, "source_to_detector_mm": 300}
GEOMETRIES = {"parallel": PARALLEL, "flat": FAN, "curved": FAN | {"detector": "curved"}}
DISCS = [((3, -2), 24, 0.02), ((12, 6), 6, -0.02), ((-8, -9), 5, -0.02)]
EXAMPLES = Path(__file__).parents[3] / "examples"


def sinogram(scanner, angles, detectors=80, axis=39.5):
    fan = (200, 300) if scanner["kind"] == "ct-fan" else None
    geometry = (angles, detectors, axis, scanner["detector_mm"], fan, "detector" in scanner)
    return sum(disc_chords(distances(centre, *geometry), *rest) for centre, *rest in DISCS)


def truth():
    x, y = centres((64, 64), 1.0)
    return sum(mu * np.clip(r + 0.5 - np.hypot(x - a, y - b), 0, 1) for (a, b), r, mu in DISCS)


def scan_of(data, angles=None, **fields):
    stated = {} if angles is None else {"angles_deg": list(angles)}
    return Scan(Stack.of(data[None]), scanner=stated, **fields)


def reconstructed(scan, scanner, image=None, **method):
    image = {"size": 64, "units": "magnitude"} if image is None else image
    tables = {"scanner": scanner, "image": image, "method": method or {"name": "direct"}}
    return Pipeline(tables, device="cpu").run(scan)


def error(result):
    """Blurred, so that a filter's own softening of edges hardly counts."""
    return np.linalg.norm(gaussian_filter(result.image[0] - truth(), 2)) / np.linalg.norm(truth())


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize(
    ("angles", "detectors", "axis"),
    [
        (np.linspace(0, 360, 91), 80, 44.3),
        (np.arange(300, 100, -5.0), 80, 35.8),
        (np.arange(0, 360, 3.0), 50, 10.6),
        (np.arange(0, 200, 1.0), 36, 19.2),
    ],
    ids=["full turn", "half a turn, backwards", "half the object in view", "truncated half turn"],
)
def test_the_axis_is_found(geometry, angles, detectors, axis):
    data = sinogram(GEOMETRIES[geometry], angles, detectors, axis)
    data += np.random.default_rng(0).normal(0.01, 0.005, data.shape).astype(np.float32)
    protocol = Protocol.from_tables({"scanner": GEOMETRIES[geometry] | {"axis": "auto"}})
    assert protocol.open(scan_of(data, angles)).scan.notes["axis"] == pytest.approx(axis, abs=0.25)


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_scans_whose_axis_drifts_share_a_fingerprint_but_not_an_operator(geometry):
    scanner, angles = GEOMETRIES[geometry], np.arange(0, 360, 3.0)
    image = {"size": 64, "units": "magnitude"}
    pipeline = Pipeline({"scanner": scanner | {"axis": "auto"}, "image": image}, device="cpu")
    scans = [scan_of(sinogram(scanner, angles, 60, axis), angles) for axis in (12.4, 33.0)]
    results = [pipeline.run(scan) for scan in scans]
    assert max(map(error, results)) < 0.03
    assert results[0].record["fingerprint"] == results[1].record["fingerprint"]
    assert error(reconstructed(scans[0], scanner | {"axis": 13.4})) > 0.03
    given = reconstructed(scans[1], scanner | {"axis": 33})
    assert given.record["fingerprint"] != results[1].record["fingerprint"]


def test_raw_counts_are_prepared_once_and_reported():
    counts = 1e4 * np.exp(-sinogram(PARALLEL, np.linspace(0, 360, 181), axis=41.0))
    counts[:, 50] = 0
    keys = {"arc_deg": 360, "endpoint": True, "views": 181, "view_step": 2, "axis": "auto"}
    keys |= {"counts": True, "air_columns": 5, "ring_width": 1}
    protocol = Protocol.from_tables({"scanner": PARALLEL | keys})
    with pytest.warns(UserWarning, match=r"1 dead detector pixel\(s\), in column\(s\) 50"):
        once = protocol.open(scan_of(counts)).scan
    np.testing.assert_array_equal(protocol.open(once).scan.data, np.asarray(once.data))
    result = reconstructed(once, PARALLEL | keys)
    assert result.record["protocol"]["scanner"]["angles_deg"] == list(range(0, 361, 4))
    assert result.record["notes"]["counts"]["dead_at"] == [[0, 50]]
    assert error(result) < 0.03


def test_without_a_length_there_are_no_hounsfield_units():
    scan = scan_of(sinogram(PARALLEL, np.arange(0, 180, 2.0)))
    bare = reconstructed(scan, {"kind": "ct-parallel"}, {"size": 64})
    assert (bare.record["units"], error(bare) < 0.03) == ("magnitude", True)
    water = reconstructed(scan, PARALLEL, {"size": 64})
    assert (water.record["units"], abs(water.image[0, 45, 40]) < 10) == ("HU", True)


@pytest.mark.parametrize(
    "method",
    [
        {"name": "tv"},
        {"name": "pgd", "model": "ct-lpn"},
        {"name": "admm", "model": "ct-lpn"},
        {"name": "diffusion", "model": "ct-diffusion", "samples": 3, "alpha": 0.5},
    ],
    ids=lambda method: method["name"],
)
@pytest.mark.parametrize("arc", [220, 360])
def test_every_method_beats_fan_beam_fbp_with_its_defaults(method, arc):
    scanner = {"kind": "ct-fan", "views": 17, "arc_deg": arc, "noise_std": 0.02, "hardening": 0.05}
    scanner |= {"source_to_axis_mm": 500, "source_to_detector_mm": 900, "detector": "curved"}
    image = {"size": 48, "pixel_mm": 6.0}
    protocol = Protocol.from_tables({"scanner": scanner, "image": image})
    scan = simulate_scan(phantoms(1, 96), "HU", protocol)
    ours, fbp = reconstructed(scan, scanner, image, **method), reconstructed(scan, scanner, image)
    assert np.std(ours.image - ours.truth) < 0.6 * np.std(fbp.image - fbp.truth)
    assert abs(np.mean(ours.image - ours.truth)) < 5


@pytest.mark.parametrize("geometry", ["parallel", "flat"])
@pytest.mark.parametrize("method", [{"name": "tv"}, {"name": "pgd", "model": "ct-lpn"}])
def test_a_disc_supplies_what_a_limited_arc_misses(geometry, method):
    scanner, angles = GEOMETRIES[geometry], np.arange(20, 60, 2.0)
    scan = scan_of(sinogram(scanner, angles), angles)
    plain = reconstructed(scan, scanner, steps=80, **method)
    bounded = reconstructed(scan, scanner | {"disc_mu": 0.02}, steps=80, **method)
    assert error(bounded) < 0.5 * error(plain)


@pytest.mark.parametrize("name", ["tv", "pgd", "admm"])
def test_a_traced_fan_in_a_disc_matches_numpy(name):
    angles = np.arange(20, 60, 4.0)
    scan = scan_of(sinogram(FAN, angles), angles)
    method = {"name": name, "steps": 6} | ({} if name == "tv" else {"model": "ct-lpn"})
    image = {"size": 24, "pixel_mm": 2.5}
    tables = {"scanner": FAN | {"disc_mu": 0.02}, "image": image, "method": method}
    protocol = load_recipe(tables)
    host, traced = (run_slices(protocol, scan, None, engine)[0].image for engine in (HOST, TRACED))
    np.testing.assert_allclose(traced, host, atol=0.5)


TURN = np.arange(0, 360, 6.0)
DATA = sinogram(PARALLEL, TURN)
SQUARE = np.ones((60, 1)) * (
    abs(np.arange(80) - 39.5) < 15 + 8 * np.cos(np.radians(2 * TURN))[:, None]
)


@pytest.mark.parametrize(
    ("scanner", "scan", "message"),
    [
        ({"kind": "helical"}, None, "ct-helical"),
        (FAN | {"detector_rows": 64}, None, "ct-cone"),
        (FAN | {"axis": "middle"}, None, 'or "auto"'),
        (PARALLEL, scan_of(DATA.T), "transposed"),
        (FAN, scan_of(DATA.T, TURN), "transposed"),
        (FAN, scan_of(DATA, np.radians(TURN)), "radians"),
        (FAN | {"arc_deg": 6.283}, scan_of(DATA), "radians"),
        (PARALLEL, scan_of(1e4 * np.exp(-DATA)), "seems to hold counts"),
        (PARALLEL, scan_of(np.exp(-DATA), TURN), "seems to be transmission"),
        (PARALLEL, scan_of(-DATA, TURN), "negative where the object is"),
        (PARALLEL, scan_of(DATA), "Set arc_deg = 360"),
        (PARALLEL, scan_of(np.exp(-DATA), counts=True), "no flats"),
        (PARALLEL, scan_of(DATA, counts=True, flats=Stack.of(np.ones((1, 2, 79)))), "same rows"),
        (PARALLEL | {"air_columns": 40}, scan_of(DATA), "covers all 80"),
        (PARALLEL, replace(scan_of(DATA), scanner={"kind": "ct-fan"}), "from a ct-fan scanner"),
        ({"kind": "ct-fan"}, scan_of(DATA), "needs source_to_axis_mm"),
        (FAN | {"detector_mm": None}, scan_of(DATA), "Add detector_mm"),
        (FAN | {"source_to_detector_mm": 100}, scan_of(DATA), "both from the source"),
        (FAN | {"detector_mm": 8}, scan_of(DATA), "reach the source"),
        (FAN | {"axis": 80}, scan_of(DATA), "off the detector"),
        (PARALLEL | {"axis": "auto"}, scan_of(DATA[:10], TURN[:10]), "arc is too short"),
        (PARALLEL | {"axis": "auto"}, scan_of(0 * DATA), "shows too little"),
        (PARALLEL | {"disc_mu": 0.02}, scan_of(DATA[:, 25:55], TURN), "whole shadow"),
        (PARALLEL | {"disc_mu": 0.02}, scan_of(SQUARE, TURN), "not that of a disc"),
    ],
)
def test_a_mistake_is_named(scanner, scan, message):
    with pytest.raises(ProxedgeError, match=message):
        reconstructed(scan, scanner, name="tv", steps=1)


@pytest.mark.parametrize(
    "data",
    [SQUARE, np.tile(SQUARE[::2], (2, 1)), DATA[:30], DATA[:30, 30:50], 0 * DATA - 0.2, 0 * DATA],
    ids=["centred", "fourfold", "plain", "truncated", "drifting air", "empty"],
)
def test_half_a_turn_of_line_integrals_is_taken_for_no_mistake(data):
    assert np.isfinite(reconstructed(scan_of(data), PARALLEL).image).all()


def test_an_image_that_overflows_is_not_returned():
    with pytest.raises(ProxedgeError, match="beyond the range of float32"):
        reconstructed(scan_of(1e37 * DATA, TURN), PARALLEL, {"size": 64})


@pytest.mark.filterwarnings("ignore:2 dead detector")
@pytest.mark.parametrize(
    ("name", "example", "axis", "dead"),
    [
        ("tooth_parallel", "tooth", 295.6, []),
        ("tooth_parallel", "tooth-sparse", 295.6, []),
        ("neutron_360", "neutron", 245.0, [[0, 314], [0, 346]]),
    ],
)
def test_the_axis_and_dead_pixels_of_measured_scans(shared_data, name, example, axis, dead):
    tables = tomllib.loads((EXAMPLES / f"{example}.toml").read_text("utf-8"))
    scan = Protocol.from_tables(tables).open(read_scan(shared_data / f"measured/{name}.npz")).scan
    assert scan.notes["axis"] == pytest.approx(axis, abs=0.5)
    assert scan.notes["counts"]["dead_at"] == dead
