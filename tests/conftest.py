import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["PROXEDGE_SUBJECT_KEY"] = "a key for the tests alone"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real scans in ../shared/data are absent")
    return folder
