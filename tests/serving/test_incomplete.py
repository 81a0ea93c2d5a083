"""A series that is known to lack slices is never published, however its associations went."""

import shutil

import numpy as np
import pytest

from tests.dicoms import ct_slice, save
from tests.serving.sites import PATIENCE, SETTLE

pytestmark = pytest.mark.filterwarnings("ignore:Expected implicit VR")


def numbered(folder, numbers=range(1, 10), heights=None, **tags):
    """The files, by their instance numbers."""
    pixels = np.ones((4, 4), "i2")
    return {
        n: save(ct_slice(pixels, z, InstanceNumber=n, **tags), folder / f"IM{n}")
        for n, z in zip(numbers, heights or [3 * n for n in numbers], strict=True)
    }


def play(site, files, script):
    """Each word is an association. `!` ends one in an abort, `r` refuses the next slice for want
    of room, and `x` is an object that cannot be read."""
    (damaged := site.out.with_name("damaged")).write_bytes(b"DICM" * 50)
    for word in script.split():
        sent = [damaged if c == "x" else files[int(c)] for c in word if c not in "r!"]
        refused = [files[int(word[at + 1])] for at, c in enumerate(word) if c == "r"]
        site.send(sent, "abort" if "!" in word else "release", refused)
        site.restart()


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("123 4! 789", "gap between 12 and 21 mm"),
        ("123 789", "gap between"),
        ("13579", "instances 1 and 3"),
        ("19", "instances 1 and 9"),
        ("1234!", "broke off"),
        ("1234! 12", "broke off"),
        ("1234! 1r2", "broke off"),
        ("123 7! 456", "broke off"),
        ("987! 9", "broke off"),
        ("12345678r9 1234", "1 of its objects were refused"),
        ("r1 23456789", "1 of its objects were refused"),
        ("r1", "1 of its objects were refused"),
        ("12345678x 12", "lost an object"),
        ("x23! 456789", "lost an object"),
    ],
)
def test_it_waits_fails_and_is_published_once_it_is_whole(site, tmp_path, script, words):
    play(site, files := numbered(tmp_path / "s", SliceThickness=3), script)
    site.wait(PATIENCE, SETTLE)
    assert (words in site.problem, site.reasons()) == (True, [])
    site.wait()
    assert (site.sizes(), site.archive.sizes(), words in site.reasons()[0]) == ([], [], True)
    site.send(files.values())
    site.wait()
    assert (site.archive.sizes(), site.reasons(), site.problem) == ([9], [], None)


@pytest.mark.parametrize(
    "script",
    [
        *("1234! 56789", "1234! 456789", "9876! 54321", "1! 23456789", "9! 87654321"),
        *("12! 34! 56789", "529! 1346789", "12r3456789 3", "12r3 3456789", "12x456789 3"),
        *("13579 2468", "123456789 r1"),
    ],
)
def test_a_sender_that_comes_back_makes_it_good(site, tmp_path, script):
    play(site, numbered(tmp_path / "s"), script)
    site.wait()
    assert (site.archive.sizes(), site.reasons()) == ([9], [])


@pytest.mark.parametrize("tag", ["ImagesInAcquisition", "NumberOfSeriesRelatedInstances"])
def test_a_stated_count_is_waited_for(site, tmp_path, tag):
    *first, last = numbered(tmp_path / "s", **{tag: 9}).values()
    site.drop(first)
    site.wait(3 * SETTLE)
    assert "8 of the 9" in site.problem
    site.drop([last])
    site.wait()
    assert site.archive.sizes() == [9]


@pytest.mark.parametrize(
    ("numbers", "heights", "tags", "sizes"),
    [
        ([64, 65, 66], [0, 3, 6], {}, [3]),
        ([10, 20, 30], [0, 3, 6], {"SliceThickness": 3}, [3]),
        ([1, 2, 4, 5], [0, 3, 6, 9], {}, [4]),
        ([1, 2, 3, 4, 5], [0, 2, 4, 9, 14], {}, [5]),
        ([1, 2, 3, 4, 5], [0, 3, 9, 12, 15], {}, []),
        ([1, 2, 4], [0, 0, 0], {"ImagePositionPatient": None}, []),
    ],
)
def test_numbers_and_positions_are_read_together(site, tmp_path, numbers, heights, tags, sizes):
    site.send(numbered(tmp_path / "s", numbers, heights, **tags).values())
    site.outwait()
    assert (site.archive.sizes(), len(site.reasons())) == (sizes, not sizes)


def test_a_localizer_within_a_series_is_counted(site, tmp_path):
    count = {"ImagesInAcquisition": 4}
    scout = numbered(tmp_path / "s", [1], ImageType=["DERIVED", "SECONDARY", "LOCALIZER"], **count)
    site.send([*scout.values(), *numbered(tmp_path / "s", [2, 3, 4], **count).values()])
    site.wait()
    assert site.archive.sizes() == [3]


def test_an_open_association_holds_only_its_own_series(site, tmp_path):
    site.send(numbered(tmp_path / "a", [1, 2]).values(), "open")
    site.send(numbered(tmp_path / "b", PatientID="B").values())
    site.outwait()
    assert (site.archive.sizes(), "still open" in site.problem, site.reasons()) == ([9], True, [])


def test_a_damaged_object_casts_doubt_on_its_neighbours_alone(site, tmp_path):
    a, b = (list(numbered(tmp_path / x, [1, 2, 3], PatientID=x).values()) for x in "AB")
    b[1].write_bytes(b"")
    assert site.send(a + b) == [0, 0, 0, 0, 0xC000, 0]
    site.outwait()
    assert [images[0].PatientID for images in site.archive.series()] == ["A"]


def test_a_late_slice_alone_replaces_no_result_whose_scan_was_deleted(site, tmp_path):
    *first, last = numbered(tmp_path / "s").values()
    site.send(first)
    site.wait()
    shutil.rmtree(*site.out.glob("done/*"))
    site.send([last])
    site.outwait()
    assert (site.sizes(), site.archive.sizes(), "8 of the 9" in site.reasons()[0]) == (
        [8],
        [8],
        True,
    )


def test_a_refusal_counts_though_the_disk_was_too_full_to_record_it(site, tmp_path):
    first, *others = numbered(tmp_path / "s").values()
    site.service.ledger.rows("PRAGMA query_only = ON")
    assert site.send([first]) == [0xA700]
    site.wait()
    assert "cannot read or write" in site.problem
    site.service.ledger.rows("PRAGMA query_only = OFF")
    site.send(others)
    site.outwait()
    assert (site.sizes(), "refused" in site.reasons()[0]) == ([], True)
