"""Bodies that pass the image's grid or the detector, from exact chords."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from proxedge import Pipeline
from proxedge.runtime.ct.projectors.narrow import NarrowParallelBeam
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.runtime.simulation import simulate_scan
from proxedge.runtime.stack import Stack
from proxedge.workflows.recipes import load_calibration
from proxedge.workflows.verdict.acquisition import acquisitions_of
from proxedge.workflows.verdict.judging import judge
from tests.runtime.operators.rays import centres, disc_chords, distances

FAN = {"source_to_axis_mm": 500, "source_to_detector_mm": 1000, "detector_mm": 10}
BEAMS = {
    "parallel": {"kind": "ct-parallel", "arc_deg": 360, "detector_mm": 5},
    "fan": {"kind": "ct-fan", **FAN},
    "cone": {"kind": "ct-cone", **FAN},
}
BODY = [((0, 0), 120, 0.02), ((90, 20), 20, 0.02), ((10, -10), 25, -0.01)]
TV, DIRECT = {"name": "tv", "steps": 25}, {"name": "direct"}


def chords(beam, discs, columns=64, axis=None):
    """Of upright cylinders, each with its centre, radius and attenuation."""
    axis = (columns - 1) / 2 if axis is None else axis
    detector = (5, None) if beam == "parallel" else (10, (500, 1000))
    rays = sum(
        disc_chords(distances(centre, np.arange(0, 360, 5), columns, axis, *detector), radius, mu)
        for centre, radius, mu in discs
    )
    if beam != "cone":
        return rays
    u, v = (np.arange(columns) - axis) / 100, np.arange(-3, 4)[:, None, None] / 100
    return (rays * np.sqrt(1 + v**2 / (1 + u**2))).astype(np.float32)


def noisy(data, photons=1e5):
    return -np.log(np.random.default_rng(0).poisson(photons * np.exp(-data)) / photons)


def run(beam, data, size, method=DIRECT, **keys):
    image = {"size": size, "pixel_mm": 5} | ({"slices": 4} if beam == "cone" else {})
    tables = {"scanner": BEAMS[beam] | keys, "image": image, "method": method}
    return Pipeline(tables, device="cpu").run(data)


def within(radius_mm, size):
    return np.hypot(*centres((size, size), 5)) < radius_mm


def rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.mark.parametrize("beam", BEAMS)
def test_a_small_field_is_a_cut_from_the_whole_image(beam):
    data = noisy(chords(beam, BODY))
    whole, small = run(beam, data, 56, TV), run(beam, data, (20, 24), TV)
    assert rms(small.image - whole.image[:, 18:38, 16:40]) < 15  # uncorrected, it is hundreds
    assert small.record["notes"]["outside_grid"] == len(small.image)
    residuals = [x.record["slices"][0]["data_residual"] for x in (small, whole)]
    assert residuals[0] < 1.5 * residuals[1]
    np.testing.assert_allclose(small.direct, run(beam, data, (20, 24)).image, atol=20)


def test_pixels_finer_than_the_rays_meet_a_coarser_outside_with_no_seam():
    tables = {"scanner": BEAMS["fan"], "image": {"size": 30, "pixel_mm": 2}, "method": TV}
    water = Pipeline(tables, device="cpu").run(noisy(chords("fan", BODY[:1]))).image[0]
    edge = np.r_[water[0], water[-1], water[:, 0], water[:, -1]]
    assert abs(edge.mean()) < 15
    assert rms(water) < 20


@pytest.mark.parametrize(
    "method",
    [
        {"name": "pgd", "model": "ct-lpn", "refiner": "ct-refiner"},
        {"name": "diffusion", "model": "ct-diffusion", "samples": 2, "steps": 6},
        {"name": "tv", "planes": 3},
    ],
    ids=["refined", "sampler", "slab"],
)
@pytest.mark.filterwarnings("ignore:.*refiner")
def test_every_method_reads_water_in_a_small_field(method):
    data = np.stack([chords("parallel", BODY[:2])] * (4 if "planes" in method else 1))
    image = run("parallel", noisy(data, 1e6), 24, method, photons=1e6).image
    assert abs(image.mean()) < 8
    assert rms(image) < 30


@pytest.mark.parametrize("beam", BEAMS)
@pytest.mark.parametrize(("size", "method"), [(56, DIRECT), (56, TV), (20, TV)])
def test_a_body_wider_than_the_detector_reads_as_water(beam, size, method):
    result = run(beam, chords(beam, [((10, 5), 120, 0.02)], columns=34), size, method)
    assert rms(result.image[:, within(75, size)]) < 15
    assert result.record["notes"]["truncated"] == len(result.image)


def test_a_tilted_cone_is_extended_too():
    result = run("cone", chords("cone", BODY[:1], columns=34), 32, tilt_deg=1)
    assert rms(result.image[:, within(75, 32)]) < 15


@pytest.mark.parametrize("offset", [0, 0.08, -0.05])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_body_inside_both_is_left_alone_whatever_air_reads(offset, noise):
    data = chords("fan", BODY, 80) + offset + noise * np.random.default_rng(0).normal(size=(72, 80))
    problem = (
        Pipeline({"scanner": BEAMS["fan"], "image": {"size": 48, "pixel_mm": 5}})
        .open(Scan(Stack.of(data[None].astype("f4"))))[0]
        .geometry.problem(data.astype("f4"))
    )
    assert not problem.corrections
    assert problem.start is None
    assert problem.inside is problem.data


def test_the_near_end_of_an_off_centre_detector_is_no_truncation():
    result = run("fan", chords("fan", BODY[:1], 40, axis=9.25), 56, axis=9.25)
    assert "truncated" not in result.record["notes"]
    assert rms(result.image[:, within(100, 56)]) < 15


def test_its_far_end_is():
    result = run("fan", chords("fan", BODY[:1], 28, axis=9.25), 56, axis=9.25)
    assert rms(result.image[:, within(75, 56)]) < 15


def test_a_sample_in_a_tube_that_the_detector_cuts_keeps_its_value():
    tube = [((0, 0), 50, 0.02), ((0, 0), 110, 0.02), ((0, 0), 100, -0.02)]
    for columns in (36, 42):
        image = run("parallel", chords("parallel", tube, columns), 44).image
        assert abs(image[:, within(40, 44)].mean()) < 60


@pytest.mark.parametrize("mu", [0.002, 0.02, 0.1])
def test_an_interior_scan_of_any_material_is_nearer_its_value_and_flatter(mu):
    data, seen = chords("parallel", [((0, 0), 150, mu)], 24), within(50, 24)
    found = 0.02 * (1 + run("parallel", data, 24).image[0, seen] / 1000)
    plain = NarrowParallelBeam(
        (24, 24), angles_deg=np.arange(0, 360, 5), detectors=24, pixel_mm=5, detector_mm=5
    ).direct(data)[seen]
    assert abs(found.mean() - mu) < 0.6 * abs(plain.mean() - mu)
    assert np.ptp(found) < 0.4 * np.ptp(plain)


@pytest.mark.parametrize(("columns", "size", "method"), [(40, 56, DIRECT), (64, 32, TV)])
def test_a_correction_fades_in(columns, size, method):
    """A faint disc passes the detector or the grid, and grows denser in even steps."""
    shares, images = [], []
    for mu in np.linspace(0, 0.004 if method is DIRECT else 0.0009, 7):
        data = chords("parallel", [((0, 0), 60, 0.02), ((85, 0), 40, mu)], columns)
        result = run("parallel", data, size, method, noise_std=0.01)
        shares.append(max(result.record["slices"][0].get("corrections", {"": 0}).values()))
        images.append(result.image[0, within(50, size)])
    assert (shares[0], shares[-1]) == (0, 1)
    assert any(0 < share < 1 for share in shares)
    assert np.abs(np.diff(images, axis=0)).mean(1).max() < 3


def simulated(beam, size, **options):
    """Water, 240 mm across, in an image with pixels of 2.5 mm."""
    water = 1000 * np.clip((120 - np.hypot(*centres((104, 104), 2.5))) / 2.5 + 0.5, 0, 1) - 1000
    scanner = BEAMS[beam] | {"views": 72, "detectors": 64, "noise_std": 0}
    image = {"size": size, "pixel_mm": 5}
    if beam == "cone":
        scanner, image = scanner | {"rows": 7}, image | {"slices": 4, "slice_mm": 5}
        options |= {"slice_mm": 10}
    images = np.stack([water] * (8 if beam == "cone" else 1))
    protocol = Protocol.from_tables({"scanner": scanner, "image": image})
    return simulate_scan(images, "HU", protocol, pixel_mm=np.array(2.5), **options)


@pytest.mark.parametrize("beam", BEAMS)
def test_a_simulated_scan_sees_the_body_outside_its_grid(beam):
    scan = simulated(beam, (20, 24))
    assert rms(np.asarray(scan.data) - chords(beam, BODY[:1])) < 0.05  # of 4.8
    assert np.abs(np.asarray(scan.truth)).max() < 1


def test_and_the_lesions_inside_it():
    plain, marked = simulated("parallel", 24), simulated("parallel", 24, lesions=[20])
    added = np.asarray(marked.truth) - np.asarray(plain.truth)
    found = run("parallel", np.asarray(marked.data), 24).image
    found -= run("parallel", np.asarray(plain.data), 24).image
    assert np.corrcoef(added.ravel(), found.ravel())[0, 1] > 0.9
    assert np.abs(found).sum() == pytest.approx(np.abs(added).sum(), rel=0.2)


def test_only_a_corrected_scan_asks_for_an_earlier_calibration_to_be_made_again():
    stored = Path(__file__).parents[2] / "released/0.2.0/ct-photons-refined.calibration.npz"
    earlier = load_calibration(stored)
    whole, small = (run("parallel", noisy(chords("parallel", BODY)), n, TV) for n in (56, 24))
    assert "corrected" not in judge(earlier, whole.record, [])["reason"]
    assert "not corrected when" in judge(earlier, small.record, [])["reason"]
    acquisitions = acquisitions_of([whole.record, small.record])
    assert acquisitions["corrected"] == {"outside_grid": 1}
    renewed = replace(earlier, certificate=earlier.certificate | {"acquisition": acquisitions})
    assert "corrected" not in judge(renewed, small.record, [])["reason"]
