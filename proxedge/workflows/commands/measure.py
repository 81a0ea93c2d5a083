"""`proxedge measure`: the value of a disc or an organ, with its certified interval."""

import csv
import io
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

from numpy.typing import ArrayLike

from proxedge.files.native.results import Result
from proxedge.workflows.batch.paths import PathLike
from proxedge.workflows.calibration.measuring import measure_result
from proxedge.workflows.recipes import CalibrationLike, load_calibration
from proxedge.workflows.results import load_result

_COLUMNS = (
    "region",
    "value",
    "lower",
    "upper",
    "units",
    "covered",
    "promise",
    "calibration",
    "doubts",
)


def measure(
    result: Result | PathLike,
    *,
    calibration: CalibrationLike,
    at: Iterable[Sequence[int]] | Sequence[int] | None = None,
    diameter: float | None = None,
    labels: PathLike | ArrayLike | None = None,
) -> list[dict[str, Any]]:
    """Measure the mean of each disc or organ, with its calibrated interval.

    Args:
        result: A result, or its .npz file. The calibration need not have been applied to it.
        calibration: A calibration of the result's protocol.
        at: The centres of discs, each as (slice, row, column), counted from 0.
        diameter: The discs' diameter in mm.
        labels: A label image whose organs to measure in place of discs: an array, a NIfTI file, a
            DICOM segmentation or an .npz file. The default is the result's own labels.

    Returns:
        A dict for each region, with its `value`, `lower` and `upper`. `covered` says whether the
        guarantee applies, `promise` states it in words, and `doubts` lists any reasons for caution.
    """
    stored = load_calibration(calibration)
    name = "The result" if isinstance(result, Result) else str(result)
    opened = result if isinstance(result, Result) else load_result(result)
    centres: list[Any] = [] if at is None else list(at)
    centres = [centres] if centres and isinstance(centres[0], Real) else centres
    return measure_result(opened, name, stored, centres, diameter, labels)


def as_csv(rows: Sequence[dict[str, Any]]) -> str:
    writer = csv.DictWriter(
        text := io.StringIO(), _COLUMNS, extrasaction="ignore", lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows({**row, "doubts": " ".join(row["doubts"])} for row in rows)
    return text.getvalue().rstrip()
