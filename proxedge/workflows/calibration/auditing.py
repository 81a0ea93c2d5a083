"""How a calibration does on result files whose truth is known."""

from collections import Counter
from pathlib import Path
from typing import Any

from proxedge import calib
from proxedge.calib.novelty import ALARM
from proxedge.calib.regions import REGIONS
from proxedge.files.native.results import Result, read_subject
from proxedge.runtime.records import Verdict
from proxedge.workflows.calibration.summary import tissue_rows
from proxedge.workflows.certify import check_protocol, judged_record
from proxedge.workflows.intervals import cases_with_truth, record_of
from proxedge.workflows.site.provenance import is_calibration_subject

_LISTED = 5
_VERDICTS = {
    "within": "The miss rate is within the promised {epsilon:.4g}%.",
    "exceeds": "A miss rate EXCEEDS the promised {epsilon:.4g}%. Calibrate on such subjects.",
    "inconclusive": "These subjects neither confirm nor refute the promised {epsilon:.4g}%.",
    "not independent": "Only new subjects can test the promised {epsilon:.4g}%.",
}


def audit_files(files: list[Path], stored: calib.Calibration) -> dict[str, Any]:
    named = [read_subject(file) for file in files]
    subjects = [subject or str(file) for subject, file in zip(named, files, strict=True)]
    verdicts: dict[str, Verdict] = {}
    trained_on = set()

    def check(result: Result, case: calib.Case, name: str) -> None:
        if name not in verdicts:
            check_protocol(stored, record_of(result), name)
            record = judged_record(result, case, stored)
            verdicts[name] = record["calibration"]
            if record.get("subject_seen_in") == "training":
                trained_on.add(name)

    region = stored.certificate["region"]
    with cases_with_truth(
        files, subjects, region, check, "Auditing", 3 if stored.certificate.get("measures") else 2
    ) as cases:
        report = calib.audit(stored, cases)
    notes = _verdict_notes(list(verdicts.values()))
    if reused := report["subjects_in_calibration"]:
        notes.append(
            f"{reused} of the {report['subjects']} subjects were in the calibration set, which "
            "flatters the figures. Audit on new subjects."
        )
    elif any(is_calibration_subject(stored, subject, None) for subject in named):
        report |= {"verdict": "not independent", "passed": False}
        notes.append("Some patients were in the calibration set. Audit on new subjects.")
    if any("lesion" in name for name in report["untried"]):
        notes.append("To test the promises about lesions, add results of `simulate --lesion`.")
    if trained_on:
        report |= {"verdict": "not independent", "passed": False}
        notes.append(
            f"{len(trained_on)} file(s) show subjects that the model was trained on, which "
            "flatters the figures. Audit on new subjects."
        )
    if unnamed := named.count(None):
        notes.append(f"{unnamed} file(s) name no subject. Each was taken as a subject of its own.")
    return {"calibration": stored.certificate["id"], **report, "notes": notes}


def _verdict_notes(verdicts: list[Verdict]) -> list[str]:
    """The figures count every file. These say how many of them the promise was not about."""
    reasons = Counter(each["reason"] for each in verdicts if not each["covered"])
    doubts = Counter(
        doubt for each in verdicts for doubt in each["doubts"] if doubt != each["unusual"]
    )
    notes = [f"{n} file(s) are not covered. {why}" for why, n in reasons.most_common(_LISTED)]
    if others := sum(n for _, n in reasons.most_common()[_LISTED:]):
        notes.append(f"{others} more file(s) are not covered, for other reasons.")
    notes += [f"{n} file(s) are in doubt. {why}" for why, n in doubts.most_common(_LISTED)]
    unusual = sum(bool(each["unusual"]) for each in verdicts)
    if unusual > 1 + 2 * ALARM * len(verdicts):
        notes.append(f"{unusual} of {len(verdicts)} file(s) are unlike the calibration set.")
    return notes


def describe_audit(report: dict[str, Any]) -> str:
    """An audit as plain text."""
    length = "mean length" + (" (HU)" if report["units"] == "HU" else "")
    interval = f"{report['confidence']:.0%} interval"
    width = max([26, *map(len, report["measures"])])
    lines = [f"{'':<{width}}{'subjects':>8}{'miss rate':>11}{interval:>18}{length:>18}"]
    tissues = tissue_rows(report)
    rows = {REGIONS[report["region"]].capitalize(): report, **tissues, **report["measures"]}
    for name, row in rows.items():
        span = "{:.1%} to {:.1%}".format(*row["miss_rate_interval"])
        lines.append(
            f"{name:<{width}}{row['subjects']:>8}{row['miss_rate']:>11.1%}{span:>18}"
            f"{row['mean_length']:>18.4g}"
        )
    worst = report["by_subject"][0]
    lines += [
        "",
        _VERDICTS[report["verdict"]].format(epsilon=100 * report["epsilon"]),
        f"The highest miss rate is {worst['miss_rate']:.1%}, for subject {worst['subject']}.",
    ]
    if report["untried"]:
        lines.append(f"These subjects do not test the {'; '.join(report['untried'])}.")
    if not all(row["certified"] for row in tissues.values()):
        lines.append(
            "Only a tissue that is marked (promised) has a promise: see `calibrate --tissue`."
        )
    return "\n".join(lines + report["notes"])
