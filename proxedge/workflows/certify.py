"""Widening a result's intervals with a calibration, and giving it that calibration's verdict."""

import warnings
from dataclasses import replace

from proxedge import calib
from proxedge.calib import Calibration, Case
from proxedge.calib.rules.rule import require_size
from proxedge.errors import ProxedgeError
from proxedge.files.native.checksums import checked, with_checksum
from proxedge.files.native.results import Result
from proxedge.runtime.records import Record
from proxedge.workflows.doubts import doubts_about
from proxedge.workflows.intervals import raw_case, record_of, require_same_protocol
from proxedge.workflows.site.provenance import is_calibration_subject
from proxedge.workflows.verdict.judging import judge


def check_protocol(calibration: Calibration, record: Record, name: str) -> None:
    """Refuse a record of another protocol or model, and name the settings that differ."""
    remedy = "Use the calibration's protocol, or calibrate for this one."
    require_same_protocol(calibration.certificate, "the calibration", record, name, remedy)


def matching_case(result: Result, calibration: Calibration, name: str) -> Case:
    """The result's raw intervals, if the calibration can be applied to them."""
    case = raw_case(result, name)
    check_protocol(calibration, record_of(result), name)
    if missing := [array for array in calibration.rule.needs if getattr(case, array) is None]:
        raise ProxedgeError(
            f"{name} has no '{missing[0]}', from which the calibration sets the intervals. "
            "Reconstruct it again."
        )
    if calibration.rule.positions is not None:
        try:
            require_size(case, calibration.rule.positions.shape)
        except ProxedgeError as error:
            raise ProxedgeError(f"{name}: {error}") from error
    return case


def judged_record(result: Result, case: Case, calibration: Calibration) -> Record:
    """The record of a stored result, whose `matching_case` this is, with the verdict in it."""
    record = checked(record_of(result), vars(result))
    is_known = is_calibration_subject(calibration, result.subject, result.truth)
    if record.get("calibration", {}).get("id") == calibration.certificate["id"]:
        is_known |= record.get("subject_in_calibration", False)
    record = {**record, "subject_in_calibration": is_known}
    return {**record, "calibration": judge(calibration, record, [case])}


def certify(result: Result, calibration: Calibration, name: str = "The result") -> Result:
    """The result with calibrated ends. The raw ones are kept, for any later calibration."""
    case = matching_case(result, calibration, name)
    record = judged_record(result, case, calibration)
    lower, upper = calib.apply(calibration, case)
    result = replace(result, lower=lower, upper=upper, raw_lower=case.lower, raw_upper=case.upper)
    if "checksum" in record:
        record = with_checksum(record, vars(result))
    return replace(result, record=record)


def warn_about(record: Record, result: object) -> None:
    """Say what casts doubt on a result: its noise, its refiner's training, or its calibration."""
    doubts = doubts_about(record)
    if verdict := record.get("calibration"):
        doubts += ([] if verdict["covered"] else [verdict["reason"]]) + verdict["doubts"]
    for doubt in doubts:
        warnings.warn(f"{result}: {doubt}", stacklevel=2)
