"""Widening a result's intervals with a calibration, and saying whether its promise covers them."""

import warnings
from dataclasses import replace

import numpy as np

from proxedge import calib
from proxedge.calib import Calibration, Case
from proxedge.calib.certificate import certified_tissues
from proxedge.calib.novelty import ALARM, SUMMARIES, p_value, slice_summaries
from proxedge.calib.regions import rough_region
from proxedge.calib.rules.rule import require_size
from proxedge.errors import ProxedgeError
from proxedge.files.native.results import Result
from proxedge.runtime.records import Likeness, Record, Verdict
from proxedge.workflows.coverage import record_gap
from proxedge.workflows.doubts import doubts_about
from proxedge.workflows.intervals import raw_case, record_of, require_same_protocol


def check_protocol(stored_calibration: Calibration, record: Record, name: str) -> None:
    """Refuse a record of another protocol or model, and name the settings that differ."""
    remedy = "Use the calibration's protocol, or calibrate for this one."
    require_same_protocol(stored_calibration.certificate, "the calibration", record, name, remedy)


def certify(result: Result, stored_calibration: Calibration) -> tuple[Result, Verdict]:
    """The result with calibrated ends, and the verdict in its record on whether it is covered.

    The raw ends are kept, and are what a later calibration starts from.
    """
    case = matching_case(result, stored_calibration, "The result")
    lower, upper = calib.apply(stored_calibration, case)
    certificate, record = stored_calibration.certificate, record_of(result)
    gap = record_gap(certificate, record) or _region_gap(certificate["region"], case)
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
        "reason": gap or "The protocol, the model and the origin are those of the calibration.",
        **_likeness(stored_calibration, *_summary(case, certificate["region"])),
    }
    certified = replace(
        result,
        lower=lower,
        upper=upper,
        raw_lower=case.lower,
        raw_upper=case.upper,
        record={**record, "calibration": verdict},
    )
    return certified, verdict


def whole_verdict(calibration: Calibration, record: Record, verdicts: list[Verdict]) -> Verdict:
    """One verdict from those of a result's slices. Empty slices do not spoil it."""
    summaries = [verdict["summary"] for verdict in verdicts if verdict["summary"]]
    rows = np.array([[each[name] for name in SUMMARIES] for each in summaries], float)
    likeness = _likeness(calibration, rows, [int(each["slices"] or 0) for each in summaries])
    verdict: Verdict = {**max(verdicts, key=lambda verdict: verdict["covered"]), **likeness}
    if gap := record_gap(calibration.certificate, record):
        verdict["covered"], verdict["reason"] = False, gap
    return verdict


def warn_about(record: Record, result: object) -> None:
    """Say what casts doubt on a result: its noise, its refiner's training, or its calibration."""
    for doubt in doubts_about(record):
        warnings.warn(f"{result}: {doubt}", stacklevel=2)
    if (verdict := record.get("calibration")) is None:
        return
    if not verdict["covered"]:
        warnings.warn(verdict["reason"], stacklevel=2)
    if verdict.get("unusual"):
        warnings.warn(f"{result}: {verdict['unusual']}", stacklevel=2)


def _summary(case: Case, region: str) -> tuple[np.ndarray, list[int]]:
    if region == "mask" and case.region is None:
        return np.empty(0), []
    rows = slice_summaries(case, rough_region(case, region))
    return rows, [1] * len(rows)


def _likeness(calibration: Calibration, rows: np.ndarray, slices: list[int]) -> Likeness:
    """How like the calibration set a scan is. Each row sums up so many of its `slices`."""
    if not slices:
        return {"p_value": None, "unusual": None, "summary": None}
    mean = np.average(rows, axis=0, weights=slices)
    chance, oddity = p_value(calibration.reference, mean, sum(slices))
    warning = (
        f"The scan is unlike the calibration set (p = {chance:.2g}; its {oddity}), so the "
        f"guarantee may not hold for it. Up to {ALARM:.0%} of ordinary scans get this warning too."
    )
    values = [None if np.isnan(value) else value for value in mean.tolist()]
    return {
        "p_value": chance,
        "unusual": warning if chance <= ALARM else None,
        "summary": {"slices": sum(slices), **dict(zip(SUMMARIES, values, strict=True))},
    }


def _region_gap(region: str, case: Case) -> str | None:
    if region == "mask" and case.region is None:
        return "The guarantee is about a 'region' mask, and the result has none."
    if not rough_region(case, region).any():
        return f"The guarantee is about the {region}, which is empty in every slice."
    return None


def matching_case(result: Result, stored: Calibration, name: str) -> Case:
    case = raw_case(result, name)
    check_protocol(stored, record_of(result), name)
    if missing := [array for array in stored.rule.needs if getattr(case, array) is None]:
        raise ProxedgeError(
            f"{name} has no '{missing[0]}', from which the calibration sets the intervals. "
            "Reconstruct it again."
        )
    if stored.rule.positions is not None:
        try:
            require_size(case, stored.rule.positions.shape)
        except ProxedgeError as error:
            raise ProxedgeError(f"{name}: {error}") from error
    return case
