"""A watched folder, with a clock that the test turns."""

import errno
import logging
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

import proxedge
from proxedge.files.formats import DICOM
from proxedge.workflows.serving import publishing
from proxedge.workflows.serving.inbox import Inbox
from proxedge.workflows.serving.publishing import Publisher
from proxedge.workflows.serving.spool import Spool, Transfer
from proxedge.workflows.serving.worker import Worker
from tests.dicoms import UNCHANGED
from tests.nodes import by_series, series, until
from tests.toys import SMALL_CT, phantoms, small_protocol

SETTLE = 10


class Site:
    def __init__(self, folder):
        self.inbox, self.out, self.time = folder / "inbox", folder / "out", 0
        (self.out / "outbox").mkdir(parents=True)
        self.inbox.mkdir()
        self.restart()

    def restart(self):
        self.spool = Spool(self.out, SETTLE, 0, lambda: self.time)
        publisher = Publisher(proxedge.Pipeline(UNCHANGED), self.out, DICOM, self.out / "outbox")
        self.worker = Worker(Inbox(self.inbox, self.spool), publisher, None)

    def wait(self, seconds=2 * SETTLE):
        for _ in range(seconds):
            while self.worker.step():
                pass
            self.time += 1

    def drop(self, files, folder="Doe John"):
        (self.inbox / folder).mkdir(exist_ok=True)
        for file in files:
            shutil.copy(file, self.inbox / folder)

    def sizes(self, pattern="*/image*.dcm"):
        return sorted(map(len, by_series(self.out.glob(pattern)).values()))

    def reasons(self):
        return [file.read_text() for file in self.out.glob("failed/*/reason.txt")]


@pytest.fixture
def site(tmp_path, caplog):
    caplog.set_level(logging.INFO, "proxedge.serve")
    yield Site(tmp_path)
    assert not any("Doe" in record.getMessage() for record in caplog.get_records("call"))


@pytest.mark.parametrize("folder", ["Doe John", "."])
def test_it_starts_only_when_a_series_has_stopped_growing(site, tmp_path, folder):
    for file in series(tmp_path / "s"):
        site.drop([file], folder)
        site.wait(SETTLE - 1)
        assert not list(site.out.glob("*.npz"))
    site.wait(2)
    assert site.sizes() == [4]
    assert len(list(site.out.glob("*.html"))) == len(list(site.out.glob("done/*/scan"))) == 1
    assert not [file for file in site.inbox.rglob("*") if file.is_file()]


def test_late_slices_give_one_corrected_series_and_copies_give_none(site, tmp_path):
    files = series(tmp_path / "s", slices=5)
    (flag := tmp_path / "DONE").touch()
    for sent, folder in [([*files[:3], flag], "Doe"), (files[3:], "."), (files, "again")]:
        site.drop(sent, folder)
        site.wait()
    assert (site.sizes(), site.sizes("outbox/*/*/*.dcm")) == ([5], [3, 5])
    ((image, *_),) = by_series(site.out.glob("Doe-*/*.dcm")).values()
    assert "CORRECTED" in image.SeriesDescription
    assert "edition 2" in image.ImageComments
    assert "corrected result" in next(site.out.glob("*.html")).read_text()


def test_slices_that_come_during_the_work_are_waited_for(site, tmp_path, monkeypatch):
    files, write = series(tmp_path / "s"), publishing.write_job

    def slow(*given):
        monkeypatch.setattr(publishing, "write_job", write)
        site.drop(files[3:])
        return write(*given)

    monkeypatch.setattr(publishing, "write_job", slow)
    site.drop(files[:3])
    site.wait(3 * SETTLE)
    assert site.sizes("outbox/*/*/*.dcm") == [4]
    assert "edition" not in proxedge.load_result(next(site.out.glob("*.npz"))).record


def test_bad_scans_fail_with_their_reasons_and_the_rest_go_on(site, tmp_path):
    (site.inbox / "Doe.npz").write_bytes(b"no archive")
    (site.inbox / "Doe.png").symlink_to(tmp_path)
    series(site.inbox / "Doe cut", 2)[1].write_bytes(b"")
    series(site.inbox / "Doe study" / "a", 3)
    series(site.inbox / "Doe study" / "scout", 4, 1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    (site.inbox / "Doe study" / "README.TXT").write_text("Burnt by a viewer")
    np.save(site.inbox / "Doe study" / "photo.npy", np.ones((8, 8)))
    site.wait(3 * SETTLE)
    assert len(list(site.out.glob("Doe_study-*.npz"))) == 2
    assert len(reasons := site.reasons()) == 3
    for words in ("not a readable", "is a link", "has a gap"):
        assert sum(words in reason for reason in reasons) == 1
    assert next(site.out.glob("failed/*/scan/Doe.npz")).read_bytes() == b"no archive"


def test_a_name_that_is_used_again_replaces_no_result(site):
    for value in (1.0, 2.0):
        np.save(site.inbox / "scan.npy", np.full((8, 8), value))
        site.wait()
    assert {proxedge.load_result(x).image.max() for x in site.out.glob("scan-*.npz")} == {1, 2}


def test_its_own_results_are_not_processed_again(site, tmp_path):
    site.drop(series(tmp_path / "s"))
    site.wait()
    site.drop(site.out.glob("Doe*/*.dcm"), "back")
    site.drop(site.out.glob("Doe*.*"), ".")
    site.wait()
    assert (len(list(site.out.glob("done/*"))), site.reasons()) == (4, [])
    assert len(list(site.out.glob("*.npz"))) == len(list(site.out.glob("outbox/*"))) == 1


def test_a_full_disk_leaves_scans_in_the_inbox(site, tmp_path):
    site.spool.reserve = 1e30
    site.drop(series(tmp_path / "s"))
    site.wait()
    assert (len(list(site.inbox.glob("*/*"))), site.sizes()) == (4, [])
    site.spool.reserve = 0
    site.wait(1)
    assert site.sizes() == [4]


def test_a_write_that_fails_is_tried_again_and_is_no_fault_of_the_scan(site, tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device", "Doe")

    site.drop(series(tmp_path / "s"))
    with monkeypatch.context() as patched:
        patched.setattr(publishing, "report", full)
        site.wait(15 * SETTLE)
    assert ("No space" in site.worker.problem, site.reasons()) == (True, [])
    site.wait()
    assert (site.sizes("outbox/*/*/*.dcm"), site.worker.problem) == ([4], None)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("kind", ["series", "file", "series on another disk"])
def test_a_kill_before_any_rename_loses_nothing_and_repeats_no_series(tmp_path, monkeypatch, kind):
    files, left = series(tmp_path / "s", slices=2), [0]

    def dying(rename):
        def renamed(source, target):
            if "another disk" in kind and "inbox" in source.parts and "out" in Path(target).parts:
                raise OSError(errno.EXDEV, "Invalid cross-device link")
            left[0] -= 1
            if left[0] < 0:
                raise Killed
            return rename(source, target)

        return renamed

    for name in ("rename", "replace"):
        monkeypatch.setattr(Path, name, dying(getattr(Path, name)))
    monkeypatch.setattr(publishing, "report", lambda *_, **__: None)
    for turn in range(100):
        site, left[0] = Site(tmp_path / str(turn)), turn
        np.save(site.inbox / "a.npy", np.ones((2, 8, 8))) if kind == "file" else site.drop(files)
        try:
            site.wait()
            break
        except Killed:
            left[0] = 1000
        site.restart()
        site.wait()
        assert (site.sizes(), site.reasons()) == ([2], []), turn
        sent = by_series(site.out.glob("outbox/*/*/*.dcm"))
        assert sent.keys() == by_series(site.out.glob("*/image*.dcm")).keys()
        assert "edition" not in proxedge.load_result(*site.out.glob("*.npz")).record
    assert 10 < turn < 99


def test_a_restart_removes_half_written_files_and_no_others(site):
    folder = site.out / "waiting" / "a"
    (folder / "scan").mkdir(parents=True)
    for place in (site.out, folder, folder / "scan"):
        (place / f".{'0' * 32}.part").touch()
    (theirs := folder / "scan" / ".theirs.part").touch()
    site.restart()
    assert list(site.out.rglob("*.part")) == [theirs]


def test_a_scan_that_ends_the_server_each_time_is_set_aside(site, tmp_path, monkeypatch):
    def fatal(*_):
        raise Killed

    monkeypatch.setattr(publishing, "write_job", fatal)
    site.drop(series(tmp_path / "s"))
    for _ in range(10):
        with pytest.raises(Killed):
            site.wait()
        site.restart()
    site.wait()
    assert "ended 10 times" in site.reasons()[0]


def test_a_transfer_that_broke_off_is_never_published_until_it_is_made_good(site, tmp_path):
    def receive(files):
        transfer = Transfer(site.time)
        for file in files:
            with site.spool.adding("a", transfer) as folder:
                shutil.copy(file, folder)
        return transfer

    files = series(tmp_path / "s")
    receive(files[:2])
    site.wait(30 * SETTLE)  # its association is still open
    site.restart()
    site.wait(19 * SETTLE)
    assert (site.sizes(), site.reasons()) == ([], [])
    site.wait()
    assert (site.sizes(), "broke off" in site.reasons()[0]) == ([], True)
    site.spool.end(receive(files[2:]), {"a"})
    site.wait()
    assert (site.sizes(), site.reasons()) == ([4], [])


def test_a_drift_of_the_group_is_reported(tmp_path):
    protocol = small_protocol("pgd", model="ct-lpn", steps=2, samples=2)
    for index, image in enumerate(phantoms(44)):
        np.savez(tmp_path / f"{index:02}.npz", hu=image[None], pixel_mm=8.0)
    images = sorted(tmp_path.glob("*.npz"))
    calibration, out = tmp_path / "c" / "c.npz", tmp_path / "out"
    settings = {"epsilon": 0.3, "delta": 0.3, "method": "rcps"}
    proxedge.calibrate(images[:24], protocol=protocol, out=calibration, **settings)
    noisier = SMALL_CT | {"scanner": SMALL_CT["scanner"] | {"noise_std": 0.1}}
    stop, places = threading.Event(), {"inbox": tmp_path / "in", "out": out, "settle": 0.5}
    options = places | {"protocol": protocol, "calibration": calibration, "reserve": 0}
    server = threading.Thread(target=proxedge.serve, kwargs=options | {"stop": stop})
    server.start()
    try:
        proxedge.simulate(images[24:32], protocol=protocol, out=tmp_path / "usual")
        os.renames(tmp_path / "usual", tmp_path / "in" / "usual")
        until(lambda: list(out.glob("done/*")))
        assert len(list(out.glob("*.html"))) == 8
        assert "drifted" not in (out / "serve.log").read_text()
        for file in proxedge.simulate(images[24:], protocol=noisier, out=tmp_path / "odd"):
            with np.load(file) as scan:
                np.savez(tmp_path / "in" / file.name, sinogram=scan["sinogram"])
        until(lambda: "drifted" in (out / "status.json").read_text())
    finally:
        stop.set()
        server.join()
    assert "WARNING The last" in (out / "serve.log").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "in/results"}, "holds the other"),
        ({"settle": float("nan")}, "--settle"),
        ({"listen": 70_000}, "a port below"),
        ({"send": "pacs:104"}, "AET@HOST:PORT"),
        ({"send": "A TITLE THAT IS TOO LONG@pacs:104"}, "no AE title"),
        ({"allow": ["10.1.2.*"]}, "is no address"),
        ({"tls_certificate": "absent.pem"}, "TLS cannot use absent.pem"),
        ({"tls_callers": "ca.pem"}, "need --tls-certificate"),
    ],
)
def test_bad_options_are_refused_before_anything_is_made(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(proxedge.ProxedgeError, match=message):
        proxedge.serve(**{"protocol": UNCHANGED, "inbox": "in", "out": "out"} | options)
    assert not list(tmp_path.iterdir())
