"""These tests need the environment that `.ci/placement` makes."""

import os

import pytest


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PROXEDGE_CACHE", str(tmp_path))


collect_ignore_glob = [] if "PROXEDGE_STUBS" in os.environ else ["*.py"]
