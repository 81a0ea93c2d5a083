"""A watched folder, with a clock that the test turns."""

import errno
import json
import os
import threading
from pathlib import Path

import numpy as np
import pytest

import proxedge
from proxedge.workflows.serving import inbox, monitor, publishing
from tests.nodes import by_series, series, until
from tests.serving.sites import PATIENCE, SETTLE, Killed, Site
from tests.toys import SMALL_CT, phantoms, small_protocol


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
    assert (site.sizes(), site.archive.sizes()) == ([5], [3, 5])
    ((image, *_),) = by_series(site.out.glob("Doe-*/*.dcm")).values()
    assert "CORRECTED" in image.SeriesDescription
    assert "edition 2" in image.ImageComments
    assert "corrected result" in next(site.out.glob("*.html")).read_text()


def test_slices_that_come_during_the_work_are_waited_for(site, tmp_path, monkeypatch):
    files, write = series(tmp_path / "s"), publishing.write_output

    def slow(*given):
        monkeypatch.setattr(publishing, "write_output", write)
        site.drop(files[3:])
        return write(*given)

    monkeypatch.setattr(publishing, "write_output", slow)
    site.drop(files[:3])
    site.wait(3 * SETTLE)
    assert site.archive.sizes() == [4]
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
    assert len(list(site.out.glob("*.npz"))) == len(site.archive.sizes()) == 1


def test_a_full_disk_leaves_scans_in_the_inbox(site, tmp_path):
    site.spool.reserve = 1e30
    site.drop(series(tmp_path / "s"))
    site.wait()
    assert (len(list(site.inbox.glob("*/*"))), site.sizes()) == (4, [])
    assert "no room" in site.problem
    site.spool.reserve = 0
    site.wait(1)
    assert site.sizes() == [4]


def test_a_write_that_fails_is_tried_again_and_is_no_fault_of_the_scan(site, tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device", "Doe")

    site.drop(series(tmp_path / "s"))
    with monkeypatch.context() as patched:
        patched.setattr(publishing, "write_page", full)
        site.wait(15 * SETTLE)
    assert ("No space" in site.problem, site.reasons()) == (True, [])
    site.wait()
    assert (site.archive.sizes(), site.problem) == ([4], None)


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
    monkeypatch.setattr(publishing, "write_page", lambda *_, **__: None)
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
        (sent,) = site.archive.series()
        assert len(sent) == 2
        assert {sent[0].SeriesInstanceUID} == by_series(site.out.glob("*/image*.dcm")).keys()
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

    monkeypatch.setattr(publishing, "write_output", fatal)
    site.drop(series(tmp_path / "s"))
    for _ in range(10):
        with pytest.raises(Killed):
            site.wait()
        site.restart()
    site.wait()
    assert "ended 10 times" in site.reasons()[0]


def test_a_leftover_temporary_file_shows_in_the_status(site, tmp_path):
    site.drop(series(tmp_path / "s"))
    (leftover := site.inbox / "Doe John" / "Doe.tmp").touch()
    site.wait(PATIENCE, SETTLE)
    assert site.problem is None
    site.wait()
    assert ("ends in .tmp" in site.problem, site.sizes()) == (True, [])
    leftover.unlink()
    site.wait()
    assert (site.problem, site.sizes()) == (None, [4])


def test_an_inbox_that_is_gone_holds_up_nothing_that_is_sent(site, tmp_path):
    site.inbox.rmdir()
    site.send(series(tmp_path / "s"))
    site.wait()
    assert ("inbox itself cannot be read" in site.problem, site.archive.sizes()) == (True, [4])


def test_on_a_full_disk_the_status_is_written_in_place(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    file, status = tmp_path / "status.json", {"problem": None, "disk_full": False, "waiting": 0}
    monitor.write_status(file, status)
    size = file.stat().st_size
    monkeypatch.setattr(os, "fsync", full)
    monitor.write_status(file, status | {"waiting": 12})
    problem = "Cannot write in --out: No space left on device."
    assert json.loads(file.read_text()) == {"problem": problem, "disk_full": True, "waiting": 12}
    assert file.stat().st_size == size


def test_a_backlog_takes_a_bounded_number_of_steps_a_scan(site, monkeypatch):
    """As many again are still settling in the inbox."""
    steps, walk = [], inbox._walk
    monkeypatch.setattr(inbox, "_walk", lambda entry: steps.append(1) or walk(entry))
    site.service.ledger._database.set_trace_callback(steps.append)
    for batch in "ab":
        for number in range(100):
            (site.inbox / f"{batch}{number}.npz").write_text("x")
        site.wait(SETTLE, SETTLE)
    assert (len(site.reasons()), "The last 100 scans have failed" in site.problem) == (100, True)
    assert len(steps) < 40 * 100


@pytest.mark.parametrize(
    ("text", "published"),
    [(None, {"Abdomen", "Lung  B70"}), ("lung b", {"Lung  B70"}), ("mip", {"MIP"})],
)
def test_the_other_series_of_a_study_are_passed_over(tmp_path, text, published):
    tables = {"scanner": {"kind": "ct-image", "noise_std": 10}}
    site = Site(tmp_path, tables, series=text)
    study = {
        "Abdomen": {},
        "Lung  B70": {},
        "MIP": {"ImageType": ["DERIVED", "SECONDARY", "MIP"]},
        "Exam": {"ImageType": ["DERIVED", "SECONDARY", "DOSE_INFO"]},
        "Dose Report": {},
        "Lung B PET": {"Modality": "PT"},
    }
    for number, (name, tags) in enumerate(study.items()):
        site.send(series(tmp_path / name, number, 2, 32, SeriesDescription=name, **tags))
    site.wait()
    found = {images[0].SeriesDescription.partition(": ")[2] for images in site.archive.series()}
    assert (found, site.reasons(), len(list(site.out.glob("done/*")))) == (published, [], 6)


@pytest.mark.filterwarnings("ignore:.*The assumed noise")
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
