from dataclasses import replace

import numpy as np
import pytest

from proxedge.files.native.models import model_path, read_model
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.simulation import simulate_scan
from proxedge.runtime.stack import Stack
from tests.toys import HOST, SMALL_CT, phantoms, run_slices


@pytest.fixture(scope="session")
def lpn():
    return read_model(model_path("ct-lpn"))


@pytest.fixture(scope="session")
def scan():
    return simulate_scan(phantoms(3, 64), "HU", Protocol.from_tables(SMALL_CT))


@pytest.fixture(scope="session")
def run(scan):
    """Reconstruct the small scan's slices."""

    def run(tables, engine=HOST, slices=slice(None), seed=0):
        data = Stack.of(np.asarray(scan.data)[slices])
        return run_slices(tables, replace(scan, data=data, truth=None), None, engine, seed)

    return run
