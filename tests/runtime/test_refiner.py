from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import proxedge
from proxedge import Pipeline, ProxedgeError
from proxedge.calib import body_mask
from proxedge.files.native.models import BUNDLED
from proxedge.runtime.refining import Refiner
from proxedge.runtime.simulation import simulate_scan
from proxedge.runtime.stack import Stack
from tests.toys import phantoms

LPN = {"name": "pgd", "model": "ct-lpn"}
SPARSE = {
    "scanner": {"kind": "ct-parallel", "views": 20, "noise_std": 0.02},
    "image": {"size": [100, 93], "pixel_mm": 3.5},
}
SCAN = simulate_scan(phantoms(2, 200, seed=3), "HU", proxedge.load_protocol(SPARSE))


def run(scan=SCAN, tables=SPARSE, **method):
    return Pipeline(tables | {"method": LPN | {"refiner": "ct-refiner"} | method}).run(scan)


def test_it_improves_the_image_gives_intervals_and_says_what_the_theorem_covers(recwarn):
    refined, plain = run(), run(refiner=None)
    assert proxedge.score(refined)["rmse"] < proxedge.score(plain)["rmse"]
    inside = (refined.lower <= refined.truth) & (refined.truth <= refined.upper)
    assert 0.8 < inside[body_mask(refined.truth)].mean() < 0.995
    assert "solver alone" in refined.record["theorem"]["reason"]
    assert refined.record["fingerprint"] != plain.record["fingerprint"]
    assert (BUNDLED / "ct-refiner.onnx").stat().st_size <= 3e6
    assert not recwarn


def test_a_correction_that_the_data_refute_is_withheld(monkeypatch):
    answer = Refiner._answer
    brighter = np.reshape([200, 0, 0], (3, 1, 1))
    monkeypatch.setattr(Refiner, "_answer", lambda *given: answer(*given) + brighter)
    refined, plain = run(), run(refiner=None)
    assert [entry["refined"] for entry in refined.record["slices"]] == [0, 0]
    np.testing.assert_array_equal(refined.image, plain.image)
    assert np.median(refined.upper - refined.image) > 150


@pytest.mark.parametrize(
    ("scanner", "method", "words"),
    [
        ({"views": 4}, {}, "sampling"),
        ({"arc_deg": 90}, {"steps": 5}, "arc_deg"),
        ({}, {"strength": 3}, "strength"),
    ],
)
def test_a_scan_outside_its_training_gets_a_warning(scanner, method, words):
    tables = SPARSE | {"scanner": SPARSE["scanner"] | scanner}
    scan = simulate_scan(phantoms(1, 100), "HU", proxedge.load_protocol(tables))
    with pytest.warns(UserWarning, match=f"outside what the refiner was trained on.*its {words}"):
        run(scan, tables, **method)


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ({"refiner": "ct-lpn"}, "not a refiner"),
        ({"model": "ct-refiner"}, "is a refiner"),
        ({"samples": 3}, "follows one run"),
    ],
)
def test_a_wrong_pairing_is_named(method, words):
    with pytest.raises(ProxedgeError, match=words):
        run(**method)


def test_it_refuses_other_units():
    tables = SPARSE | {"image": SPARSE["image"] | {"units": "magnitude"}}
    with pytest.raises(ProxedgeError, match="refines grey images in 'HU'"):
        run(replace(SCAN, truth=None), tables)


def test_it_keeps_the_solver_s_share_of_a_faint_lesion():
    truth = np.asarray(SCAN.truth)
    lesion = np.hypot(*np.ogrid[-50:50, -46:47]) < 3
    noiseless = SPARSE | {"scanner": SPARSE["scanner"] | {"noise_std": 1e-6}}
    change = simulate_scan(50.0 * lesion[None] - 1000, "HU", proxedge.load_protocol(noiseless)).data
    assert np.all(np.abs(truth[:, lesion]) < 300)
    ill = replace(SCAN, data=Stack.of(np.asarray(SCAN.data) + np.asarray(change)))
    refined, plain = (
        np.mean((np.asarray(run(ill, **keys).image) - run(**keys).image)[:, lesion])
        for keys in ({}, {"refiner": None})
    )
    assert refined > 0.95 * plain > 20


DENSE = SPARSE | {"scanner": {"kind": "ct-parallel", "views": 60, "photons": 2e4}}


@pytest.mark.parametrize("method", [{"name": "direct"}, LPN])
def test_rounds_beat_the_solver_alone_with_intervals_and_no_warning(method, recwarn):
    scan = simulate_scan(phantoms(2, 200, seed=3), "HU", proxedge.load_protocol(DENSE))
    refined = Pipeline(DENSE | {"method": method | {"refiner": "ct-refiner-2"}}).run(scan)
    assert proxedge.score(refined)["rmse"] < proxedge.score(run(scan, DENSE, refiner=None))["rmse"]
    inside = (refined.lower <= refined.truth) & (refined.truth <= refined.upper)
    assert 0.8 < inside[body_mask(refined.truth)].mean() < 0.999
    assert [one["refined"] for one in refined.record["slices"]] == [1, 1]
    assert refined.record["theorem"]["covered"] == (method is LPN)
    assert not recwarn


def test_rounds_warn_outside_their_training_too():
    tables = DENSE | {"scanner": DENSE["scanner"] | {"arc_deg": 90}}
    scan = simulate_scan(phantoms(1, 100), "HU", proxedge.load_protocol(tables))
    with pytest.warns(UserWarning, match="outside what the refiner was trained on.*its arc_deg"):
        Pipeline(tables | {"method": {"name": "direct", "refiner": "ct-refiner-2"}}).run(scan)


def test_a_model_of_format_2_still_refines():
    """Its upper side is twice its lower."""
    result = run(refiner=Path(__file__).parents[1] / "formats" / "model-2.onnx")
    assert [one["refined"] for one in result.record["slices"]] == [1, 1]
    sides = result.upper - result.image, result.image - result.lower
    np.testing.assert_allclose(np.divide(*sides), 2, rtol=1e-3)
