"""The noise of a real scanner. The scans here are made by hand, not by `simulate`."""

from itertools import pairwise

import numpy as np
import pytest

import proxedge
from benchmarks import xcist_axial
from proxedge.files.raw.scans import read_scan, write_scan
from proxedge.runtime.ct.noise.roughness import dose_and_size
from proxedge.runtime.ct.noise.variance import ray_variances
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.simulation import simulate_scan
from proxedge.workflows.verdict.acquisition import acquisitions_of, compare

ANGLES = np.arange(240) * 1.5
PLACES = 2.5 * (np.arange(200) - 99.5)
SCANNER = {"kind": "ct-parallel", "detector_mm": 2.5, "angles_deg": ANGLES.tolist()}
TABLES = {"scanner": SCANNER, "image": {"size": 48, "pixel_mm": 9.0}, "method": {"name": "tv"}}


def ellipse(width=170.0):
    """The line integrals of one of water, with this half-width in mm."""
    turn, height = np.radians(ANGLES)[:, None], 0.7 * width
    reach = (width * np.cos(turn)) ** 2 + (height * np.sin(turn)) ** 2
    return 0.04 * width * height / reach * np.sqrt(np.maximum(reach - PLACES**2, 0))


def beam(photons, bowtie=1, current=1):
    along = current ** (np.sin(np.radians(ANGLES) + 0.5)[:, None] ** 2 - 0.5)
    return photons * along / (1 + (bowtie - 1) * (PLACES / 250) ** 2)


def read(rays, sent, electronic=0, seed=0):
    rng = np.random.default_rng(seed)
    counts = rng.normal(rng.poisson(sent * np.exp(-rays)), electronic)
    return -np.log(np.maximum(counts, 0.5) / sent).astype("f4")


def problem_of(data, **references):
    scanner = SCANNER | {"detectors": len(PLACES)}
    geometry = Protocol.from_tables(TABLES | {"scanner": scanner}).geometry()
    return geometry.problem(data.astype("f4"), **references)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(
    ("bowtie", "current", "electronic"), [(1, 1, 0), (30, 1, 0), (8, 4, 0), (8, 4, 20)]
)
def test_each_ray_s_variance_is_found(bowtie, current, electronic, rows):
    rays, sent = np.tile(ellipse(), (rows, 1, 1)), beam(1e5, bowtie, current)
    counts = sent * np.exp(-rays)
    ratios = ray_variances(read(rays, sent, electronic)) / (1 / counts + (electronic / counts) ** 2)
    np.testing.assert_allclose(np.percentile(ratios**0.5, [5, 50, 95]), 1, rtol=0.2)


def test_even_noise_gives_even_weights():
    rays = ellipse()
    problem = problem_of(np.random.default_rng(0).normal(rays, 0.05))
    assert problem.noise.level == pytest.approx(0.05, rel=0.1)
    assert np.percentile(problem.inputs["weights"], 2) > 0.8


def test_nothing_jumps_on_the_way_from_even_noise_to_that_of_photons():
    rays, white = ellipse(), np.random.default_rng(0).standard_normal(ellipse().shape)
    photon = np.sqrt(np.exp(rays) / beam(1e5, 8))
    way = [problem_of(rays + white * 0.03 * (photon / 0.03) ** x) for x in np.linspace(0, 1, 25)]
    assert way[0].inputs["weights"].min() > 0.5 > 0.3 > way[-1].inputs["weights"].min()
    for before, after in pairwise(way):
        assert after.noise.level == pytest.approx(before.noise.level, rel=0.06)
        assert abs(after.inputs["weights"] - before.inputs["weights"]).mean() < 0.03


def test_a_tiny_change_of_the_data_has_a_tiny_effect():
    data = read(ellipse(), beam(1e5, 8, 4))
    nudged = data + 1e-5 * np.random.default_rng(1).standard_normal(data.shape, "f4")
    np.testing.assert_allclose(ray_variances(nudged), ray_variances(data), rtol=0.01)


@pytest.mark.parametrize("shape", [(1, 2), (3, 5), (40, 30)], ids=str)
@pytest.mark.parametrize("scale", [0, 1e-6, 1, 300])
def test_any_sinogram_has_finite_variances(shape, scale):
    variances = ray_variances(scale * np.random.default_rng(0).random(shape, "f4"))
    assert variances.shape == shape
    assert ((variances > 0) & np.isfinite(variances)).all()


def test_given_variances_are_used_as_they_are():
    variances = np.exp(ellipse()) / beam(1e4, 30)
    noise = problem_of(ellipse(), ray_variance=variances).noise
    np.testing.assert_allclose((noise.level / noise.whitening) ** 2, variances, rtol=1e-4)


def test_what_a_file_states_of_its_beam_is_used_and_kept(tmp_path):
    """No smooth curve follows these."""
    profile, current = 1 + 8 * (np.arange(200) // 8 % 2), 1 + 8 * (np.arange(240) // 16 % 2)
    sent = 1e4 * np.outer(current, profile)
    stated = {"air_profile": profile, "tube_current": current, "angles_deg": ANGLES}
    np.savez(tmp_path / "a.npz", sinogram=read(ellipse(), sent), **stated)
    write_scan(tmp_path / "b.npz", read_scan(tmp_path / "a.npz"))
    scanner = {"kind": "ct-parallel", "detector_mm": 2.5, "view_step": 2}
    opened = Protocol.from_tables(TABLES | {"scanner": scanner}).open(read_scan(tmp_path / "b.npz"))
    (block,) = opened.blocks()
    noise = opened.geometry.problem(block.data, **block.references).noise
    ratios = noise.level / noise.whitening * np.sqrt(sent * np.exp(-ellipse()))[::2]
    np.testing.assert_allclose(np.percentile(ratios, [5, 95]), 1, rtol=0.2)

    np.savez(tmp_path / "a.npz", sinogram=ellipse(), tube_current=current[1:])
    with pytest.raises(proxedge.ProxedgeError, match="each of the 240 views"):
        read_scan(tmp_path / "a.npz")


def test_simulate_has_a_bowtie_a_modulated_current_and_electronic_noise():
    keys = {"photons": 4e4, "bowtie": 16, "modulation": 4, "electronic_noise": 50}
    tables = {"scanner": {"kind": "ct-parallel", "views": 2, "detectors": 33} | keys}
    air = np.full((800, 8, 8), -1000.0) + 1e-4 * np.arange(800)[:, None, None]  # each has its seed
    scan = simulate_scan(air, "HU", Protocol.from_tables(tables | {"image": {"pixel_mm": 1.0}}))
    counts = 4e4 * np.outer([0.5, 2], [1 / 16, 1])  # from the front and the side; edge and middle
    found = np.asarray(scan.data).std(0)[:, [0, 16]]
    np.testing.assert_allclose(found, np.sqrt(counts + 50**2) / counts, rtol=0.1)
    assert keys.items() <= scan.notes["simulation"].items()


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"bowtie": 8}, "bowtie but no photons"), ({"dose": 0.5, "photons": 9}, "both dose and")],
)
def test_keys_that_do_not_go_together_are_refused(keys, message):
    with pytest.raises(proxedge.ProxedgeError, match=message):
        Protocol.from_tables({"scanner": SCANNER | keys})


@pytest.mark.parametrize("follows_size", [0, 0.7], ids=["one current", "exposure control"])
def test_the_verdict_tells_a_lower_dose_from_another_size(follows_size):
    def record(width, dose=1.0):
        sent = beam(dose * 3e5 * np.exp(follows_size * 0.034 * (width - 160)), 10, 2)
        data = read(ellipse(width), sent, 3, seed=int(width * 10))
        return {"origin": "measured", "slices": [{"measured": dose_and_size(data)}]}

    calibrated = acquisitions_of([record(width) for width in np.linspace(130, 190, 25)])
    for width in (122, 141, 163, 198):
        assert not compare(calibrated, record(width)).differences
        assert "measured noise" in compare(calibrated, record(width, 0.25)).differences[0]


@pytest.mark.parametrize("dose", xcist_axial.DOSES)
def test_the_default_beats_fbp_on_another_simulator_s_scans(shared_data, dose):
    """On the subject whose bowtie once hid its photon noise. The benchmark has the others."""
    scan = xcist_axial.scan_of(shared_data / "scanner" / "axial_sbu_001.npz", dose)
    assert xcist_axial.error(scan, **xcist_axial.LPN) <= 0.8 * xcist_axial.best_fbp(scan)
