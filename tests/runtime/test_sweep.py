"""A corner of benchmarks/sweep.py, on phantoms: no default loses to the direct method."""

import pytest

from benchmarks import sweep
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.simulation import simulate_scan
from tests.toys import phantoms


@pytest.mark.parametrize(
    "cell", [("parallel", 20, 3e3), ("fan", 180, 3e3), ("fan", 60, 1e6)], ids=str
)
def test_ct(cell):
    tables = sweep.ct_cell(96, *cell)
    tables["image"]["fit"] = "scale"
    scan = simulate_scan(phantoms(1, 192, seed=4), "HU", Protocol.from_tables(tables))
    methods = {name: x for name, x in sweep.CT_METHODS.items() if name != "Refined"}
    assert sweep.losers(sweep.errors(scan, tables, methods)) == []


@pytest.mark.parametrize("keys", [keys for *_, keys in sweep.BEAMS[1:3]], ids=str)
def test_ct_behind_a_bowtie_that_no_key_states(keys):
    tables = sweep.without_noise(sweep.ct_cell(64, "fan", 120, 1))
    tables["image"]["fit"] = "scale"
    noisy = Protocol.from_tables(tables | {"scanner": tables["scanner"] | keys})
    scan = simulate_scan(phantoms(1, 128, seed=4), "HU", noisy)
    methods = {name: x for name, x in sweep.CT_METHODS.items() if name != "Refined"}
    assert sweep.losers(sweep.errors(scan, tables, methods)) == []


@pytest.mark.parametrize(("acceleration", "noise"), [(1, 0.003), (3, 0.003), (1, 0.3)])
def test_mri(acceleration, noise):
    tables = {"scanner": {"kind": "mri-cartesian", "acceleration": acceleration}}
    noisy = Protocol.from_tables({"scanner": tables["scanner"] | {"noise_std": noise}})
    scan = simulate_scan(phantoms(1, 64, seed=4) / 1000 + 1, "magnitude", noisy)
    assert sweep.losers(sweep.errors(scan, tables, sweep.MRI_METHODS)) == []
