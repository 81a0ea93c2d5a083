"""`proxedge apply`: from results and a calibration to certified results."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from proxedge import calib
from proxedge.calib import Calibration, Case
from proxedge.calib.regions import counted_slices
from proxedge.files.calibrations import read_calibration
from proxedge.files.results import Result, read_result, write_result
from proxedge.workflows.intervals import raw_case, record_of, require_same_protocol
from proxedge.workflows.paths import PathLike, Paths, input_files, output_files, refuse_overwriting
from proxedge.workflows.progress import progress

_CARRIED = ("id", "statement", "assumptions", "epsilon", "delta", "region")


def apply(results: Paths, *, calibration: PathLike, out: PathLike) -> list[Path]:
    """Write a certified copy of each result. Every input is checked before any is written."""
    stored = read_calibration(calibration)
    files = input_files(results)
    outputs = output_files(files, out)
    refuse_overwriting([Path(calibration).expanduser()], outputs)
    for file in progress(files, "Checking", "results"):
        _matching_case(read_result(file), stored, str(file))
    for file, output in zip(progress(files, "Certifying", "results"), outputs, strict=True):
        write_result(output, certify(read_result(file), stored))
    return outputs


def check_protocol(stored_calibration: Calibration, record: dict[str, Any], name: str) -> None:
    """Refuse a record of another protocol or model, and name the settings that differ."""
    remedy = "Use the calibration's protocol, or calibrate for this one."
    require_same_protocol(stored_calibration.certificate, "the calibration", record, name, remedy)


def certify(result: Result, stored_calibration: Calibration) -> Result:
    """The result with calibrated ends, and a record that says whether the guarantee covers it.

    The raw ends are kept, and are what a later calibration starts from.
    """
    case = _matching_case(result, stored_calibration, "The result")
    lower, upper = calib.apply(stored_calibration, case)
    certificate, record = stored_calibration.certificate, record_of(result)
    gap = origin_gap(certificate, record) or _region_gap(certificate["region"], case)
    entry = {
        **{key: certificate[key] for key in _CARRIED},
        "covered": gap is None,
        "reason": gap or "The protocol, the model and the origin are those of the calibration.",
    }
    return replace(
        result,
        lower=lower,
        upper=upper,
        raw_lower=case.lower,
        raw_upper=case.upper,
        record={**record, "calibration": entry},
    )


def whole_verdict(calibration: Calibration, verdicts: list[dict[str, Any]]) -> dict[str, Any]:
    """One verdict from those of a result's slices. Empty slices do not keep it from being covered."""
    return max(verdicts, key=lambda verdict: verdict["covered"])


def warn_about(record: dict[str, Any], result: Path) -> None:
    """Say what keeps the guarantee from covering a result."""
    if not record.get("calibration", {}).get("covered", True):
        warnings.warn(record["calibration"]["reason"], stacklevel=2)


def origin_gap(certificate: dict[str, Any], record: dict[str, Any]) -> str | None:
    """Why a result's origin keeps the guarantee from covering it, if it does."""
    ours, theirs = certificate["origin"], record.get("origin", "unverified")
    if "unverified" in (ours, theirs):
        return (
            "The origin is unverified: the guarantee holds only if the result was made as the "
            "calibration's results were, which cannot be checked."
        )
    if ours != theirs:
        return f"The calibration was made on {ours} scans, so a {theirs} scan is not covered."
    return None


def _region_gap(region: str, case: Case) -> str | None:
    if region == "mask" and case.region is None:
        return "The guarantee is about a 'region' mask, and the result has none."
    if not counted_slices(case, region).any():
        return f"The guarantee is about the {region}, which is empty in every slice."
    return None


def _matching_case(result: Result, stored: Calibration, name: str) -> Case:
    case = raw_case(result, name)
    check_protocol(stored, record_of(result), name)
    return case
