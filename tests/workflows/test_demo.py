import json

import pytest
from PIL import Image
from typer.testing import CliRunner

from proxedge.cli import app
from proxedge.files.native.results import read_result
from proxedge.workflows.commands import demo


@pytest.mark.filterwarnings("ignore:.*outside what the refiner")
def test_a_small_demo_certifies_phantoms_and_not_the_real_slice(tmp_path, monkeypatch):
    scanner = demo._SCANNER.replace("128", "32").replace("184", "46").replace("2.8", "11.2")
    monkeypatch.setattr(demo, "_SCANNER", scanner)
    monkeypatch.setattr(demo, "_PHANTOMS", {"calibration": 45, "fresh": 3})
    run = CliRunner().invoke(app, ["demo", "--out", str(tmp_path), "--json"])
    report = json.loads(run.stdout)

    assert report["certificate"]["subjects"] == 45
    assert report["audit"]["miss_rate"] < 0.1
    assert report["real_slice_psnr"]["lpn"] > report["real_slice_psnr"]["fbp"]
    assert report["disc"]["lower"] < report["disc"]["value"] < report["disc"]["upper"]
    assert Image.open(report["figure"]).width > 500
    assert "does not cover this slice" in demo.describe_demo(report)
    for name, covered in {"fresh/fresh-00.npz": True, "real/real.npz": False}.items():
        assert read_result(tmp_path / "results" / name).record["calibration"]["covered"] is covered
