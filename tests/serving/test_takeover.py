"""Folders that earlier releases left. Each patient of 0.2.0's has a series of three slices:

P1 was sent. P2 is in the outbox. P3 waits. P4 broke off after two slices. P5 was being published,
and is in the outbox. P6 was sent, and has come again. P7 was sent with two, and its third has come.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pydicom
import pytest

import proxedge
from tests.nodes import by_series
from tests.serving.sites import Site

FORMATS = Path(__file__).parents[1] / "formats"


def scans_in(out):
    copy = shutil.copytree(out / "done", out.with_name("copy"))
    return [list(folder.iterdir()) for folder in copy.glob("*/scan")]


def uids(files):
    return {images[0].PatientID: uid for uid, images in by_series(files).items()}


def test_a_folder_without_a_ledger_is_taken_over(tmp_path):
    shutil.unpack_archive(FORMATS / "service-0.2.0.zip", out := tmp_path / "out")
    before = uids(out.glob("*/image*.dcm"))
    site = Site(tmp_path)
    site.restart()
    site.outwait()
    for files in scans_in(out):
        site.send(files)
    site.outwait()
    sent = [(x[0].PatientID, len(x), x[0].SeriesInstanceUID) for x in site.archive.series()]
    after = uids(out.glob("*/image*.dcm"))
    assert sorted(sent) == [(name, 3, after[name]) for name in ("P2", "P3", "P5", "P7")]
    assert [name for name in before if before[name] != after[name]] == ["P7"]
    assert (
        "CORRECTED" in site.archive.series()[[x[0] for x in sent].index("P7")][0].SeriesDescription
    )
    assert "broke off" in site.reasons()[0]
    assert {pydicom.dcmread(x).PatientID for x in out.glob("failed/*/scan/*")} == {"P4"}
    assert site.service.status().items() >= {"waiting": 0, "unsent": 0, "problem": None}.items()


def test_a_ledger_of_format_1_is_gone_on_with(tmp_path):
    """Its one series has two of three objects in the archive, and another lacks a refused one."""
    shutil.unpack_archive(FORMATS / "service-1.zip", tmp_path / "out")
    site = Site(tmp_path)
    site.outwait()
    assert [image.InstanceNumber for image in site.archive.offers] == [3]
    assert "refused" in site.reasons()[0]


def test_a_ledger_that_cannot_be_used_is_refused(tmp_path):
    (file := tmp_path / "out" / "ledger.sqlite").parent.mkdir()
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(proxedge.ProxedgeError, match="a later proxedge"):
        Site(tmp_path)
    file.write_bytes(b"no database" * 100)
    with pytest.raises(proxedge.ProxedgeError, match="move it away"):
        Site(tmp_path)
