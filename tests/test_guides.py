"""Each guide runs as it is written, on tiny stand-ins, and gives what it says to expect."""

import json
import re
import runpy
import subprocess
from contextlib import ExitStack
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest

import proxedge
from tests.dicoms import ct_series
from tests.files.test_ctpd import scan_in
from tests.files.test_labs import nikon_scan
from tests.guides import ROOT, as_process, commands_in, follow, parse, typed
from tests.kspaces import disc, noise, readouts, transform, write_mrd
from tests.nodes import free_port, is_open, until
from tests.site import Patient
from tests.toys import phantoms


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def gain_db(result, over):
    return proxedge.score(result)["psnr"] - proxedge.score(over)["psnr"]


def is_covered(result):
    return proxedge.load_result(result).record["calibration"]["covered"]


@pytest.mark.filterwarnings("ignore:.*outside what the refiner")
def test_raw_ct():
    nikon_scan(Path("part"))
    scan_in(Path("projections"))
    follow("raw-ct.md")
    assert not re.search(r"(CHECK|NEEDED):", Path("ct.toml").read_text("utf-8"))
    assert gain_db("result.npz", over="fbp.npz") > 3
    assert len(nibabel.load("part.nii.gz").shape) == 3
    assert {pydicom.dcmread(x).Modality for x in Path("images").rglob("*.dcm")} == {"CT"}


@pytest.mark.filterwarnings("ignore:.*unlike the calibration set")
def test_mri():
    write_mrd("meas.h5", readouts(transform(disc(16, 16))[None] + 0.01 * noise(1, 16, 16)))
    Path("full").mkdir()
    kept = (np.arange(32) % 2 == 0) | (abs(np.arange(32) - 15.5) < 4)
    for number in range(26):
        image = 1 + phantoms(1, 32, number)[None] / 1000
        kspace = transform(image) + 0.01 * noise(1, 1, 32, 32, seed=number)
        path, mask = (f"full/{number}.npz", True) if number else ("accelerated.npz", kept)
        np.savez(path, kspace=kspace * mask, subject=f"person {number}")
    follow("mri.md")
    assert gain_db("result.npz", over="zero-filled.npz") > 3
    assert nibabel.load("meas.nii.gz").shape[:2] == (16, 16)
    assert is_covered("certified.npz")


@pytest.mark.filterwarnings("ignore:.*outside what the refiner")
def test_commission():
    for number in range(111):
        folder = "archive" if number < 60 else "low-dose" if number < 110 else "new-patient"
        dose = 1 if folder == "archive" else 0.25
        Patient(number).save(Path(folder), 1, dose, SeriesDescription="Abdomen")
    swaps = {"12,256,256": "0,48,48", "--out quality.html": "--out quality.html --repeats 4"}
    printed = " ".join(" ".join(follow("commission.md", swaps)[0].values()).split())
    assert "mean of a 20 mm lesion" in printed
    assert "with the matched noise added" in printed
    assert re.search(r"20 mm disc at 0,48,48 .* yes", printed)
    assert is_covered("result.npz")
    assert any(Path("certified").iterdir())


def test_unattended():
    pytest.importorskip("pynetdicom")
    ct_series(Path("series"), phantoms(2))
    ports = {"serve": free_port(), "storescp": free_port()}

    def run(words):
        """The reader leaves the two servers running, and waits for each step's effect."""
        for name in ports.keys() & words:
            server = terminals.enter_context(subprocess.Popen(as_process(*words)))
            terminals.callback(server.terminate)
            return until(lambda name=name: is_open(ports[name]))
        printed = typed(words)
        if "storescu" in words:
            until(lambda: len(list(Path("pacs").glob("*"))) == 3 * 2)  # the image and its bounds
        if "cp" in words:
            until(lambda: "unchanged" in Path("out", "serve.log").read_text("utf-8"))
        return printed

    with ExitStack() as terminals:
        swaps = {"11112": str(ports["serve"]), "11113": str(ports["storescp"])}
        status = json.loads(follow("unattended.md", swaps, run)[0]["cat out/status.json"])
    assert (status["running"], status["problem"], status["failed"]) == (True, None, 0)
    assert len(list(Path("out").glob("*.html"))) == 1


def test_export():
    pytest.importorskip("torch")
    follow("export.md")
    assert not proxedge.load_result("result.npz").record["theorem"]["covered"]
    direct = {"scanner": {"kind": "ct-parallel"}, "method": {"name": "direct"}}
    assert gain_db("result.npz", over=proxedge.Pipeline(direct).run("scan.npz")) > 0


def test_python(capsys):
    _, names = follow("python.md")
    printed = capsys.readouterr().out
    assert printed.startswith("(1, 64, 64) True")
    assert "strength" in printed
    assert names["verdict"]["covered"]
    assert names["sampled"].samples.shape == (1, 3, 64, 64)


def test_every_guide_has_a_test():
    guides = {path.stem.replace("-", "_") for path in ROOT.glob("docs/guides/*.md")}
    assert {f"test_{name}" for name in guides} <= set(globals())


def test_the_commands_in_the_readme_are_understood():
    code = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S))
    commands = [words[1:] for words in commands_in(code) if words[0] == "proxedge"]
    assert commands
    for words in commands:
        parse(*words)


def test_an_operator_of_one_s_own_in_under_30_lines():
    path = ROOT / "examples" / "own_operator.py"
    assert len(path.read_text("utf-8").splitlines()) < 30
    report = runpy.run_path(str(path))["report"]
    assert report["miss_rate"] < 0.1
    assert report["mean_length"] < 0.3


@pytest.mark.parametrize(
    "path",
    [*ROOT.glob("docs/**/*.md"), ROOT / "README.md", *ROOT.glob("examples/*.py")],
    ids=lambda x: x.relative_to(ROOT).as_posix(),
)
def test_no_doc_or_example_uses_a_private_name(path):
    text = path.read_text("utf-8")
    assert not re.findall(r"proxedge\.(?:files|workflows|(?:runtime|calib|export)\.\w+\.\w)", text)
    assert set(re.findall(r"(?<![\w/.])proxedge\.(\w+)\(", text)) <= set(proxedge.__all__)
