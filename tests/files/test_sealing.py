"""No stored file names a patient, and the site's key gives the names back."""

import base64
import gzip
import json
from pathlib import Path

import numpy as np
import pydicom
import pytest

import proxedge
from proxedge import ProxedgeError
from proxedge.files.native.sealing import opened_source, sealed_source, sealed_subject
from proxedge.files.subjects import VARIABLE
from tests.dicoms import UNCHANGED, ct_series, ramp

FORMATS = Path(__file__).parents[1] / "formats"
NOISY = {"scanner": {"kind": "identity", "noise_std": 20}}
TAGS = {
    "PatientName": "Smithers^Waylon",
    "PatientID": "MRN-0042517",
    "PatientBirthDate": "19500102",
    "AccessionNumber": "ACC-778899",
    "ReferringPhysicianName": "Hibbert^Julius",
    "StudyInstanceUID": "1.2.826.0.77.1",
    "SeriesInstanceUID": "1.2.826.0.77.2",
    "FrameOfReferenceUID": "1.2.826.0.77.3",
    "SeriesDescription": "Follow-up of Smithers",
}


def named_in(file):
    content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    words = ["Smithers", *TAGS.values()]
    return [x for x in words for code in ("ascii", "utf-32-le") if x.encode(code) in content]


@pytest.fixture
def series(tmp_path):
    return ct_series(tmp_path / "Smithers", ramp(2, 8, 8), KVP=100, **TAGS)


@pytest.mark.parametrize("source", ["Smithers", "Smithers_1950.npz"])
def test_no_scan_or_result_names_the_patient(tmp_path, series, source):
    np.savez(tmp_path / "Smithers_1950.npz", hu=ramp(2, 8, 8))
    out, source = tmp_path / "out", tmp_path / source
    (scan,) = proxedge.simulate(source, protocol=NOISY, out=out / "scan.npz")
    for name, given in {"measured": source, "simulated": scan}.items():
        for suffix in (".npz", ".nii.gz", ".tif", ".png"):
            proxedge.reconstruct(given, protocol=UNCHANGED, out=out / f"{name}{suffix}")
    proxedge.Pipeline(UNCHANGED).run(source).save(out / "saved.npz")
    files = [file for file in out.rglob("*") if file.is_file()]
    assert len(files) == 12
    assert {file.name: found for file in files if (found := named_in(file))} == {}
    assert named_in(series / "IM1")


@pytest.mark.filterwarnings("ignore:.*made on simulated scans")
def test_elsewhere_a_result_opens_and_says_what_dicom_lacks(tmp_path, series, monkeypatch):
    for n in range(8):
        np.savez(tmp_path / f"{n}.npz", hu=ramp(2, 8, 8) + n, pixel_mm=2)
    options = {"epsilon": 0.45, "delta": 0.4, "method": "rcps", "region": "all"}
    calibration = tmp_path / "site" / "c.npz"
    proxedge.calibrate(sorted(tmp_path.glob("*.npz")), protocol=NOISY, out=calibration, **options)
    (here,) = proxedge.reconstruct(series, protocol=NOISY, out=tmp_path / "here.npz")
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv(VARIABLE, "another site's key")
        source = proxedge.load_result(here).source
        assert source["dicom"] == {"Modality": "CT", "KVP": "100"}
        assert len(source["planes"]) == 2
        with pytest.raises(ProxedgeError, match=f"patient and the study.*{VARIABLE}"):
            proxedge.apply(here, calibration=calibration, out=tmp_path / "no", format="dicom")
        assert not list(tmp_path.rglob("*.dcm"))
        (there,) = proxedge.apply(here, calibration=calibration, out=tmp_path / "there.npz")
    (back,) = proxedge.apply(there, calibration=calibration, out=tmp_path / "d", format="dicom")
    image = pydicom.dcmread(back / "image-0001.dcm")
    for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "AccessionNumber"):
        assert image.get(keyword) == TAGS[keyword]


def test_a_changed_token_does_not_open():
    source = {"dicom": {"PatientID": "A1"}, "size": [8, 8]}
    stored = sealed_source(source)
    assert opened_source(stored) == source
    token = bytearray(base64.urlsafe_b64decode(stored["sealed"].removeprefix("sealed-")))
    token[38] ^= 1
    changed = stored | {"sealed": "sealed-" + base64.urlsafe_b64encode(token).decode()}
    assert opened_source(changed) == changed


def test_sealed_subjects_still_tell_patients_apart_and_hide_a_name_s_length():
    assert sealed_subject("Kim") == sealed_subject("Kim") == sealed_subject(sealed_subject("Kim"))
    assert sealed_subject("Kim") != sealed_subject("Kam")
    assert len(sealed_subject("Kim")) == len(sealed_subject("Featherstonehaugh"))


def test_reading_makes_no_key(tmp_path, monkeypatch):
    monkeypatch.delenv(VARIABLE)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert "sealed" in proxedge.load_result(FORMATS / "result-1-sealed.npz").source
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["result-1.npz", "result-1-sealed.npz"])
def test_a_stored_result_opens_whole_and_is_saved_sealed(tmp_path, name):
    plain = json.loads(np.load(FORMATS / "result-1.npz")["source"].item())
    result = proxedge.load_result(FORMATS / name)
    assert result.source == plain
    result.save(tmp_path / "a.npz")
    assert plain["dicom"]["PatientID"] not in np.load(tmp_path / "a.npz")["source"].item()
