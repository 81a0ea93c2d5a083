import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from proxedge import calib
from proxedge.errors import ProxedgeError
from proxedge.files.native.calibrations import read_calibration, write_calibration
from proxedge.files.native.checksums import with_checksum
from proxedge.files.native.results import Result, read_result, write_result
from proxedge.workflows.calibration.auditing import describe_audit
from proxedge.workflows.calibration.summary import describe_certificate
from proxedge.workflows.certify import certify, check_protocol, warn_about
from proxedge.workflows.commands.apply import apply
from proxedge.workflows.commands.audit import audit
from proxedge.workflows.commands.calibrate import calibrate
from tests.calib.toys import phantom

LEVELS = {"epsilon": 0.3, "delta": 0.2}
RECORD = {
    "format": 1,
    "units": "HU",
    "fingerprint": "aa" * 32,
    "protocol": {"scanner": {"views": 20}, "method": {"name": "diffusion", "model": "c0ffee"}},
    "origin": "simulated",
}
OTHER = {
    **RECORD,
    "fingerprint": "bb" * 32,
    "protocol": {"scanner": {"views": 60}, "method": {"name": "diffusion", "model": "decade"}},
}


def result(seed, **changes):
    arrays = phantom(np.random.default_rng(seed))
    made = replace(Result(**arrays, subject=f"patient-{seed}", record=RECORD), **changes)
    return replace(made, record=made.record and with_checksum(made.record, vars(made)))


def write_all(folder, seeds, **changes):
    for seed in seeds:
        write_result(folder / f"scan-{seed}.npz", result(seed, **changes))
    return folder


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    calibrate(write_all(folder / "results", range(16)), **LEVELS, out=folder / "calibration.npz")
    return folder


@pytest.fixture
def stored(site):
    return read_calibration(site / "calibration.npz")


def test_the_file_states_the_guarantee_and_names_nobody(site, stored):
    certificate = stored.certificate
    assert (certificate["format"], certificate["region"]) == (3, "body")
    assert all(certificate[key] == RECORD[key] for key in ("protocol", "fingerprint", "origin"))
    text = " ".join(describe_certificate(certificate).split())
    assert certificate["statement"] in text
    assert "measured scans are not covered" in text
    with np.load(site / "calibration.npz") as archive:
        content = " ".join(str(archive[name]) for name in archive)
    assert not any(word in content for word in ("patient-", "scan-", site.name))


def test_renamed_files_give_the_same_calibration(stored, tmp_path):
    for seed in range(16):
        write_result(tmp_path / "in" / f"{99 - seed}.npz", result(seed, subject=None))
    out = tmp_path / "c.npz"
    with pytest.raises(ProxedgeError, match="--one-subject-per-file"):
        calibrate(tmp_path / "in", **LEVELS, out=out)
    again = calibrate(tmp_path / "in", **LEVELS, out=out, one_subject_per_file=True)
    assert again == stored.certificate


def test_threads_change_nothing(site, tmp_path, monkeypatch):
    certificates = []
    for threads in (1, 3):
        monkeypatch.setattr(
            "proxedge.workflows.calibration.fitting.usable_cpus", lambda n=threads: n
        )
        out = tmp_path / f"{threads}.npz"
        certificates.append(calibrate(site / "results", **LEVELS, opt_subjects=5, out=out))
    assert certificates[0] == certificates[1]


def test_too_few_subjects_are_refused_before_any_image_is_read(tmp_path):
    for index in range(30):
        np.savez(tmp_path / f"{index}.npz", lower=[np.nan], subject=str(index % 3))
    with pytest.raises(ProxedgeError, match=r"at least 25 in total .* and 3 can"):
        calibrate(tmp_path, epsilon=0.1, delta=0.1, out=tmp_path / "c.npz")


def test_apply_and_audit_agree_and_nothing_is_widened_twice(site, stored, tmp_path):
    path, fresh = site / "calibration.npz", write_all(tmp_path / "fresh", range(100, 105))
    outputs = apply(fresh, calibration=path, out=tmp_path / "once")
    once = [read_result(file) for file in outputs]
    assert once[0].record["calibration"]["covered"] is True
    assert once[0].record["calibration"]["id"] == stored.certificate["id"]
    assert np.array_equal(once[0].raw_lower, result(100).lower)
    twice = read_result(apply(outputs[0], calibration=path, out=tmp_path / "twice.npz")[0])
    assert np.array_equal(twice.upper, once[0].upper)

    report = audit(fresh, calibration=path)
    missed = [((r.truth < r.lower) | (r.truth > r.upper))[:, 2:-2, 2:-2] for r in once]
    assert report["miss_rate"] == pytest.approx(np.mean(missed))
    assert report == audit(outputs, calibration=path) == json.loads(json.dumps(report))
    assert report["notes"] == []
    assert "bone" in describe_audit(report)


@pytest.mark.filterwarnings("ignore:.*made on this subject")
def test_certified_results_calibrate_as_their_raw_selves(site, stored, tmp_path):
    outputs = apply(site / "results", calibration=site / "calibration.npz", out=tmp_path)
    assert calibrate(outputs, **LEVELS, out=tmp_path / "c.npz") == stored.certificate
    with pytest.raises(ProxedgeError, match="already certified"):
        certify(replace(read_result(outputs[0]), raw_lower=None), stored)


def test_audit_says_when_subjects_were_in_the_calibration_set(site):
    report = audit(site / "results", calibration=site / "calibration.npz")
    assert "16 of the 16 subjects were in the calibration set" in describe_audit(report)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"record": {**RECORD, "origin": "measured"}}, "a measured scan is not covered"),
        ({"image": np.full((2, 16, 16), -1000.0)}, "empty in every slice"),
    ],
)
def test_an_uncovered_result_is_widened_and_says_so(stored, changes, reason):
    certified = certify(result(100, truth=None, **changes), stored)
    assert certified.record["calibration"]["covered"] is False
    assert reason in certified.record["calibration"]["reason"]
    assert not np.array_equal(certified.upper, certified.raw_upper)


def test_an_unlike_scan_is_in_doubt_and_an_empty_slice_changes_nothing(tmp_path):
    calibrate(write_all(tmp_path, range(20)), **LEVELS, method="rcps", out=tmp_path / "c.npz")
    stored, usual = read_calibration(tmp_path / "c.npz"), result(100, truth=None)
    assert certify(usual, stored).record["calibration"]["unusual"] is None
    odd = replace(usual, upper=usual.upper + 30, record=RECORD)
    verdict = certify(odd, stored).record["calibration"]
    assert verdict["unusual"] in verdict["doubts"]
    air = np.full((1, 16, 16), -1000.0)
    longer = Result(*(np.concatenate([x, air]) for x in (odd.image, odd.lower, odd.upper)))
    assert certify(replace(longer, record=RECORD), stored).record["calibration"] == verdict
    with pytest.warns(UserWarning, match="unlike the calibration set .*interval width is high"):
        warn_about({"calibration": verdict | {"doubts": verdict["doubts"][:1]}}, Path("odd.npz"))


def test_subjects_that_the_model_has_met_are_caught(site, tmp_path):
    inputs, out = [site / "results", tmp_path / "in"], tmp_path / "c.npz"
    write_all(tmp_path / "in", [99], record={**RECORD, "subject_seen_in": "training"})
    with pytest.raises(ProxedgeError, match=r"scan-99.npz shows a subject .* trained on"):
        calibrate(inputs, **LEVELS, out=out)
    assert not audit(tmp_path / "in", calibration=site / "calibration.npz")["passed"]
    write_all(tmp_path / "in", [99], record={**RECORD, "subject_seen_in": "validation"})
    with pytest.warns(UserWarning, match="validated on"):
        calibrate(inputs, **LEVELS, out=out)


def test_groups_by_position_refuse_another_size_before_writing(site, tmp_path):
    path = tmp_path / "c.npz"
    calibrate(site / "results", **LEVELS, grouping="otsu", out=path)
    other = replace(result(99), **phantom(np.random.default_rng(99), size=20))
    write_result(tmp_path / "other.npz", other)
    with pytest.raises(ProxedgeError, match=r"other.npz: Groups by position need .*16, 16"):
        apply([site / "results", tmp_path / "other.npz"], calibration=path, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.filterwarnings("ignore:.*no checksum")
def test_colour_results_calibrate_apply_and_audit(tmp_path):
    for seed in range(17):
        arrays = phantom(np.random.default_rng(seed), slices=3)
        record = {**RECORD, "units": "image"}
        colour = Result(**{n: x[None] for n, x in arrays.items()}, subject=str(seed), record=record)
        write_result(tmp_path / ("new" if seed == 16 else "in") / f"{seed}.npz", colour)
    path = tmp_path / "c.npz"
    assert calibrate(tmp_path / "in", **LEVELS, out=path)["slices"] == 16
    certified = read_result(apply(tmp_path / "new", calibration=path, out=tmp_path / "out")[0])
    missed = (certified.truth < certified.lower) | (certified.truth > certified.upper)
    assert missed.shape == (1, 3, 16, 16)
    assert audit(tmp_path / "new", calibration=path)["miss_rate"] == pytest.approx(missed.mean())


def test_another_protocol_is_refused_by_its_settings(stored):
    message = "method.model is decade, not c0ffee; scanner.views is 60, not 20"
    with pytest.raises(ProxedgeError, match=message):
        check_protocol(stored, OTHER, "protocol.toml")
    with pytest.raises(ProxedgeError, match="the fingerprint is"):
        check_protocol(stored, {**RECORD, "fingerprint": "cc"}, "protocol.toml")


BAD_RESULTS = [
    ({"record": OTHER}, "scanner.views is 60"),
    ({"record": None}, "another program"),
    ({"lower": None}, "only one of"),
    ({"lower": np.full((2, 16, 16), 5e3)}, "swapped"),
    ({"upper": np.full((2, 16, 16), np.nan)}, "NaN"),
]
BAD_FOR_CALIBRATING = [
    ({"truth": None}, "no 'truth'"),
    ({"record": {**RECORD, "origin": "measured"}}, "is measured, but"),
]


@pytest.mark.parametrize(("changes", "message"), BAD_RESULTS + BAD_FOR_CALIBRATING)
def test_one_bad_result_stops_calibrate(site, tmp_path, changes, message):
    write_all(tmp_path, [99], **changes)
    with pytest.raises(ProxedgeError, match=message) as refusal:
        calibrate([site / "results", tmp_path], **LEVELS, out=tmp_path / "out" / "c.npz")
    assert "scan-99.npz" in str(refusal.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("changes", "message"), BAD_RESULTS)
def test_one_bad_result_stops_apply_and_audit(site, tmp_path, changes, message):
    inputs = [site / "results", write_all(tmp_path, [99], **changes)]
    with pytest.raises(ProxedgeError, match=message):
        apply(inputs, calibration=site / "calibration.npz", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
    with pytest.raises(ProxedgeError, match=message):
        audit(inputs, calibration=site / "calibration.npz")


def test_no_input_is_overwritten(site, tmp_path):
    first, path = site / "results" / "scan-0.npz", shutil.copy(site / "calibration.npz", tmp_path)
    with pytest.raises(ProxedgeError, match="would replace an input"):
        calibrate(site / "results", **LEVELS, out=first)
    with pytest.raises(ProxedgeError, match="would replace an input"):
        apply(first, calibration=path, out=path)
    with pytest.raises(ProxedgeError, match="is a folder"):
        calibrate(site / "results", **LEVELS, out=tmp_path)


@pytest.mark.parametrize("samples", [None, 5, 19])
def test_another_programs_results(tmp_path, stored, samples):
    rng = np.random.default_rng(0)

    def save(path, samples):
        truth = rng.normal(size=(8, 8))
        ends = {"lower": 0 * truth, "upper": 0 * truth}
        arrays = {"samples": rng.normal(size=(samples, 8, 8))} if samples else ends
        truth[4:] = 1000
        np.savez(path, **arrays, truth=truth, region=truth < 1000, subject=path.stem)
        return path

    files = [save(tmp_path / f"{index}.npz", samples) for index in range(16)]
    path, new = tmp_path / "c.npz", save(tmp_path / "new.npz", samples)
    certificate = calibrate(files, **LEVELS, out=path)
    assert (certificate["origin"], certificate["region"]) == ("unverified", "mask")
    with pytest.warns(UserWarning, match="origin is unverified"):
        certified = read_result(apply(new, calibration=path, out=tmp_path / "out")[0])
    assert 1 < np.mean(certified.upper - certified.lower) < 10
    assert certified.record["calibration"]["covered"] is False
    assert np.array_equal(certify(certified, read_calibration(path)).upper, certified.upper)
    assert "unverified" in describe_audit(audit(new, calibration=path))
    with pytest.raises(ProxedgeError, match="samples is 7"):
        apply(save(new, 7), calibration=path, out=tmp_path / "refused")
    with pytest.raises(ProxedgeError, match="another program"):
        certify(result(0), read_calibration(path))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays: arrays.update(lambdas=arrays["lambdas"] / 2), "damaged or was edited"),
        (lambda arrays: arrays.pop("rule"), "damaged or was edited"),
        (lambda arrays: arrays.update(certificate='{"format": 1}'), "damaged or was edited"),
        (lambda arrays: arrays.update(certificate='{"format": 4}'), "Upgrade"),
        (lambda arrays: arrays.pop("certificate"), "not a calibration"),
        (lambda arrays: arrays.update(rule=np.array([{}])), "no Python objects"),
    ],
)
def test_a_damaged_calibration_is_refused(site, tmp_path, change, message):
    with np.load(site / "calibration.npz") as archive:
        arrays = dict(archive)
    change(arrays)
    np.savez(tmp_path / "c.npz", **arrays)
    with pytest.raises(ProxedgeError, match=message):
        read_calibration(tmp_path / "c.npz")


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "k-rcps-paper", "groups": 2}, {"method": "rcps", "shift": "scale"}],
)
def test_a_calibration_made_on_arrays_can_be_saved_and_used_on_files(tmp_path, options):
    cases = [calib.Case(**phantom(np.random.default_rng(seed))) for seed in range(16)]
    made = calib.calibrate(cases, **LEVELS, **options)
    write_calibration(tmp_path / "c.npz", made)
    read = read_calibration(tmp_path / "c.npz")
    assert (read.rule.settings(), read.seen) == (made.rule.settings(), made.seen)
    assert np.array_equal(calib.apply(read, cases[0]), calib.apply(made, cases[0]))
    assert "unverified" in certify(result(0, record=None), read).record["calibration"]["reason"]


def test_a_format_1_file_still_opens_and_widens_as_it_did():
    old = read_calibration(Path(__file__).parents[1] / "formats" / "calibration-1.npz")
    assert (old.certificate["format"], old.certificate["subjects"], len(old.seen)) == (1, 16, 192)
    assert old.certificate["protocol"] == RECORD["protocol"]
    assert old.certificate["id"] in describe_certificate(old.certificate)
    image = np.float32([[[0, 0, 0, 5, 900, 900, 0, -900, -1000, -1000]]])
    certified = certify(Result(image, image - 5, image + 5, record=RECORD), old)
    assert (certified.upper - image).ravel() == pytest.approx(
        [12.13, 12.12, 13.34, 13.23, 92.93, 92.68, 15.35, 12.66, 12.8, 11.68], abs=0.01
    )


def test_a_format_2_file_still_opens_with_its_discs():
    old = read_calibration(Path(__file__).parents[1] / "formats" / "calibration-2.npz")
    assert (old.certificate["format"], old.certificate["subjects"]) == (2, 40)
    assert "48 mm disc" in describe_certificate(old.certificate)


def test_a_format_3_file_still_opens_with_its_acquisition():
    old = read_calibration(Path(__file__).parents[1] / "formats" / "calibration-3.npz")
    assert old.certificate["format"] == 3
    assert old.certificate["acquisition"]["settings"]["kernel"] == {"B30F": 10}
