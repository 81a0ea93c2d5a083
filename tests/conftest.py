import os

import pytest
from hypothesis import settings

from benchmarks.subjects import DATA

os.environ["PROXEDGE_SUBJECT_KEY"] = "a key for the tests alone"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    if not DATA.is_dir():
        pytest.skip(
            f"the real scans are not in {DATA}; set PROXEDGE_DATA (see benchmarks/README.md)"
        )
    return DATA
