"""The code in the tutorials and the short examples runs as it is written."""

import os
import re
import runpy
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import proxedge
from proxedge.cli import app
from tests.site import Patient

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def test_the_first_calibration(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(111):
        folder = "archive" if number < 60 else "low-dose" if number < 110 else "new-patient"
        dose = 1 if folder == "archive" else 0.25
        Patient(number).save(Path(folder), 1, dose, SeriesDescription="Abdomen")
    lines = "".join(blocks("first-calibration.md", "sh")).replace("\\\n", "").splitlines()
    printed = ""
    for line in lines:
        program, *words = shlex.split(line.replace("12,256,256", "0,48,48"), comments=True)
        assert program == "proxedge"
        printed += CliRunner().invoke(app, words, catch_exceptions=False).stdout
    assert "mean of a 20 mm lesion" in printed
    assert "with the matched noise added" in " ".join(printed.split())
    assert re.search(r"20 mm disc at 0,48,48 .* yes", printed)
    assert {"result.html", "certified"} <= set(os.listdir())  # noqa: PTH208


def test_proxedge_from_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks("python.md", "python")), names)
    assert names["certified"].record["calibration"]["covered"]
    assert names["sampled"].samples.shape == (1, 3, 64, 64)


def test_an_operator_of_one_s_own_in_under_30_lines():
    path = ROOT / "examples" / "own_operator.py"
    assert len(path.read_text("utf-8").splitlines()) < 30
    report = runpy.run_path(str(path))["report"]
    assert report["miss_rate"] < 0.1
    assert report["mean_length"] < 0.3


@pytest.mark.parametrize(
    "path",
    [*ROOT.glob("docs/*.md"), ROOT / "README.md", *ROOT.glob("examples/*.py")],
    ids=lambda x: x.name,
)
def test_no_doc_or_example_uses_a_private_name(path):
    text = path.read_text("utf-8")
    assert not re.findall(r"proxedge\.(?:files|workflows|(?:runtime|calib|export)\.\w+\.\w)", text)
    assert set(re.findall(r"(?<![\w/.])proxedge\.(\w+)\(", text)) <= set(proxedge.__all__)
