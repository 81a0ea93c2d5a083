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
    """Each region's `value`, `lower` and `upper`, whether it is `covered`, and its `promise`.

    `doubts` lists, in sentences, why a promise may not hold all the same.

    Args:
        result: A result, or its .npz file. It need not have been certified.
        calibration: One that was made for its protocol.
        at: The centres of discs, each (slice, row, column), counted from 0.
        diameter: Theirs, in mm.
        labels: In place of discs, a label image on the result's grid: an array, NIfTI or npz. By
            default, the result's own.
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
