from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxedge import ProxedgeError
from proxedge.runtime.models.model import Model
from proxedge.runtime.protocol import Protocol, fingerprint
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack
from tests.toys import small_protocol

PGD = small_protocol("pgd", model="ct-lpn")


def changed(table, **values):
    return {**PGD, table: {**PGD.get(table, {}), **values}}


def sinogram(shape=(12, 48), **stated):
    return Scan(Stack.of(np.zeros((1, *shape))), scanner=stated)


def print_of(tables, model, scan=None):
    protocol = Protocol.from_tables(tables).resolved(scan or sinogram())
    if model is not None and "model" in protocol.method.models:
        protocol = replace(protocol, method=protocol.method.replace(model=model))
    return fingerprint(protocol.described())


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (changed("scanner", veiws=3), "no key 'veiws'. Did you mean 'views'"),
        (changed("scanner", kind="ct-paralel"), "Did you mean 'ct-parallel'"),
        (changed("scaner"), "Did you mean 'scanner'"),
        (changed("scanner", photons=1e5), "both noise_std and photons"),
        (changed("scanner", noise_std=float("nan")), "noise_std = nan"),
        (changed("scanner", views=True), "views is true"),
        (changed("image", size=10**6), "less than or equal to 2048"),
        (changed("method", samples=18, alpha=0.1), "needs at least 19"),
        (changed("method", warm_up=99), "longer than its 40 steps"),
        (small_protocol("pgd"), "has no model"),
        ({"views": 3}, "in no table"),
    ],
)
def test_a_bad_protocol_is_named(tables, message):
    with pytest.raises(ProxedgeError, match=message):
        Protocol.from_tables(tables)


@pytest.mark.parametrize(
    ("scan", "message"),
    [
        (sinogram((48, 12)), "transposed"),
        (sinogram((48, 12), angles_deg=list(range(0, 180, 15))), "transposed"),
        (sinogram((12, 50)), "detectors = 48, but the scan has 50"),
        (sinogram((13, 48)), "views = 12, but the scan has 13"),
        (sinogram(angles_deg=np.linspace(0, 3, 12).tolist()), "radians"),
        (sinogram(angles_deg=[0, 90]), "2 angles for 12 views"),
        (sinogram(detector_mm=1.0), "detector_mm = 8"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*angles are listed")
def test_a_scan_that_contradicts_the_protocol_is_named(scan, message):
    with pytest.raises(ProxedgeError, match=message):
        Protocol.from_tables(PGD).resolved(scan)


@pytest.mark.filterwarnings("ignore:.*angles are listed")
def test_a_scan_s_own_angles_take_the_place_of_views():
    resolved = Protocol.from_tables(PGD).resolved(sinogram((3, 48), angles_deg=[0, 10, 70]))
    assert (resolved.scanner.views, resolved.scanner.angles_deg) == (3, (0, 10, 70))


def test_the_fingerprint_ignores_how_a_recipe_is_written(lpn):
    renamed = Model(lpn.proto, lpn.manifest.model_copy(update={"name": "x", "provenance": {}}))
    as_float32 = sinogram(angles_deg=np.arange(0, 180, 15, np.float32).tolist())
    prints = {
        print_of(PGD, lpn),
        print_of(PGD, lpn, as_float32),
        print_of(changed("method", model="elsewhere/x.onnx", steps=40, warm_up=30), renamed),
        print_of(changed("scanner", arc_deg=180, detector_mm=8, axis=23.5), lpn),
        print_of(changed("image", size=[32, 32]), lpn),
    }
    assert len(prints) == 1


def test_the_fingerprint_covers_what_changes_results(lpn):
    other = Model.from_bytes(lpn.to_bytes())
    weight = max(other.proto.graph.initializer, key=lambda weight: len(weight.raw_data))
    weight.raw_data = bytes(len(weight.raw_data))
    prints = [
        print_of(PGD, lpn),
        print_of(PGD, other),
        print_of(PGD, lpn, sinogram(angles_deg=list(range(1, 180, 15)))),
        print_of(changed("scanner", noise_std=0.03), lpn),
        print_of(changed("image", pixel_mm=7), lpn),
        print_of(changed("method", strength=2), lpn),
        print_of(changed("method", precision="tf32"), lpn),
    ]
    assert len(set(prints)) == len(prints)


_VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)


@given(st.data(), _VALUES | st.lists(_VALUES, max_size=3))
def test_any_value_is_accepted_or_refused_by_name(data, value):
    table = data.draw(st.sampled_from(sorted(PGD)))
    key = data.draw(st.sampled_from(sorted(PGD[table])))
    try:
        outcome = Protocol.from_tables(changed(table, **{key: value}))
    except ProxedgeError as error:
        outcome = str(error)
    assert isinstance(outcome, Protocol) or key in outcome
