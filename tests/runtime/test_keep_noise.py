import tomllib

import numpy as np
import pytest

import proxedge
from proxedge.errors import ProxedgeError
from proxedge.workflows.examples import solver_of
from proxedge.workflows.recipes import load_recipe
from tests.site import Patient

REFINED = {"name": "pgd", "model": "ct-lpn", "refiner": "ct-refiner"}


def denoised(images, **method):
    tables = {"scanner": {"kind": "ct-image"}, "method": method}
    return proxedge.reconstruct_array(images, protocol=tables, device="cpu")


def test_half_of_the_noise_is_left_and_the_interval_holds_the_image():
    patient = Patient(3)
    low, anatomy = patient.images(1, dose=0.25), patient.anatomy(1)
    smooth, kept = (denoised(low, **REFINED, keep_noise=share) for share in (0, 0.5))
    flat = anatomy == 30
    left = (kept.image - anatomy)[flat].std() / (low - anatomy)[flat].std()
    assert left == pytest.approx(0.5, abs=0.1)
    np.testing.assert_array_equal(kept.lower, np.minimum(smooth.lower, kept.image))
    np.testing.assert_array_equal(kept.upper, np.maximum(smooth.upper, kept.image))


def test_what_a_weak_method_leaves_counts_towards_the_share():
    patient = Patient(3)
    low, anatomy = patient.images(1, dose=0.25), patient.anatomy(1)

    def left(share):
        image = denoised(low, name="tv", strength=0.5, keep_noise=share).image
        return (image - anatomy)[anatomy == 30].std() / (low - anatomy)[anatomy == 30].std()

    assert 0.3 < left(0) == left(0.1) < 0.65
    assert left(0.75) == pytest.approx(0.75, abs=0.07)


def test_only_a_share_above_0_changes_the_fingerprint():
    image = Patient(3).images(1)[:, 32:48, 32:48]
    unset, none, half = (
        denoised(image, name="tv", steps=2, keep_noise=share).record["fingerprint"]
        for share in (None, 0, 0.5)
    )
    assert unset == none != half
    with pytest.raises(ProxedgeError, match=r"keep_noise = 1\.5 is wrong"):
        denoised(image, name="tv", keep_noise=1.5)


def test_all_of_the_noise_is_the_direct_image_of_a_sinogram():
    sinogram = np.random.default_rng(0).normal(1, 0.1, (20, 24))
    method = {"name": "tv", "steps": 3, "keep_noise": 1}
    tables = {"scanner": {"kind": "ct-parallel"}, "image": {"size": 16}, "method": method}
    result = proxedge.reconstruct_array(sinogram, protocol=tables)
    np.testing.assert_allclose(result.image, result.direct, atol=0.01)


def test_a_refiner_is_trained_on_the_solver_s_own_image():
    tables = {
        "scanner": {"kind": "ct-image"},
        "image": {"size": 32},
        "method": REFINED | {"keep_noise": 0.5},
    }
    assert solver_of(load_recipe(tables)).method.noise_kept == 0


def test_init_makes_a_series_at_its_dose_look_like_the_routine_one(tmp_path):
    Patient(0).save(tmp_path, 1)
    tables = tomllib.loads(proxedge.init(tmp_path / "p0"))
    assert tables["method"]["keep_noise"] == tables["scanner"]["dose"] ** 0.5
