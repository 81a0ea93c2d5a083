import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import proxedge
from proxedge.errors import ProxedgeError
from proxedge.workflows.commands.report import report
from proxedge.workflows.report import slices as report_slices
from tests.dicoms import NAME, PATIENT_ID, UNCHANGED, ct_series, ramp
from tests.toys import phantoms, small_protocol

TESTS = Path(__file__).parents[1]


def page_of(folder, **arrays):
    np.savez(folder / "result.npz", **arrays)
    return report(folder / "result.npz", out=folder / "page.html").read_text("utf-8")


def data_of(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])


def row_of(page, name):
    row = re.search(rf"<th>{name}</th>(.*?)</tr>", page, re.S)[1]
    return re.findall(r"<td[^>]*>(.*?)</td>", row)


def test_a_good_average_does_not_hide_missed_bone(tmp_path):
    truth = np.zeros((2, 10, 10))
    truth[:, 0, :5] = 1000
    image, record = np.zeros_like(truth), json.dumps({"format": 1, "units": "HU"})
    page = page_of(tmp_path, lower=image - 10, upper=image + 10, truth=truth, record=record)
    assert row_of(page, "In the body") == ["200", "224 HU", "5%", "20 HU"]
    assert row_of(page, "Bone") == ["10", "1,000 HU", "100%", "20 HU"]
    assert "carry no guarantee" in page


def test_a_large_volume_gives_a_bounded_page_but_figures_of_every_slice(tmp_path, monkeypatch):
    monkeypatch.setattr(report_slices, "MAX_VALUES", 4 * 5 * 32 * 32)
    image = np.random.default_rng(0).random((40, 32, 32))
    truth = image.copy()
    truth[0] += 9
    page = page_of(tmp_path, image=image, lower=image - 1, upper=image + 1, truth=truth)
    assert (data_of(page)["shown"], data_of(page)["stride"]) == (list(range(0, 40, 3)), 2)
    assert "14 of the 40 slices, and one row and column in 2" in page
    assert len(json.dumps(data_of(page))) < 3 * report_slices.MAX_VALUES
    assert row_of(page, "In the whole image")[2] == "2.5%"


def test_a_range_of_slices_is_shown_in_full(tmp_path, monkeypatch):
    monkeypatch.setattr(report_slices, "MAX_VALUES", 4 * 32 * 32)
    np.savez(tmp_path / "r.npz", image=np.ones((40, 32, 32)))
    page = report(tmp_path / "r.npz", out=tmp_path / "page.html", slices=(7, 10)).read_text("utf-8")
    assert (data_of(page)["shown"], data_of(page)["stride"]) == ([7, 8, 9, 10], 1)
    with pytest.raises(ProxedgeError, match="from 0 to 39"):
        report(tmp_path / "r.npz", out=tmp_path / "page.html", slices=(7, 40))


def test_a_slice_too_large_for_a_page_is_thinned(tmp_path, monkeypatch):
    monkeypatch.setattr(report_slices, "MAX_VALUES", 100)
    page = page_of(tmp_path, image=np.ones((30, 30)))
    assert data_of(page)["shape"] == [10, 10]
    assert "one row and column in 3" in page


def test_no_page_names_a_patient_unless_its_title_does(tmp_path):
    series = ct_series(tmp_path / "Doe_Jo", ramp(2, 8, 8))
    (result,) = proxedge.reconstruct(series, protocol=UNCHANGED, out=tmp_path / "Roe")
    calibration = shutil.copy(TESTS / "formats/calibration-1.npz", tmp_path / "Doe_Jo-c.npz")
    assert "Doe_Jo" in result.name
    for file in (result, calibration):
        page = report(file, out=tmp_path / "Doe_Jo.html", overwrite=True).read_text("utf-8")
        assert [x for x in ("Doe_Jo", "Roe", NAME[:5], PATIENT_ID) if x in page] == []
    assert "MRN-47" not in page_of(tmp_path, image=np.ones((4, 4)), subject="MRN-47")
    page = report(result, out=tmp_path / "titled.html", title="Doe <1>").read_text("utf-8")
    assert "<h1>Doe &lt;1&gt;</h1>" in page


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"sinogram": np.ones((4, 4))}, "neither a result nor a calibration"),
        ({"lower": np.ones((4, 4))}, "only one of"),
        ({"lower": np.ones((4, 4)), "upper": np.zeros((4, 4))}, "swapped"),
        ({"image": np.ones((4, 4)), "truth": np.ones((4, 5))}, "do not fit"),
        ({"image": np.full((2, 4, 4), [[[1]], [[np.nan]]])}, "NaN"),
    ],
)
def test_a_bad_result_leaves_no_page(tmp_path, arrays, message):
    with pytest.raises(ProxedgeError, match=message):
        page_of(tmp_path, **arrays)
    assert not (tmp_path / "page.html").exists()


def test_only_a_page_is_ever_replaced(tmp_path):
    with pytest.raises(ProxedgeError, match="not a web page"):
        report(TESTS / "formats/calibration-1.npz", out=tmp_path / "result.npz")


def test_the_residual_is_of_the_scan_that_the_result_came_from(tmp_path):
    protocol = small_protocol("tv", steps=5)
    np.savez(tmp_path / "a.npz", hu=phantoms(1))
    scan, other = (
        proxedge.simulate(tmp_path / "a.npz", protocol=protocol, out=tmp_path / f"{i}", seed=i)[0]
        for i in range(2)
    )
    (result,) = proxedge.reconstruct(scan, protocol=protocol, out=tmp_path / "out", device="cpu")
    page = report(result, out=tmp_path / "page.html", scan=scan).read_text("utf-8")
    assert data_of(page)["slices"][0]["residual"]["shape"] == [12, 48]
    with pytest.raises(ProxedgeError, match="not made from"):
        report(result, out=tmp_path / "page.html", scan=other)


@pytest.mark.parametrize(
    "scanner",
    [
        {"kind": "ct-parallel", "view_step": 2, "counts": True, "air_columns": 3},
        {"kind": "inpaint", "missing": 0.5},
    ],
)
@pytest.mark.filterwarnings("ignore:.*The assumed noise")
def test_the_residual_is_of_the_data_as_they_were_prepared(tmp_path, scanner):
    rays = np.tile(np.exp(-(np.linspace(-4, 4, 24) ** 2)), (16, 1))
    data = {"sinogram": 1e4 * np.exp(-rays)}
    if scanner["kind"] == "inpaint":
        data = {"measurements": rays, "mask": np.random.default_rng(0).random(rays.shape) < 0.5}
    np.savez(scan := tmp_path / "scan.npz", **data)
    protocol = {"scanner": scanner, "method": {"name": "tv", "steps": 3}}
    (result,) = proxedge.reconstruct(scan, protocol=protocol, out=tmp_path / "out", device="cpu")
    page = report(result, out=tmp_path / "page.html", scan=scan).read_text("utf-8")
    rows = 16 // scanner.get("view_step", 1)
    assert data_of(page)["slices"][0]["residual"]["shape"] == [rows, 24]
