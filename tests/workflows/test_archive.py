"""`calibrate` on an archive as it is, from one run of a solver, and `measure` afterwards."""

import csv
import json
import shutil

import nibabel
import numpy as np
import pydicom
import pytest
from typer.testing import CliRunner

import proxedge
from proxedge.cli import app
from proxedge.errors import ProxedgeError
from proxedge.files.images.opening import read_images
from proxedge.files.raw.scans import read_scan
from proxedge.workflows.calibration.summary import describe_certificate
from tests.dicoms import ct_series
from tests.toys import SMALL_CT, phantoms

LEVELS = {"epsilon": 0.5, "delta": 0.3}
CROPPED = SMALL_CT | {
    "image": SMALL_CT["image"] | {"fit": "crop"},
    "method": {"name": "tv", "steps": 5},
}
DENOISED = {"scanner": {"kind": "ct-image"}, "method": {"name": "tv", "steps": 5}}


def patient(folder, number, description="Abdomen", noise=0, **tags):
    volume = phantoms(6, seed=number) + np.random.default_rng(number).normal(0, noise, (6, 32, 32))
    usual = {"PatientID": f"MRN-{number}", "PixelSpacing": [6 + number % 4] * 2}
    usual |= {
        "SeriesDescription": description,
        "SeriesInstanceUID": f"1.2.{len(description)}.{number + 1}",
    }
    return ct_series(folder / f"p{number}" / description, volume, **usual | tags)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site") / "archive"
    for number in range(12):
        patient(folder, number)
    patient(folder, 0, "Thorax 5mm")
    return folder


@pytest.fixture(scope="module")
def site(archive):
    """A calibration with discs and lesions, and a new patient's result."""
    folder = archive.parent
    asked = {"series": "abdomen", "slices": 2, "discs": [24], "lesions": True}
    proxedge.calibrate(archive, protocol=CROPPED, **LEVELS, **asked, out=folder / "c.npz")
    scans = proxedge.simulate(
        patient(folder / "new", 50), protocol=CROPPED, out=folder / "scan.npz"
    )
    proxedge.reconstruct(scans, protocol=CROPPED, out=folder / "result.npz")
    return folder


def test_the_dry_run_lists_what_is_used_and_passed_over(archive, tmp_path):
    asked = {"protocol": CROPPED, "series": "ABDOMEN", "dry_run": True}
    report = proxedge.calibrate(archive, **LEVELS, **asked, out=tmp_path / "c.npz")
    assert (report["subjects"], report["slices_to_sample"]) == (12, 48)
    text = describe_certificate(report)
    assert "(Abdomen): 4 of 6 slice(s)" in text
    assert "its description is 'Thorax 5mm'" in text
    assert "MRN" not in text
    assert not list(tmp_path.iterdir())


def test_every_misfit_is_named_at_once_before_any_pixel_is_read(archive, tmp_path, monkeypatch):
    monkeypatch.setattr("proxedge.files.dicom.reading.slices_of", None)
    open_pixel = CROPPED | {"image": {"size": 32}}
    with pytest.raises(ProxedgeError, match="9 inputs cannot be used") as refusal:
        proxedge.calibrate(archive, protocol=open_pixel, **LEVELS, out=tmp_path / "c.npz")
    assert str(refusal.value).count("most have pixels of 6 mm") == 9


@pytest.mark.filterwarnings("ignore:.*The assumed noise")
def test_slices_are_drawn_evenly_by_the_seed(site, archive, tmp_path):
    def drawn(work):
        scans = sorted(work.glob("scans/*Abdomen.npz"))
        return [read_scan(scan).notes["slices_taken"]["indices"] for scan in scans]

    asked = {"protocol": CROPPED, "series": "abdomen", "slices": 2, **LEVELS}
    for seed in (0, 1):
        certificate = proxedge.calibrate(archive, **asked, seed=seed, out=tmp_path / f"{seed}.npz")
    assert drawn(tmp_path / "0-work") == drawn(site / "c-work") != drawn(tmp_path / "1-work")
    assert set(np.ravel(drawn(site / "c-work"))) == set(range(6))
    assert (certificate["subjects"], certificate["slices"]) == (12, 24)
    assert "whole volumes" in certificate["assumptions"][-1]


def test_cropping_keeps_each_patient_s_size_and_place(tmp_path):
    disc = np.where(np.hypot(*np.ogrid[-23.5:24, -17.5:30]) < 8, 0, -1000)
    for size in (4, 7):
        series = ct_series(tmp_path / f"{size}", [disc], PixelSpacing=[size] * 2)
        (scan,) = proxedge.simulate(series, protocol=CROPPED, out=tmp_path / f"{size}.npz")
        mass = np.asarray(read_scan(scan).truth)[0] / 1000 + 1
        assert mass.sum() * 8**2 == pytest.approx((disc == 0).sum() * size**2, rel=0.01)
        (out,) = proxedge.reconstruct(scan, protocol=CROPPED, out=tmp_path / f"{size}.dcm")
        left = pydicom.dcmread(out).ImagePositionPatient[0]
        assert left + 8 * np.average(range(32), weights=mass.sum(0)) == pytest.approx(
            -10 + 17.5 * size, abs=0.3
        )


def test_real_low_dose_series_are_paired_with_full_dose_ones(tmp_path):
    for number in range(8):
        patient(tmp_path / "low", number, "Low", noise=40)
        full = patient(tmp_path / "full", number, "Routine")
    shutil.rmtree(full)
    (tmp_path / "full/p0/Routine/IM6").unlink()
    asked = {"protocol": DENOISED, "truth": tmp_path / "full", "slices": 0, **LEVELS}
    certificate = proxedge.calibrate(tmp_path / "low", **asked, out=tmp_path / "c.npz")
    assert (certificate["origin"], certificate["subjects"], certificate["slices"]) == (
        "measured",
        7,
        41,
    )
    truth = read_scan(tmp_path / "c-work/scans/p0-Low.npz").truth
    np.testing.assert_array_equal(truth, phantoms(6, seed=0)[1:].astype("i2"))
    pipeline = proxedge.Pipeline(DENOISED, calibration=tmp_path / "c.npz")
    assert pipeline.run(patient(tmp_path / "new", 50, noise=40)).record["calibration"]["covered"]
    with pytest.warns(UserWarning, match="made on this subject"):
        assert not pipeline.run(tmp_path / "low/p3/Low").record["calibration"]["covered"]


@pytest.mark.parametrize(
    "change",
    [
        {"mu_water": 0.0192},
        {"noise_std": 0.3},
        {"noise_std": None, "photons": 1e4},
        {"hardening": 0.1},
    ],
)
@pytest.mark.filterwarnings("ignore:.*The assumed noise")
def test_a_scan_with_other_physics_is_not_covered(site, tmp_path, change):
    other = CROPPED | {"scanner": CROPPED["scanner"] | change}
    (scan,) = proxedge.simulate(site / "new", protocol=other, out=tmp_path / "scan.npz")
    pipeline = proxedge.Pipeline(CROPPED, calibration=site / "c.npz")
    assert pipeline.run(site / "scan.npz").record["calibration"]["covered"]
    with pytest.warns(UserWarning, match=f"simulated differently.*{list(change)[-1]} is"):
        assert not pipeline.run(scan).record["calibration"]["covered"]


@pytest.mark.parametrize("format", ["npz", "dicom", "nifti", "tiff", "png"])
def test_apply_writes_what_a_certified_reconstruction_does(site, tmp_path, format):
    given = {"calibration": site / "c.npz", "format": format}
    proxedge.apply(site / "result.npz", out=tmp_path / "a", **given)
    shutil.copy(site / "scan.npz", tmp_path / "result.npz")
    proxedge.reconstruct(tmp_path / "result.npz", protocol=CROPPED, out=tmp_path / "b", **given)
    ours, theirs = (sorted(f for f in (tmp_path / n).rglob("*") if f.is_file()) for n in "ab")
    assert [file.name for file in ours] == [file.name for file in theirs]
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(read_images(one).values, read_images(other).values, atol=1)


def measure_command(site, *words):
    arguments = ["measure", str(site / "result.npz"), "--calibration", str(site / "c.npz"), *words]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_measure_prints_a_table_json_or_csv(site):
    words = ["--at", "2,16,16", "(3, 14, 15)", "--at", "0,0,0", "--diameter", "24"]
    rows = json.loads(measure_command(site, *words, "--json"))
    by_place = {tuple(row["at"]): row for row in rows}
    assert [by_place[at]["covered"] for at in [(2, 16, 16), (3, 14, 15), (0, 0, 0)]] == [
        True,
        True,
        False,
    ]
    assert rows[0]["lower"] < rows[0]["value"] < rows[0]["upper"]
    table = list(csv.DictReader(measure_command(site, *words, "--csv").splitlines()))
    assert [float(row["upper"]) for row in table] == [row["upper"] for row in rows]
    assert f"{rows[0]['value']:.1f} HU" in measure_command(site, *words)


def test_labels_are_laid_over_the_result_however_their_axes_run(site, tmp_path):
    (path,) = proxedge.apply(
        site / "result.npz", calibration=site / "c.npz", out=tmp_path / "r.nii"
    )
    image = nibabel.load(path)
    labels = np.zeros(image.shape, "u1")
    labels[8:14, 10:20, :2] = 5
    drawn = nibabel.Nifti1Image(labels, image.affine)
    flipped = drawn.as_reoriented(np.array([[0, -1], [1, 1], [2, -1]]))
    nibabel.save(flipped, tmp_path / "labels.nii.gz")
    (row,) = proxedge.measure(
        site / "result.npz", calibration=site / "c.npz", labels=tmp_path / "labels.nii.gz"
    )
    assert row["value"] == pytest.approx(image.get_fdata()[labels == 5].mean(), abs=0.01)
    assert (row["covered"], row["lower"]) == (False, None)
    nibabel.save(
        nibabel.Nifti1Image(labels, image.affine + np.eye(4, k=3) * 20), tmp_path / "off.nii"
    )
    with pytest.raises(ProxedgeError, match="does not lie on the result's grid"):
        proxedge.measure(
            site / "result.npz", calibration=site / "c.npz", labels=tmp_path / "off.nii"
        )


def test_the_audit_tests_lesions_that_simulate_put_in(site, tmp_path):
    scans = proxedge.simulate(site / "new", protocol=CROPPED, out=tmp_path / "s.npz", lesions=[24])
    added = np.asarray(read_scan(scans[0]).truth) - np.asarray(read_scan(site / "scan.npz").truth)
    contrasts = [
        abs(added[tuple(map(int, row[:3]))]) for row in read_scan(scans[0]).notes["lesions"]
    ]
    assert 29 < min(contrasts) < max(contrasts) < 201
    given = {"calibration": site / "c.npz"}
    results = proxedge.reconstruct(scans, protocol=CROPPED, out=tmp_path / "r.npz", **given)
    report = proxedge.audit([site / "result.npz", *results], **given)
    assert list(report["measures"]) == ["mean of a 24 mm disc", "mean of a 24 mm lesion"]


def test_mri_is_certified_from_one_run(tmp_path):
    tables = {
        "scanner": {"kind": "mri-cartesian", "coils": 2, "acceleration": 2, "noise_std": 0.02}
    }
    tables |= {"image": {"size": 32}, "method": {"name": "pgd", "model": "mr-lpn", "steps": 4}}
    for seed in range(14):
        np.savez(tmp_path / f"m{seed}.npz", magnitude=phantoms(1, seed=seed) / 1000 + 1.05)
    *known, new = sorted(tmp_path.iterdir())
    proxedge.calibrate(known, protocol=tables, **LEVELS, out=tmp_path / "c.npz")
    assert "misfit" in proxedge.load_calibration(tmp_path / "c.npz").rule.needs
    (scan,) = proxedge.simulate(new, protocol=tables, out=tmp_path / "scan.npz")
    result = proxedge.Pipeline(tables, calibration=tmp_path / "c.npz").run(scan)
    assert result.record["calibration"]["covered"]
    assert 0.05 < np.mean((result.truth < result.lower) | (result.truth > result.upper)) < 0.5
