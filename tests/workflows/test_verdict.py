"""What a calibration says of a result, at a site whose scans vary from patient to patient."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
from typer.testing import CliRunner

import proxedge
from proxedge.cli import app
from proxedge.errors import ProxedgeError
from proxedge.workflows.calibration.measuring import describe_measurements
from proxedge.workflows.certify import certify
from proxedge.workflows.commands.measure import as_csv
from tests.dicoms import ct_series
from tests.site import Patient

PROTOCOL = {"scanner": {"kind": "ct-image"}, "method": {"name": "direct"}}
LEVELS = {"epsilon": 0.3, "delta": 0.2}
DISC = {"at": (0, 48, 48), "diameter": 20}

pytestmark = pytest.mark.filterwarnings("ignore:The result")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for number in range(50):
        Patient(number).save(folder / "low")
        Patient(number).save(folder / "full", dose=8)
    asked = {"truth": folder / "full", "discs": [20], "method": "rcps", **LEVELS}
    proxedge.calibrate(folder / "low", protocol=PROTOCOL, **asked, out=folder / "c.npz")
    return folder


@pytest.fixture(scope="module")
def pipeline(site):
    return proxedge.Pipeline(PROTOCOL, calibration=site / "c.npz")


def verdict_on(pipeline, series):
    return pipeline.run(series).record["calibration"]


@pytest.mark.parametrize("slices", [1, 5])
def test_ordinary_scans_stay_covered(pipeline, tmp_path, slices):
    verdicts = [verdict_on(pipeline, Patient(n).save(tmp_path, slices)) for n in range(100, 150)]
    assert np.mean([each["covered"] for each in verdicts]) >= 0.9
    assert all(each["doubts"] in ([], [each["unusual"]]) for each in verdicts)


@pytest.mark.parametrize("honest", [True, False], ids=["tags say so", "tags do not"])
@pytest.mark.parametrize(
    "change", [{"share_of_dose": 0.25}, {"kernel": "B45f"}, {"kernel": "B20f"}], ids=str
)
def test_another_dose_or_kernel_is_never_covered(pipeline, tmp_path, change, honest):
    for number in range(100, 130):
        series = Patient(number).at(**change).save(tmp_path, honest=honest)
        assert "acquired differently" in verdict_on(pipeline, series)["reason"], number


@pytest.mark.parametrize(
    ("tags", "words"),
    [
        ({"Manufacturer": "GE MEDICAL SYSTEMS"}, "maker is GE MEDICAL SYSTEMS, not SIEMENS"),
        ({"KVP": 80}, "kV is 80, not 120"),
        ({"SliceThickness": 0.6}, "slice thickness is 0.6, not 3"),
        ({"BodyPartExamined": "HEAD"}, "body part is HEAD"),
        ({"ImageType": ["DERIVED", "SECONDARY", "MIP"]}, "image type is DERIVED"),
        ({"PixelSpacing": [1, 1]}, "pixel size is 1 mm"),
    ],
)
def test_the_reason_names_what_differs(pipeline, tmp_path, tags, words):
    verdict = verdict_on(pipeline, Patient(100).save(tmp_path, **tags))
    assert not verdict["covered"]
    assert words in verdict["reason"]


def test_tags_are_compared_however_they_are_spelt(pipeline, tmp_path):
    tags = {"Manufacturer": "Siemens ", "KVP": "120.000", "SliceThickness": "3.0000001"}
    assert verdict_on(pipeline, Patient(100).save(tmp_path, **tags))["covered"]


def test_a_doubt_is_shown_wherever_the_verdict_is(site, tmp_path):
    series = Patient(100).save(tmp_path, ConvolutionKernel=None)
    given, result = {"calibration": site / "c.npz"}, tmp_path / "r.npz"
    with pytest.warns(UserWarning, match="does not show its kernel"):
        proxedge.reconstruct(series, protocol=PROTOCOL, out=result, **given)
    (doubt,) = proxedge.load_result(result).record["calibration"]["doubts"]
    rows = proxedge.measure(result, **DISC, **given)
    assert (rows[0]["covered"], rows[0]["doubts"]) == (True, [doubt])
    assert doubt in as_csv(rows)
    assert "IN DOUBT" in describe_measurements(rows)
    assert doubt in proxedge.report(result, out=tmp_path / "r.html").read_text()
    with pytest.warns(UserWarning, match="does not show its kernel"):
        (folder,) = proxedge.apply(result, out=tmp_path / "dicom", format="dicom", **given)
    assert all(doubt in pydicom.dcmread(file).ImageComments for file in folder.iterdir())


@pytest.mark.filterwarnings("ignore:.*changed after")
@pytest.mark.parametrize("edited", ["image", "lower", "raw_upper", "record"])
@pytest.mark.filterwarnings("ignore:.*unlike the calibration set")
def test_an_edited_result_is_covered_nowhere(site, pipeline, tmp_path, edited):
    given, result = {"calibration": site / "c.npz"}, pipeline.run(Patient(100).save(tmp_path))
    assert proxedge.measure(result, **DISC, **given)[0]["covered"]
    if edited == "record":
        result = replace(
            result, record=result.record | {"pixel_mm": result.record["pixel_mm"] * 1.01}
        )
    else:
        result = replace(result, **{edited: getattr(result, edited) + 1})
    assert "changed after" in proxedge.measure(result, **DISC, **given)[0]["promise"]
    assert "changed after" in proxedge.report(result, out=tmp_path / "r.html").read_text()
    (once,) = proxedge.apply(result, out=tmp_path / "once.npz", **given)
    (twice,) = proxedge.apply(once, out=tmp_path / "twice.npz", **given)
    assert not proxedge.load_result(twice).record["calibration"]["covered"]


def test_an_edited_result_cannot_be_calibrated_on(site, tmp_path):
    folder = shutil.copytree(site / "c-work/results", tmp_path / "results")
    with np.load(file := folder / "p7.npz") as stored:
        arrays = dict(stored)
    np.savez(file, **arrays | {"image": arrays["truth"]})
    with pytest.raises(ProxedgeError, match=r"p7\.npz: The result was changed"):
        proxedge.calibrate(folder, **LEVELS, out=tmp_path / "c.npz")


@pytest.mark.parametrize(
    "copy",
    [
        lambda x, rng: x,
        lambda x, rng: 1.1 * x + 24,
        lambda x, rng: x + rng.normal(0, 1, x.shape),
    ],
    ids=["exact", "rescaled", "lossy"],
)
def test_a_copy_of_the_input_is_no_truth(tmp_path, copy):
    rng = np.random.default_rng(0)
    for number in range(10):
        images = Patient(number).images(1)
        for name, values in (("low", images), ("full", copy(images, rng))):
            ct_series(tmp_path / name / f"p{number}", values, PatientID=f"MRN-{number}")
    asked = {"protocol": PROTOCOL, "truth": tmp_path / "full", **LEVELS}
    with pytest.raises(ProxedgeError, match="copy of its input"):
        proxedge.calibrate(tmp_path / "low", **asked, out=tmp_path / "c.npz")


@pytest.mark.filterwarnings("ignore:.*defaults were improved")
def test_a_calibration_from_before_says_what_it_cannot_check():
    release = Path(__file__).parents[1] / "released" / "0.2.0"
    case = json.loads((release / "cases.json").read_text())["ct-counts-perturbed"]
    old = release / "ct-counts-perturbed.calibration.npz"
    result = proxedge.Pipeline(case["protocol"], calibration=old).run(
        release / "scans/ct-counts.npz"
    )
    assert result.record["calibration"]["covered"]
    assert "measured noise cannot be checked" in result.record["calibration"]["doubts"][-1]


THINNED = {
    "scanner": {"kind": "downsample", "factor": 2, "noise_std": 5},
    "image": {"units": "HU"},
}


def bony(folder, numbers):
    """Every other subject has one speck of bone, in one slice of twenty."""
    folder.mkdir()
    for number in numbers:
        rng = np.random.default_rng(number)
        hu = rng.normal(600 if number % 2 else 40, 10, (20, 8, 8))
        if not number % 2:
            hu[rng.integers(20), 3, 3] = 900
        np.savez(folder / f"s{number}.npz", hu=hu, subject=f"s{number}")
    return folder


@pytest.mark.filterwarnings("ignore:.*Calibrate again")
def test_every_subject_that_has_a_tissue_counts_for_it(tmp_path):
    asked = {"protocol": THINNED, "method": "rcps", "tissues": ["bone"], "slices": 2, **LEVELS}
    made = proxedge.calibrate(bony(tmp_path / "in", range(24)), **asked, out=tmp_path / "c.npz")
    assert (made["tissues"]["bone"]["subjects"], made["slices"]) == (24, 48)
    scans = proxedge.simulate(
        bony(tmp_path / "new", range(50, 60)), protocol=THINNED, out=tmp_path / "s"
    )
    results = proxedge.reconstruct(scans, protocol=THINNED, out=tmp_path / "r")
    audit = proxedge.audit(results, calibration=tmp_path / "c.npz")
    assert audit["tissues"]["bone"]["miss_rate"] <= LEVELS["epsilon"]

    with pytest.raises(ProxedgeError, match="without looking for soft tissue"):
        proxedge.calibrate(
            tmp_path / "c-work/results", tissues=["soft"], **LEVELS, out=tmp_path / "d.npz"
        )

    stored = proxedge.load_calibration(tmp_path / "c.npz")
    for subjects, covered in ((24, True), (14, False)):
        bone = {"bone": made["tissues"]["bone"] | {"subjects": subjects}}
        old = replace(stored, certificate=made | {"format": 2, "tissues": bone})
        certified = certify(proxedge.load_result(results[0]), old)
        assert certified.record["calibration"]["covered"] == covered


def test_half_the_dose_shows_in_the_finest_noise(pipeline, tmp_path):
    for number in range(100, 120):
        series = Patient(number).at(share_of_dose=0.5).save(tmp_path, honest=False)
        assert "its finest noise is" in verdict_on(pipeline, series)["reason"], number


@pytest.mark.filterwarnings("ignore:.*acquired differently")
@pytest.mark.parametrize("format", ["npz", "dicom"])
def test_the_command_line_counts_the_verdicts(site, tmp_path, format):
    Patient(100).save(tmp_path / "in")
    Patient(101).save(tmp_path / "in", KVP=80)
    words = ["reconstruct", tmp_path / "in", "--protocol", tmp_path / "p.toml", "--format", format]
    words += ["--calibration", site / "c.npz", "--out", tmp_path / "out"]
    (tmp_path / "p.toml").write_text('[scanner]\nkind = "ct-image"')
    printed = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout
    assert printed.endswith("verdict: 1 covered, 1 NOT covered.\n")
