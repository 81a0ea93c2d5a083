"""Each object is sent until it is accepted, and nothing holds up another patient."""

import re
import shutil

import pytest

from tests.nodes import series


def after(count, status):
    """An answer that accepts so many objects, and no more."""
    answers = iter([0] * count)
    return lambda image: next(answers, status)


def accept_all(site):
    site.archive.answer, site.archive.is_up = (lambda image: 0), True
    site.outwait()


def test_it_goes_on_from_the_first_object_that_was_not_accepted(site, tmp_path):
    site.archive.answer = after(2, 0xA700)
    site.send(series(tmp_path / "s"))
    site.wait()
    assert "status A700 (out of resources)" in site.problem
    site.restart()
    site.archive.offers.clear()
    accept_all(site)
    assert [image.InstanceNumber for image in site.archive.offers] == [3, 4]
    assert (site.archive.sizes(), site.problem) == ([4], None)


def test_an_object_whose_answer_was_lost_is_a_duplicate_and_a_warning_is_logged(
    site, tmp_path, caplog
):
    site.archive.hang_up_once()
    site.archive.answer = lambda image: 0xB006
    site.send(series(tmp_path / "s"))
    site.wait()
    assert (site.archive.sizes(), site.service.status()["unsent"]) == ([4], 0)
    assert caplog.text.count("B006 (it dropped some elements)") == 1


@pytest.mark.parametrize(("accepted", "sizes"), [(0, [4]), (1, [2, 4])])
def test_a_superseded_result_is_dropped_or_else_finished_first(site, tmp_path, accepted, sizes):
    files, site.archive.answer = series(tmp_path / "s"), after(accepted, 0xA700)
    for batch in (files[:2], files[2:]):
        site.send(batch)
        site.wait()
    accept_all(site)
    assert site.archive.sizes() == sizes
    assert "CORRECTED" in site.archive.offers[-1].SeriesDescription


def test_a_result_that_turns_out_to_lack_slices_is_not_begun(site, tmp_path):
    files, site.archive.is_up = series(tmp_path / "s", slices=6), False
    for batch in (files[:3], files[4:]):
        site.send(batch)
        site.wait()
    accept_all(site)
    assert (site.archive.sizes(), "waits for the corrected result" in site.problem) == ([], True)


def test_waits_double_and_a_full_disk_loses_none(site, tmp_path, caplog):
    site.archive.is_up = False
    for number in (1, 2):
        site.send(series(tmp_path / str(number), number))
    site.wait(11)
    site.service.ledger.rows("PRAGMA query_only = ON")
    site.wait(1200)
    waits = [int(wait) for wait in re.findall(r"Next try in (\d+)", caplog.text)]
    assert waits == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300, 300]
    assert site.problem == "Nothing is sent, since the archive cannot be reached."
    accept_all(site)
    assert (site.archive.sizes(), site.problem) == ([4, 4], None)


@pytest.mark.parametrize("left", [0, -10, None], ids=["empty", "cut short", "deleted"])
@pytest.mark.parametrize("result_is_kept", [True, False])
def test_a_damaged_parcel_is_written_again_and_holds_up_no_other(
    site, tmp_path, left, result_is_kept
):
    site.archive.is_up = False
    site.send(series(tmp_path / "a"))
    site.wait()
    file = max(site.out.glob("outbox/**/*.dcm"))
    file.unlink() if left is None else file.write_bytes(file.read_bytes()[:left])
    if not result_is_kept:
        next(site.out.glob("*.npz")).unlink()
    site.restart()
    site.send(series(tmp_path / "b", 2, 3, PatientID="B"))
    accept_all(site)
    assert sorted(site.archive.sizes()) == ([3, 4] if result_is_kept else [3])
    if not result_is_kept:
        assert "damaged or missing" in site.problem
        shutil.rmtree(*site.out.glob("outbox/*"))
        site.outwait()
    assert site.problem is None


def test_results_that_no_archive_is_named_for_show_in_the_status(site, tmp_path):
    site.archive.is_up = False
    site.send(series(tmp_path / "s"))
    site.wait()
    site.options["connect"] = None
    site.restart()
    assert "no --send" in site.problem
