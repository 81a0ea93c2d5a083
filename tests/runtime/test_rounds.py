"""The rounds themselves, with a model whose answer is known. It takes three gradient steps."""

from pathlib import Path

import numpy as np
import pytest

from proxedge import Pipeline, ProxedgeError
from proxedge.runtime.methods.data_term import DataTerm, descent
from proxedge.runtime.models.model import Model
from proxedge.runtime.rounds import Rounds, first_state, round_step
from proxedge.runtime.simulation import simulate_scan
from proxedge.workflows.recipes import load_model, load_protocol
from tests.graphs import PROTOCOLS, assert_same_results, scan_of
from tests.toys import HOST, TRACED, phantoms, run_slices

STEPS = Path(__file__).parents[1] / "formats" / "model-3.onnx"
FAST = {"name": "direct", "refiner": STEPS}


def scanned(views=20, **method):
    tables = {
        "scanner": {"kind": "ct-parallel", "views": views, "noise_std": 0.02},
        "image": {"size": [30, 27], "pixel_mm": 8.0},
    }
    scan = simulate_scan(phantoms(2, 60), "HU", load_protocol(tables))
    return tables | {"method": FAST | method}, scan


@pytest.mark.parametrize(("views", "count"), [(20, 3), (9, 5)])
def test_a_model_of_format_3_takes_its_rounds_and_more_if_views_are_few(views, count, monkeypatch):
    """Its lower side grows by 2 HU with what it remembers, and its upper is 40 HU at the end."""
    monkeypatch.setattr("proxedge.runtime.refining._MOST_STEP_HU", 1e-9)
    tables, scan = scanned(views)
    result, geometry = Pipeline(tables).run(scan), load_protocol(tables).geometry()
    term = DataTerm.of(geometry.operator_for, np.asarray(scan.data), 0.02)
    x = term.start
    for _ in range(count):
        x = x + descent(term.operator, term.target, x)
    np.testing.assert_allclose(result.image, 2000 * x - 1000, atol=0.02)
    np.testing.assert_allclose(result.image - result.lower, 18 + 2 * count, atol=0.01)
    np.testing.assert_allclose(result.upper - result.image, 40, atol=0.01)
    assert [one["rounds"] for one in result.record["slices"]] == [count] * 2
    assert not result.record["theorem"]["covered"]


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("ct-fan-flat", {}),
        ("ct-cone", {}),
        ("ct-image", {}),
        ("ct-parallel", {"name": "tv", "steps": 2, "start": "zero"}),
    ],
)
def test_a_traced_graph_gives_numpy_s_result(name, method):
    tables = PROTOCOLS[name] | {"method": FAST | method}
    traced, expected = (run_slices(tables, scan_of(name), engine=x) for x in (TRACED, HOST))
    assert_same_results(traced, expected, 2e-4)


def test_they_follow_a_solver_over_a_slab():
    tables, _ = scanned(name="tv", steps=2, planes=3)
    scan = simulate_scan(phantoms(18, 60), "HU", load_protocol(tables))
    refined, plain = (
        run_slices(tables | {"method": tables["method"] | keys}, scan)
        for keys in ({}, {"refiner": None})
    )
    for one, other in zip(refined, plain, strict=True):
        assert one.record["data_residual"] < other.record["data_residual"]
        np.testing.assert_allclose(one.upper - one.image, 40, atol=0.01)


def test_a_volume_s_slices_see_their_own_neighbours():
    class Blind:
        norm, gram = 1, np.zeros_like

    def across(channels):
        return channels[:, [5] * 7]

    x = np.random.default_rng(0).random((2, 19, 4, 4), np.float32)
    found = round_step(Blind, across, np.concatenate, **first_state(x, x, x, 0.01, 1))["x"]
    wide = np.pad(x, [(0, 0), (1, 1), (0, 0), (0, 0)], "edge")
    np.testing.assert_allclose(found, np.diff(wide, 2, axis=1) / 2, atol=1e-6)


def test_what_the_data_refute_is_withheld(monkeypatch):
    call, brighter = Rounds.__call__, np.float32([0.5, 0, 0]).reshape(3, 1, 1)
    monkeypatch.setattr(Rounds, "__call__", lambda *given: call(*given) + brighter)
    tables, scan = scanned()
    with pytest.warns(UserWarning, match="more error than a solver"):
        result = Pipeline(tables).run(scan)
    assert [one["refined"] for one in result.record["slices"]] == [0, 0]
    np.testing.assert_allclose(result.image, result.direct, atol=0.01)
    assert np.median(result.upper - result.image) > 900


def test_after_direct_a_cone_beam_asks_for_a_solver():
    with pytest.warns(UserWarning, match="more error than a solver"):
        Pipeline(PROTOCOLS["ct-cone"] | {"method": FAST}).run(scan_of("ct-cone"))


def test_fewer_views_than_it_was_trained_on_need_a_solver():
    tables, scan = scanned(views=2, refiner="ct-refiner-2")
    with pytest.raises(ProxedgeError, match="needs 13% more views"):
        Pipeline(tables).run(scan)
    tables, scan = scanned(views=2, refiner="ct-refiner-2", name="pgd", model="ct-lpn", steps=2)
    assert "needs_solver" not in run_slices(tables, scan)[0].record


def test_rounds_that_diverge_are_refused(monkeypatch):
    monkeypatch.setattr("proxedge.runtime.rounds.descent", lambda _, target, x: 9 * x)
    tables, scan = scanned()
    with pytest.raises(ProxedgeError, match="rounds diverged"):
        Pipeline(tables).run(scan)


def test_the_number_of_rounds_is_in_the_fingerprint():
    model = load_model(STEPS)
    longer = Model(model.proto, model.manifest.model_copy(update={"rounds": 4}))
    assert longer.digest() != model.digest()


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ({"refiner": "ct-refiner"}, "must follow an iterative"),
        ({"filter": "ramp"}, "Leave out filter, or refiner"),
        ({"strength": 2}, "no key 'strength'"),
    ],
)
def test_a_wrong_pairing_is_named(method, words):
    tables, scan = scanned(**method)
    with pytest.raises(ProxedgeError, match=words):
        Pipeline(tables).run(scan)
