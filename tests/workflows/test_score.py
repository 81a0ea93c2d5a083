import json

import numpy as np
import pytest
from typer.testing import CliRunner

import proxedge
from proxedge import ProxedgeError, Result
from proxedge.cli import app
from tests.toys import phantoms

TRUTH = phantoms(2)
RECORD = {"format": 1, "units": "HU"}


def result(error, subject):
    return Result(image=TRUTH + error, truth=TRUTH, subject=subject, record=RECORD)


def test_known_errors_give_known_scores_and_each_subject_counts_once():
    report = proxedge.score([result(20, "a"), result(-20, "a"), result(200, "b")])
    assert [(x["subject"], x["slices"]) for x in report["subjects"]] == [("a", 4), ("b", 2)]
    assert [x["psnr"] for x in report["subjects"]] == pytest.approx([40, 20])
    assert report["rmse"] == pytest.approx(110)
    assert report["tissues"]["body"]["rmse"] == pytest.approx(110)


def test_ssim_has_its_closed_form_on_flat_images():
    flat = np.zeros((1, 16, 16), np.float32)
    report = proxedge.score([Result(image=flat + 500, truth=flat, record=RECORD)])
    assert report["ssim"] == pytest.approx((2 * 1500 * 1000 + 400) / (1500**2 + 1000**2 + 400))


def test_the_command_prints_json(tmp_path):
    result(0, "a").save(tmp_path / "a.npz")
    report = json.loads(CliRunner().invoke(app, ["score", str(tmp_path), "--json"]).stdout)
    assert (report["rmse"], report["psnr"], report["ssim"]) == (0, None, pytest.approx(1))


def test_a_result_with_no_truth_is_refused():
    with pytest.raises(ProxedgeError, match="'truth'"):
        proxedge.score([Result(image=TRUTH)])


def reconstructed(folder, size=32, method=None, **scanner):
    folder.mkdir()
    np.savez(folder / "a.npz", hu=phantoms(1, size))
    protocol = {"scanner": {"kind": "ct-parallel", "views": 8, "noise_std": 0.01} | scanner}
    protocol["method"] = {"name": "tv", "steps": 2} | (method or {})
    (scan,) = proxedge.simulate(folder / "a.npz", protocol=protocol, out=folder / "scan.npz")
    return proxedge.Pipeline(protocol).run(scan, subject=folder.name)


@pytest.mark.filterwarnings("ignore:.*assumed noise")
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"method": {"name": "pgd", "model": "ct-lpn"}}, "name is tv and pgd"),
        ({"method": {"strength": 3}}, "strength is 1.0 and 3.0"),
        ({"views": 16}, "views is 8 and 16"),
        ({"noise_std": 0.1}, "noise_std is 0.01 and 0.1"),
    ],
)
def test_results_of_two_protocols_are_not_averaged(tmp_path, change, named):
    first = reconstructed(tmp_path / "a")
    with pytest.raises(ProxedgeError, match=named):
        proxedge.score([first, reconstructed(tmp_path / "b", **change)])
    assert len(proxedge.score([first, reconstructed(tmp_path / "c", size=48)])["subjects"]) == 2


def test_files_that_only_share_a_name_get_a_row_each(tmp_path):
    for error in (10, 30):
        (tmp_path / str(error)).mkdir()
        np.savez(tmp_path / str(error) / "a.npz", image=TRUTH + error, truth=TRUTH)
    rows = proxedge.score([tmp_path / "10", tmp_path / "30"])["subjects"]
    assert [row["rmse"] for row in rows] == pytest.approx([10, 30])
