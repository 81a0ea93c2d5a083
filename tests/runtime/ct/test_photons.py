from dataclasses import replace

import numpy as np
import pytest

import proxedge
from proxedge.calib import body_mask
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.runtime.simulation import simulate_scan
from proxedge.runtime.stack import Stack
from proxedge.workflows.recipes import load_recipe
from tests.toys import HOST, TRACED, phantoms, run_slices

GRID = {"size": 64, "pixel_mm": 6.0}
PARALLEL = {"kind": "ct-parallel", "views": 60, "detector_mm": 6.0}
FAN = PARALLEL | {"kind": "ct-fan", "source_to_axis_mm": 570, "source_to_detector_mm": 600}
LPN = {"name": "pgd", "model": "ct-lpn"}
BODY = phantoms(1, 128, seed=4)


def tables(scanner, method=LPN, **keys):
    return {"scanner": scanner | keys, "image": GRID, "method": method}


def scan_of(scanner, images=BODY, **keys):
    return simulate_scan(images, "HU", Protocol.from_tables(tables(scanner, **keys)))


def run(scan, *given, **keys):
    return proxedge.Pipeline(tables(*given, **keys), device="cpu").run(scan)


def error(result, truth, where=None):
    truth = np.asarray(truth)
    return np.sqrt(
        np.mean((result.image - truth)[body_mask(truth) if where is None else where] ** 2)
    )


def problem_of(scanner, data, **keys):
    return Protocol.from_tables(tables(scanner, **keys)).geometry().problem(data)


@pytest.mark.parametrize("scanner", [PARALLEL, FAN], ids=["parallel", "fan"])
@pytest.mark.parametrize("method", [LPN, {"name": "tv"}, LPN | {"name": "admm"}], ids=str)
def test_weights_beat_one_noise_level_and_fbp(scanner, method):
    scan = scan_of(scanner, photons=3e3)
    weighted, even = (run(scan, scanner, method, photons=3e3, weighting=w) for w in (None, "even"))
    direct = run(scan, scanner, {"name": "direct"})
    assert error(weighted, scan.truth) < 0.95 * error(even, scan.truth)
    assert error(weighted, scan.truth) < 0.7 * error(direct, scan.truth)


@pytest.mark.parametrize("metal", [False, True])
@pytest.mark.parametrize("scanner", [PARALLEL, FAN], ids=["parallel", "fan"])
def test_one_norm_bounds_every_slice_so_the_objective_never_rises(scanner, metal):
    images = BODY.copy()
    images[:, 60:68, 50:58] += 40_000 * metal
    scan = scan_of(scanner, images, photons=1e4)
    own = problem_of(scanner, next(iter(scan.data)), photons=1e4)
    assert (own.inputs["mask"] == 0).any() == metal
    operator = own.operator
    assert 0.5 * operator.norm < operator.norm_of(operator.gram) < 1.005 * operator.norm
    record = run(scan, scanner, LPN | {"objective": True, "warm_up": 5}, photons=1e4).record
    objective = np.array(record["slices"][0]["objective"][5:])
    assert record["theorem"]["covered"]
    assert (np.diff(objective) < 1e-5 * np.abs(objective[0])).all()


def test_starved_rays_count_for_nothing():
    images = BODY.copy()
    images[:, 60:68, 50:58] = 60_000
    scan = scan_of(PARALLEL, images, photons=1e5)
    data = next(iter(scan.data))
    own = problem_of(PARALLEL, data, photons=1e5)
    np.testing.assert_array_equal(
        own.operator.weight(np.where(own.inputs["mask"], data, -3)), own.operator.weight(data)
    )
    away = body_mask(np.asarray(scan.truth))
    away[:, 25:39, 20:34] = False
    results = (run(scan, PARALLEL, photons=1e5, weighting=w) for w in (None, "even"))
    weighted, even = (error(result, scan.truth, away) for result in results)
    assert weighted < 0.5 * even


@pytest.mark.parametrize("gain", [0.01, 1, 37.5])
def test_the_gain_is_found_and_an_uneven_flat_is_respected(gain):
    clean = scan_of(PARALLEL)
    rays = np.asarray(clean.data, float)
    beam = 1e4 * np.exp(-2 * np.linspace(-1, 1, rays.shape[-1]) ** 2)
    counts = np.random.default_rng(0).poisson(beam * np.exp(-rays))
    flats = Stack.of(gain * beam[None, None])
    scan = Scan(Stack.of(gain * counts), scanner=clean.scanner, counts=True, flats=flats)
    result = run(scan, PARALLEL)
    assert result.record["protocol"]["scanner"]["weighting"] == "variance"
    assert result.record["slices"][0]["photons"] == pytest.approx(beam.mean(), rel=0.15)
    acquisition = load_recipe(tables(PARALLEL)).open(scan)
    (block,) = acquisition.blocks()
    counts = acquisition.geometry.problem(block.data, **block.references).noise.whitening ** 2
    assert np.corrcoef(np.log(counts).ravel(), (np.log(beam) - rays).ravel())[0, 1] > 0.97
    assert counts[:, 0].mean() / counts[:, 6].mean() == pytest.approx(beam[0] / beam[6], rel=0.15)


@pytest.mark.parametrize("noise", [{"photons": 5e3}, {"noise_std": 0.05}, {}], ids=str)
def test_the_fingerprint_owes_nothing_to_a_scan_s_noise(noise):
    scan = replace(scan_of(PARALLEL, **noise), origin="measured", notes={})
    described = load_recipe(tables(PARALLEL)).resolved(scan).described()
    assert described["scanner"]["weighting"] == "variance"


@pytest.mark.parametrize(
    "method",
    [LPN, {"name": "tv"}, {"name": "diffusion", "model": "ct-diffusion", "samples": 1}],
    ids=str,
)
def test_a_traced_graph_takes_each_slice_s_weights(method):
    scan = scan_of(FAN, phantoms(2, 64), photons=1e4)
    protocol = load_recipe(tables(FAN, method | {"steps": 3}, photons=1e4))
    host, traced = ([x.image for x in run_slices(protocol, scan, None, e)] for e in (HOST, TRACED))
    np.testing.assert_allclose(traced, host, atol=1)


@pytest.mark.parametrize(("assumed", "way"), [(1e7, "too low"), (30, "too high")])
def test_noise_that_is_far_off_gets_a_warning(assumed, way, recwarn):
    scanner = PARALLEL | {"views": 200}
    scan = scan_of(scanner, photons=1e4)
    run(scan, scanner, photons=1e4)
    assert not recwarn
    with pytest.warns(UserWarning, match=f"assumed noise.* far {way}"):
        run(scan, scanner, photons=assumed)
