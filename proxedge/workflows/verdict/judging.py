"""Whether a calibration's promise covers a result of its protocol, and what casts doubt on it."""

from collections.abc import Iterable

import numpy as np

from proxedge.calib import Calibration, Case
from proxedge.calib.certificate import DRAWN_SLICES, MATCHED, Certificate, certified_tissues
from proxedge.calib.novelty import ALARM, SUMMARIES, p_value, slice_summaries
from proxedge.calib.regions import rough_region
from proxedge.runtime.records import Record, Verdict, corrections_of
from proxedge.workflows.verdict.acquisition import compare
from proxedge.workflows.verdict.physics import other_physics

_COVERED = "The scan was acquired and reconstructed as the calibration's were."
_COVERED_BY_MATCH = (
    "The scan was acquired as the real low-dose scans were, to which the calibration's simulated "
    "noise was matched."
)
_NO_CHECKSUM = "The result has no checksum, so it cannot be checked for changes since it was made."
_CORRECTIONS = {
    "truncated": "wider than the detector",
    "outside_grid": "partly outside the image's grid",
}


def judge(calibration: Calibration, record: Record, slices: Iterable[Case]) -> Verdict:
    """The verdict that every command, page and DICOM description shows.

    `record` must have been `checked` against its arrays. `slices` are the result's raw intervals,
    any number at a time.
    """
    certificate = calibration.certificate
    summaries = _summaries(slices, certificate["region"])
    acquisition = compare(certificate.get("acquisition"), record)
    gap = (
        record.get("excluded")
        or _flawed(certificate)
        or _uncorrected(certificate, record)
        or _other_origin(certificate, record)
        or other_physics(certificate, record)
        or _other_acquisition(acquisition.differences)
        or _known_subject(record)
        or _no_region(certificate["region"], summaries)
    )
    chance, unusual = _likeness(calibration, summaries)
    unchecked = acquisition.doubts + ([] if "checksum" in record else [_NO_CHECKSUM])
    unchecked += _unmet(certificate, record)
    verdict: Verdict = {
        "id": certificate["id"],
        "statement": certificate["statement"],
        "assumptions": certificate["assumptions"],
        "epsilon": certificate["epsilon"],
        "delta": certificate["delta"],
        "region": certificate["region"],
        "tissues": certified_tissues(certificate),
        "measures": certificate.get("measures", []),
        "covered": gap is None,
        "reason": gap or _COVERED,
        "doubts": ([unusual] if unusual else []) + ([] if gap else unchecked),
        "p_value": chance,
        "unusual": unusual,
        "summary": _described(summaries),
    }
    if "match" in certificate:
        verdict |= {"matched": MATCHED, "reason": gap or _COVERED_BY_MATCH}
    return verdict


def _flawed(certificate: Certificate) -> str | None:
    """Before format 3, a subject whose drawn slices missed a tissue was left out of its bound."""
    if certificate.get("format", 3) > 2 or DRAWN_SLICES not in certificate["assumptions"]:
        return None
    for name in certified_tissues(certificate):
        if certificate["tissues"][name]["subjects"] < certificate["subjects_cal"]:
            return (
                f"The calibration left out subjects whose few drawn slices had no {name}, so its "
                "promise may be false. Calibrate again."
            )
    return None


def _uncorrected(certificate: Certificate, record: Record) -> str | None:
    """A calibration from before the corrections saw other images of a body that needs one."""
    names = sorted(corrections_of(record).keys() & _CORRECTIONS)
    if not names or "corrected" in certificate.get("acquisition", {}):
        return None
    return (
        f"The body is {_CORRECTIONS[names[-1]]}, which was not corrected when the calibration was "
        "made. Calibrate again, from new reconstructions."
    )


def _unmet(certificate: Certificate, record: Record) -> list[str]:
    met = certificate["acquisition"].get("corrected", {}) if "acquisition" in certificate else {}
    return [
        f"The body is {words}, which was not so in any calibration scan."
        for name, words in _CORRECTIONS.items()
        if name in corrections_of(record) and name not in met
    ]


def _other_origin(certificate: Certificate, record: Record) -> str | None:
    ours, theirs = certificate["origin"], record.get("origin", "unverified")
    if "unverified" in (ours, theirs):
        return (
            "The origin is unverified: the guarantee holds only if the result was made as the "
            "calibration's results were, which cannot be checked."
        )
    if ours != theirs and "match" in certificate:
        return "The calibration is for real scans, to which it was matched, and this is simulated."
    if ours != theirs:
        return f"The calibration was made on {ours} scans, so a {theirs} scan is not covered."
    return None


def _other_acquisition(differences: list[str]) -> str | None:
    if not differences:
        return None
    return (
        f"The scan was acquired differently from the calibration's scans: {'; '.join(differences)}."
    )


def _known_subject(record: Record) -> str | None:
    if record.get("subject_seen_in") == "training":
        return "The model was trained on this subject, and the guarantee is about new ones."
    if record.get("subject_in_calibration"):
        return "The calibration was made on this subject, and the guarantee is about new ones."
    return None


def _no_region(region: str, summaries: np.ndarray) -> str | None:
    if len(summaries):
        return None
    if region == "mask":
        return "The guarantee is about a 'region' mask, and the result has none, or an empty one."
    return f"The guarantee is about the {region}, which is empty in every slice."


def _summaries(slices: Iterable[Case], region: str) -> np.ndarray:
    """A row for each slice that has some of the region."""
    usable = (case for case in slices if region != "mask" or case.region is not None)
    rows = [slice_summaries(case, rough_region(case, region)) for case in usable]
    return np.concatenate([np.empty((0, len(SUMMARIES))), *rows])


def _likeness(calibration: Calibration, summaries: np.ndarray) -> tuple[float | None, str | None]:
    if not len(summaries):
        return None, None
    chance, oddity = p_value(calibration.reference, summaries.mean(axis=0), len(summaries))
    warning = (
        f"The scan is unlike the calibration set (p = {chance:.2g}; its {oddity}), so the "
        f"guarantee may not hold for it. Up to {ALARM:.0%} of ordinary scans get this warning too."
    )
    return chance, warning if chance <= ALARM else None


def _described(summaries: np.ndarray) -> dict[str, float | None] | None:
    if not len(summaries):
        return None
    means = [None if np.isnan(value) else value for value in summaries.mean(axis=0).tolist()]
    return {"slices": len(summaries), **dict(zip(SUMMARIES, means, strict=True))}
