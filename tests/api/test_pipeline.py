"""Samples, callbacks, starting images, and objects in the place of paths."""

import numpy as np
import pytest

import proxedge
from proxedge import Pipeline, ProxedgeError
from proxedge.runtime.simulation import simulate_scan
from tests.toys import SMALL_CT, phantoms, small_protocol

SCAN = simulate_scan(phantoms(2), "HU", proxedge.load_protocol(SMALL_CT))
DATA, TRUTH = np.asarray(SCAN.data), np.asarray(SCAN.truth)
TV = small_protocol("tv", steps=8)

# These scans are too coarse for their residuals to be only noise.
pytestmark = pytest.mark.filterwarnings("ignore:.*The assumed noise")


def sampler(samples):
    return small_protocol("diffusion", model="ct-diffusion", samples=samples, steps=3)


def test_samples_are_kept_and_as_few_as_one_are_drawn():
    one, three = (
        proxedge.reconstruct_array(DATA, protocol=sampler(n), keep_samples=True) for n in (1, 3)
    )
    assert (one.samples.shape, three.samples.shape) == ((2, 1, 32, 32), (2, 3, 32, 32))
    np.testing.assert_allclose(three.samples[:, 0], one.image, atol=0.1)
    np.testing.assert_allclose(three.samples.mean(1), three.image, atol=0.01)
    assert one.lower is None
    np.testing.assert_allclose(three.lower, three.samples.min(1), atol=0.01)


def test_a_callback_sees_every_step_in_physical_units():
    seen = []
    result = proxedge.reconstruct_array(DATA, protocol=TV, callback=seen.append)
    assert sorted((x.slice, x.step) for x in seen) == [(s, k + 1) for s in (0, 1) for k in range(8)]
    (last,) = (x for x in seen if (x.slice, x.step) == (1, 8))
    np.testing.assert_array_equal(last.image, result.image[1])


@pytest.mark.parametrize("protocol", [TV, sampler(1)], ids=["tv", "diffusion"])
def test_a_callback_stops_one_slice_and_the_result_is_unverified(protocol):
    result = Pipeline(protocol).run(DATA, callback=lambda x: (x.slice, x.step) == (0, 2))
    stopped, whole = result.record["slices"]
    assert (stopped["stop"], stopped["steps"]) == ("stopped", 2)
    assert whole["steps"] == protocol["method"]["steps"]
    assert result.record["origin"] == "unverified"


def test_a_cancelled_pipeline_goes_on_with_the_next_scan():
    pipeline = Pipeline(TV)
    with pytest.raises(ProxedgeError, match="cancelled"):
        pipeline.run(DATA, callback=lambda _: pipeline.cancel())
    assert pipeline.run(DATA).record["slices"][0]["steps"] == 8


def test_a_run_starts_from_the_image_that_is_given():
    pipeline = Pipeline(small_protocol("tv", steps=1))
    usual, helped = pipeline.run(DATA), pipeline.run(DATA, start=TRUTH)
    assert np.std(helped.image - TRUTH) < 0.3 * np.std(usual.image - TRUTH)
    np.testing.assert_array_equal(helped.direct, usual.direct)
    with pytest.raises(ProxedgeError, match="start has shape"):
        pipeline.run(DATA, start=TRUTH[:, :8])


def test_objects_stand_in_for_paths(tmp_path):
    tables = sampler(3)
    tables["method"] |= {"model": proxedge.load_model("ct-diffusion"), "steps": 2}
    pipeline = Pipeline(protocol := proxedge.load_protocol(tables))
    scans = [
        simulate_scan(phantoms(1, seed=n), "HU", protocol, subject=f"s{n}") for n in range(1, 17)
    ]
    results = [pipeline.run(scan) for scan in scans]
    proxedge.calibrate(results, epsilon=0.3, delta=0.3, method="rcps", out=tmp_path / "c.npz")
    calibration = proxedge.load_calibration(tmp_path / "c.npz")
    by_object, by_path = (
        Pipeline(protocol, calibration=given).run(SCAN)
        for given in (calibration, tmp_path / "c.npz")
    )
    assert by_object.record["calibration"]["covered"]
    np.testing.assert_array_equal(by_object.upper, by_path.upper)
    by_object.save(tmp_path / "result.npz")
    assert proxedge.load_result(tmp_path / "result.npz").record == by_object.record


@pytest.mark.parametrize("name", ["ct-lpn", "ct-diffusion"])
def test_a_model_denoises_in_physical_units_at_any_size(name):
    clean = phantoms(2, 64)[:, 3:50, 1:]
    noisy = clean + np.random.default_rng(0).normal(0, 60, clean.shape)
    denoise = proxedge.denoiser(name, device="cpu")
    both = denoise(noisy, 60)
    assert np.std(both - clean) < 0.7 * 60
    np.testing.assert_allclose(denoise(noisy[1], 60), both[1], atol=0.1)
    with pytest.raises(ProxedgeError, match="sigma must be positive"):
        denoise(noisy, 0)
