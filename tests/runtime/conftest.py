import numpy as np
import pytest

from proxedge.files.native.models import model_path, read_model
from proxedge.runtime import Protocol, Reconstructor
from proxedge.runtime.methods.base import Learned
from proxedge.runtime.simulation import simulate_scan
from tests.toys import HOST, SMALL_CT, phantoms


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
        protocol = Protocol.from_tables(tables).resolved(scan)
        learned = isinstance(protocol.method, Learned)
        model = read_model(model_path(protocol.method.model)) if learned else None
        data = np.asarray(scan.data)[slices]
        return list(Reconstructor(protocol, model, engine).slices(data, seed))

    return run
