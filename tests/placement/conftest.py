"""These tests need the environment that `.ci/placement` makes."""

import os

import pytest

from proxedge.runtime.engine import devices


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PROXEDGE_CACHE", str(tmp_path))


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    """The stubs compute nothing, so no graph would agree with the CPU. Gives the real check."""
    check = devices.check_against_cpu
    monkeypatch.setattr(devices, "check_against_cpu", lambda *_: None)
    return check


collect_ignore_glob = [] if "PROXEDGE_STUBS" in os.environ else ["*.py"]
