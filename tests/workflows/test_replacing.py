"""Only an output of the same scan is replaced unasked."""

import numpy as np
import pytest
from typer.testing import CliRunner

import proxedge
from proxedge import ProxedgeError
from proxedge.cli import app
from tests.dicoms import UNCHANGED, ct_series, ramp
from tests.toys import toml_text

FORMATS = ["npz", "dicom", "nifti", "tiff", "png"]
NOISY = {"scanner": {"kind": "identity", "noise_std": 20}}
TV = NOISY | {"method": {"name": "tv", "steps": 2}}


def content(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def refused(folder, command, *inputs, **options):
    before = content(folder)
    with pytest.raises(ProxedgeError, match=r"another scan.*--overwrite"):
        command(*inputs, **options)
    assert content(folder) == before
    command(*inputs, **options, overwrite=True)
    assert not content(folder).items() & before.items()


@pytest.mark.filterwarnings("ignore:.*assumed noise")
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("slices", "offset", "patient"),
    [((2, 2), 0, "B"), ((2, 2), 1, "A"), ((1, 1), 0, "B"), ((1, 2), 0, "B"), ((2, 1), 0, "B")],
)
def test_reconstruct(tmp_path, format, slices, offset, patient):
    first = ct_series(tmp_path / "a" / "DICOM", ramp(slices[0], 8, 8), PatientID="A")
    second = ct_series(tmp_path / "b" / "DICOM", ramp(slices[1], 8, 8) + offset, PatientID=patient)
    suffix = {"dicom": "dcm", "nifti": "nii.gz"}.get(format, format)
    out = tmp_path / "out" / f"result.{suffix}"
    for protocol in (UNCHANGED, TV):
        proxedge.reconstruct(first, protocol=protocol, out=out)
    refused(out.parent, proxedge.reconstruct, second, protocol=UNCHANGED, out=out)


def test_simulate_and_what_is_made_of_it(tmp_path):
    for name, offset in {"a": 0, "b": 1}.items():
        (tmp_path / name).mkdir()
        np.savez(tmp_path / name / "ct.npz", hu=ramp(2, 8, 8) + offset)
    scans, results = tmp_path / "scans", tmp_path / "results"
    for seed in range(2):
        proxedge.simulate(tmp_path / "a", protocol=NOISY, out=scans, seed=seed)
        proxedge.reconstruct(scans, protocol=UNCHANGED, out=results)
    refused(scans, proxedge.simulate, tmp_path / "b", protocol=NOISY, out=scans)
    refused(results, proxedge.reconstruct, scans, protocol=UNCHANGED, out=results)
    refused(results, proxedge.reconstruct, tmp_path / "b", protocol=UNCHANGED, out=results)


@pytest.mark.filterwarnings("ignore:.*assumed noise")
def test_save(tmp_path):
    def save(data, protocol=UNCHANGED, **options):
        proxedge.reconstruct_array(data, protocol=protocol).save(tmp_path / "r.npz", **options)

    save(ramp(8, 8))
    save(ramp(8, 8), TV)
    refused(tmp_path, save, ramp(8, 8) + 1)


@pytest.mark.filterwarnings("ignore")
def test_apply_to_another_program_s_results(tmp_path):
    truths, out = np.random.default_rng(0).normal(size=(8, 8, 8)), tmp_path / "out" / "r.npz"
    files = [tmp_path / f"{n}.npz" for n in range(8)]
    for file, truth in zip(files, truths, strict=True):
        np.savez(file, lower=truth / 2 - 0.1, upper=truth / 2 + 0.1, truth=truth, subject=file.stem)
    for epsilon in (0.45, 0.5):
        options = {"delta": 0.4, "method": "rcps", "region": "all", "out": tmp_path / "c.npz"}
        proxedge.calibrate(files, epsilon=epsilon, **options)
        proxedge.apply(files[0], calibration=tmp_path / "c.npz", out=out)
    refused(out.parent, proxedge.apply, files[1], calibration=tmp_path / "c.npz", out=out)


def test_report(tmp_path):
    first, second = (proxedge.reconstruct_array(ramp(8, 8) + n, protocol=UNCHANGED) for n in (0, 1))
    for title in ("One", "Again"):
        proxedge.report(first, out=tmp_path / "r.html", title=title)
    refused(tmp_path, proxedge.report, second, out=tmp_path / "r.html")


def test_the_command_line_s_flag(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.toml").write_text(toml_text(UNCHANGED))
    for offset, flags in enumerate([[], ["--overwrite"]]):
        np.savez("a.npz", hu=ramp(8, 8) + offset)
        words = ["reconstruct", "a.npz", "--protocol", "p.toml", "--out", "r.npz", *flags]
        CliRunner().invoke(app, words, catch_exceptions=False)
        np.testing.assert_allclose(np.load("r.npz")["image"][0], ramp(8, 8) + offset, atol=1e-3)
