"""The values of a result's discs or organs, with their certified intervals."""

import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxedge import calib
from proxedge.errors import ProxedgeError
from proxedge.files.images.labels import read_labels
from proxedge.files.native.results import Result
from proxedge.workflows.batch.paths import PathLike, as_path
from proxedge.workflows.certify import judged_record, matching_case
from proxedge.workflows.doubts import doubts_about


def measure_result(
    result: Result,
    name: str,
    calibration: calib.Calibration,
    centres: Sequence[Sequence[int]],
    diameter: float | None,
    labels: PathLike | ArrayLike | None = None,
) -> list[dict[str, Any]]:
    """A row for each disc or, with no `centres`, for each label."""
    case = matching_case(result, calibration, name)
    record = judged_record(result, case, calibration)
    if bool(centres) != (diameter is not None) or (centres and labels is not None):
        raise ProxedgeError(
            "To measure discs, give both --at and --diameter. To measure organs, give --labels "
            "alone."
        )
    if labels is not None:
        case = replace(case, labels=_labels(labels, result, case.lower.shape))
    if not centres and (case.labels is None or not case.labels.any()):
        raise ProxedgeError("There is no label to measure. Give --labels, or --at with --diameter.")
    for doubt in doubts_about(record):
        warnings.warn(f"{name}: {doubt}", stacklevel=2)
    verdict = record["calibration"]
    uncovered = {} if verdict["covered"] else {"covered": False, "promise": verdict["reason"]}
    return [
        {
            **row,
            **uncovered,
            "doubts": [*verdict["doubts"], *row["doubts"]],
            "units": "share" if row["kind"] == "organ share" else calibration.certificate["units"],
            "calibration": verdict["id"],
        }
        for row in calib.measure(calibration, case, at=centres or None, diameter_mm=diameter)
    ]


def _labels(labels: Any, result: Result, shape: tuple[int, ...]) -> np.ndarray:
    if isinstance(labels, str) or hasattr(labels, "__fspath__"):
        labels = read_labels(as_path(labels, "label image"), result, shape)
    numbers = np.asarray(labels)
    if numbers.shape not in (shape, shape[1:] if shape[0] == 1 else shape):
        raise ProxedgeError(
            f"The labels have shape {numbers.shape}, and the result {shape}. Draw them on the "
            "result, which `apply --format nifti` writes."
        )
    if (
        numbers.dtype.kind not in "biuf"
        or not (np.rint(numbers) == numbers).all()
        or numbers.min() < 0
    ):
        raise ProxedgeError(
            "The labels must be whole numbers, with 0 for none. Give a label image."
        )
    return numbers.reshape(shape)


def describe_measurements(rows: Sequence[dict[str, Any]]) -> str:
    """A table, with each promise and doubt as a numbered note."""
    notes = list(dict.fromkeys(note for row in rows for note in (row["promise"], *row["doubts"])))
    width = max(len(row["region"]) for row in rows)
    lines = [f"{'':<{width}}{'value':>11}{'interval':>24}  covered"]
    for row in rows:
        value, lower, upper = (
            _amount(row[key], row["units"]) for key in ("value", "lower", "upper")
        )
        interval = "none" if row["lower"] is None else f"{lower.removesuffix(' HU')} to {upper}"
        answer = "NO" if not row["covered"] else "IN DOUBT" if row["doubts"] else "yes"
        marks = (f"[{notes.index(note) + 1}]" for note in (row["promise"], *row["doubts"]))
        covered = f"{answer} {''.join(marks)}"
        lines.append(f"{row['region']:<{width}}{value:>11}{interval:>24}  {covered}")
    footnotes = (textwrap.fill(f"[{n}] {note}", 88) for n, note in enumerate(notes, 1))
    return "\n".join([*lines, "", *footnotes])


def _amount(value: float | None, units: str | None) -> str:
    if value is None:
        return ""
    return {"share": "{:.1%}", "HU": "{:.1f} HU"}.get(units or "", "{:.4g}").format(value)
