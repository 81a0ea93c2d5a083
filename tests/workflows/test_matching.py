"""`calibrate --match`: a site's routine series, and real low-dose series of other patients."""

import numpy as np
import pydicom
import pytest

import proxedge
from proxedge.calib.certificate import MATCHED
from proxedge.errors import ProxedgeError
from proxedge.workflows.calibration.summary import describe_certificate
from proxedge.workflows.site.equivalence import MARGINS, differences, times_as_many
from tests.site import Patient

# The real scans have a third of the dose, which the protocol does not know.
PROTOCOL = {"scanner": {"kind": "ct-image", "dose": 0.1}, "method": {"name": "direct"}}
ASKED = {"protocol": PROTOCOL, "epsilon": 0.2, "delta": 0.2, "method": "rcps", "discs": [20]}
LOW = 1 / 3

pytestmark = pytest.mark.filterwarnings("ignore:The result")


def save(folder, numbers, dose=1.0, kernel="B30f", honest=True):
    for number in numbers:
        Patient(number, kernel=kernel).save(folder, 1, dose, honest)
    return folder


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    save(folder / "archive", range(70))
    save(folder / "low", range(100, 150), LOW)
    return folder


@pytest.fixture(scope="module")
def certificate(site):
    return proxedge.calibrate(site / "archive", match=site / "low", **ASKED, out=site / "c.npz")


@pytest.fixture(scope="module")
def pipeline(site, certificate):
    return proxedge.Pipeline(PROTOCOL, calibration=site / "c.npz")


def test_the_dose_is_found_and_nobody_serves_twice(certificate):
    match = certificate["match"]
    assert match["adjustment"]["dose"] == pytest.approx(LOW, rel=0.25)
    assert (match["subjects_tuning"], certificate["subjects"]) == (14, 56)
    assert (match["subjects_fitting"], match["subjects_testing"]) == (25, 25)
    assert "passed a test on 25 others" in " ".join(describe_certificate(certificate).split())


def test_real_scans_are_covered_and_keep_the_promise(pipeline, tmp_path):
    covered, missed = [], []
    for patient in map(Patient, range(200, 240)):
        result = pipeline.run(patient.save(tmp_path, 1, LOW))
        # The routine scan goes on where this one stopped.
        truth = LOW * patient.images(1, LOW) + (1 - LOW) * patient.images(1, 1 - LOW)
        covered.append(result.record["calibration"]["covered"])
        missed.append(((truth < result.lower) | (truth > result.upper))[truth > -500].mean())
    assert np.mean(covered) >= 0.85
    assert 0.1 < np.mean(missed) <= 0.2


@pytest.mark.parametrize("other", [{"dose": LOW / 4}, {"dose": LOW, "kernel": "B45f"}], ids=str)
def test_another_dose_or_kernel_is_not_covered(pipeline, tmp_path, other):
    for series in save(tmp_path, range(200, 210), **other, honest=False).iterdir():
        assert "acquired differently" in pipeline.run(series).record["calibration"]["reason"]


def test_a_patient_of_the_fit_and_a_simulated_scan_are_not_covered(site, pipeline, tmp_path):
    assert "made on this subject" in pipeline.run(site / "low/p100").record["calibration"]["reason"]
    (scan,) = proxedge.simulate(
        Patient(200).save(tmp_path, 1), protocol=PROTOCOL, out=tmp_path / "s.npz"
    )
    assert "is for real scans" in pipeline.run(scan).record["calibration"]["reason"]


def test_every_statement_of_the_promise_names_the_assumption(site, certificate, tmp_path):
    stored, result = {"calibration": site / "c.npz"}, tmp_path / "r.npz"
    series = Patient(200).save(tmp_path, 1, LOW)
    proxedge.reconstruct(series, protocol=PROTOCOL, **stored, out=result)
    (row,) = proxedge.measure(result, **stored, at=(0, 48, 20), diameter=20)
    proxedge.report(result, out=tmp_path / "r.html")
    proxedge.apply(result, **stored, out=tmp_path / "dicom", format="dicom")
    images = [pydicom.dcmread(x) for x in (tmp_path / "dicom").rglob("*.dcm")]
    assert row["covered"]
    assert len(images) == 3
    for text in (certificate["statement"], row["promise"], *(x.ImageComments for x in images)):
        assert MATCHED in text
    assert all("by match" in x.SeriesDescription for x in images)
    assert (tmp_path / "r.html").read_text("utf-8").count(MATCHED) >= 3  # the card, pixel and disc


def refusal(site, low, **options):
    with pytest.raises(ProxedgeError) as caught:
        proxedge.calibrate(site / "archive", match=low, **ASKED | options, out=low / "c.npz")
    assert not list(low.glob("c*"))
    return str(caught.value)


def test_another_kernel_is_refused_by_its_tag_or_else_by_its_noise(site, tmp_path):
    honest = save(tmp_path / "a", range(100, 116), LOW, "B45f")
    assert "unlike the archive: its kernel is B45F, not B30F" in refusal(site, honest)
    hidden = refusal(site, save(tmp_path / "b", range(100, 130), LOW, "B45f", honest=False))
    assert "scans differ" in hidden
    assert "its mean frequency" in hidden


def test_patients_of_the_archive_do_not_count_as_others(site, tmp_path):
    assert "There are 70 and 10" in refusal(site, save(tmp_path, range(60, 80), LOW))


def test_routine_series_are_no_low_dose(site, tmp_path):
    assert "hardly noisier" in refusal(site, save(tmp_path, range(100, 120)))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"protocol": None}, "Add --protocol"),
        ({"truth": "."}, "only one of them"),
        ({"protocol": PROTOCOL | {"method": {"name": "tv", "planes": 3}}}, "without planes = 3"),
    ],
)
def test_what_it_cannot_go_with(site, tmp_path, options, words):
    assert words in refusal(site, save(tmp_path, [100], LOW), **options)


def test_a_dry_run_tests_too_and_the_low_doses_may_lie_in_the_archive(site, certificate, tmp_path):
    inputs = [site / "archive", site / "low"]
    report = proxedge.calibrate(
        inputs, match=site / "low", **ASKED, out=tmp_path / "c.npz", dry_run=True
    )
    assert report["match"] == certificate["match"]
    assert report["subjects"] == 56
    assert not list(tmp_path.iterdir())


def patients(rng, count, level=0.0, size=0.0):
    """Noise rises steeply with size, and scatters by a tenth beside that."""
    sizes = rng.normal(size, 0.15, count)
    others = ("frequency", "centre", "streaks")
    return [
        {"size": x, "level": level + 2 * x + rng.normal(0, 0.1)}
        | dict.fromkeys(("pixel", "starvation", "oblong"), 0)
        | dict(zip(others, rng.normal(0, 0.01, 3), strict=True))
        for x in sizes
    ]


def share_passing(real, **how):
    rng = np.random.default_rng(0)
    trials = (differences(patients(rng, real, **how), patients(rng, 50)) for _ in range(300))
    return np.mean([each["level"].is_within(MARGINS["level"][0]) for each in trials])


@pytest.mark.parametrize("real", [8, 30])
def test_a_difference_at_the_margin_passes_one_time_in_twenty_at_most(real):
    assert share_passing(real, level=np.log(1.15), size=-0.1) <= 0.05 + 2 * 0.0126


def test_larger_patients_are_no_difference_and_too_few_show_nothing():
    assert share_passing(30, size=0.1) > 0.95
    assert share_passing(4) < 0.3


def test_it_says_how_many_patients_it_takes():
    rng = np.random.default_rng(1)
    fit, test = (differences(patients(rng, 200), patients(rng, n)) for n in (100, 400))
    factor = times_as_many(fit, test)
    by_hand = 1.645 * (1 / 200 + 1 / 400) ** 0.5 + 1.28 * (2 / 200 + 1 / 100 + 1 / 400) ** 0.5
    assert factor == pytest.approx((0.1 * by_hand / np.log(1.15)) ** 2, rel=0.35)
