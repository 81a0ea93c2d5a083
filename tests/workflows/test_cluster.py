import os
import threading
import time

import numpy as np
import pytest

import proxedge
from proxedge.files.native.results import read_result
from proxedge.runtime.engine.devices import usable_cpus
from proxedge.workflows.batch.cluster import connected
from tests.toys import phantoms, small_protocol

distributed = pytest.importorskip("distributed", reason="the cluster extra is not installed")

PROTOCOL = small_protocol("diffusion", model="ct-diffusion", samples=9, alpha=0.2)


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    for index, count in enumerate((12, 1, 1)):
        np.savez(folder / f"{index}.npz", hu=phantoms(count, 64, index))
    return proxedge.simulate(folder, protocol=PROTOCOL, out=folder / "scans")


@pytest.fixture(scope="module")
def alone(scans):
    return proxedge.reconstruct(scans, protocol=PROTOCOL, out=scans[0].parent / "alone")


def assert_same(paths, references):
    for ours, theirs in zip(map(read_result, paths), map(read_result, references), strict=True):
        assert ours.record == theirs.record
        for name in ("image", "lower", "upper"):
            np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))


def test_a_worker_killed_midway_changes_nothing(scans, alone, tmp_path):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    lost = []
    with distributed.LocalCluster(n_workers=2, **options) as cluster:

        def kill():
            victim, deadline = cluster.workers[0], time.monotonic() + 120
            process = pytest.importorskip("psutil").Process(int(victim.pid))
            state = cluster.scheduler.workers[victim.worker_address]
            while time.monotonic() < deadline:
                if state.processing and any(tmp_path.rglob("*.slice")):
                    lost.append(process)
                    return process.kill()
                time.sleep(0.002)

        threading.Thread(target=kill, daemon=True).start()
        address = cluster.scheduler_address
        paths = proxedge.reconstruct(scans, protocol=PROTOCOL, out=tmp_path, cluster=address)
    assert lost
    assert_same(paths, alone)


def test_local_workers_go_on_past_a_bad_file(scans, alone, tmp_path):
    (tmp_path / "bad.npz").write_text("no archive")
    inputs = [scans[1], tmp_path / "bad.npz", scans[2]]
    with pytest.raises(proxedge.ProxedgeError, match="1 of 3 files failed"):
        proxedge.reconstruct(inputs, protocol=PROTOCOL, out=tmp_path / "out", cluster=1)
    assert_same(sorted((tmp_path / "out").glob("*.npz")), alone[1:])


@pytest.mark.parametrize("cluster", [0, "-2", "1000", "two"])
def test_what_is_no_cluster_is_refused(scans, tmp_path, cluster):
    with pytest.raises(proxedge.ProxedgeError, match="address"):
        proxedge.reconstruct(scans, protocol=PROTOCOL, out=tmp_path / "out", cluster=cluster)
    assert not (tmp_path / "out").exists()


def test_local_workers_share_the_threads_and_give_them_back(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    before = dict(os.environ)
    with connected(2) as client:
        assert set(client.run(usable_cpus).values()) == {1}
    assert dict(os.environ) == before
