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
